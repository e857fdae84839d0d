import pMap from "p-map";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { BALANCERS, PODS } from "../../functions/balancer/api.ts";
import balancer from "../../functions/balancer/controller.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { gate } from "../../infra/testing/wait.ts";
import { kind, priority, proportional, Shop, scalableCrd, target } from "../support/balancer.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east"], { shared: true });
const deploy = (settings = {}) => world.deploy({ clusters: [{ name: "east", balancer: settings }] });
const open = (namespace) => Shop.open(world.clusters.east, namespace, "a", "b");
const isScaleWrite = ({ method, path }, name) => method === "PUT" && path.endsWith(`/${name}/scale`);
const falling = (startupTimeoutSeconds) => ({ ...priority("a", "b"), fallback: { startupTimeoutSeconds } });
let deployed;

beforeAll(async () => {
  deployed = await deploy();
});

/** A namespace whose Balancer has come to rest. */
async function settled(namespace, spec = {}) {
  const shop = await open(namespace);
  await shop.balancer(spec);
  await poll(() => shop.condition()).toMatchObject({ reason: "Completed" });
  await deployed.idle();
  return shop;
}

function inject(fault) {
  const { east } = world.clusters;
  east.fault = fault;
  onTestFinished(() => {
    east.fault = undefined;
  });
}

function dropHints() {
  deployed.deliver = (event, send) => event["detail-type"] !== "Hint" && send();
  onTestFinished(() => {
    deployed.deliver = undefined;
  });
}

/** What functions have sent to their own queue since a point in `deployed.calls`. */
function queued(from) {
  const batches = deployed.calls.slice(from).filter(({ operation }) => operation === "SendMessageBatch");
  return batches
    .flatMap(({ input }) => input.Entries)
    .map((entry) => ({ ...JSON.parse(entry.MessageBody).detail, delay: entry.DelaySeconds }));
}

describe("at rest", () => {
  test("100 idle Balancers and other people's pods cause no hints, invocations, writes or metrics", async () => {
    const shop = await Shop.open(world.clusters.east, "idle");
    const { kube } = shop.cluster;
    const names = Array.from({ length: 100 }, (_, i) => `n${i}`);
    await pMap(
      names,
      async (name) => {
        const parts = [`${name}-a`, `${name}-b`];
        for (const part of parts) await shop.workload(part);
        await shop.balancer(
          { replicas: 0, targets: parts.map((part) => target(part)), policy: priority(...parts) },
          { name },
        );
      },
      { concurrency: 8 },
    );
    const finished = async () => (await kube.list(BALANCERS)).filter(({ status }) => status).length;
    await poll(finished).toBe(100);
    await deployed.idle();

    const counts = () => ({ hints: deployed.hints.length, invocations: deployed.invocations("balancer") });
    const [before, writes, samples] = [counts(), shop.cluster.writes.length, deployed.samples.length];
    for (const name of names.slice(0, 10)) await shop.pod(name, { app: "other" });
    await shop.startAll("app=other");
    await shop.workload("unrelated");
    await deployed.idle(1500);
    expect(counts()).toEqual(before);

    const from = shop.cluster.calls.length;
    const requests = () => shop.cluster.calls.slice(from).filter(({ query }) => !query.has("watch"));
    deployed.tick();
    await poll(() => requests().some(({ path }) => path.endsWith("/pods"))).toBe(true);
    await deployed.idle();
    expect(requests().length).toBeLessThanOrEqual(20);
    expect(shop.cluster.writes.slice(writes).filter(({ path }) => path.includes("/idle/"))).toEqual([]);
    expect(deployed.samples.slice(samples).filter(({ name }) => name.startsWith("Balancer"))).toEqual([]);
    await kube.request({ method: "DELETE", path: "/apis/balancer.x-k8s.io/v1alpha1/namespaces/idle/balancers" });
  });

  test("many pods with one deadline set one timer", async () => {
    const shop = await settled("timers", { replicas: 5, policy: falling(3600) });
    const from = deployed.calls.length;
    for (let i = 1; i <= 5; i++) {
      await shop.pod(`p${i}`, { app: "web", part: "a" });
      await poll(() => shop.status()).toMatchObject({ replicas: i });
    }
    await deployed.idle();
    const { nextStartupDeadline } = await shop.status();
    const [first] = await shop.pods("app=web");
    expect(Date.parse(nextStartupDeadline)).toBe(Date.parse(first.metadata.creationTimestamp) + 3600_000);
    // Pods that keep coming can also have the Balancer sent round again at once.
    const timers = () => queued(from).filter(({ delay }) => delay > 60);
    expect(timers()).toMatchObject([{ kind: "Balancer", delay: 900, keys: [shop.ref("web")] }]);
    expect((timers()[0].notBefore - Date.parse(nextStartupDeadline)) / 1000).toSatisfy((late) => late > 0 && late <= 2);

    // A timer that the released version queued is one more hint.
    deployed.hint("balancer", "east", [{ kind: "Deadline", ...shop.ref("web"), version: nextStartupDeadline }]);
    await deployed.idle();
    expect([timers().length, deployed.deadLetters("balancer")]).toEqual([1, []]);
  });
});

describe("mistakes", () => {
  test("a million replicas go to 128 targets", async () => {
    const names = Array.from({ length: 128 }, (_, i) => `t${i}`);
    const shop = await Shop.open(world.clusters.east, "wide", ...names);
    const policy = proportional(Object.fromEntries(names.map((name) => [name, 1])));
    await shop.balancer({ replicas: 1_024_000, targets: names.map((name) => target(name)), policy });
    await poll(() => shop.condition()).toMatchObject({ reason: "Completed" });
    expect(new Set(await shop.sizes(...names))).toEqual(new Set([8000]));
    await shop.cluster.kube.delete(BALANCERS, shop.ref("web"));
  });

  const withSecond = (scaleTargetRef) => ({ targets: [target("a"), { name: "b", scaleTargetRef }] });
  test.for([
    [
      "missing",
      withSecond(target("ghost").scaleTargetRef),
      "ScaleSubresourcePolling",
      'target "b" (Deployment ghost) does not exist',
    ],
    [
      "no-group",
      withSecond({ kind: "Deployment", name: "b" }),
      "ScaleSubresourcePolling",
      "does apiVersion name its group?",
    ],
    [
      "no-scale",
      withSecond(target("b", "DaemonSet").scaleTargetRef),
      "ScaleSubresourcePolling",
      "no namespaced kind DaemonSet with a scale",
    ],
    [
      "bad-group",
      withSecond({ apiVersion: "a?b/v1", kind: "X", name: "b" }),
      "ScaleSubresourcePolling",
      '"a?b" is not an API group',
    ],
    [
      "bad-name",
      withSecond(target("..").scaleTargetRef),
      "ScaleSubresourcePolling",
      '".." is not a valid Kubernetes name',
    ],
    [
      "bad-selector",
      { selector: { matchLabels: { "a b": "c" } } },
      "PodLabelsChecking",
      '"a b" is not a valid label key',
    ],
    ["bad-order", { policy: priority("a", "ghost") }, "ApplyingBalancerPolicy", 'lists "ghost", which is not a target'],
  ])(
    "%s names its cause, resizes nothing and does not hold up a Balancer of the same targets",
    async ([namespace, spec, reason, cause]) => {
      const shop = await open(namespace);
      await shop.balancer(spec, { name: "broken" });
      await poll(() => shop.condition("Balancing", "broken")).toMatchObject({ status: "False", reason });
      const { message } = await shop.condition("Balancing", "broken");
      expect(message.startsWith(`${reason}: `) && message).toContain(cause);
      expect(await shop.status("broken")).toMatchObject({
        replicas: 0,
        selector: spec.selector ? "<error>" : "app=web",
      });
      await poll(() => shop.events("broken")).toMatchObject([
        {
          type: "Warning",
          reason: "UnableToBalance",
          message: expect.stringContaining(`${message}. To fix: `),
          source: { component: "balancer-controller" },
        },
      ]);
      expect(await shop.sizes("a", "b")).toEqual([0, 0]);

      await shop.balancer();
      await poll(() => shop.sizes("a", "b")).toEqual([1, 1]);
      await shop.cluster.kube.delete(BALANCERS, shop.ref("broken"));
    },
  );

  test("a Balancer recovers by itself when a kind, a target and its selector arrive unwatched", async () => {
    const shop = await open("late");
    const message = async () => (await shop.condition())?.message;
    await shop.balancer({ targets: [target("a"), target("b", "Gadget")] });
    await poll(message).toContain("no namespaced kind Gadget");
    shop.cluster.server.install(JSON.parse(scalableCrd("Gadget")));
    await poll(() => shop.create("Gadget", "b", { size: 0 })).toBeTruthy();
    await poll(message).toContain('PodListing: target "b" (Gadget b) has no status.selector');
    await shop.edit({ pods: "part=b" }, "b", "Gadget");
    await poll(() => shop.size("b", "Gadget")).toBe(1);
  });

  test("a pod outside spec.selector stops the Balancer until it goes", async () => {
    const shop = await Shop.open(world.clusters.east, "stray", "a");
    await shop.workload("b", "Deployment", { part: "b" });
    await shop.pod("stray", { part: "b" });
    await shop.balancer();
    const message = 'PodLabelsChecking: pod stray of target "b" (Deployment b) does not match spec.selector';
    await poll(() => shop.condition()).toMatchObject({ message });
    await shop.cluster.kube.delete(PODS, shop.ref("stray"));
    await poll(() => shop.sizes("a", "b")).toEqual([1, 1]);
  });

  test("a pod that the selector matches and no target owns is reported, until it goes", async () => {
    const shop = await open("unowned");
    await shop.pod("canary", { app: "web", part: "canary" });
    await shop.balancer();
    const message = expect.stringMatching(/none of the targets owns, such as canary\. To fix: /);
    await poll(() => shop.events()).toMatchObject([{ type: "Warning", reason: "UnownedPods", message }]);
    expect(await shop.sizes("a", "b")).toEqual([1, 1]);
    await poll(() => deployed.table.query("problems#balancer#east", "Balancer#unowned#")).toHaveLength(1);
    await shop.cluster.kube.delete(PODS, shop.ref("canary"));
    await poll(() => deployed.table.query("problems#balancer#east", "Balancer#unowned#")).toEqual([]);
  });

  test("overlaps, an empty selector and a mistyped annotation are reported but stop nothing", async () => {
    const shop = await Shop.open(world.clusters.east, "warned", "a");
    await shop.workload("b", "Deployment", { app: "web" });
    await shop.pod("shared", { app: "web", part: "a" }, { finalizers: ["example.com/hold"] });
    await shop.balancer({ selector: {} }, { annotations: { "outboard.dev/fallback-on-unready": "yes" } });
    await poll(() => shop.condition("Misconfigured")).toMatchObject({
      reason: "OverlappingTargets",
      message: expect.stringMatching(/"a" and "b" select the same pods.*selector is empty.*not "yes"/),
    });
    expect([await shop.sizes("a", "b"), await shop.status()]).toMatchObject([
      [1, 1],
      { selector: "<none>", replicas: 2 },
    ]);
    await poll(() => shop.events()).toMatchObject([{ type: "Warning", reason: "OverlappingTargets" }]);

    // The finalizer keeps the pod, terminating.
    await shop.cluster.kube.delete(PODS, shop.ref("shared"));
    const fixed = { metadata: { annotations: null }, spec: { selector: { matchLabels: { app: "web" } } } };
    await shop.cluster.kube.patch(BALANCERS, shop.ref("web"), fixed);
    await poll(() => shop.status()).toMatchObject({
      replicas: 0,
      conditions: [{ type: "Balancing" }, { type: "ReplicasPlaced" }, { type: "Ready" }],
    });
  });

  test("the older of two Balancers scales their target, and the younger takes over when it goes", async () => {
    const shop = await open("rivals");
    await shop.balancer({}, { name: "first" });
    await shop.balancer({ replicas: 8 });
    const message = 'ReplicaCountSetting: target "a" (Deployment a) is also a target of the older Balancer first';
    await poll(() => shop.condition()).toMatchObject({ message });
    await poll(() => shop.sizes("a", "b")).toEqual([1, 1]);
    await shop.cluster.kube.delete(BALANCERS, shop.ref("first"));
    await poll(() => shop.sizes("a", "b")).toEqual([4, 4]);
  });

  test("Balancers that target each other resize nothing", async () => {
    const shop = await open("cycle");
    await shop.balancer({ targets: [target("a"), target("other", "Balancer")], policy: priority("a", "other") });
    await shop.balancer(
      { targets: [target("b"), target("web", "Balancer")], policy: priority("b", "web") },
      { name: "other" },
    );
    for (const name of ["web", "other"]) {
      await poll(async () => (await shop.condition("Balancing", name))?.message).toContain("is its own target");
    }
    expect(await shop.sizes("a", "b")).toEqual([0, 0]);
    await shop.cluster.kube.delete(BALANCERS, shop.ref("other"));
    await shop.cluster.kube.delete(BALANCERS, shop.ref("web"));
  });
});

describe("writes", () => {
  test("nothing shrinks until the growth has succeeded", async () => {
    const shop = await settled("order", { policy: priority("a", "b") });
    let refusing = true;
    inject((call) => (refusing && isScaleWrite(call, "b") ? kubeStatus(500, "InternalError") : undefined));
    await shop.edit({ policy: priority("b", "a") });
    const message = expect.stringMatching(/^ReplicaCountSetting: target "b" .*injected InternalError/);
    await poll(() => shop.condition()).toMatchObject({ status: "False", message });
    expect(await shop.sizes("a", "b")).toEqual([2, 0]);
    refusing = false;
    await poll(() => shop.sizes("a", "b")).toEqual([0, 2]);
  });

  test("a refusal that reads differently each time sets one recheck, which ends when the refusals do", async () => {
    const shop = await settled("denied");
    const from = deployed.calls.length;
    let denials = 0;
    inject((call) => (isScaleWrite(call, "a") && denials < 2 ? kubeStatus(400, `Denied${++denials}`) : undefined));
    await shop.edit({ replicas: 3 });
    await poll(() => shop.sizes("a", "b")).toEqual([2, 1]);
    const rechecks = queued(from).filter(({ keys }) => keys[0].namespace === shop.namespace);
    expect(rechecks.map(({ kind, waits = 0 }) => [kind, waits])).toEqual([
      ["Balancer", 1],
      ["Balancer", 2],
    ]);
  });

  test("a write that conflicts is repeated without a failure", async () => {
    const shop = await settled("conflict");
    let touches = 0;
    inject(async (call) => {
      if (!isScaleWrite(call, "a") || touches === 7) return;
      await shop.cluster.kube.patch(kind("Deployment"), shop.ref("a"), { metadata: { labels: { n: `${++touches}` } } });
    });
    await shop.edit({ replicas: 6 });
    await poll(() => shop.status()).toMatchObject({ observedGeneration: 2 });
    expect([await shop.sizes("a", "b"), touches, await shop.events()]).toEqual([[3, 3], 7, []]);
  });

  test.for([
    ["write", (call) => isScaleWrite(call, "a")],
    ["read", ({ path }) => path.endsWith("/a/scale")],
  ])(
    "a reconcile that stalls in a %s leaves no stale placement, even if every later hint is lost",
    async ([step, stalls]) => {
      const shop = await settled(`stall-${step}`, { policy: priority("a", "b") });
      const stall = gate();
      inject(async (call) => void (stalls(call) && (await stall.hold())));
      await shop.edit({ replicas: 9 });
      await stall.reached;
      await shop.edit({ replicas: 2 });
      const isPutOff = ({ sk, rerun }) => rerun && sk.includes(shop.namespace);
      await poll(async () => (await deployed.table.query("keys#balancer#east")).some(isPutOff)).toBe(true);
      dropHints();
      stall.open();
      await poll(() => shop.status()).toMatchObject({ observedGeneration: 3 });
      await deployed.idle();
      const written = shop.cluster.writes.filter(
        (call) => call.status === 200 && call.path.includes(shop.namespace) && isScaleWrite(call, "a"),
      );
      expect(written.map(({ body }) => JSON.parse(body).spec.replicas)).toEqual(step === "write" ? [2, 9, 2] : [2]);
      expect([await shop.size("a"), await shop.status()]).toMatchObject([2, { observedGeneration: 3 }]);
    },
  );

  test("the default total does not overwrite one that is set meanwhile", async () => {
    const shop = await open("defaulted");
    const stall = gate();
    inject(async (call) => void (isScaleWrite(call, "web") && (await stall.hold())));
    await shop.balancer({ replicas: undefined });
    await stall.reached;
    dropHints();
    await shop.edit({ replicas: 6 });
    stall.open();
    await poll(() => shop.sizes("a", "b")).toEqual([3, 3]);
  });

  test("a target that something else keeps setting back is not fought over without end", async () => {
    const shop = await settled("fight", { replicas: 0, policy: priority("a", "b") });
    let rounds = 0;
    inject(async (call, send) => {
      if (!isScaleWrite(call, "a") || ++rounds > 400) return;
      await send();
      await shop.edit({ replicas: 0 }, "a", "Deployment");
      return { status: 200, body: call.body };
    });
    await shop.edit({ replicas: 3 });
    const message = 'ReplicaCountSetting: something else keeps resizing target "a" (Deployment a)';
    await poll(() => shop.events()).toMatchObject([{ message: expect.stringContaining(message) }]);
    await deployed.idle(1500);
    expect(rounds).toBeLessThan(400);
    await shop.cluster.kube.delete(BALANCERS, shop.ref("web"));
  });

  test("a refused status write is an Event, and other writers' conditions are kept", async () => {
    const shop = await settled("status");
    const status = await shop.status();
    const theirs = {
      type: "Audited",
      status: "True",
      reason: "Yes",
      message: "",
      lastTransitionTime: "2020-01-01T00:00:00Z",
    };
    const conditions = [
      theirs,
      ...status.conditions.map((each) => ({ ...each, lastTransitionTime: theirs.lastTransitionTime })),
    ];
    await shop.cluster.kube.patch(BALANCERS, shop.ref("web"), { status: { conditions } }, { subresource: "status" });
    let refusals = 1;
    inject(({ path }) =>
      path.endsWith("/web/status") && refusals-- > 0 ? kubeStatus(500, "InternalError") : undefined,
    );
    await shop.edit({ replicas: 4 });
    await poll(() => shop.condition()).toMatchObject({
      observedGeneration: 2,
      lastTransitionTime: theirs.lastTransitionTime,
    });
    expect(await shop.condition("Audited")).toEqual(theirs);
    await poll(() => shop.events()).toMatchObject([{ reason: "StatusNotUpdated" }]);
  });
});

describe("operating", () => {
  test("a sweep makes up for lost hints, and its gauges cross the alarms' thresholds", async () => {
    const shop = await open("alarms");
    dropHints();
    await shop.pod("stuck", { app: "web", part: "a" });
    const targets = [target("a", "Deployment", { maxReplicas: 4 }), target("b", "Deployment", { maxReplicas: 3 })];
    await shop.balancer({ replicas: 5, targets, policy: falling(0) });
    await shop.balancer({ policy: priority("a", "ghost") }, { name: "x-broken" });
    const gauges = ["BalancerUnplacedReplicas", "BalancerFallbackReplicas", "BalancersFailing"];
    // The gauges are of the statuses as a sweep finds them.
    await deployed.sweep();
    await poll(async () => [await shop.status(), await shop.status("x-broken")].every(Boolean)).toBe(true);
    deployed.tick();
    await poll(() => gauges.map((name) => deployed.metric(name, { Cluster: "east" }).at(-1))).toEqual([2, 2, 1]);
    for (const { metric, threshold } of balancer.alarms)
      expect(deployed.metric(metric.name).at(-1)).toBeGreaterThan(threshold);
    expect(await shop.sizes("a", "b")).toEqual([4, 3]);
    expect((await shop.status()).conditions).toMatchObject([
      { type: "Balancing", status: "True" },
      { type: "ReplicasPlaced", status: "False", reason: "Overflow", message: "no target can take 2 replicas" },
      { type: "FallingBack", status: "True" },
      { type: "Ready" },
    ]);
    await poll(async () => (await shop.events()).map(({ reason }) => reason).sort()).toEqual([
      "FallbackStarted",
      "Overflow",
    ]);
    expect(deployed.deadLetters("balancer")).toEqual([]);
  });
});
