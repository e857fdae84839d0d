import { createHmac } from "node:crypto";
import { afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { entriesOf, entryKey } from "../../functions/node-cache/entry.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate } from "../../infra/testing/wait.ts";
import { NAMESPACES, resource, SECRETS } from "../../shared/kube/resources.ts";
import { clock } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { nodesOf, noticesOf, simulateReceiver, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { ec2Of } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east"], { shared: true });
const CRDS = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
const DYNAKUBES = resource("dynatrace.com/v1beta6", "DynaKube", "dynakubes");
const DYNAKUBE = { namespace: "dynatrace", name: "monitor" };
const MINUTE = 60_000;

let ec2, hook, dynatrace, deployed, cluster, nodes, config;
const hosts = [];
const asDynatrace = ({ method }) => (method === "GET" ? [200, hosts] : [201]);

async function installDynatrace() {
  const { kube } = cluster;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1beta6", served: true, storage: true, schema }];
  const spec = {
    group: "dynatrace.com",
    scope: "Namespaced",
    names: { kind: "DynaKube", plural: "dynakubes" },
    versions,
  };
  await kube.create(CRDS, { metadata: { name: "dynakubes.dynatrace.com" }, spec });
  await kube.create(NAMESPACES, { metadata: { name: "dynatrace" } });
  await kube.create(SECRETS, { metadata: DYNAKUBE, stringData: { apiToken: "dt0c01.token\n" } });
  await kube.create(DYNAKUBES, { metadata: DYNAKUBE, spec: { apiUrl: `${dynatrace.url}/api` } });
}

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  [hook, dynatrace] = ["hook", "dynatrace"].map((name) => simulateReceiver(world.sim, name));
  dynatrace.answer = asDynatrace;
  cluster = world.clusters.east;
  nodes = nodesOf(cluster);
  await installDynatrace();
  await cluster.kube.create(SECRETS, {
    metadata: { namespace: "kube-system", name: "hook" },
    stringData: { secret: "s3" },
  });
  const nodeCache = { webhook: { url: `${hook.url}/hook`, signingSecret: { name: "hook" } }, dynatrace: {} };
  config = { name: "east", nodeCache };
  deployed = await world.deploy({ clusters: [config] });
});
afterEach(() => {
  [deployed.intercept, deployed.deliver, cluster.fault] = [];
  [hook.answer, dynatrace.answer] = [() => undefined, asDynatrace];
});

const entryOf = async (name) => (await deployed.table.query(entriesOf("east"), `${name}#`))[0];
const rewrite = async (name, change) =>
  deployed.table.update(entryKey("east", await entryOf(name)), (entry) => ({ ...entry, ...change(entry) }));
const posts = (name) => hook.requests.filter(({ body }) => JSON.parse(body).node === name);
const reasons = (name) => noticesOf(deployed, name).map(({ reason }) => reason);
const cordon = (name) => nodes.patch(name, { spec: { unschedulable: true } });
const settled = (name) => poll(() => entryOf(name)).toMatchObject({ marked: expect.any(Number), notices: [] });
const marks = (name) =>
  dynatrace.requests.filter(({ body, status }) => status === 201 && body.includes(`HOST-${name}"`));
const list = (name, host) =>
  cluster.kube.patch(DYNAKUBES, DYNAKUBE, { status: { oneAgent: { instances: { [name]: host } } } });

let serial = 0;
async function cached(name, { monitored = false } = {}) {
  const n = ++serial;
  const node = { id: `i-${String(n).padStart(17, "a")}`, ip: `10.0.0.${n}` };
  await nodes.create(name, { providerID: `aws:///us-east-1a/${node.id}`, ip: node.ip });
  await poll(() => entryOf(name)).toBeDefined();
  if (monitored) {
    hosts.push({ entityId: `HOST-${name}`, ipAddresses: [`10.1.0.${n}`] });
    await list(name, { ipAddress: `10.1.0.${n}` });
    await poll(() => entryOf(name)).toMatchObject({ dynakube: "monitor" });
  }
  return node;
}

describe("the cache", () => {
  test("keeps a Node's last IP and owner, is shown by the CLI, and is not written while nothing changes", async () => {
    const { id, ip } = await cached("steady", { monitored: true });
    await deployed.sweep();
    const calls = deployed.calls.length;
    await nodes.patchStatus("steady", { addresses: null });
    await list("steady", null);
    await deployed.sweep();
    const own = deployed.calls.slice(calls).filter(({ caller }) => caller === "nodeCache");
    // Each sweep takes a lease, and gives it back.
    const isLease = ({ input }) => (input.Item ?? input.Key)?.sk.startsWith("~lease#");
    expect(
      own
        .filter((call) => !isLease(call))
        .map(({ operation }) => operation)
        .filter((name) => /Put|Delete|Write/.test(name)),
    ).toEqual([]);

    expect((await deployed.command("nodes", { cluster: "east" })).data).toMatchObject([
      { node: "steady", instanceId: id, ip, dynakube: "monitor", marked: null },
    ]);
  });

  test("is swept of deleted Nodes and of clusters that have left, and spares an item it cannot read", async () => {
    const { id } = await cached("spent");
    await nodes.delete("spent");
    await settled("spent");
    await rewrite("spent", () => ({ gone: clock.now() - 61 * MINUTE }));
    await rewrite("steady", () => ({ seen: clock.now() - 31 * MINUTE }));
    const { table } = deployed;
    const left = { name: "a", uid: "1", seen: clock.now() - 25 * 60 * MINUTE, notices: [] };
    await table.update({ pk: "node-cache#clusters", sk: "north" }, () => ({}));
    await table.update(entryKey("north", left), () => left);
    const future = { ...entryKey("east", { name: "future", uid: "2" }), format: 99, version: "v" };
    await table.write({ put: future, expected: undefined });

    await deployed.sweep();
    expect(await entryOf("spent")).toBeUndefined();
    expect(await table.query(`node-cache#instance#${id}`)).toEqual([]);
    expect(await table.query(entriesOf("north"))).toEqual([]);
    expect((await entryOf("steady")).seen).toBeGreaterThan(clock.now() - 10 * MINUTE);
    await table.write({ remove: { pk: future.pk, sk: future.sk }, expected: "v" });
  });
});

describe("notices", () => {
  test("a cordon reaches the bus and the signed webhook, once an hour", async () => {
    const { id, ip } = await cached("cordoned");
    await cordon("cordoned");
    await settled("cordoned");
    const [{ body, headers, url }] = posts("cordoned");
    const notice = { cluster: "east", node: "cordoned", instanceId: id, ip, reason: "Cordoned" };
    expect(JSON.parse(body)).toEqual({
      ...notice,
      id: expect.stringMatching(/^\w{32}$/),
      time: expect.stringMatching(/Z$/),
    });
    expect(noticesOf(deployed, "cordoned")).toEqual([{ ...JSON.parse(body), format: 1 }]);
    const mac = createHmac("sha256", "s3").update(`${headers["outboard-timestamp"]}.${body}`).digest("hex");
    expect([url, headers["outboard-signature"]]).toEqual(["/hook", `sha256=${mac}`]);

    deployed.send(ec2Events.stateChange(id, "stopping"));
    await deployed.sweep();
    expect(reasons("cordoned")).toEqual(["Cordoned"]);
    await rewrite("cordoned", ({ marked }) => ({ marked: marked - 61 * MINUTE }));
    await deployed.sweep();
    expect(new Set(noticesOf(deployed, "cordoned").map((each) => each.id)).size).toBe(2);
  });

  test("a Spot warning after a cordon is news for the bus and the webhook, once, and not for Dynatrace", async () => {
    const { id } = await cached("twice", { monitored: true });
    await cordon("twice");
    await settled("twice");
    for (let copy = 0; copy < 2; copy++) deployed.send(ec2Events.spotInterruption(id));
    await poll(() => posts("twice")).toHaveLength(2);
    await deployed.sweep();
    expect([reasons("twice"), posts("twice").length, marks("twice").length]).toEqual([
      ["Cordoned", "SpotInterruption"],
      2,
      1,
    ]);
  });

  test("a Node that comes and goes before it is cached is announced once, and one that never was is not", async () => {
    const held = [];
    deployed.deliver = ({ detail }, send) => (detail.keys ? held.push({ keys: detail.keys, send }) : send());
    await nodes.create("fleeting", { providerID: "aws:///us-east-1a/i-0000000000000f1ee", ip: "10.0.9.9" });
    await poll(() => held).toHaveLength(1);
    await nodes.delete("fleeting");
    await poll(() => held).toHaveLength(2);
    deployed.deliver = undefined;
    deployed.hint("nodeCache", "east", [{ kind: "Node", name: "never-stored", uid: "1" }]);
    for (const { send } of [...held, ...held]) send();
    await settled("fleeting");
    await deployed.idle();
    expect(noticesOf(deployed, "fleeting")).toMatchObject([
      { reason: "Deleted", instanceId: "i-0000000000000f1ee", ip: "10.0.9.9" },
    ]);
    expect(reasons("never-stored")).toEqual([]);
  });

  test("removal taints and EC2's announcements each give their reason", async () => {
    const taint = (key) => (name) => nodes.patch(name, { spec: { taints: [{ key, effect: "NoSchedule" }] } });
    const aws = (event) => (_, id) => deployed.send(event(id));
    const causes = {
      ClusterAutoscaler: taint("ToBeDeletedByClusterAutoscaler"),
      Karpenter: taint("karpenter.sh/disrupted"),
      SpotInterruption: aws((id) => ec2Events.spotInterruption(id, { account: "333333333333", region: "eu-west-1" })),
      AutoScalingTermination: aws(ec2Events.autoScalingTermination),
      InstanceShutdown: aws((id) => ec2Events.stateChange(id, "shutting-down")),
    };
    for (const [reason, cause] of Object.entries(causes)) {
      const name = reason.toLowerCase();
      await cause(name, (await cached(name)).id);
      await poll(() => reasons(name)).toEqual([reason]);
    }
  });

  test("other AWS events announce nothing, and a malformed one is dead-lettered", async () => {
    const { id } = await cached("staying");
    for (const event of [
      ec2Events.stateChange(id, "running"),
      ec2Events.autoScalingTermination(id, "autoscaling:TEST_NOTIFICATION"),
      ec2Events.spotInterruption("i-0000000000000dead"),
      ec2Events.spotInterruption("i-*"),
    ]) {
      deployed.send(event);
    }
    await poll(() => deployed.deadLetters("nodeCache")).toEqual([expect.stringContaining("i-*")]);
    await deployed.idle();
    expect(reasons("staying")).toEqual([]);
  });

  test("20 Nodes deleted at once, with one hint lost and the rest duplicated, give 20 notices", async () => {
    const names = Array.from({ length: 20 }, (_, i) => `batch-${i}`);
    await Promise.all(names.map((name) => cached(name)));
    await deployed.idle();
    let lost;
    deployed.deliver = ({ detail }, send) => {
      if (!detail.keys) return send();
      if (lost) for (let copy = 0; copy < 3; copy++) send();
      lost ??= detail.keys.map(({ name }) => name);
    };
    await nodes.delete(names[0]);
    await poll(() => lost).toEqual([names[0]]);
    await Promise.all(names.slice(1).map(nodes.delete));
    const announced = () => noticesOf(deployed).filter(({ node }) => names.includes(node));
    await poll(announced).toHaveLength(19);

    await deployed.sweep();
    await deployed.sweep();
    expect(
      announced()
        .map(({ node, reason }) => `${node} ${reason}`)
        .sort(),
    ).toEqual(names.map((name) => `${name} Deleted`).sort());
    expect(names.flatMap(posts)).toHaveLength(20);
  });

  test("a Node whose name is taken over unseen is announced, and its successor is not", async () => {
    const { id } = await cached("twin");
    const hints = [];
    deployed.deliver = ({ detail }, send) => (detail.keys ? hints.push(...detail.keys) : send());
    await nodes.delete("twin");
    await nodes.create("twin");
    await poll(() => hints).toHaveLength(2);
    await deployed.sweep();
    expect(noticesOf(deployed, "twin")).toMatchObject([{ instanceId: id, reason: "Deleted" }]);
  });

  test("each destination fails by itself, raises the alarm, and gets its notice later", async () => {
    const { id, ip } = await cached("patient", { monitored: true });
    hook.answer = () => [503];
    deployed.intercept = (call, forward) =>
      call.caller === "nodeCache" && call.operation === "PutEvents"
        ? Promise.reject(awsError("ValidationException"))
        : forward(call);
    await nodes.delete("patient");
    await poll(() => entryOf("patient")).toMatchObject({ notices: [{ owedTo: ["bus", "webhook"] }] });
    deployed.intercept = undefined;
    await poll(() => entryOf("patient")).toMatchObject({ notices: [{ owedTo: ["webhook"] }] });

    const age = ({ gone, notices }) => ({
      gone: gone - 90 * MINUTE,
      notices: [{ ...notices[0], time: gone - 90 * MINUTE }],
    });
    await rewrite("patient", age);
    await deployed.sweep();
    expect(deployed.metric("NoticeAge", { Cluster: "east" }).at(-1)).toBeGreaterThan(900);
    await poll(() => cluster.events("patient")).toMatchObject([{ message: expect.stringContaining("answered 503") }]);
    expect((await deployed.command("nodes")).text).toMatch(
      new RegExp(`^east +patient \\(deleted\\) +${id} +${ip} +monitor +\\S+Z +\\S+Z +Deleted +webhook$`, "m"),
    );

    hook.answer = () => undefined;
    await deployed.sweep();
    await poll(() => posts("patient").filter(({ status }) => status === 200)).toHaveLength(1);
    expect(new Set(posts("patient").map(({ body }) => JSON.parse(body).id)).size).toBe(1);
    expect([reasons("patient"), marks("patient").length]).toEqual([["Deleted"], 1]);
    expect(deployed.metric("NoticeFailures", { Destination: "webhook" })).not.toEqual([]);
    expect(deployed.metric("NoticesSent", { Destination: "dynatrace" })).not.toEqual([]);
  });

  test("a Spot interruption reaches the bus while the cluster is down", async () => {
    const { id } = await cached("cut-off");
    cluster.fault = () => kubeStatus(503, "ServiceUnavailable");
    deployed.send(ec2Events.spotInterruption(id));
    await poll(() => reasons("cut-off")).toEqual(["SpotInterruption"]);
    cluster.fault = undefined;
    await settled("cut-off");
    expect(posts("cut-off")).toHaveLength(1);
  });

  test("a hanging webhook does not hold up the bus, and a crash in mid-send repeats the notice under the same id", async () => {
    await cached("crashed");
    const sending = gate();
    hook.answer = async () => void (await sending.hold());
    await cordon("crashed");
    await sending.reached;
    await poll(() => reasons("crashed")).toEqual(["Cordoned"]);
    await deployed.functions.get("nodeCache").kill();
    sending.open();
    await deployed.sweep();
    expect(posts("crashed")).toHaveLength(1);
    await rewrite("crashed", ({ lease }) => ({ lease: { ...lease, until: clock.now() } }));
    await deployed.sweep();
    const [first, second, ...more] = posts("crashed").map(({ body }) => body);
    expect([second, more]).toEqual([first, []]);
  });

  test("a table write whose reply is lost neither loses nor repeats a notice", async () => {
    await cached("unheard");
    const seen = new Set();
    deployed.intercept = async (call, forward) => {
      const reply = await forward(call);
      if (call.caller !== "nodeCache" || call.operation !== "PutItem" || seen.has(JSON.stringify(call.input)))
        return reply;
      seen.add(JSON.stringify(call.input));
      throw awsError("InternalServerError", "lost", 500);
    };
    await cordon("unheard");
    await settled("unheard");
    await deployed.idle();
    expect([reasons("unheard"), posts("unheard").length, seen.size]).toEqual([["Cordoned"], 1, 3]);
  });
});

describe("Dynatrace", () => {
  test("unreadable DynaKubes hold up neither the cache nor the other destinations", async () => {
    hosts.push({ entityId: "HOST-blind", ipAddresses: ["10.2.0.1"] });
    cluster.fault = ({ path }) => (path.endsWith("/dynakubes") ? kubeStatus(500, "InternalError") : undefined);
    await list("blind", { ipAddress: "10.2.0.1" });
    await cached("blind");
    await cordon("blind");
    await poll(() => entryOf("blind")).toMatchObject({ notices: [{ owedTo: ["dynatrace"] }] });
    cluster.fault = undefined;
    await poll(() => marks("blind")).toHaveLength(1);
  });
});

describe("with the other controllers", () => {
  beforeEach(async () => {
    world.stop();
    world.wipe();
    await cluster.kube.request({ method: "DELETE", path: "/api/v1/nodes" });
  });

  test("a dry run changes nothing and sends nothing", async () => {
    const dryRun = true;
    const dry = { ...config, nodeCache: { ...config.nodeCache, dryRun }, cloudNodes: { dryRun } };
    deployed = await world.deploy({ clusters: [dry] });
    const [writes, requests] = [cluster.writes.length, hook.requests.length];
    const [fresh, dead] = ec2.launch({ count: 2 });
    ec2.terminate(dead.id);
    await nodes.create("dry-new", { providerID: fresh.providerId, taints: [UNINITIALIZED] });
    await nodes.create("dry-dead", { providerID: dead.providerId, ready: false });
    await cordon("dry-dead");
    const wouldDo = ["PATCH /api/v1/nodes/dry-new", "DELETE /api/v1/nodes/dry-dead", "send a termination notice"];
    await poll(() => deployed.logs.map(({ action }) => action)).toEqual(expect.arrayContaining(wouldDo));
    await deployed.idle();
    expect([await nodes.taints("dry-new"), await nodes.taints("dry-dead")]).toEqual([[UNINITIALIZED.key], []]);
    expect([cluster.writes.length, hook.requests.length, noticesOf(deployed)]).toEqual([writes, requests, []]);
    expect(deployed.samples.filter(({ name }) => /^(Nodes|NoticesSent)/.test(name))).toEqual([]);
  });
});
