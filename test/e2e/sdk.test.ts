// What the runtime promises to a controller of the operator's own.
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { gate, kubeStatus, until } from "../../infra/testing/index.ts";
import { envelope, HINT, toHints } from "../../shared/engine/hint.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { Transport } from "../../shared/kube/transport.ts";
import { SWEEP } from "../../shared/sdk/key.ts";
import { CONFIG_MAPS, NAMESPACES, pause, resource, SECRETS } from "../../shared/sdk.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useWorld(["east", "west"], { shared: true });
const FINALIZER = "outboard.dev/widgets";
let [puppeteer, deployed, east] = [];

function deploy(west = {}) {
  const widgets = puppeteer.settings;
  const clusters = [
    { name: "east", widgets, podCidrs: { clusterCidrs: "10.0.0.0/16" } },
    { name: "west", widgets: { ...widgets, ...west }, events: "both" },
  ];
  return world.deploy({ controllers: [WIDGETS_FILE], clusters });
}

beforeAll(async () => {
  puppeteer = await startPuppeteer();
  deployed = await deploy();
  east = world.clusters.east;
});
afterEach(() => {
  puppeteer.orders.clear();
  [east.proxy.fault, deployed.intercept] = [];
  expect(puppeteer.overlaps).toEqual([]);
});
afterAll(() => puppeteer.close());

const ref = (name) => ({ namespace: "default", name });
const create = (name, spec = {}, cluster = east) => cluster.kube.create(WIDGETS, { metadata: ref(name), spec });
const edit = (name, spec) => east.kube.patch(WIDGETS, ref(name), { spec });
const ready = async (name) => (await east.kube.get(WIDGETS, ref(name)))?.status?.conditions?.[0];
const data = async (name) => (await east.kube.get(CONFIG_MAPS, ref(name)))?.data;
const hint = (name) => deployed.hint("widgets", "east", [{ kind: "Widget", ...ref(name) }]);
const settled = (name, reason = "Reconciled") =>
  until(`${name} is ${reason}`, async () => (await ready(name))?.reason === reason);
/** The delayed messages that the controller has sent itself about a Widget. */
const requeues = (name) =>
  deployed.calls
    .filter(({ caller, operation }) => caller === "widgets" && operation === "SendMessageBatch")
    .flatMap(({ input }) => input.Entries)
    .map(({ MessageBody, DelaySeconds }) => ({ ...JSON.parse(MessageBody).detail, MessageBody, DelaySeconds }))
    .filter(({ keys }) => keys.some((key) => key.name === name && key.retry));

describe("one at a time", () => {
  test("invocations and sweeps that race for a key wait, and a change meanwhile causes one more reconcile", async () => {
    // Otherwise the sweep that follows a start could be the holder.
    await deployed.idle();
    const first = gate();
    puppeteer.orders.set("raced", async () => void (await first.hold()));
    await create("raced", { data: { n: "1" } });
    await first.reached;
    for (const n of ["2", "3"]) await edit("raced", { data: { n } });
    const before = deployed.invocations("widgets");
    for (let i = 0; i < 4; i++) await hint("raced");
    deployed.tick();
    await until("a rival has left the next reconcile to the holder", async () =>
      (await deployed.table.query("keys#widgets#east")).some(({ dirty }) => dirty),
    );
    // That rival may have come for one of the edits.
    await expect.poll(() => deployed.invocations("widgets")).toBeGreaterThan(before);
    expect(puppeteer.callsFor("raced")).toHaveLength(1);

    first.open();
    await expect.poll(() => data("raced")).toEqual({ n: "3" });
    await expect.poll(() => ready("raced")).toMatchObject({ status: "True", observedGeneration: 3 });
  });

  test("a hint waits for a sweep that came in the same batch, and got there first", async () => {
    await create("batched");
    await settled("batched");
    await deployed.idle();
    const [sweep, looks] = [gate(), []];
    puppeteer.orders.set("batched", async () => void (await sweep.hold()));
    let hasLease = false;
    deployed.intercept = async (call, forward) => {
      if (call.operation === "PutItem" && call.input.Item.sk.S.includes("batched"))
        hasLease = await sweep.reached.then(() => true);
      else if (hasLease && call.body.includes("~sweep#") && call.operation === "Query") looks.push(call);
      return forward(call);
    };
    const Records = toHints("widgets", "east", [SWEEP, { kind: "Widget", ...ref("batched") }]).map((each, i) => ({
      messageId: String(i),
      body: JSON.stringify(envelope(HINT, each)),
    }));
    const invocation = deployed.stack.invoke("widgets", { Records });
    await until("the hint has waited, or has not", () => looks.length > 3 || puppeteer.overlaps.length > 0);
    sweep.open();
    await invocation;
    expect(puppeteer.overlaps).toEqual([]);
  });

  test("a hint waits for a sweep that is at its key", async () => {
    await create("swept");
    await settled("swept");
    await deployed.idle();
    const sweep = gate();
    puppeteer.orders.set("swept", async () => void (await sweep.hold()));
    deployed.tick();
    await sweep.reached;
    await edit("swept", { data: { n: "new" } });
    await until("the hint has been put off", () => requeues("swept").length > 0);
    sweep.open();
    await expect.poll(() => data("swept")).toEqual({ n: "new" });
  });

  test("a holder that is killed or hangs costs a delay, and holds up no other key", async () => {
    const killed = gate();
    puppeteer.orders.set("killed", async () => void (await killed.hold()));
    await create("killed", { data: { n: "1" } });
    await killed.reached;
    await deployed.stack.functions.get("widgets").kill();
    puppeteer.forget();
    puppeteer.orders.set("hung", () => ({ hang: puppeteer.callsFor("hung").length === 1 }));
    await Promise.all([create("hung", { data: { n: "1" } }), create("bystander", { data: { n: "1" } })]);

    await expect.poll(() => data("bystander")).toEqual({ n: "1" });
    await expect.poll(() => Promise.all(["killed", "hung"].map(data))).toEqual([{ n: "1" }, { n: "1" }]);
    expect(deployed.logs).toContainEqual(
      expect.objectContaining({ object: "default/hung", error: expect.stringContaining("did not return") }),
    );
    killed.open();
  });

  test("a key of the fleet is reconciled one at a time, whichever cluster asks", async () => {
    const held = gate();
    puppeteer.orders.set("census", async () => void (await held.hold()));
    puppeteer.orders.set("asks", () => ({ fleet: "census" }));
    await create("asks");
    await held.reached;
    await create("asks", {}, world.clusters.west);
    await until("the second has met the lease", async () =>
      (await deployed.table.query("keys#widgets#*")).some(({ dirty }) => dirty),
    );
    held.open();
    await expect.poll(() => puppeteer.callsFor("census", "fleet").length).toBeGreaterThanOrEqual(2);
  });
});

describe("outcomes and status", () => {
  test("a stuck key has one chain of retries, however often it is swept and hinted", async () => {
    puppeteer.orders.set("stuck", () => ({ fail: "the policy says no" }));
    await create("stuck");
    await expect
      .poll(() => ready("stuck"))
      .toMatchObject({ status: "False", reason: "ReconcileFailed", message: "the policy says no" });
    for (let i = 0; i < 20; i++) {
      const before = puppeteer.callsFor("stuck").length;
      await (i % 4 === 0 ? deployed.tick() : hint("stuck"));
      await until("it is tried", () => puppeteer.callsFor("stuck").length > before);
    }
    // A second chain would begin at the first attempt again. A sweep and a retry that meet may both send the next
    // attempt, but the table names only one of those, and the other ends when it arrives.
    const byToken = new Map(requeues("stuck").map(({ keys: [{ retry }], attempt }) => [retry, attempt]));
    const attempts = [...byToken.values()].filter(Boolean);
    expect(attempts.filter((attempt) => attempt === 1)).toEqual([1]);
    expect(attempts).toEqual(attempts.toSorted((a, b) => a - b));

    puppeteer.orders.clear();
    await hint("stuck");
    await settled("stuck");
    await expect
      .poll(async () => (await deployed.table.query("keys#widgets#east")).filter(({ sk }) => sk.includes("stuck")))
      .toEqual([]);
  });

  test("a terminal error is not retried, and shows in the status, an Event and doctor until it is over", async () => {
    puppeteer.orders.set("hopeless", () => ({ terminal: "it cannot work" }));
    await create("hopeless");
    await settled("hopeless", "Hopeless");
    await deployed.idle();
    expect([puppeteer.callsFor("hopeless").length, requeues("hopeless")]).toEqual([1, []]);
    expect(await east.events("hopeless")).toMatchObject([
      { type: "Warning", message: "it cannot work. To fix: give up" },
    ]);
    expect(await deployed.findings()).toContain(
      "stuck east widgets: Widget default/hopeless: Hopeless: it cannot work",
    );

    puppeteer.orders.clear();
    await edit("hopeless", { mended: true });
    await expect.poll(() => deployed.stuck("widgets", "east")).not.toContain("hopeless");
  });

  test("a delay beyond SQS's goes round the queue, and reconciles only when it is due", async () => {
    puppeteer.orders.set("patient", () => ({ again: 7200 }));
    await create("patient");
    const [first] = await until("it is put off", () => requeues("patient").length > 0 && requeues("patient"));
    expect(first.DelaySeconds).toBe(900);
    expect(first.notBefore - Date.now()).toBeGreaterThan(7000_000);
    await deployed.idle();
    puppeteer.orders.clear();

    const deliver = (body) => deployed.stack.invoke("widgets", { Records: [{ messageId: "m", body }] });
    await deliver(first.MessageBody);
    expect([puppeteer.callsFor("patient").length, requeues("patient").length]).toEqual([1, 2]);
    await deliver(first.MessageBody.replace(/"notBefore":[\d.]+/, `"notBefore":${Date.now()}`));
    expect(puppeteer.callsFor("patient")).toHaveLength(2);
  });
});

describe("children", () => {
  test("a child is owned, restored when changed or deleted, and loses the fields that are dropped", async () => {
    const { metadata } = await create("parent", { data: { a: "1", b: "2" } });
    await expect
      .poll(() => east.kube.get(CONFIG_MAPS, ref("parent")))
      .toMatchObject({ metadata: { ownerReferences: [{ kind: "Widget", uid: metadata.uid, controller: true }] } });
    await east.kube.patch(CONFIG_MAPS, ref("parent"), { data: { a: "changed", theirs: "stays" } });
    await expect.poll(() => data("parent")).toEqual({ a: "1", b: "2", theirs: "stays" });
    await edit("parent", { data: { b: null } });
    await expect.poll(() => data("parent")).toEqual({ a: "1", theirs: "stays" });
    await east.kube.delete(CONFIG_MAPS, ref("parent"));
    await expect.poll(() => data("parent")).toEqual({ a: "1" });
  });

  test("a foreign object is never taken over, even one that appears between the read and the write", async () => {
    await east.kube.create(CONFIG_MAPS, { metadata: ref("taken"), data: { owner: "them" } });
    const race = gate();
    east.proxy.fault = async ({ method, path }) =>
      void (method === "PATCH" && path.endsWith("/configmaps/raced-for") && (await race.hold()));
    await Promise.all(["taken", "raced-for"].map((name) => create(name, { data: { owner: "us" } })));
    await race.reached;
    await east.kube.create(CONFIG_MAPS, { metadata: ref("raced-for"), data: { owner: "them" } });
    race.open();
    for (const name of ["taken", "raced-for"]) {
      await settled(name, "ChildNotOurs");
      const { data, metadata } = await east.kube.get(CONFIG_MAPS, ref(name));
      expect([data, metadata.ownerReferences, metadata.labels]).toEqual([{ owner: "them" }, undefined, undefined]);
    }
    for (const name of ["taken", "raced-for"]) await east.kube.delete(CONFIG_MAPS, ref(name));
    await expect.poll(() => Promise.all(["taken", "raced-for"].map(data))).toEqual([{ owner: "us" }, { owner: "us" }]);
  });

  test("a child in another namespace gets no owner reference, which would have it collected", async () => {
    await east.kube.create(NAMESPACES, { metadata: { name: "elsewhere" } });
    await create("afar", { data: { a: "1" }, namespace: "elsewhere" });
    const child = () => east.kube.get(CONFIG_MAPS, { namespace: "elsewhere", name: "afar" });
    expect((await until("it exists", child)).metadata.ownerReferences).toBeUndefined();
    await east.kube.delete(CONFIG_MAPS, { namespace: "elsewhere", name: "afar" });
    await until("it is back", child);
  });

  test("a sweep reconciles every object, and for unchanged ones writes nothing but its own lease", async () => {
    const names = Array.from({ length: 12 }, (_, i) => `calm-${i}`);
    await Promise.all(names.map((name) => create(name, { data: { a: "1" }, secret: "hush" })));
    for (const name of names) await settled(name);
    await deployed.idle();
    [east.proxy.calls, puppeteer.calls] = [[], []];
    const from = deployed.calls.length;
    await deployed.sweep();
    expect(names.map((name) => puppeteer.callsFor(name).length)).toEqual(names.map(() => 1));
    expect(east.proxy.writes).toEqual([]);
    const writes = deployed.calls
      .slice(from)
      .filter(({ caller, operation }) => caller === "widgets" && /^(Put|Delete)Item$/.test(operation));
    expect(writes.map(({ input }) => (input.Item ?? input.Key).sk.S).filter((sk) => sk.includes("calm"))).toEqual([]);
    expect((await east.kube.get(SECRETS, ref("calm-0"))).data).toEqual({ secret: btoa("hush") });
  });
});

test("clusters whose sweeps arrive together get an invocation each", async () => {
  await deployed.idle();
  puppeteer.calls = [];
  const sweepOf = (cluster) => ({ format: 1, controller: "widgets", cluster, kind: "Sweep", keys: [{ name: "all" }] });
  const Records = ["east", "west"].map((cluster) => ({
    messageId: cluster,
    body: JSON.stringify({ source: "outboard", "detail-type": "Hint", detail: sweepOf(cluster) }),
  }));
  const resent = gate();
  deployed.intercept = async (call, forward) => {
    if (call.operation === "SendMessageBatch" && call.body.includes("Sweep")) await resent.hold();
    return forward(call);
  };
  const invocation = deployed.stack.invoke("widgets", { Records });
  await resent.reached;
  await until("east is swept", () => puppeteer.callsFor("calm-11").length > 0);
  expect(puppeteer.calls.filter(({ cluster }) => cluster === "west")).toEqual([]);
  resent.open();
  await invocation;
  await expect.poll(() => puppeteer.calls.some(({ cluster }) => cluster === "west")).toBe(true);
});

test("it gets its AWS events, its state, its commands and its part in status and doctor", async () => {
  for (const door of ["back", "front-left"]) deployed.awsEvent("com.example.bell", "Rung", { door });
  puppeteer.orders.set("counts", () => ({ count: puppeteer.callsFor("counts").length === 1 }));
  await create("counts", {}, world.clusters.west);
  await until("it has counted", () => deployed.table.get({ pk: "state#widgets#west", sk: "count" }));
  expect(puppeteer.calls.filter(({ step }) => step === "event")).toMatchObject([{ name: "front-left" }]);
  expect((await deployed.cli("count", "--cluster", "west")).stdout).toBe("counted 1\n");
  expect(JSON.parse((await deployed.cli("status", "--json")).stdout)).toMatchObject({
    widgets: "fine",
    queues: expect.arrayContaining([expect.objectContaining({ controller: "widgets" })]),
  });
  expect(await deployed.findings()).toContain("widgets - west counts");
});

describe("confinement", () => {
  const REVIEWS = resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");

  test("a function that tries another's credential is refused, even with all of Parameter Store granted", async () => {
    for (const victim of ["pod-cidrs", "watcher"]) {
      puppeteer.orders.set(victim, () => ({ steal: `/outboard/outboard/identities/${victim}/east` }));
      await create(victim);
      await expect
        .poll(async () => (await ready(victim))?.message)
        .toContain("not authorized to perform ssm:GetParameters");
    }
    puppeteer.orders.clear();
    for (const victim of ["pod-cidrs", "watcher"]) await settled(victim);
    expect(
      deployed.problems
        .splice(0)
        .filter((line) => !/^widgets: IAM denied .*identities\/(pod-cidrs|watcher)/.test(line)),
    ).toEqual([]);
    const granted = deployed.stack.functions.get("webhook").spec.policy.flatMap(({ Action }) => Action);
    expect(granted.filter((action) => /^(ssm|secretsmanager|sts):/.test(action))).toEqual([]);
  });

  test("each identity has only its own rights in a cluster, and the watcher's can only read", async () => {
    const { credential, proofs } = await new Credentials("outboard", deployed.stack.aws).readAll("east");
    async function may(identity, verb, resource, group = "") {
      const transport = new Transport({ ...credential.endpoint, ...proofs[identity] });
      const spec = {
        resourceAttributes: { verb, resource, group, namespace: resource === "nodes" ? undefined : "default" },
      };
      return (
        await new KubeClient(transport.send).create(REVIEWS, { metadata: {}, spec }).finally(() => transport.close())
      ).status.allowed;
    }
    const whoMay = async (...right) =>
      (await Promise.all(Object.keys(proofs).map(async (id) => ((await may(id, ...right)) ? id : [])))).flat().sort();
    expect(await whoMay("patch", "nodes")).toEqual(["podCidrs"]);
    expect(await whoMay("patch", "widgets", "test.example.com")).toEqual(["widgets"]);
    expect(await whoMay("get", "secrets")).toEqual(["widgets"]);
    expect(await whoMay("watch", "nodes")).toEqual(["watcher"]);
    const roles = await east.kube.list(resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"), {
      labelSelector: "outboard.dev/identity=watcher",
    });
    expect(new Set(roles.flatMap(({ rules }) => rules.flatMap(({ verbs }) => verbs)))).toEqual(
      new Set(["get", "list", "watch"]),
    );
  });
});

test("a finalizer is stored before the first reconcile, survives a restart, and goes only once finalize succeeds", async () => {
  east.proxy.fault = ({ body }) => (body.includes(FINALIZER) ? kubeStatus(500, "InternalError") : undefined);
  await create("guarded");
  await until("storing it has failed", () => requeues("guarded").length > 0);
  expect(puppeteer.callsFor("guarded")).toEqual([]);
  east.proxy.fault = undefined;
  await settled("guarded");
  expect(puppeteer.callsFor("guarded")[0].finalizers).toEqual([FINALIZER]);

  await deployed.idle();
  await deployed.stop();
  puppeteer.orders.set("guarded", () => ({ fail: "not yet" }));
  await east.kube.delete(WIDGETS, ref("guarded"));
  deployed = await deploy({ dryRun: true });
  await expect.poll(() => ready("guarded")).toMatchObject({ status: "False", message: "not yet" });
  puppeteer.orders.clear();
  await expect.poll(() => east.kube.get(WIDGETS, ref("guarded"))).toBeUndefined();
});

test("a dry run and a pause write nothing, and disconnect lifts the finalizers", async () => {
  const { west } = world.clusters;
  west.proxy.calls = [];
  await create("rehearsed", { data: { a: "1" } }, west);
  await expect
    .poll(() =>
      deployed.logs.some(
        ({ message, action }) => message === "dry run: would write" && action.includes("configmaps/rehearsed"),
      ),
    )
    .toBe(true);
  expect(west.proxy.writes).toEqual([]);

  await deployed.cli("pause", "--controller", "widgets", "--cluster", "east");
  await pause(4100);
  await create("paused", { data: { a: "1" } });
  await until("it waits", () => requeues("paused").length > 0);
  expect(puppeteer.callsFor("paused")).toEqual([]);
  await deployed.cli("resume");
  await settled("paused");

  expect((await deployed.cli("disconnect", "--cluster", "east", "--yes")).stdout).toMatch(
    /remove our finalizer from \d+ Widgets/,
  );
  expect((await east.kube.list(WIDGETS)).flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
});
