import { describe, expect, test } from "vitest";
import { nodeWatch } from "../../../functions/drain/controller.ts";
import { EXCLUDED, MARKS, patchFor } from "../../../functions/drain/marks.ts";
import { isReplaced } from "../../../functions/drain/pacing.ts";
import { evictionOf, mustGo } from "../../../functions/drain/pods.ts";
import { isOurs } from "../../../functions/drain/scope.ts";
import { settings as schema } from "../../../functions/drain/settings.ts";
import { parseConfig } from "../../../infra/config.ts";
import { timestamp } from "../../../shared/time.ts";

const T = Date.parse("2027-01-01T00:00:00Z");
const idOf = (n) => `i-${String(n).padStart(17, "0")}`;

function node({ n = 1, ready = "True", unschedulable = undefined, ...metadata } = {}) {
  return {
    metadata: { name: "a", uid: "u", resourceVersion: "7", creationTimestamp: timestamp(T), ...metadata },
    spec: { providerID: `aws:///z/${idOf(n)}`, unschedulable },
    status: { conditions: [{ type: "Ready", status: ready }] },
  };
}

describe("marks", () => {
  const marked = (annotation) =>
    node({ unschedulable: true, labels: { [EXCLUDED]: "true" }, annotations: { [MARKS]: annotation } });
  const ours = JSON.stringify({ since: timestamp(T), cordoned: true, excluded: true });

  test("are written in one fenced patch, and only once", () => {
    expect(patchFor(node(), "drain", T)).toEqual({
      metadata: { uid: "u", resourceVersion: "7", labels: { [EXCLUDED]: "true" }, annotations: { [MARKS]: ours } },
      spec: { unschedulable: true },
    });
    expect([patchFor(marked(ours), "drain", T + 5000), patchFor(node(), "none", T)]).toEqual([undefined, undefined]);
  });

  test("go back to a cordon alone when only a recommendation is left", () => {
    const patch = patchFor(marked(ours), "cordon", T);
    expect([patch.metadata.labels, patch.spec]).toEqual([{ [EXCLUDED]: null }, undefined]);
  });

  test.each(["", "null", "yes", "[]", '{"cordoned":"true","since":1}'])(
    "with the annotation %j undo nothing",
    (text) => {
      expect(patchFor(marked(text), "none", T)).toEqual({
        metadata: { uid: "u", resourceVersion: "7", annotations: { [MARKS]: null } },
      });
    },
  );
});

describe("pods", () => {
  const pod = (spec = {}, metadata = {}) => ({
    metadata: { uid: "p", creationTimestamp: timestamp(T), ...metadata },
    spec,
  });
  const grace = (each, secondsLeft, now = T) => evictionOf(each, now + secondsLeft * 1000, now)?.gracePeriodSeconds;

  test("that tolerate a cordon are evicted once, and not again when they come back", () => {
    const tolerating = (toleration) => pod({ tolerations: [toleration] });
    const all = [{ operator: "Exists" }, { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" }];
    const others = [
      { operator: "Exists", effect: "NoExecute" },
      { key: "gpu", operator: "Exists" },
    ];
    expect(all.map((each) => [mustGo(tolerating(each), T + 1), mustGo(tolerating(each), T - 1)])).toEqual([
      [true, false],
      [true, false],
    ]);
    expect(others.map((each) => mustGo(tolerating(each), T - 1))).toEqual([true, true]);
  });

  test("keep their own grace period if it fits, and never have it cut to nothing", () => {
    const slow = pod({ terminationGracePeriodSeconds: 600 });
    expect([grace(pod(), 120), grace(slow, Number.POSITIVE_INFINITY)]).toEqual([undefined, undefined]);
    expect([grace(slow, 120), grace(slow, 3), grace(slow, -10)]).toEqual([115, 1, 1]);
  });

  test("that are terminating are asked again only if they would outlast the Node", () => {
    const ending = (seconds) =>
      pod({}, { deletionTimestamp: timestamp(T + seconds * 1000), deletionGracePeriodSeconds: seconds });
    const now = T + 100_000;
    expect(grace(ending(600), 120, now)).toBe(215);
    expect([215, 217].map((seconds) => evictionOf(ending(seconds), now + 120_000, now))).toEqual([
      undefined,
      undefined,
    ]);
  });
});

describe("a replacement", () => {
  const group = (desired, ...weights) => ({
    desired,
    inService: weights.map((weight, i) => ({ instance: idOf(i + 1), weight })),
  });
  const replaced = (capacity, ...others) => isReplaced(idOf(1), [node(), ...others], capacity, T + 5000);

  test("is there when the group's other Nodes that take pods make up its desired capacity", () => {
    expect(replaced(group(1, 1, 1), node({ n: 2 }))).toBe(true);
    expect(replaced(group(4, 1, 4), node({ n: 2 }))).toBe(true);
    expect(replaced(group(0))).toBe(true);
    for (const other of [{ n: 2, ready: "False" }, { n: 2, unschedulable: true }, { n: 9 }])
      expect(replaced(group(1, 1, 1), node(other))).toBe(false);
  });

  test("outside a group is a Node that has joined since", () => {
    const joined = (at) => replaced(undefined, node({ n: 2, creationTimestamp: timestamp(at) }));
    expect([joined(T), joined(T + 5000)]).toEqual([false, true]);
  });
});

test("includeNodesOf takes in one manager's Nodes and not the other's", () => {
  const settings = schema.parse({ includeNodesOf: "karpenter" });
  const labelled = (label) => isOurs(node({ labels: { [label]: "" } }), settings);
  expect(["karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup"].map(labelled)).toEqual([true, false]);
});

test("the watch drops our own marking and undoing, and the end of a Node that was not being drained", () => {
  const { view, keys } = nodeWatch(schema.parse({}));
  const kinds = (before, after) =>
    keys({ name: "a", before: before && view(before), after: after && view(after) }).map(({ kind }) => kind);
  const marked = node({ unschedulable: true, annotations: { [MARKS]: "{}" } });
  expect([kinds(node(), marked), kinds(marked, node()), kinds(node(), undefined)]).toEqual([[], [], []]);
  expect([kinds(undefined, node()), kinds(marked, undefined)]).toEqual([["Node"], ["Instance"]]);
});

test.each([
  [{ maxConcurrent: 0 }, /maxConcurrent.*a number of Nodes from 1, or a share/],
  [{ maxConcurrent: "150%" }, /maxConcurrent.*"150%"/],
  [{ maxConcurrent: 0.5 }, /maxConcurrent.*"0.5"/],
  [{ nodeSelector: "pool in spot" }, /nodeSelector.*must be a label selector, but/],
  [{ nodeSelector: { pool: "spot" } }, /nodeSelector.*such as pool=spot/],
  [{ lifecycleHooks: ["*"] }, /lifecycleHooks.*a lifecycle hook's name/],
  [{ waitForReplacement: true }, /waitForReplacement.*a duration/],
  [{ rebalance: true }, /rebalance.*ignore or cordon or drain/],
  [{ lifecycleHook: "drain" }, /lifecycleHooks/],
])("the settings %j are refused", (drain, message) => {
  expect(() => parseConfig({ clusters: [{ name: "east", drain }] }, "outboard.yaml")).toThrow(message);
});
