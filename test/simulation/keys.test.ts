// What the runtime promises to a controller of the operator's own.

import { fileURLToPath } from "node:url";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { gate, kubeStatus, until } from "../../infra/testing/index.ts";
import { envelope, HINT, toHints } from "../../shared/engine/hint.ts";
import { leaseIdOf } from "../../shared/engine/leases.ts";
import { SWEEP } from "../../shared/sdk/key.ts";
import { CONFIG_MAPS, NAMESPACES, SECRETS } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";
import { simulatePuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useSimulation(["east", "west"], { shared: true });
const FINALIZER = "outboard.dev/widgets";
let [puppeteer, deployed, east] = [];

function deploy(west = {}) {
  const widgets = puppeteer.settings;
  const clusters = [
    { name: "east", widgets, podCidrs: { clusterCidrs: "10.0.0.0/16" } },
    { name: "west", widgets: { ...widgets, ...west } },
  ];
  return world.deploy({ controllers: [fileURLToPath(WIDGETS_FILE)], clusters });
}

beforeAll(async () => {
  puppeteer = simulatePuppeteer(world.sim);
  deployed = await deploy();
  east = world.clusters.east;
});
afterEach(() => {
  puppeteer.orders.clear();
  [east.fault, deployed.intercept] = [];
  expect(puppeteer.overlaps).toEqual([]);
});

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
    await until("a rival has sent the key round", async () =>
      (await deployed.table.query("keys#widgets#east")).some(({ rerun }) => rerun),
    );
    // That rival may have come for one of the edits.
    await poll(() => deployed.invocations("widgets")).toBeGreaterThan(before);
    expect(puppeteer.callsFor("raced")).toHaveLength(1);

    first.open();
    await poll(() => data("raced")).toEqual({ n: "3" });
    await poll(() => ready("raced")).toMatchObject({ status: "True", observedGeneration: 3 });
  });

  test("a hint waits for a sweep that came in the same batch, and got there first", async () => {
    await create("batched");
    await settled("batched");
    await deployed.idle();
    const [sweep, looks] = [gate(), []];
    puppeteer.orders.set("batched", async () => void (await sweep.hold()));
    const id = leaseIdOf({ kind: "Widget", ...ref("batched") });
    const leases = new Set();
    deployed.intercept = async (call, forward) => {
      // The sweep's lease also lists the sweep itself.
      const { keys = [], holder } = call.input.Item ?? {};
      if (keys.join() === id) await sweep.reached.then(() => leases.add(holder));
      else if (leases.size > 0 && mentions(call, "keys#widgets#east") && call.operation === "Query") looks.push(call);
      return forward(call);
    };
    const Records = toHints("widgets", "east", [SWEEP, { kind: "Widget", ...ref("batched") }]).map((each, i) => ({
      messageId: String(i),
      body: JSON.stringify(envelope(HINT, each)),
    }));
    const invocation = deployed.invoke("widgets", { Records });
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
    await until("the hint has been put off", async () =>
      (await deployed.table.query("keys#widgets#east")).some(({ sk, rerun }) => rerun && sk.includes("swept")),
    );
    sweep.open();
    await poll(() => data("swept")).toEqual({ n: "new" });
  });

  test("a holder that is killed or hangs costs a delay, and holds up no other key", async () => {
    const killed = gate();
    puppeteer.orders.set("killed", async () => void (await killed.hold()));
    await create("killed", { data: { n: "1" } });
    await killed.reached;
    await deployed.functions.get("widgets").kill();
    puppeteer.forget();
    puppeteer.orders.set("hung", () => ({ hang: puppeteer.callsFor("hung").length === 1 }));
    await Promise.all([create("hung", { data: { n: "1" } }), create("bystander", { data: { n: "1" } })]);

    await poll(() => data("bystander")).toEqual({ n: "1" });
    await poll(() => Promise.all(["killed", "hung"].map(data))).toEqual([{ n: "1" }, { n: "1" }]);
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
      (await deployed.table.query("keys#widgets#*")).some(({ rerun }) => rerun),
    );
    held.open();
    await poll(() => puppeteer.callsFor("census", "fleet").length).toBeGreaterThanOrEqual(2);
  });
});

describe("outcomes and status", () => {
  test("a stuck key has one chain of retries, however often it is swept and hinted", async () => {
    puppeteer.orders.set("stuck", () => ({ fail: "the policy says no" }));
    await create("stuck");
    await poll(() => ready("stuck")).toMatchObject({
      status: "False",
      reason: "ReconcileFailed",
      message: "the policy says no",
    });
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
    await poll(async () =>
      (await deployed.table.query("keys#widgets#east")).filter(({ sk }) => sk.includes("stuck")),
    ).toEqual([]);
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
    await poll(() => deployed.stuck("widgets", "east")).not.toContain("hopeless");
  });

  test("a delay beyond SQS's goes round the queue, and reconciles only when it is due", async () => {
    puppeteer.orders.set("patient", () => ({ again: 7200 }));
    await create("patient");
    const [first] = await until("it is put off", () => requeues("patient").length > 0 && requeues("patient"));
    expect(first.DelaySeconds).toBe(900);
    expect(first.notBefore - clock.now()).toBeGreaterThan(7000_000);
    await deployed.idle();
    puppeteer.orders.clear();

    const deliver = (body) => deployed.invoke("widgets", { Records: [{ messageId: "m", body }] });
    await deliver(first.MessageBody);
    expect([puppeteer.callsFor("patient").length, requeues("patient").length]).toEqual([1, 2]);
    await deliver(first.MessageBody.replace(/"notBefore":[\d.]+/, `"notBefore":${clock.now()}`));
    expect(puppeteer.callsFor("patient")).toHaveLength(2);
  });
});

describe("children", () => {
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
    [east.calls, puppeteer.calls] = [[], []];
    const from = deployed.calls.length;
    await deployed.sweep();
    expect(names.map((name) => puppeteer.callsFor(name).length)).toEqual(names.map(() => 1));
    expect(east.writes).toEqual([]);
    const writes = deployed.calls
      .slice(from)
      .filter(({ caller, operation }) => caller === "widgets" && /^(Put|Delete)Item$/.test(operation));
    expect(writes.map(({ input }) => (input.Item ?? input.Key).sk).filter((sk) => sk.includes("calm"))).toEqual([]);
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
    if (call.operation === "SendMessageBatch" && mentions(call, "Sweep")) await resent.hold();
    return forward(call);
  };
  const invocation = deployed.invoke("widgets", { Records });
  await resent.reached;
  await until("east is swept", () => puppeteer.callsFor("calm-11").length > 0);
  expect(puppeteer.calls.filter(({ cluster }) => cluster === "west")).toEqual([]);
  resent.open();
  await invocation;
  await poll(() => puppeteer.calls.some(({ cluster }) => cluster === "west")).toBe(true);
});

test("a finalizer is stored before the first reconcile, survives a restart, and goes only once finalize succeeds", async () => {
  east.fault = ({ body }) => (body.includes(FINALIZER) ? kubeStatus(500, "InternalError") : undefined);
  await create("guarded");
  await until("storing it has failed", () => requeues("guarded").length > 0);
  expect(puppeteer.callsFor("guarded")).toEqual([]);
  east.fault = undefined;
  await settled("guarded");
  expect(puppeteer.callsFor("guarded")[0].finalizers).toEqual([FINALIZER]);

  await deployed.idle();
  world.stop();
  puppeteer.orders.set("guarded", () => ({ fail: "not yet" }));
  await east.kube.delete(WIDGETS, ref("guarded"));
  deployed = await deploy({ dryRun: true });
  await poll(() => ready("guarded")).toMatchObject({ status: "False", message: "not yet" });
  puppeteer.orders.clear();
  await poll(() => east.kube.get(WIDGETS, ref("guarded"))).toBeUndefined();
});

test("a dry run writes nothing", async () => {
  const { west } = world.clusters;
  deployed = await deploy({ dryRun: true });
  west.calls = [];
  await create("rehearsed", { data: { a: "1" } }, west);
  await poll(() =>
    deployed.logs.some(
      ({ message, action }) => message === "dry run: would write" && action.includes("configmaps/rehearsed"),
    ),
  ).toBe(true);
  expect(west.writes).toEqual([]);
});
