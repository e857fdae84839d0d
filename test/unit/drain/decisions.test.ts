import { describe, expect, test } from "vitest";
import { nodeWatch } from "../../../functions/drain/controller.ts";
import { isKeeper, isReadySince, stageOf } from "../../../functions/drain/launch.ts";
import { EXCLUDED, MARKS, patchFor } from "../../../functions/drain/marks.ts";
import { isReplaced } from "../../../functions/drain/pacing.ts";
import { evictionOf, isOverdue, mustGo, nextWave } from "../../../functions/drain/pods.ts";
import { isOurs } from "../../../functions/drain/scope.ts";
import { settings as schema } from "../../../functions/drain/settings.ts";
import { isLastNode, isLimitLifted, listsFor } from "../../../functions/drain/turns.ts";
import { hasVolumesToRelease } from "../../../functions/drain/volumes.ts";
import { parseConfig } from "../../../infra/config.ts";
import { timestamp } from "../../../shared/time.ts";

const T = Date.parse("2027-01-01T00:00:00Z");
const idOf = (n) => `i-${String(n).padStart(17, "0")}`;

function node({ n = 1, ready = "True", unschedulable = undefined, taints = [], ...metadata } = {}) {
  return {
    metadata: { name: "a", uid: "u", resourceVersion: "7", creationTimestamp: timestamp(T), ...metadata },
    spec: { providerID: `aws:///z/${idOf(n)}`, unschedulable, taints },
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

  test("are not waited for a minute after their grace period", () => {
    const ending = pod({}, { deletionTimestamp: timestamp(T) });
    expect([isOverdue(ending, T + 60_000), isOverdue(ending, T + 61_000)]).toEqual([false, true]);
    expect(isOverdue(pod(), T + 3600_000)).toBe(false);
  });

  test("that are critical go last, but in time for their grace period or half of the drain", () => {
    const pods = [
      pod({}, { name: "app" }),
      pod({ priorityClassName: "system-cluster-critical" }, { name: "dns" }),
      pod({ priorityClassName: "system-node-critical", terminationGracePeriodSeconds: 600 }, { name: "mount" }),
    ];
    const wave = (some, seconds, deadline = T + 120_000) =>
      nextWave(some, T, deadline, T + seconds * 1000)
        .map(({ metadata }) => metadata.name)
        .join();
    expect([54, 55, 85].map((seconds) => wave(pods, seconds))).toEqual(["app", "app,mount", "app,dns,mount"]);
    expect([wave(pods.slice(1), 0), wave(pods.slice(2), 0), wave(pods, 9999, Infinity)]).toEqual([
      "dns",
      "mount",
      "app",
    ]);
  });

  test("that stay keep their in-tree and ephemeral volumes without holding the hook", async () => {
    const volumes = [{ awsElasticBlockStore: { volumeID: "aws://z/vol-1" } }, { name: "tmp", ephemeral: {} }];
    const agent = pod({ volumes }, { name: "agent", ownerReferences: [{ kind: "DaemonSet", controller: true }] });
    const objects = { "agent-tmp": { spec: { volumeName: "pv" } }, pv: { spec: { csi: { volumeHandle: "h" } } } };
    const kube = { list: async () => [agent], get: async (_, { name }) => objects[name] };
    const waits = (...volumesInUse) =>
      hasVolumesToRelease(kube, [{ ...node(), status: { ...node().status, volumesInUse } }], T);
    const kept = [
      "kubernetes.io/aws-ebs/aws://z/vol-1",
      "kubernetes.io/csi/ebs.csi.aws.com^vol-1",
      "kubernetes.io/csi/d^h",
    ];
    expect([await waits(...kept), await waits(...kept, "kubernetes.io/csi/d^hh")]).toEqual([false, true]);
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

describe("turns", () => {
  const task = (more = {}, progress = {}) => ({
    id: "a",
    level: "drain",
    voluntary: true,
    deadline: Infinity,
    progress: { began: T, ...progress },
    ...more,
  });
  const hold = { hooks: ["drain"] };
  const lists = (tasks, more = {}) =>
    listsFor({ tasks, drain: { completed: [] }, nodes: [node()], isMarked: true, holdsTurn: true, ...more }).join();

  test("last beyond the last pod, until the instance is over or the hook is completed or has stalled", () => {
    const emptied = [task({}, { ended: true }), task({ hold }, { ended: true })];
    expect(emptied.map((each) => lists([each], { holdsTurn: false }))).toEqual(["holders", "holders"]);
    expect(lists([task()], { isOver: true })).toBe("");
    expect(lists([task({ hold })], { drain: { completed: ["a drain"] } })).toBe("");
    expect(lists([task({ hold }, { stalled: true })])).toBe("");
  });

  test("outlast their cause until the Node is seen unmarked and Ready", () => {
    const unmarked = (nodes) => lists([], { isMarked: false, nodes });
    expect([lists([]), unmarked(undefined), unmarked([node({ ready: "False" })])]).toEqual(Array(3).fill("holders"));
    expect(unmarked([node()])).toBe("");
  });

  test("are not taken by a Spot warning or a cordon", () => {
    const tasks = [task({ voluntary: false }), task({ level: "cordon" })];
    expect(tasks.map((each) => lists([each], { holdsTurn: false }))).toEqual(["", "cordoned"]);
  });

  test("are skipped after a refused heartbeat only if Auto Scaling says that the instance is leaving", () => {
    const lifted = (state, lapsed = true) =>
      isLimitLifted(task({ hold }), { holding: { lapsed }, facts: { scaling: { member: state && { state } } } }, T);
    expect([lifted("InService"), lifted(undefined), lifted("Terminating:Wait", false)]).toEqual([false, false, false]);
    expect(lifted("Terminating:Proceed")).toBe(true);
  });

  test("spare a Node unless another is Ready, uncordoned, not taken and no more tainted", () => {
    const [gpu, control] = ["gpu", "control-plane"].map((key) => ({ key, effect: "NoSchedule" }));
    const isLast = (other, taken = []) =>
      isLastNode(idOf(1), [node({ taints: [gpu] }), node({ n: 2, ...other })], taken);
    const harmless = [gpu, { ...control, effect: "PreferNoSchedule" }, { ...gpu, key: "node.kubernetes.io/not-ready" }];
    expect([isLast({}), isLast({ taints: harmless })]).toEqual([false, false]);
    for (const other of [{ ready: "Unknown" }, { unschedulable: true }, { taints: [control] }, { n: 1 }])
      expect(isLast(other)).toBe(true);
    expect(isLast({}, [idOf(2)])).toBe(true);
  });
});

describe("a launch", () => {
  test.each([
    [false, "Pending:Wait", 3600, "starting"],
    [false, "Warmed:Stopped", 10, "starting"],
    [false, "InService", 3600, "over"],
    [false, "Warmed:Pending:Wait", 10, "warming"],
    [true, undefined, 10, "warming"],
    [true, undefined, 3600, "over"],
    [true, "Pending:Wait", 10, "over"],
  ])("with warm=%s in the state %s after %d s is %s", (warm, state, seconds, stage) => {
    expect(stageOf({ time: T, warm }, state && { member: { state } }, T + seconds * 1000)).toBe(stage);
  });

  test("does not take an old Node's word from before the start", () => {
    const start = T + 60_500;
    const since = (ready) =>
      isReadySince({ ...node(), status: { conditions: [{ type: "Ready", status: "True", ...ready }] } }, start);
    const [before, after] = [timestamp(T + 59_000), timestamp(start)];
    expect([
      since({}),
      since({ lastHeartbeatTime: before }),
      since({ status: "Unknown", lastTransitionTime: after }),
    ]).toEqual([false, false, false]);
    expect([
      since({ lastHeartbeatTime: after }),
      since({ lastTransitionTime: after }),
      isReadySince(node(), T),
    ]).toEqual([true, true, true]);
  });

  test("is kept alive by one cluster of each account and region that names the hook and is in no dry run", () => {
    const clusters = [
      { name: "other-hook", hooks: [] },
      { name: "dry", dryRun: true },
      { name: "first" },
      { name: "second" },
      { name: "far", region: "eu-west-1" },
    ];
    function contextOf(name) {
      const cluster = clusters.find((each) => each.name === name);
      const settings = { lifecycleHooks: cluster.hooks ?? ["join"] };
      return { cluster, clusters, settings, dryRun: cluster.dryRun, in: contextOf };
    }
    expect(clusters.map(({ name }) => name).filter((name) => isKeeper(contextOf(name), "join"))).toEqual([
      "first",
      "far",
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
