// What the engine promises to every controller, however careless.
import { expect } from "vitest";
import { awsError, gate, kubeStatus } from "../../infra/testing/simulation/index.ts";
import { envelope, HINT, toHints } from "../../shared/engine/hint.ts";
import { readEntries } from "../../shared/fleet/roster.ts";
import { allow } from "../../shared/kube/rbac.ts";
import { CONFIG_MAPS, resource, SECRETS } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { describe, test } from "../support/collectable.ts";
import { configMap, inline, ref } from "../support/inline.ts";

const MINUTE = 60_000;
const names = (count, prefix = "w") => Array.from({ length: count }, (_, i) => `${prefix}${1000 + i}`);
const fleetOf = (count) => Object.fromEntries(names(count, "c").map((name) => [name, {}]));
const forever = () => new Promise(() => {});
const failures = (sim) => sim.logs.filter(({ message }) => message.startsWith("failed")).map(({ object }) => object);

describe("no runaway", () => {
  const stamping = (stamps) => () => ({
    owns: [CONFIG_MAPS],
    reconcile: async ({ metadata, spec }, { apply }) =>
      void (await apply(configMap(metadata.name, { n: `${spec.n}`, time: stamps.on ? `${clock.now()}` : "fixed" }))),
  });

  test("a child with a timestamp is slowed and named, an edit still runs at once, and a mend ends it", async () => {
    const stamps = { on: true };
    const { sim, east, add, edit, ready, stuck } = await inline(stamping(stamps));
    await add("a", { n: 1 });
    await sim.settle();
    await edit("a", { n: 2 });
    await sim.run(MINUTE);
    east.calls = [];
    await sim.run(10 * MINUTE);
    expect(east.writes.filter(({ path }) => path.includes("configmaps")).length).toSatisfy((n) => n > 10 && n <= 31);
    const message = expect.stringContaining("changes data.time of the ConfigMap default/a,");
    expect(await ready("a")).toMatchObject({ status: "False", reason: "Runaway", message });
    expect([await stuck(), (await east.events("a"))[0].message]).toEqual([[message], message]);
    expect(sim.total("RunawayKeys")).toBeGreaterThan(0);

    await edit("a", { n: 3 });
    await sim.until(async () => (await east.kube.get(CONFIG_MAPS, ref("a"))).data.n === "3", 1500);
    stamps.on = false;
    await sim.run(MINUTE);
    expect([(await ready("a")).status, await stuck()]).toEqual(["True", []]);
  });

  test("an object that is edited twenty times a second is coalesced, ends right, and is no runaway", async () => {
    const { sim, east, add, edit, ready } = await inline(stamping({}));
    await add("a", { n: 0 });
    for (let n = 1; n <= 600; n++) await edit("a", { n }).then(() => sim.run(50));
    await sim.settle();
    expect((await east.kube.get(CONFIG_MAPS, ref("a"))).data.n).toBe("600");
    expect(sim.total("KeysReconciled")).toBeLessThan(60);
    expect([(await ready("a")).status, sim.total("RunawayKeys")]).toEqual(["True", 0]);
    expect(sim.total("HintsCoalesced")).toBeGreaterThan(0);
  });

  test("a fight with another writer over a child's field is stopped, and names the field and the rival", async () => {
    const { sim, east, add, ready } = await inline(stamping({}));
    let rounds = 0;
    east.server.observe((_, __, { metadata, data }) => {
      if (metadata.name !== "a" || data?.n !== "1") return;
      const [path, contentType] = ["/api/v1/namespaces/default/configmaps/a", "application/merge-patch+json"];
      const request = {
        method: "PATCH",
        path,
        contentType,
        query: { fieldManager: "rival" },
        body: { data: { n: "0" } },
      };
      clock.after(20, () => east.kube.request(request).then(() => rounds++));
    });
    await add("a", { n: 1 });
    await sim.run(10 * MINUTE);
    expect(rounds).toSatisfy((n) => n > 3 && n < 20);
    expect(await ready("a")).toMatchObject({
      status: "False",
      message: expect.stringContaining('"rival" keeps changing data.n'),
    });
  });
});

test("a short wait with a cause replaces a long one", async () => {
  const times = [];
  const { sim, add, edit } = await inline(({ again }) => ({
    reconcile: ({ spec }) => times.push(clock.now()) && again(spec.wait, new Error("not yet")),
  }));
  await add("a", { wait: 3600 });
  await sim.settle();
  await edit("a", { wait: 5 });
  await sim.until(() => times.length === 3, 7000);
  expect(times[2] - times[1]).toBeGreaterThanOrEqual(5000);
});

describe("changes come first", () => {
  test("a sweep of 2,400 slow objects holds up no new one, fails none, and never overlaps the next", async () => {
    let [isSlow, running, most] = [false, 0, 0];
    const seen = new Map();
    const { sim, add, ready } = await inline(() => ({
      async reconcile({ metadata: { name } }) {
        if (!isSlow || name === "new") return;
        most = Math.max(most, ++running);
        await pause(1000);
        running--;
        seen.set(name, (seen.get(name) ?? 0) + 1);
      },
    }));
    for (const name of names(2400)) await add(name);
    await sim.settle();
    isSlow = true;
    sim.tick();
    await sim.run(30_000);
    await add("new");
    await sim.until(() => ready("new"), 1000);
    for (let ticks = 0; ticks < 3; ticks++) await sim.run(10_000).then(() => sim.tick());
    await sim.settle(10_000);
    // The three requests during the first sweep are one further sweep.
    expect([seen.size, new Set(seen.values()), most, failures(sim)]).toEqual([2400, new Set([2]), 16, []]);
  });

  test("the sweeps of ten clusters leave room for a change", async () => {
    let isSlow = false;
    const { sim, add, ready } = await inline(
      () => ({ reconcile: ({ metadata }) => (isSlow && metadata.name !== "new" ? pause(3000) : undefined) }),
      { clusters: fleetOf(10), config: { concurrency: { inline: 5 } } },
    );
    for (const cluster of names(10, "c")) for (const name of names(100)) await add(name, {}, { cluster });
    await sim.settle();
    isSlow = true;
    sim.tick();
    await sim.run(15_000);
    await add("new", {}, { cluster: "c1000" });
    await sim.until(() => ready("new", "c1000"), 4000);
    await sim.settle(10_000);
    expect([failures(sim), sim.problems]).toEqual([[], []]);
  });
});

describe("fair, and not wasteful", () => {
  async function busyFleet() {
    const fleet = await inline(() => ({ reconcile: ({ spec }) => pause(spec.ms ?? 0) }), { clusters: fleetOf(20) });
    const { sim, add } = fleet;
    const flood = async () => {
      for (const name of names(600)) await add(name, { ms: 20_000 }, { cluster: "c1000" }).then(() => pause(100));
    };
    void flood();
    return { ...fleet, busy: () => sim.functions.get("inline").busy.size };
  }

  test("one busy cluster gets the invocations that the others leave idle", async () => {
    const { sim, busy } = await busyFleet();
    await sim.run(18_000);
    expect(busy()).toBeGreaterThanOrEqual(15);
  });

  test("it holds up no other, from Lambda's first five invocations on", async () => {
    const { sim, add, ready } = await busyFleet();
    const waits = [];
    for (const name of names(12)) {
      await sim.run(2000);
      const began = sim.now;
      await add(name, {}, { cluster: "c1001" });
      await sim.until(() => ready(name, "c1001"));
      waits.push(sim.now - began);
    }
    expect(Math.max(...waits)).toBeLessThan(3000);
  });
});

describe("a careless controller fails alone", () => {
  test("an apply that is not awaited, and rejects, is charged to its object", async () => {
    const { sim, add, ready } = await inline(() => ({
      owns: [CONFIG_MAPS],
      reconcile: ({ metadata, spec }, { apply }) => void apply(configMap(spec.child ?? metadata.name)),
    }));
    for (const name of names(60)) await add(name, name === "w1003" ? { child: "a/b" } : {});
    await sim.settle();
    const states = await Promise.all(names(60).map(async (name) => [name, (await ready(name)).status]));
    expect([states.filter(([, status]) => status !== "True"), sim.problems]).toEqual([[["w1003", "False"]], []]);
  });

  test("so is any other rejection that nothing handles", async () => {
    const { sim, add, ready } = await inline(() => ({
      reconcile: ({ spec }) => void (spec.bad && Promise.reject(new Error("careless"))),
    }));
    await Promise.all([add("bad", { bad: true }), add("good")]);
    await sim.run(5000);
    expect([await ready("bad"), await ready("good")]).toMatchObject([{ message: "careless" }, { status: "True" }]);
  });

  test.each([
    ["ignores its signal", forever],
    ["obeys it", ({ signal }) => pause(5 * MINUTE, signal).then(() => signal.throwIfAborted())],
  ])("a reconcile that never fits its deadline, and %s, shows on its object", async (_, overrun) => {
    const { sim, east, add, edit, ready } = await inline(() => ({
      reconcile: ({ spec }, context) => (spec.slow ? overrun(context) : undefined),
    }));
    await add("a");
    await sim.until(() => ready("a"));
    await Promise.all([edit("a", { slow: true }), add("bystander")]);
    await sim.until(() => ready("bystander"), 1000);
    await sim.run(MINUTE);
    expect(await ready("a")).toMatchObject({ status: "False", reason: "DeadlineExceeded", observedGeneration: 2 });
    expect([await east.events("a"), sim.problems]).toMatchObject([[{ reason: "DeadlineExceeded" }], []]);
  });

  test("a key that ends the process is found, and its neighbours are served", async () => {
    const { sim, add, ready } = await inline(() => ({
      redeliverySeconds: 60,
      reconcile: ({ spec }) =>
        spec.fatal
          ? pause(1)
              .then(() => sim.functions.get("inline").kill())
              .then(forever)
          : pause(50),
    }));
    for (const name of names(10)) await add(name, { fatal: name === "w1004" });
    await sim.until(async () => (await ready("w1004"))?.reason === "Crashed");
    await sim.run(5 * MINUTE);
    const states = await Promise.all(names(10).map(async (name) => (await ready(name))?.status));
    expect(states.filter((status) => status === "True")).toHaveLength(9);
  });

  test("an onEvent that ignores its signal is retried alone", async () => {
    const heard = [];
    const { sim } = await inline(() => ({
      reconcile() {},
      awsEvents: { Rung: { source: ["com.example"] } },
      onEvent: async ({ detail: { door } }) => (heard.push(door) && door === "stuck" ? forever() : undefined),
    }));
    for (const door of ["stuck", "front", "back"])
      sim.send({ source: "com.example", "detail-type": "Rung", detail: { door } });
    await sim.run(30 * MINUTE);
    expect([heard.filter((door) => door !== "stuck").sort(), heard.length, sim.problems]).toEqual([
      ["back", "front"],
      12,
      [],
    ]);
    expect(sim.deadLetters("inline").map((body) => JSON.parse(body).detail)).toEqual([{ door: "stuck" }]);
  });
});

describe("the gate", () => {
  /** Tries every kind of effect, and gives how each ended. */
  async function tryAll({ state, table, kube, publish }, name = "late") {
    const attempts = [
      state.update("value", () => name),
      table.update({ pk: "inline#x", sk: "value" }, () => ({ name })),
      kube.create(CONFIG_MAPS, { metadata: ref(name) }),
      kube.delete(CONFIG_MAPS, ref("precious")),
      publish("Done", {}),
    ];
    return (await Promise.allSettled(attempts)).map(({ status }) => status);
  }
  const rights = { rbac: [allow(CONFIG_MAPS, ["create", "delete"])], table: { write: ["inline#*"] }, publishes: true };
  const traces = async (sim, cluster) => [
    ...(await sim.clusters[cluster].kube.list(CONFIG_MAPS, { namespace: "default" })).map(
      ({ metadata }) => metadata.name,
    ),
    ...(await sim.table.query(`state#inline#${cluster}`)).map(({ sk }) => `state ${sk}`),
    ...(await sim.table.query("inline#x")).map(({ sk }) => `table ${sk}`),
    ...sim.published.flatMap(({ type }) => (type === "Done" ? type : [])),
  ];

  async function reaching(clusters, run) {
    const fleet = await inline(() => ({ ...rights, reconcile: (_, context) => run(context) }), { clusters });
    for (const { kube } of Object.values(fleet.sim.clusters))
      await kube.create(CONFIG_MAPS, { metadata: ref("precious") });
    await fleet.add("a");
    return fleet;
  }

  /** Code that was left running goes on only while its environment serves later invocations. */
  const thawUntil = (sim, isOver) =>
    sim.until(() => isOver() || sim.hint("inline", "east", [{ kind: "Widget", ...ref("absent") }]), MINUTE);

  test("lets all of a running reconcile's writes through", async () => {
    const { sim } = await reaching({ east: {}, west: {} }, (context) => tryAll(context.in("west")));
    await sim.settle();
    expect(await traces(sim, "west")).toEqual(["late", "state value", "table value", "Done"]);
  });

  test("a reconcile that hangs past its invocation, and then resumes, writes nothing", async () => {
    const [hang, results] = [gate(), []];
    const { sim } = await reaching(
      { east: {} },
      async (context) => (await hang.hold()) && results.push(await tryAll(context)),
    );
    await sim.run(2 * MINUTE);
    hang.open();
    await thawUntil(sim, () => results.length > 0);
    expect([new Set(results.flat()), await traces(sim, "east")]).toEqual([new Set(["rejected"]), ["precious"]]);
  });

  test("nor does code that a finished reconcile has left running", async () => {
    const results = [];
    const { sim } = await reaching(
      { east: {} },
      (context) => void pause(200).then(async () => results.push(await tryAll(context))),
    );
    await sim.run(5000);
    await thawUntil(sim, () => results.length > 0);
    expect([new Set(results.flat()), await traces(sim, "east")]).toEqual([new Set(["rejected"]), ["precious"]]);
  });

  test("a pause that begins during a reconcile holds for all of its writes, in other clusters too", async () => {
    const { sim } = await reaching({ east: {}, west: {} }, (context) =>
      pause(10_000).then(() => tryAll(context.in("west"))),
    );
    await sim.run(2000);
    await sim.pause({ cluster: "east" });
    await sim.run(MINUTE);
    expect(await traces(sim, "west")).toEqual(["precious"]);
  });

  test("the dry run of a key's own cluster holds in another", async () => {
    const said = [];
    const { sim } = await reaching({ east: { dryRun: true }, west: {} }, async (context) => {
      said.push(context.in("west").dryRun, ...(await tryAll(context.in("west"))));
    });
    await sim.settle();
    expect([new Set(said), await traces(sim, "west")]).toEqual([new Set([true, "fulfilled"]), ["precious"]]);
  });
});

describe("status tells the truth", () => {
  test.each([
    ["is down", (sim) => sim.clusters.west.stop(), "cluster west is unreachable"],
    ["is paused", (sim) => sim.pause({ cluster: "west" }), "cluster west is paused"],
  ])("when the other cluster %s", async (_, trouble, cause) => {
    const { sim, add, edit, ready } = await inline(
      () => ({
        rbac: [allow(CONFIG_MAPS, ["delete"])],
        reconcile: async (_, context) => void (await context.in("west").kube.delete(CONFIG_MAPS, ref("x"))),
      }),
      { clusters: { east: {}, west: {} } },
    );
    await add("a");
    await sim.until(() => ready("a"));
    await trouble(sim);
    await sim.run(10_000);
    await edit("a", { n: 2 });
    await sim.run(10_000);
    expect(await ready("a")).toMatchObject({ status: "False", message: expect.stringContaining(cause) });
  });

  test("when the controller says Ready, and then fails", async () => {
    const { sim, add, ready } = await inline(() => ({
      reconcile(_, { setCondition }) {
        setCondition({ type: "Ready", status: "True", reason: "Hopeful", message: "" });
        throw new Error("no");
      },
    }));
    await add("a");
    expect(await sim.until(() => ready("a"))).toMatchObject({ status: "False", message: "no" });
  });

  test("when a write keeps losing to another writer", async () => {
    const { sim, east, add, edit, ready } = await inline(() => ({
      owns: [CONFIG_MAPS],
      reconcile: async ({ spec }, { apply }) => void (await apply(configMap("a", spec))),
    }));
    await add("a");
    await sim.until(() => ready("a"));
    east.fault = ({ method }) => (method === "PATCH" ? kubeStatus(409, "Conflict") : undefined);
    await edit("a", { n: "2" });
    await sim.run(MINUTE);
    expect(await ready("a")).toMatchObject({ status: "False", observedGeneration: 2 });
  });
});

test("objects that go with their CRD are no failures, and the sweep says what is missing", async () => {
  const { sim, east, add, stuck } = await inline(() => ({ reconcile() {} }));
  for (const name of names(20)) await add(name);
  await sim.settle();
  const crds = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
  await east.kube.delete(crds, { name: "widgets.test.example.com" });
  await sim.run(MINUTE).then(() => sim.sweep());
  expect([failures(sim), sim.deadLetters("inline")]).toEqual([[], []]);
  expect(await stuck()).toEqual([expect.stringContaining("KindNotServed: the cluster does not serve Widget")]);
});

test("large objects are listed in small pages", async () => {
  const reconciled = new Set();
  const { sim, east } = await inline(
    () => ({ for: SECRETS, reconcile: ({ metadata }) => void reconciled.add(metadata.name) }),
    {
      async beforeStart({ clusters: { east } }) {
        for (const name of names(100))
          await east.kube.create(SECRETS, { metadata: ref(name), data: { a: "A".repeat(200_000) } });
      },
    },
  );
  const pages = east.calls.filter(
    ({ caller, path, query }) => caller === "watcher" && path.endsWith("secrets") && query.has("continue"),
  );
  expect(pages.length).toBeGreaterThanOrEqual(4);
  expect([names(100).filter((name) => !reconciled.has(name)), sim.problems]).toEqual([[], []]);
});

test("a call that is in flight when Lambda freezes the process counts against no cluster", async () => {
  let [asks, asked, silenced] = [0, 0, 0];
  const { sim, east, add, ready } = await inline(() => ({
    reconcile: (_, { connection }) => void (asked < asks && ++asked && connection.verifyNow().catch(() => {})),
  }));
  east.fault = ({ caller, path }) =>
    caller === "inline" && path.endsWith("/kube-system") && silenced < asked && ++silenced ? "silence" : undefined;
  await add("a");
  await sim.settle();
  // After the short freeze, the call times out only once a newer one has succeeded.
  for (const frozenMs of [MINUTE, 0]) {
    // The reconcile has no status to write, so its invocation ends without waiting for the call.
    asks++;
    sim.hint("inline", "east", [{ kind: "Widget", ...ref("a") }]);
    await sim.run(1000);
    expect([silenced, sim.functions.get("inline").busy.size]).toEqual([asks, 0]);
    await sim.run(frozenMs);
    for (const name of names(3, `after-${frozenMs}-`)) {
      await add(name);
      await sim.until(async () => (await ready(name))?.status === "True", 1000);
      await sim.run(5000);
    }
  }
});

test("after a deploy, a hundred clusters' cold functions stay within Parameter Store's reads", async () => {
  const clusters = names(100, "c").map((name) => ({ name, inline: {}, balancer: {}, nodeCache: {} }));
  const { sim } = await inline(() => ({ reconcile() {} }), { config: { clusters }, settle: false });
  const reads = () => sim.calls.filter(({ operation }) => operation === "GetParameters").length;
  await sim.run(2 * MINUTE);
  const [readBefore, throttledBefore] = [reads(), sim.aws.parameters.throttled];
  await sim.redeploy({ clusters, sweepInterval: "59m" });
  sim.startWatcher();
  await sim.run(2 * MINUTE);
  expect(reads() - readBefore).toBeGreaterThan(300);
  expect([sim.aws.parameters.throttled - throttledBefore, sim.total("ClusterUnreachable"), failures(sim)]).toEqual([
    0,
    0,
    [],
  ]);
});

test("a throttled read of a credential is a wait, and no failure", async () => {
  const { sim, add, ready } = await inline(() => ({ reconcile() {} }));
  sim.functions.get("inline").kill();
  sim.intercept = (call, forward) =>
    call.operation === "GetParameters" ? Promise.reject(awsError("ThrottlingException", "slow down")) : forward(call);
  await add("a");
  await sim.run(5 * MINUTE);
  sim.intercept = undefined;
  await sim.until(() => ready("a"));
  expect(failures(sim)).toEqual([]);
});

test("revisions and tenure grow in no one item, and are dropped for clusters that have left", async () => {
  const { sim } = await inline(() => ({ reconcile() {}, tracksTenure: true }));
  // As version 0.2 kept them.
  const keys = ["credentials", "tenure#inline"].map((sk) => ({ pk: "control", sk }));
  await sim.table.update(keys[0], () => ({ revisions: { east: "1", gone: "1" } }));
  await sim.table.update(keys[1], () => ({ tenures: ["east", "gone"].map((name) => [name, { began: 1 }]) }));
  await sim.sweep();
  expect([await sim.table.getMany(keys), [...(await readEntries(sim.table)).keys()]]).toEqual([
    [undefined, undefined],
    ["east"],
  ]);
});

test("a tombstone reaches the controller though another invocation holds its key", async () => {
  const tombstones = [];
  const { sim } = await inline(() => ({
    reconcile() {},
    reconcileKey: ({ tombstone }) => pause(tombstones.push(tombstone) === 1 ? 20_000 : 0),
  }));
  for (const tombstone of [undefined, undefined, { ip: "10.0.0.1" }, undefined]) {
    const [hint] = toHints("inline", "east", [{ kind: "Thing", name: "a", tombstone }]);
    sim.queue("inline").send(envelope(HINT, hint));
    await sim.run(3000);
  }
  await sim.settle(10_000);
  expect(tombstones).toContainEqual({ ip: "10.0.0.1" });
});
