import { expect, test } from "vitest";
import { awsError, kubeStatus, simulate } from "../../infra/testing/simulation/index.ts";
import { seeded } from "../../infra/testing/simulation/random.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { CONFIG_MAPS, EVENTS, resource, SECRETS } from "../../shared/kube/resources.ts";
import { forwarded, replay, told } from "../support/forward.ts";

const MAPS = { apiVersion: "v1", kind: "ConfigMap", namespace: "default", fields: ["data.a"] };
const SELECTED = { ...MAPS, labelSelector: "tier=web" };
const ref = (name) => ({ namespace: "default", name });
const configOf = (rules, more = {}, names = ["east"]) => ({
  clusters: names.map((name) => ({ name, forward: { rules, ...more } })),
});
const create = ({ kube }, name, data = { a: "1" }, labels = { tier: "web" }) =>
  kube.create(CONFIG_MAPS, { metadata: { ...ref(name), labels }, data });
const edit = ({ kube }, name, patch) => kube.patch(CONFIG_MAPS, ref(name), patch);
const relabel = (cluster, name, tier) => edit(cluster, name, { metadata: { labels: { tier } } });
const remove = ({ kube }, name) => kube.delete(CONFIG_MAPS, ref(name));
const findings = async (sim) =>
  (await sim.table.query(problemsOf("forward", "east"))).map(({ name, warnings }) => `${name} ${warnings[0].reason}`);
const ledger = (sim) => sim.table.query("forwarded#east");

/** The ConfigMaps in `existing` are older than the rules. */
async function start(rules, { existing = [], ...more } = {}) {
  const sim = await simulate({
    config: configOf(rules, more),
    beforeStart: ({ clusters }) => Promise.all(existing.map((name) => create(clusters.east, name))),
  });
  /** Gives what the changes cause. */
  async function after(...changes) {
    sim.published.length = 0;
    await Promise.all(changes);
    await sim.settle();
    return told(sim).sort();
  }
  async function redeploy(rules, more = {}) {
    sim.published.length = 0;
    await sim.redeploy(configOf(rules, more));
    sim.startWatcher();
    await sim.run(20_000);
    await sim.sweep();
    return told(sim).sort();
  }
  return { sim, east: sim.clusters.east, after, redeploy };
}

test("an object's life is told with its named fields, and nothing else is news", async () => {
  const { sim, east, after } = await start([SELECTED], { existing: ["old"] });
  expect(told(sim)).toEqual([]);
  expect(await after(create(east, "web"), create(east, "db", { a: "1" }, {}))).toEqual(["Created web"]);
  const [created] = forwarded(sim);
  expect(await after(edit(east, "web", { data: { b: "x" }, metadata: { labels: { team: "a" } } }))).toEqual([]);

  expect(await after(edit(east, "web", { data: { a: "2" } }))).toEqual(["Updated web"]);
  expect(sim.published.at(-1).source).toBe("outboard.forward");
  expect(forwarded(sim)[0]).toMatchObject({
    ...{ cluster: { name: "east" }, apiVersion: "v1", kind: "ConfigMap", namespace: "default", uid: created.uid },
    ...{ labels: { tier: "web", team: "a" }, changed: ["data.a"], truncated: false },
  });
  expect(forwarded(sim).map(({ fields, previous }) => [fields, previous])).toEqual([
    [{ data: { a: "2" } }, { data: { a: "1" } }],
  ]);

  expect(await after(relabel(east, "web", "db"), remove(east, "old"))).toEqual(["Deleted old", "Unmatched web"]);
  const left = forwarded(sim).find(({ name }) => name === "web");
  expect(await after(relabel(east, "web", "web"))).toEqual(["Created web"]);
  expect(forwarded(sim)[0].sequence).toBeGreaterThan(left.sequence);
  expect(await after(remove(east, "web").then(() => create(east, "web")))).toEqual(["Created web", "Deleted web"]);
  expect(await after(sim.sweep())).toEqual([]);
  expect([sim.problems, await findings(sim)]).toEqual([[], []]);
});

test("a group's rules apply to its clusters, whose labels are in each event", async () => {
  const clusters = [{ name: "east", labels: { env: "prod" } }, { name: "west" }];
  const groups = [{ name: "prod", selector: "env=prod", forward: { rules: [MAPS] } }];
  const sim = await simulate({ config: { clusters, groups } });
  await Promise.all(Object.values(sim.clusters).map((cluster) => create(cluster, "web")));
  await sim.settle();
  expect(forwarded(sim).map(({ cluster }) => cluster)).toEqual([clusters[0]]);
});

test("two rules for one object give one event, and moving between them brings the other's fields", async () => {
  const other = { ...MAPS, labelSelector: "tier=db", fields: ["data.b"] };
  const { sim, east, after } = await start([SELECTED, { ...SELECTED, fields: ["data.c"] }, other]);
  expect(await after(create(east, "web", { a: "1", b: "2", c: "3" }))).toEqual(["Created web"]);
  expect(forwarded(sim)[0].fields).toEqual({ data: { a: "1", c: "3" } });
  expect(await after(relabel(east, "web", "db"))).toEqual(["Updated web"]);
  expect(forwarded(sim)[0].fields).toEqual({ data: { b: "2" } });
});

test("editing, narrowing, widening and removing rules announce nothing", async () => {
  const { sim, east, after, redeploy } = await start([MAPS], { existing: ["web", "db"] });
  await after(relabel(east, "db", "db"));
  expect(await redeploy([{ ...SELECTED, fields: ["data", "metadata.labels"] }])).toEqual([]);
  expect(await after(remove(east, "db"), create(east, "cache", { a: "1" }, {}))).toEqual([]);
  expect(await redeploy([MAPS])).toEqual([]);
  expect(await after(edit(east, "cache", { data: { a: "2" } }))).toEqual(["Updated cache"]);

  expect(await redeploy([{ ...MAPS, announceExisting: true }])).toEqual(["Created web"]);
  expect(await redeploy([{ ...MAPS, announceExisting: true }], { maxRate: 5 })).toEqual([]);
  expect(await redeploy([{ apiVersion: "v1", kind: "Node" }])).toEqual([]);
  expect((await ledger(sim)).map(({ sk }) => sk)).toEqual(["rules#nodes"]);
});

test("a change is not lost to a deployment that edits its rule", async () => {
  const { sim, east, redeploy } = await start([MAPS], { existing: ["changed", "deleted"] });
  sim.deliver = () => {};
  await Promise.all([edit(east, "changed", { data: { a: "2" } }), remove(east, "deleted")]);
  await sim.settle();
  sim.deliver = undefined;
  expect(await redeploy([{ ...SELECTED, fields: ["data.a", "data.b"] }])).toEqual([
    "Deleted deleted",
    "Updated changed",
  ]);
});

test("what happened while the cluster was away is announced as its net effect", async () => {
  const { sim, east } = await start([MAPS], { existing: ["changed", "reverted", "deleted"] });
  east.stop();
  for (const a of ["2", "3"]) await edit(east, "changed", { data: { a } });
  for (const a of ["2", "1"]) await edit(east, "reverted", { data: { a } });
  await Promise.all([remove(east, "deleted"), create(east, "made"), create(east, "brief")]);
  await remove(east, "brief");
  await sim.run(120_000);
  expect(told(sim)).toEqual([]);
  east.start();
  await sim.run(60_000);
  expect(told(sim).sort()).toEqual(["Created made", "Deleted deleted", "Updated changed"]);
});

test("neither an empty list nor a proxy's 404 is a deletion", async () => {
  const { sim, east } = await start([MAPS], { existing: ["web"] });
  const empty = { status: 200, body: { metadata: { resourceVersion: "1" }, items: [] } };
  east.fault = ({ caller, path }) => {
    if (caller !== "forward" || !path.includes("default/configmaps")) return undefined;
    return path.endsWith("/web") ? { status: 404, body: "not found" } : empty;
  };
  await sim.sweep();
  expect(east.calls.some(({ path }) => path.endsWith("/web"))).toBe(true);
  east.fault = undefined;
  await sim.run(60_000);
  expect(told(sim)).toEqual([]);
});

test("a repeating Event is coalesced, ends on its last count, and expires unannounced", async () => {
  const { sim, east, after } = await start([{ apiVersion: "v1", kind: "Event", fieldSelector: "type=Warning" }]);
  const involvedObject = { apiVersion: "v1", kind: "Pod", ...ref("web"), uid: "u" };
  const record = (name, type) =>
    east.kube.create(EVENTS, { metadata: ref(name), type, reason: "BackOff", message: "m", count: 1, involvedObject });
  expect(await after(record("bad", "Warning"), record("fine", "Normal"))).toEqual(["Event bad"]);
  for (let count = 2; count <= 10; count++) {
    await east.kube.patch(EVENTS, ref("bad"), { count });
    await sim.run(10_000);
  }
  await sim.run(240_000);
  expect(forwarded(sim)).toMatchObject([{ count: 1, reason: "BackOff", object: involvedObject }, { count: 10 }]);
  expect(await after(east.kube.delete(EVENTS, ref("bad")))).toEqual([]);
  expect(await ledger(sim)).toHaveLength(1);
});

test.each([[undefined], [["type", "metadata.labels"]]])(
  "no Secret's value is sent or stored, with fields %j",
  async (fields) => {
    const { sim, east, after } = await start([{ apiVersion: "v1", kind: "Secret", fields }]);
    const annotations = { "kubectl.kubernetes.io/last-applied-configuration": "hunter2", copy: "hunter2" };
    const secret = { metadata: { ...ref("key"), annotations }, type: "Opaque", data: { key: btoa("hunter2") } };
    expect(await after(east.kube.create(SECRETS, secret))).toEqual(["Created key"]);
    const rotated = await after(east.kube.patch(SECRETS, ref("key"), { data: { key: btoa("hunter3") } }));
    expect(rotated).toEqual(fields ? [] : ["Updated key"]);
    expect(await after(east.kube.delete(SECRETS, ref("key")))).toEqual(["Deleted key"]);
    const everything = JSON.stringify([sim.calls.map(({ input }) => input), sim.logs]);
    expect(everything).toContain("Kubernetes Object Deleted");
    expect(everything).not.toMatch(/hunter|aHVudGVy/);
  },
);

test("an object that is too large is announced without its fields, and its changes are still noticed", async () => {
  const { sim, east, after } = await start([MAPS], { existing: ["large", "largest-whole"] });
  await after(edit(east, "largest-whole", { data: { a: "x".repeat(99_000) } }));
  await after(edit(east, "largest-whole", { data: { a: "y".repeat(99_000) } }));
  expect(forwarded(sim)).toMatchObject([{ truncated: false, previous: {}, fields: {} }]);
  for (const letter of "xy") {
    await after(edit(east, "large", { data: { a: letter.repeat(500_000) } }));
    expect(forwarded(sim)).toMatchObject([{ is: "Updated", truncated: true, changed: ["data.a"] }]);
    expect(JSON.stringify(forwarded(sim)).length).toBeLessThan(1000);
  }
});

test("a kind that is not served, or a rule that is refused, is a finding that stops no other rule", async () => {
  const refused = { ...MAPS, fieldSelector: "metadata.namespace=default" };
  const { sim, east, after, redeploy } = await start([MAPS]);
  east.fault = ({ query }) =>
    query.get("fieldSelector")?.includes("metadata.namespace") ? kubeStatus(400, "BadRequest") : undefined;
  await redeploy([{ apiVersion: "example.com/v1", kind: "Policy" }, refused, MAPS]);
  expect(await findings(sim)).toEqual(["configmaps RuleRefused", "policies.example.com KindNotServed"]);
  expect(await after(create(east, "web"))).toEqual(["Created web"]);
  expect(await after(remove(east, "web"))).toEqual(["Deleted web"]);
  expect([sim.total("SweepFailures"), sim.deadLetters("forward")]).toEqual([0, []]);
  await redeploy([MAPS]);
  expect(await findings(sim)).toEqual([]);
});

test("a rule that lacks its rights ends in an alarm, and announces what was made meanwhile once it has them", async () => {
  const { sim, east } = await start([{ apiVersion: "v1", kind: "Node" }], { existing: ["old"] });
  await sim.redeploy(configOf([MAPS]), { connect: false });
  await sim.sweep();
  await create(east, "new");
  await sim.until(() => sim.total("DeadLettered") > 0);
  expect([await findings(sim), told(sim)]).toEqual([["configmaps RuleRefused"], []]);
  await sim.connect("east");
  await sim.run(30_000);
  expect([await findings(sim), told(sim)]).toEqual([[], ["Created new"]]);
});

test("without fields, a change to the status or to bookkeeping is no news", async () => {
  const NODES = resource("v1", "Node", "nodes");
  const { sim, east, after } = await start([{ apiVersion: "v1", kind: "Node" }]);
  const patch = (body, options?) => east.kube.patch(NODES, { name: "a" }, body, options);
  expect(await after(east.kube.create(NODES, { metadata: { name: "a" } }))).toEqual(["Created a"]);
  expect(await after(patch({ status: { phase: "Running" } }, { subresource: "status" }))).toEqual([]);
  expect(await after(patch({ metadata: { finalizers: ["example.com/x"] } }))).toEqual([]);
  expect(await after(patch({ spec: { unschedulable: true }, metadata: { labels: { a: "b" } } }))).toEqual([
    "Updated a",
  ]);
  expect(forwarded(sim)[0]).toMatchObject({ changed: ["metadata.labels", "spec"], fields: {} });
});

test("a dry run logs each event once and publishes none, and counts for nothing afterwards", async () => {
  const rules = [{ ...MAPS, announceExisting: true }];
  const { sim, east, after, redeploy } = await start(rules, { dryRun: true });
  expect(await after(create(east, "web"), sim.sweep())).toEqual([]);
  const logged = sim.logs.filter(({ message }) => message === "dry run: would publish");
  expect(logged).toMatchObject([{ detailType: "Kubernetes Object Created", detail: { name: "web" } }]);
  expect(await redeploy(rules)).toEqual(["Created web"]);
  expect(await sim.table.query("forwarded#east#dry-run")).toEqual([]);
});

test("a storm keeps to the rate, raises the alarm, delays no other cluster and ends on each last state", async () => {
  const sim = await simulate({ config: configOf([MAPS], { maxRate: 1 }, ["east", "west"]) });
  const { east, west } = sim.clusters;
  const names = Array.from({ length: 70 }, (_, i) => `storm-${i}`);
  await Promise.all(names.map((name) => create(east, name)));
  await sim.run(5000);
  await Promise.all([edit(east, "storm-60", { data: { a: "2" } }), remove(east, "storm-61"), create(west, "calm")]);
  await sim.run(2000);
  expect(told(sim)).toContain("Created calm");
  expect(Math.max(...sim.metric("ForwardStormSeconds", { Cluster: "east" }))).toBeGreaterThan(60);

  await sim.run(120_000);
  const events = forwarded(sim).filter(({ cluster }) => cluster.name === "east");
  const inTwentySeconds = ({ at }) => events.filter((each) => each.at >= at && each.at < at + 20_000).length;
  expect(Math.max(...events.map(inTwentySeconds))).toBeLessThanOrEqual(22);
  expect(replay(forwarded(sim))).toEqual(await contentOf(sim));
});

async function contentOf(sim, labelSelector?) {
  const content = {};
  for (const { name, kube } of Object.values(sim.clusters)) {
    for (const { metadata, data } of await kube.list(CONFIG_MAPS, { namespace: "default", labelSelector }))
      content[`${name}/${metadata.name}`] = { uid: metadata.uid, fields: { data: { a: data.a } } };
  }
  return content;
}

test.each([1, 2, 3, 4])("after any faults, a consumer's replay equals the clusters (seed %i)", async (seed) => {
  const sim = await simulate({ seed, config: configOf([SELECTED], { maxRate: 1 }, ["east", "west"]) });
  const random = seeded(seed);
  const clusters = Object.values(sim.clusters);
  sim.deliver = (_, send) => [0.8, 0.1].filter(random.chance).map(send);
  sim.intercept = async (call, forward) => {
    if (call.caller !== "forward") return forward(call);
    const share = call.operation === "PutEvents" ? 0.1 : 0.01;
    if (random.chance(share)) throw awsError("InternalError", "injected", 500);
    if (random.chance(share / 4)) call.environment.freeze(random.between(1000, 90_000));
    const output = await forward(call);
    if (random.chance(share / 2)) call.environment.kill();
    if (random.chance(share)) throw awsError("InternalError", "the reply was lost", 500);
    return output;
  };
  for (const cluster of clusters)
    cluster.fault = () => (random.chance(0.03) ? random.pick(["drop", kubeStatus(500, "InternalError")]) : undefined);

  for (let step = 0; step < 150; step++) {
    const [cluster, name] = [random.pick(clusters), `map-${random.below(6)}`];
    if (!(await cluster.kube.get(CONFIG_MAPS, ref(name)))) await create(cluster, name);
    else if (random.chance(0.2)) await remove(cluster, name);
    else if (random.chance(0.3)) await relabel(cluster, name, random.pick(["web", "web", "db"]));
    else await edit(cluster, name, { data: { a: String(random.below(3)) } });
    if (random.chance(cluster.isUp ? 0.02 : 0.3)) cluster.isUp ? cluster.stop() : cluster.start();
    if (random.chance(0.01)) sim.functions.get("watcher").kill();
    if (random.chance(0.03)) sim.tick();
    await sim.run(random.pick([0, 30, 300, 5000]));
  }
  [sim.deliver, sim.intercept] = [undefined, undefined];
  for (const cluster of clusters) cluster.start().fault = undefined;
  await sim.run(420_000);
  await sim.sweep();
  await sim.run(30_000);

  const events = forwarded(sim);
  expect(new Set(events.map(({ is }) => is))).toEqual(new Set(["Created", "Updated", "Deleted", "Unmatched"]));
  expect(new Set(events.map(({ id }) => id)).size).toBeLessThan(events.length);
  expect(replay(events)).toEqual(await contentOf(sim, "tier=web"));
  const alive = Object.values(await contentOf(sim)).map(({ uid }) => uid);
  expect(events.filter(({ is, uid }) => is === "Deleted" && alive.includes(uid))).toEqual([]);
});
