// A canary serves the clusters that it selects, and gives way when a failure is its own doing.
import { expect, test } from "vitest";
import { kubeStatus } from "../../infra/testing/simulation/index.ts";
import { readTally, readTrial, updateTrial } from "../../shared/engine/trial.ts";
import { CONFIG_MAPS, SECRETS } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { configMap, inline, ref } from "../support/inline.ts";
import { WIDGETS } from "../support/widgets.ts";

const fixture = (name) => new URL(`../fixtures/controllers/${name}.ts`, import.meta.url);
const clusters = [
  { name: "east", inline: {}, labels: { env: "dev" } },
  { name: "west", inline: {} },
];

/** Both versions keep a ConfigMap that says which of them made it. East is the canary's. */
async function trial(next = () => ({}), stable = () => ({})) {
  const version = (by, more) => (sdk) => {
    const { before, extra = () => [], ...rest } = more(sdk);
    async function children(widget, context) {
      await before?.(widget, context);
      return [configMap(widget.metadata.name, { by, ...widget.spec }), ...extra(widget)];
    }
    return { owns: [CONFIG_MAPS], children, ...rest };
  };
  const world = await inline(undefined, {
    config: { clusters },
    controllers: [{ use: fixture("inline"), canary: { use: fixture("inline-next"), selector: "env=dev" } }],
    shared: { declare: version("stable", stable), declareNext: version("canary", next) },
  });
  const { sim } = world;
  const [canary] = sim.config.canaries;
  const madeBy = async (name, cluster = "east") =>
    (await sim.clusters[cluster].kube.get(CONFIG_MAPS, ref(name)))?.data.by;
  return {
    ...world,
    canary,
    madeBy,
    made: (name, by, cluster = "east", ms = 10_000) => sim.until(async () => (await madeBy(name, cluster)) === by, ms),
    stopped: async () => (await readTrial(sim.table, canary)).stopped,
  };
}

test("each version serves its own clusters, under one name, and the operator can switch between them", async () => {
  const seen = [];
  const noting =
    (by) =>
    ({ FLEET }) => ({
      before: (_, { enqueue }) => enqueue([{ kind: "Census", name: "all", cluster: FLEET }]),
      reconcileFleetKey: () => void seen.push(by),
    });
  const { sim, east, west, add, made, canary } = await trial(noting("canary"), noting("stable"));
  await Promise.all([add("a"), add("a", {}, { cluster: "west" })]);
  await made("a", "canary");
  await made("a", "stable", "west");
  await sim.sweep();
  expect([new Set(seen), west.calls.filter(({ caller }) => caller === "inlineCanary")]).toEqual([
    new Set(["stable"]),
    [],
  ]);
  const current = await readTrial(sim.table, canary);
  for (const version of ["stable", "canary"])
    expect((await readTally(sim.table, canary, current, version)).reconciles).toBeGreaterThan(1);

  for (const [stopped, by] of [
    [{ at: sim.now }, "stable"],
    [undefined, "canary"],
  ]) {
    await updateTrial(sim.table, canary, (each) => ({ ...each, stopped }));
    await sim.run(5000);
    sim.tick();
    await made("a", by);
  }
  expect((await east.kube.get(CONFIG_MAPS, ref("a"))).metadata.managedFields.map(({ manager }) => manager)).toEqual([
    "outboard-inline",
  ]);
  expect([sim.problems, sim.metric("CanaryFailed")]).toEqual([[], []]);
});

const whenBad = (fail) => (sdk) => ({ before: (widget, context) => widget.spec.bad && fail(sdk, context) });

test.each([
  ["throws", 30, whenBad(() => Promise.reject(new Error("a new bug"))), "a new bug"],
  ["gives up", 30, whenBad(({ terminal }) => Promise.reject(terminal(new Error("never")))), "never"],
  ["hangs", 150, whenBad(() => new Promise(() => {})), "did not return"],
  [
    "writes in a cluster that it does not select",
    30,
    () => ({ extra: ({ spec }) => [spec.bad && { ...configMap("far"), cluster: "west" }] }),
    "may not write in cluster west",
  ],
])("a canary that %s gives way within %s s, and no other cluster notices", async (_, seconds, next, cause) => {
  const { sim, west, add, made, stopped, ready } = await trial(next);
  await add("good");
  await made("good", "canary");
  await add("a", { bad: "yes" });
  await sim.run(2000);
  await add("b", { bad: "yes" }, { cluster: "west" });
  await made("b", "stable", "west", 2000);
  expect((await sim.until(stopped, 1000 * seconds)).cause).toMatch(
    new RegExp(`^Widget default/a in cluster east: .*${cause}`),
  );
  await made("good", "stable");
  await sim.until(async () => (await ready("a"))?.status === "True", 70_000);
  expect([west.writes.filter(({ caller }) => caller === "inlineCanary"), sim.deadLetters("inline")]).toEqual([[], []]);
  const alarms = sim.metric("CanaryFailed", { Controller: "inline" }).length;
  await sim.sweep();
  expect([alarms > 0, sim.metric("CanaryFailed").length > alarms]).toEqual([true, true]);
});

test("a canary whose every invocation dies gives way within three minutes, and its keys are not lost", async () => {
  const { sim, add, made, stopped } = await trial();
  sim.intercept = (call, forward) =>
    call.caller === "inlineCanary" ? (call.environment.kill() ?? pause(1000)) : forward(call);
  await add("a");
  await made("a", "stable", "east", 180_000);
  expect((await sim.until(stopped, 5000)).cause).toContain("two of its invocations died");
  expect(sim.deadLetters("inline")).toEqual([]);
});

test("neither an object on which both versions fail nor a cluster's outage counts against the canary", async () => {
  const tries = [];
  const failing =
    (by) =>
    ({ terminal }) => ({
      reconcile({ spec }) {
        if (spec.bad) tries.push(by);
        if (spec.bad === "throw") throw new Error("the object is wrong");
        return spec.bad && terminal(new Error("the object is hopeless"));
      },
    });
  const { sim, east, add, edit, made, stopped } = await trial(failing("canary"), failing("stable"));
  await Promise.all([add("wrong", { bad: "throw" }), add("hopeless", { bad: "terminal" }), add("good")]);
  await sim.run(120_000);
  expect(tries.filter((by) => by === "stable")).toHaveLength(2);
  // Even one that only the canary meets.
  east.fault = ({ caller, method }) =>
    caller === "inlineCanary" && method !== "GET" ? kubeStatus(500, "InternalError") : undefined;
  await edit("good", { size: "2" });
  await sim.run(120_000);
  east.fault = undefined;
  await add("later");
  await made("later", "canary");
  expect([await stopped(), sim.metric("CanaryFailed")]).toEqual([undefined, []]);
});

test("a kind that only the canary has is watched, and going back deletes nothing that the canary made", async () => {
  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name: "new" } };
  const { sim, east, add, made, canary, stuck } = await trial(() => ({
    owns: [CONFIG_MAPS, SECRETS],
    extra: () => [configMap("new"), secret],
  }));
  const both = () =>
    Promise.all([CONFIG_MAPS, SECRETS].map(async (kind) => (await east.kube.get(kind, ref("new"))) !== undefined));
  await add("a");
  await sim.settle();
  await east.kube.delete(SECRETS, ref("new"));
  await sim.settle();
  expect(await both()).toEqual([true, true]);

  await updateTrial(sim.table, canary, (each) => ({ ...each, stopped: { at: sim.now } }));
  await sim.run(5000);
  await sim.sweep();
  await made("a", "stable");
  expect([await both(), await stuck()]).toEqual([
    [true, true],
    [expect.stringMatching(/^a LeftByCanary: only the canary wants ConfigMap default\/new/)],
  ]);
  expect((await east.kube.get(CONFIG_MAPS, ref("a"))).metadata.labels).not.toHaveProperty(["outboard.dev/canary"]);
  await east.kube.delete(WIDGETS, ref("a"));
  await sim.settle();
  expect([await both(), await stuck(), sim.problems]).toEqual([[false, false], [], []]);
});
