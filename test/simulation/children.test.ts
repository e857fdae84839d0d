// What becomes of the children that a controller returns.

import { describe, expect, test } from "vitest";
import { kubeStatus } from "../../infra/testing/simulation/index.ts";
import { SERVICES } from "../../shared/kube/common-kinds.ts";
import { CONFIG_MAPS, NAMESPACES, resource, SECRETS } from "../../shared/kube/resources.ts";
import { configMap, configOf, inline, ref } from "../support/inline.ts";
import { seeded } from "../support/random.ts";
import { WIDGETS } from "../support/widgets.ts";

const CLAIMS = resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const FINALIZER = "outboard.dev/inline";
const TWO = { clusters: { east: {}, west: {} } };

/** Its children are the objects in `spec.children`. */
const literal =
  (more = {}) =>
  () => ({ owns: [CONFIG_MAPS, NAMESPACES, CLAIMS], children: ({ spec }) => spec.children, ...more });
const maps = (...names) => ({ children: names.map((name) => configMap(name)) });
const inWest = (name) => ({ ...configMap(name), cluster: "west" });
const namesIn = async ({ kube }, kind = CONFIG_MAPS, namespace = "default") =>
  (await kube.list(kind, { namespace })).map(({ metadata }) => metadata.name);
const marksOf = ({ metadata: { labels, annotations } }) => ({ labels, annotations });

describe("pruning", () => {
  test("deletes what children no longer returns, and nothing that only looks like it", async () => {
    const { sim, east, add, edit } = await inline(() => ({
      owns: [CONFIG_MAPS],
      async children({ spec }, { apply }) {
        if (spec.once) await apply(configMap("applied"));
        return spec.children;
      },
    }));
    await add("a", { once: true, ...maps("one", "two", "three") });
    await sim.settle();
    await east.kube.create(CONFIG_MAPS, {
      metadata: { ...ref("clone"), ...marksOf(await east.kube.get(CONFIG_MAPS, ref("two"))) },
    });
    await edit("a", { once: false, ...maps("one") });
    await sim.settle();
    expect(await namesIn(east)).toEqual(["applied", "clone", "one"]);
  });

  test.each([
    ["a throw", () => Promise.reject(new Error("no"))],
    ["a wait", ({ again }) => again(60)],
    ["a forgotten return", () => {}],
    ["an invalid child", () => [{ apiVersion: "v1", kind: "Pod", metadata: { name: "x" } }]],
    ["a child that cannot be made", () => [configMap("x", {}, { namespace: "missing" })]],
  ])("does not follow %s", async (_, instead) => {
    const { sim, east, add, edit } = await inline((sdk) => ({
      owns: [CONFIG_MAPS],
      children: ({ spec }) => (spec.broken ? instead(sdk) : [configMap("one")]),
    }));
    await add("a");
    await sim.settle();
    await edit("a", { broken: true });
    await sim.run(30_000);
    expect(await namesIn(east)).toEqual(["one"]);
  });

  test("lets go of what holds data, and takes it back when it is wanted again", async () => {
    const { sim, east, add, edit, ready } = await inline(literal());
    const claim = { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: "data" } };
    await add("a", { children: [claim] });
    await sim.settle();
    await edit("a", { children: [] });
    await sim.settle();
    expect((await east.kube.get(CLAIMS, ref("data"))).metadata.labels ?? {}).toEqual({});
    await edit("a", { children: [claim] });
    await sim.settle();
    expect(await ready("a")).toMatchObject({ status: "True", observedGeneration: 3 });
    await east.kube.delete(WIDGETS, ref("a"));
    await sim.settle();
    expect(await namesIn(east, CLAIMS)).toEqual(["data"]);
  });
});

test.each([false, true])("a Namespace comes before what goes into it, with dryRun %s", async (dryRun) => {
  const { sim, east, add } = await inline(literal(), { clusters: { east: { dryRun } } });
  const namespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: "team" } };
  await add("a", { children: [configMap("inside", {}, { namespace: "team" }), namespace] });
  await sim.settle();
  expect([await namesIn(east, CONFIG_MAPS, "team"), sim.total("KeysRetried")]).toEqual([dryRun ? [] : ["inside"], 0]);
  await east.kube.delete(WIDGETS, ref("a"));
  await sim.settle();
  expect([await namesIn(east, CONFIG_MAPS, "team"), await namesIn(east, WIDGETS)]).toEqual([[], []]);
  expect((await east.kube.get(NAMESPACES, { name: "team" })) === undefined).toBe(dryRun);
});

test("a later child can wait for an earlier one", async () => {
  const { sim, east, add } = await inline(() => ({
    owns: [CONFIG_MAPS],
    children: (_, { observed }) => [configMap("first"), observed(CONFIG_MAPS).length > 0 && configMap("second")],
  }));
  await add("a");
  await sim.settle();
  expect(await namesIn(east)).toEqual(["first", "second"]);
});

test("a new object costs three requests and a share of a list, and a sweep of unchanged ones a few pages", async () => {
  const { sim, east, add } = await inline(literal({ owns: [CONFIG_MAPS] }));
  east.calls = [];
  for (let i = 0; i < 500; i++) await add(`w${i}`, maps(`w${i}`));
  await sim.settle();
  const requests = () => east.calls.filter(({ caller }) => caller === "inline").length;
  expect(requests() / 500).toBeLessThan(3.3);
  east.calls = [];
  await sim.sweep();
  expect([east.writes, requests() < 15]).toEqual([[], true]);
});

test("a key that is dropped from a Secret's stringData goes, and another writer's stays", async () => {
  const { sim, east, add, edit } = await inline(() => ({
    owns: [SECRETS],
    children: ({ spec }) => [{ apiVersion: "v1", kind: "Secret", metadata: { name: "s" }, stringData: spec }],
  }));
  await add("a", { kept: "1", dropped: "2" });
  await sim.settle();
  await east.kube.patch(SECRETS, ref("s"), { data: { theirs: btoa("3") } });
  await edit("a", { dropped: null });
  await sim.settle();
  expect(Object.keys((await east.kube.get(SECRETS, ref("s"))).data).sort()).toEqual(["kept", "theirs"]);
});

describe("another cluster", () => {
  test("has its children made, repaired, pruned and deleted with their owner", async () => {
    const { sim, east, west, add, edit } = await inline(literal(), TWO);
    await add("a", { children: [inWest("one"), inWest("two")] });
    await sim.settle();
    await west.kube.delete(CONFIG_MAPS, ref("one"));
    await sim.settle();
    expect([await namesIn(east), await namesIn(west)]).toEqual([[], ["one", "two"]]);
    await edit("a", { children: [inWest("one")] });
    await sim.settle();
    expect(await namesIn(west)).toEqual(["one"]);
    await east.kube.delete(WIDGETS, ref("a"));
    await sim.settle();
    expect([await namesIn(west), await namesIn(east, WIDGETS), sim.problems]).toEqual([[], [], []]);
  });

  test("is named while it is down, holds up no other, and is caught up", async () => {
    const { sim, east, west, add, edit, ready } = await inline(literal(), TWO);
    await add("a", { children: [inWest("old"), configMap("old")] });
    await sim.settle();
    west.stop();
    await edit("a", maps("new"));
    await sim.run(30_000);
    expect(await ready("a")).toMatchObject({
      status: "False",
      message: expect.stringContaining("cluster west is unreachable"),
    });
    expect(await namesIn(east)).toEqual(["new"]);
    west.start();
    await sim.until(async () => (await ready("a")).status === "True");
    expect([await namesIn(west), (await east.kube.get(WIDGETS, ref("a"))).metadata.finalizers ?? []]).toEqual([[], []]);
  });

  test("keeps its children once the controller no longer runs there", async () => {
    const { sim, east, west, add } = await inline(
      () => ({
        owns: [CONFIG_MAPS],
        children: (_, { clusters }) => clusters.map(({ name }) => ({ ...configMap("copy"), cluster: name })),
      }),
      TWO,
    );
    await add("a");
    await sim.settle();
    await sim.redeploy(configOf({ east: {} }));
    await sim.sweep();
    await east.kube.delete(WIDGETS, ref("a"));
    await sim.run(2 * 60_000);
    expect([await namesIn(west), await namesIn(east, WIDGETS)]).toEqual([["copy"], []]);
  });
});

describe("an existing object", () => {
  const theirs = (name, metadata = {}) => ({ metadata: { ...ref(name), ...metadata }, data: { owner: "them" } });
  const consent = { annotations: { "outboard.dev/adopt": "inline" } };

  test("is adopted only by consent, never from another controller, and is then never deleted", async () => {
    const { sim, east, add, edit, ready } = await inline(literal());
    const { metadata } = await east.kube.create(SECRETS, { metadata: ref("boss") });
    const ownerReferences = [{ apiVersion: "v1", kind: "Secret", name: "boss", uid: metadata.uid, controller: true }];
    const objects = [
      theirs("controlled", { ...consent, ownerReferences }),
      theirs("given", consent),
      theirs("private"),
    ];
    for (const object of objects) await east.kube.create(CONFIG_MAPS, object);
    await add("a", { children: objects.map(({ metadata }) => configMap(metadata.name, { owner: "us" })) });
    await sim.run(5000);
    const owners = async () =>
      (await east.kube.list(CONFIG_MAPS, { namespace: "default" })).map(({ data }) => data.owner);
    expect([await owners(), (await ready("a")).reason]).toEqual([["them", "us", "them"], "ChildNotOurs"]);
    await edit("a", { children: [] });
    await sim.run(5000);
    await east.kube.delete(WIDGETS, ref("a"));
    await sim.run(5000);
    expect(await owners()).toEqual(["them", "us", "them"]);
  });

  test("is adopted and deleted where owns says so", async () => {
    const { sim, east, add, edit } = await inline(
      literal({ owns: [{ ...CONFIG_MAPS, adopt: true, deletionPolicy: "Delete" }] }),
    );
    await east.kube.create(CONFIG_MAPS, theirs("one"));
    await add("a", maps("one"));
    await sim.settle();
    await edit("a", maps());
    await sim.settle();
    expect(await namesIn(east)).toEqual([]);
  });

  test.each(["children", "reconcile"])("is ours again after a restore from a backup, under %s", async (form) => {
    const child = ({ spec }) => configMap("one", spec);
    const code = {
      children: (widget) => [child(widget)],
      reconcile: async (widget, { apply }) => void (await apply(child(widget))),
    };
    const { sim, east, add, ready } = await inline(() => ({ owns: [CONFIG_MAPS], [form]: code[form] }));
    await add("a", { n: "1" });
    await sim.settle();
    const backup = await east.kube.get(CONFIG_MAPS, ref("one"));
    await east.kube.delete(WIDGETS, ref("a"));
    await sim.settle();
    await east.kube.create(CONFIG_MAPS, { metadata: { ...ref("one"), ...marksOf(backup) }, data: backup.data });
    await sim.settle();
    const { metadata } = await add("a", { n: "2" });
    await sim.settle();
    const restored = { data: { n: "2" }, metadata: { ownerReferences: [{ uid: metadata.uid }] } };
    expect([await east.kube.get(CONFIG_MAPS, ref("one")), await ready("a")]).toMatchObject([
      restored,
      { status: "True" },
    ]);
  });
});

describe("selectors on for", () => {
  const selecting = (labelSelector, unmatched = undefined) => {
    const finalized = [];
    const declare = literal({
      for: { ...WIDGETS, labelSelector, ...(unmatched && { unmatched }) },
      finalize: ({ metadata }) => void finalized.push(metadata.name),
    });
    return { finalized, declare };
  };
  const finalizers = async ({ kube }) => (await kube.list(WIDGETS)).map(({ metadata }) => metadata.finalizers ?? []);
  const labels = { tier: "gold" };

  test("keep the finalizer off other objects, and let go of one that stops matching", async () => {
    const { finalized, declare } = selecting("tier=gold");
    const { sim, east, add } = await inline(declare);
    await Promise.all([add("a", maps("one"), { labels }), add("b", maps("two"))]);
    await sim.sweep();
    expect(await finalizers(east)).toEqual([[FINALIZER], []]);
    await east.kube.patch(WIDGETS, ref("a"), { metadata: { labels: null } });
    await sim.sweep();
    expect([await finalizers(east), await namesIn(east), finalized]).toEqual([[[], []], ["one"], []]);
    expect(await east.events("a")).toMatchObject([{ reason: "Released", count: 1 }]);
  });

  test("clean up after an edited object if asked to, but never because the selector has changed", async () => {
    const { finalized, declare } = selecting("tier=gold", "finalize");
    const { sim, east, add } = await inline(declare);
    await Promise.all([add("edited", maps("one"), { labels }), add("untouched", maps("two"), { labels })]);
    await sim.settle();
    await east.kube.patch(WIDGETS, ref("edited"), { metadata: { labels: null } });
    await sim.settle();
    expect([await namesIn(east), finalized]).toEqual([["two"], ["edited"]]);

    const next = selecting("tier=glod", "finalize");
    sim.shared.declare = next.declare;
    await sim.redeploy(configOf({ east: {} }));
    await sim.sweep();
    expect([await namesIn(east), next.finalized, await finalizers(east)]).toEqual([["two"], [], [[], []]]);
  });

  test("for a namespace and a field narrow the rights too", async () => {
    const seen = new Set();
    const { sim, east, add } = await inline(() => ({
      for: { ...WIDGETS, namespace: "default", fieldSelector: "metadata.name!=b" },
      owns: [CONFIG_MAPS],
      children: ({ metadata }) => seen.add(`${metadata.namespace}/${metadata.name}`) && [configMap("one")],
    }));
    await Promise.all([add("a"), add("b"), add("c", {}, { namespace: "kube-system" })]);
    sim.hint("inline", "east", [{ kind: "Widget", ...ref("b") }]);
    await sim.sweep();
    expect([seen, await namesIn(east), sim.problems]).toEqual([new Set(["default/a"]), ["one"], []]);
    const rules = Object.values(sim.description.profiles[0].rules).flat();
    expect(rules.filter(({ resources, namespace }) => /widgets|configmaps/.test(resources) && !namespace)).toEqual([]);
  });
});

test.each([
  ["someone else's status wakes the controller, and its own does not", undefined, 3],
  ["a view says which changes matter", ({ spec }) => spec, 1],
])("%s", async (_, view, expected) => {
  let reconciles = 0;
  const { sim, east } = await inline(({ SERVICES, allow }) => ({
    for: { ...SERVICES, ...(view && { view }) },
    rbac: [allow(SERVICES, ["update"], "status")],
    reconcile: (_, { setCondition }) =>
      setCondition({ type: "Seen", status: "True", reason: "Seen", message: `${++reconciles}` }),
  }));
  await east.kube.create(SERVICES, { metadata: ref("a"), spec: { type: "LoadBalancer", ports: [{ port: 80 }] } });
  for (const ip of ["10.0.0.1", "10.0.0.2"]) {
    await sim.settle();
    await east.kube.request({
      method: "PATCH",
      path: "/api/v1/namespaces/default/services/a/status",
      contentType: "application/merge-patch+json",
      query: { fieldManager: "balancer" },
      body: { status: { loadBalancer: { ingress: [{ ip }] } } },
    });
  }
  await sim.settle();
  const { status } = await east.kube.get(SERVICES, ref("a"));
  expect([reconciles, status.conditions[0].message]).toEqual([expected, `${expected}`]);
});

test.each([1, 2, 3])("under faults, seed %i deletes nothing that is not ours, and converges", async (seed) => {
  const random = seeded(seed);
  const { sim, east, west, add, edit } = await inline(literal({ timeoutSeconds: 20, redeliverySeconds: 20 }), {
    ...TWO,
    seed,
  });
  const [owners, pool] = [
    ["a", "b", "c"],
    ["0", "1", "2", "3"],
  ];
  const [foreign, lost] = [new Set(), []];
  for (const cluster of [east, west]) {
    cluster.server.observe(
      (type, _, { metadata }) => type === "DELETED" && foreign.has(metadata.uid) && lost.push(metadata.name),
    );
    cluster.fault = async (_, send) => {
      if (random.chance(0.05)) return send().then(() => "drop");
      return random.chance(0.05) ? kubeStatus(500, "InternalError") : undefined;
    };
  }
  const wanted = (owner) =>
    pool.flatMap((i) =>
      random.chance(0.5) ? { ...configMap(owner + i), cluster: random.pick(["east", "west"]) } : [],
    );
  const steps = [
    (owner) => edit(owner, { children: wanted(owner) }).catch(() => add(owner, { children: wanted(owner) })),
    (owner) => random.chance(0.3) && east.kube.delete(WIDGETS, ref(owner)),
    () => random.chance(0.3) && sim.functions.get("inline").kill(),
    () => (west.isUp && random.chance(0.3) ? west.stop() : west.start()),
    async (owner) => {
      // Someone puts an object of their own under a child's name: a plain one, one to adopt, or a copy of a child.
      const { kube } = random.pick([east, west]);
      const name = owner + random.pick(pool);
      const other = (await kube.list(CONFIG_MAPS, { namespace: "default" })).find(
        ({ metadata }) => metadata.name !== name && !foreign.has(metadata.uid),
      );
      const marks = random.pick([{}, { annotations: { "outboard.dev/adopt": "inline" } }, other ? marksOf(other) : {}]);
      if (random.chance(0.3) && !(await kube.get(CONFIG_MAPS, ref(name))))
        foreign.add((await kube.create(CONFIG_MAPS, { metadata: { ...ref(name), ...marks } })).metadata.uid);
    },
  ];
  for (let i = 0; i < 150; i++) {
    await random.pick([steps[0], ...steps])(random.pick(owners));
    await sim.run(random.below(3000));
  }
  [east.fault, west.fault] = [];
  west.start();
  for (const owner of owners) await east.kube.delete(WIDGETS, ref(owner));
  await sim.until(async () => (await namesIn(east, WIDGETS)).length === 0);
  await sim.run(5000);
  const left = (
    await Promise.all([east, west].map(({ kube }) => kube.list(CONFIG_MAPS, { namespace: "default" })))
  ).flat();
  expect([lost, foreign.size > 2]).toEqual([[], true]);
  expect(new Set(left.map(({ metadata }) => metadata.uid))).toEqual(foreign);
});
