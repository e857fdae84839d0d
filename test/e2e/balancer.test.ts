// Balancers at work, with the real kube-controller-manager making the pods.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { BALANCERS, PODS } from "../../functions/balancer/api.ts";
import { follow } from "../../infra/testing/follow.ts";
import {
  example,
  kind,
  priority,
  proportional,
  Shop,
  scalableCrd,
  target,
  WORKLOAD_CONTROLLERS,
} from "../support/balancer.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const open = (namespace, ...deployments) => Shop.open(world.clusters.east, namespace, ...deployments);
const reasons = async (shop) => (await shop.events()).map(({ reason }) => reason).sort();
let deployed;
let stopKubelet;

beforeAll(async () => {
  const { east } = world.clusters;
  east.runControllerManager([...WORKLOAD_CONTROLLERS, "horizontal-pod-autoscaler-controller"], {
    "horizontal-pod-autoscaler-sync-period": "1s",
    "kube-api-qps": 200,
  });
  await east.kubectl(["create", "-f", "-"], scalableCrd("Widget"));
  deployed = await world.deploy({ clusters: [{ name: "east", balancer: { targetKinds: [kind("Widget")] } }] });
  // On-demand capacity never runs out.
  stopKubelet = await follow(east, PODS, (type, { metadata: { namespace, name, labels } }) => {
    if (type === "ADDED" && labels.capacity === "on-demand") void new Shop(east, namespace).start(name).catch(() => {});
  });
});
afterAll(() => stopKubelet());

describe.concurrent("placement", () => {
  test("capacity moves off Spot at the deadline, unprompted, and back when its pods start", async ({ expect }) => {
    const shop = await open("spot");
    const objects = example("balancer-spot.yaml");
    objects[0].spec.policy.fallback.startupTimeoutSeconds = 8;
    await shop.apply(objects);
    const sizes = () => shop.sizes("web-spot", "web-on-demand");
    await expect.poll(async () => (await shop.pods("capacity=spot")).length).toBe(5);
    const pods = await shop.pods("capacity=spot");
    for (const { metadata } of pods.slice(2)) await shop.start(metadata.name);

    await expect.poll(sizes).toEqual([5, 3]);
    await expect
      .poll(() => shop.status())
      .toMatchObject({
        replicas: 8,
        fallbackReplicas: 2,
        targets: [
          { name: "spot", desiredReplicas: 5, replicas: 5, blockedReplicas: 2 },
          { name: "on-demand", desiredReplicas: 3, replicas: 3, blockedReplicas: 0 },
        ],
      });
    const time = ({ metadata }) => Date.parse(metadata.creationTimestamp);
    const [, firstExtra] = (await shop.pods("capacity=on-demand")).map(time).sort();
    expect(firstExtra).toBeGreaterThanOrEqual(Math.min(...pods.map(time)) + 8000);

    await shop.startAll("capacity=spot");
    await expect.poll(sizes).toEqual([5, 1]);
    await expect.poll(() => reasons(shop)).toEqual(expect.arrayContaining(["FallbackEnded", "FallbackStarted"]));
    await expect.poll(() => deployed.metric("BalancerFallbacks", { Cluster: "east" })).not.toEqual([]);
  });

  test("an autoscaler drives three zones through a Balancer that has no replicas", async ({ expect }) => {
    const shop = await open("zones");
    const [balancer, autoscaler, ...deployments] = example("balancer-zones.yaml");
    const sizes = () => shop.sizes("api-a", "api-b", "api-c");
    await shop.apply([balancer, ...deployments]);
    await expect.poll(() => shop.size("api", "Balancer")).toBe(3);
    await shop.apply([autoscaler]);
    await expect.poll(sizes).toEqual([2, 2, 2]);
    await shop.apply([balancer]);
    expect(await shop.size("api", "Balancer")).toBe(6);
    await expect
      .poll(async () => (await shop.cluster.kube.get(BALANCERS, shop.ref("api"), "scale")).status)
      .toEqual({ replicas: 6, selector: "app=api" });
  });

  test("kubectl scales a Balancer, and a target edited by hand is restored", async ({ expect }) => {
    const shop = await open("scale", "a", "b");
    await shop.balancer({ policy: proportional({ a: 2, b: 1 }) });
    await shop.kubectl(["scale", "balancer", "web", "--replicas", "6"]);
    await expect.poll(() => shop.status()).toMatchObject({ replicas: 6, selector: "app=web", observedGeneration: 2 });
    expect(await shop.sizes("a", "b")).toEqual([4, 2]);
    expect((await shop.status()).conditions).toMatchObject([
      { type: "Balancing", status: "True", reason: "Completed", message: "Balancer running OK", observedGeneration: 2 },
      { type: "ReplicasPlaced", status: "True" },
      { type: "Ready", status: "True", observedGeneration: 2 },
    ]);
    expect(await shop.kubectl(["get", "balancer", "web"])).toMatch(/web +proportional +6 +6 +0 +0 +Completed/);

    // A paused Deployment without a ReplicaSet makes no pods, so only the watch on targets can report this edit.
    await shop.create("Deployment", "paused", { ...(await shop.workload("model")).spec, paused: true });
    await shop.edit({ targets: [target("a"), target("b"), target("paused")] });
    await expect.poll(() => shop.status()).toMatchObject({ observedGeneration: 3 });
    await shop.kubectl(["scale", "deployment", "a", "--replicas", "1"]);
    await expect.poll(() => shop.sizes("a", "b")).toEqual([4, 2]);
    await shop.edit({ replicas: 7 }, "paused", "Deployment");
    await expect.poll(() => shop.size("paused")).toBe(0);

    await shop.edit({ replicas: 0 });
    await expect.poll(() => shop.sizes("a", "b")).toEqual([0, 0]);
    expect(await shop.events()).toEqual([]);
    expect(deployed.metric("BalancerTargetsScaled", { Cluster: "east" })).not.toEqual([]);
  });

  test("every kind with a scale is a target, under the role that we ship", async ({ expect }) => {
    const shop = await open("kinds", "a", "b");
    const kinds = {
      set: "StatefulSet",
      replicas: "ReplicaSet",
      old: "ReplicationController",
      custom: "Widget",
      inner: "Balancer",
    };
    for (const name of ["set", "replicas", "old"]) await shop.workload(name, kinds[name]);
    await shop.create("Widget", "custom", { size: 0, pods: "app=web,part=custom" });
    const targets = Object.entries(kinds).map(([name, kindName]) => target(name, kindName));
    targets[0].scaleTargetRef.apiVersion = "apps/v1beta2";
    targets[2].scaleTargetRef.apiVersion = undefined;
    await shop.balancer({
      replicas: 16,
      targets,
      policy: proportional({ set: 1, replicas: 2, old: 3, custom: 4, inner: 6 }),
    });
    const selector = { matchExpressions: [{ key: "part", operator: "In", values: ["b", "a"] }] };
    await shop.balancer({ replicas: undefined, selector }, { name: "inner" });

    const sizes = () => Promise.all(Object.entries(kinds).map(([name, kindName]) => shop.size(name, kindName)));
    await expect.poll(sizes).toEqual([1, 2, 3, 4, 6]);
    await expect.poll(() => shop.sizes("a", "b")).toEqual([3, 3]);
    await expect.poll(() => shop.status()).toMatchObject({ replicas: 9 });
    expect(await shop.pods("part=set")).toHaveLength(1);

    await shop.edit({ size: 9 }, "custom", "Widget");
    await shop.edit({ replicas: 2 }, "inner");
    await expect.poll(sizes).toEqual([1, 2, 3, 4, 6]);
  });

  test("pods that run but are not ready cause fallback only with the annotation", async ({ expect }) => {
    const shop = await open("unready", "a");
    await shop.workload("b", "Deployment", { app: "web", part: "b", capacity: "on-demand" });
    await shop.balancer({ policy: { ...priority("a", "b"), fallback: { startupTimeoutSeconds: 1 } } });
    await expect.poll(() => shop.sizes("a", "b")).toEqual([2, 2]);
    await expect.poll(async () => (await shop.pods("part=a")).length).toBe(2);
    await shop.startAll("part=a", false);
    await expect.poll(() => shop.sizes("a", "b")).toEqual([2, 0]);

    await shop.kubectl(["annotate", "balancer", "web", "outboard.dev/fallback-on-unready=true"]);
    await expect.poll(() => shop.sizes("a", "b")).toEqual([2, 2]);
    await shop.startAll("part=a");
    await expect.poll(() => shop.sizes("a", "b")).toEqual([2, 0]);
  });
});

test("the CRD refuses what can never work", async () => {
  const shop = await open("refused", "a", "b");
  const sameWorkload = { name: "b", scaleTargetRef: { ...target("a").scaleTargetRef, apiVersion: "apps/v1beta1" } };
  for (const [spec, message] of [
    [{ replicas: -1 }, "spec.replicas"],
    [{ targets: [target("a")] }, "at least 2 items"],
    [{ targets: [target("a"), { ...target("b"), name: "a" }] }, "a name of its own"],
    [{ targets: [target("a"), sameWorkload] }, "must not be the same workload"],
    [{ targets: [target("a"), target("b", "Deployment", { minReplicas: 5, maxReplicas: 2 })] }, "must not exceed"],
    [{ targets: [target("a"), target("b/status")] }, "scaleTargetRef.name"],
    [{ policy: priority("a", "a") }, "listed only once"],
    [{ policy: proportional({ a: 1, b: -1 }) }, "targetProportions.b"],
    [{ policy: { policyName: "Priority" } }, "Unsupported value"],
    [{ policy: { ...priority("a", "b"), policyName: "proportional" } }, "needs proportions"],
    [{ policy: { policyName: "priority" } }, "needs priorities"],
    [{ selector: { matchExpressions: [{ key: "app", operator: "In" }] } }, "need values"],
  ]) {
    await expect(shop.balancer(spec)).rejects.toThrow(message);
  }
});

test("a Balancer stored under a laxer CRD still gets a status that names its mistake", async () => {
  const shop = await open("legacy", "a", "b");
  const name = "balancers.balancer.x-k8s.io";
  const path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
  const setSchema = (value) =>
    shop.kubectl(["patch", "crd", name, "--type=json", "-p", JSON.stringify([{ op: "replace", path, value }])]);
  const crd = JSON.parse(await shop.kubectl(["get", "crd", name, "-o", "json"]));
  const spec = { targets: [target("a", "Deployment", { minReplicas: 5, maxReplicas: 2 }), target("b")] };
  const accepts = (name) =>
    shop.balancer(spec, { name }).then(
      () => true,
      () => false,
    );
  deployed.deliver = (event, send) => event["detail-type"] !== "Hint" && send();
  await setSchema({ type: "object", "x-kubernetes-preserve-unknown-fields": true });
  await expect.poll(() => accepts("web")).toBe(true);
  await setSchema(crd.spec.versions[0].schema.openAPIV3Schema.properties.spec);
  let probes = 0;
  await expect.poll(() => accepts(`probe-${probes++}`)).toBe(false);

  expect(await shop.status()).toBeUndefined();
  deployed.tick();
  const message = 'ApplyingBalancerPolicy: target "a" has minReplicas 5, above its maxReplicas 2';
  await expect.poll(() => shop.condition()).toMatchObject({ message });
});

test("none of that needed a right that the role lacks", () => {
  expect(world.clusters.east.proxy.calls.filter(({ status }) => status === 403)).toEqual([]);
});

test("a dry run stores nothing, and the narrow role reaches only the watched kinds", async () => {
  deployed = await world.deploy({ clusters: [{ name: "east", balancer: { dryRun: true, scaleAnyKind: false } }] });
  const shop = await open("dry", "a", "b");
  await shop.workload("b", "ReplicationController");
  await shop.balancer({ replicas: undefined });
  await shop.balancer(
    { targets: [target("c", "ReplicationController"), target("b", "ReplicationController")] },
    { name: "x-old" },
  );
  const rehearsed = () =>
    shop.cluster.proxy.calls.filter(({ method, path }) => method === "PUT" && path.includes("/dry/"));
  const accepted = () =>
    rehearsed().flatMap(({ path, status }) => (status === 200 ? path.split("/").slice(-2).join("/") : []));
  await expect.poll(accepted).toEqual(expect.arrayContaining(["web/scale", "a/scale", "web/status", "x-old/status"]));
  await deployed.idle();
  expect(rehearsed().find(({ path }) => path.includes("x-old")).body).toMatch(/ScaleSubresourcePolling.*403/);
  const stored = await shop.cluster.kube.get(BALANCERS, shop.ref("web"));
  expect([stored.spec.replicas, stored.status, await shop.size("a"), await shop.events("x-old")]).toEqual([
    undefined,
    undefined,
    0,
    [],
  ]);
  expect(deployed.metric("BalancerTargetsScaled")).toEqual([]);
});
