// CRDs that someone else installed, which drop fields that Outboard's own have.
import { beforeAll, expect, test } from "vitest";
import { BALANCERS } from "../../functions/balancer/api.ts";
import { MULTI_CLUSTER_SERVICES } from "../../functions/multi-cluster-service/resources.ts";
import { CLUSTER_CIDRS, POOL_FINALIZER } from "../../functions/pod-cidrs/pools.ts";
import { SERVICE_EXPORTS, SERVICE_IMPORTS } from "../../functions/service-exports/resources.ts";
import { CRDS } from "../../infra/cluster/manifests.ts";
import { FLEET } from "../../shared/sdk.ts";
import { priority, Shop, target } from "../support/balancer.ts";
import { ExportedService, SharedService, workOfSweep } from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";

/** East has both IP families, and six has only IPv6. */
const NAMES = ["east", "six"];
const range = (cidrs) => ({ "service-cluster-ip-range": cidrs });
const flags = { east: range("10.96.0.0/16,fd00:96::/112"), six: range("fd00:96::/112") };
const world = useWorld(NAMES, { shared: true, flags });
let deployed;

const [text, integer] = [{ type: "string" }, { type: "integer" }];
const anything = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
const object = (properties) => ({ type: "object", properties });
const list = (items) => ({ type: "array", items });
const conditions = list(object({ type: text, status: text, reason: text, message: text, lastTransitionTime: text }));

function crd({ apiVersion, kind, plural }, properties, scope = "Namespaced") {
  const [group, name] = apiVersion.split("/");
  const schema = { openAPIV3Schema: object(properties) };
  const versions = [{ name, served: true, storage: true, subresources: { status: {} }, schema }];
  return { metadata: { name: `${plural}.${group}` }, spec: { group, scope, names: { kind, plural }, versions } };
}

const NARROW = [
  crd(SERVICE_EXPORTS, { status: object({ conditions }) }),
  crd(SERVICE_IMPORTS, {
    spec: object({ type: text, ports: list(anything), ips: { ...list(text), maxItems: 1 } }),
    status: object({ clusters: list(object({ cluster: text })) }),
  }),
  crd(BALANCERS, { spec: anything, status: object({ replicas: integer, selector: text, conditions }) }),
  crd(MULTI_CLUSTER_SERVICES, { spec: anything, status: object({ conditions }) }),
  crd(CLUSTER_CIDRS, { spec: object({ ipv4: text, perNodeHostBits: integer }) }, "Cluster"),
];

beforeAll(async () => {
  // The test's own client has Outboard's name, and would make the CRDs ours to overwrite.
  const items = NARROW.map((each) => ({ apiVersion: CRDS.apiVersion, kind: CRDS.kind, ...each }));
  for (const name of NAMES)
    await world.clusters[name].kubectl(
      ["create", "-f", "-"],
      JSON.stringify({ apiVersion: "v1", kind: "List", items }),
    );
  deployed = await world.deploy({
    clusters: [{ name: "east", balancer: {}, podCidrs: { pools: true } }, { name: "six" }],
    serviceExports: { members: NAMES },
    multiClusterService: { hub: "east", members: NAMES },
  });
});

/** Also makes a pass by force, which a sweep that finds no work would not. */
async function expectRest(controller, key) {
  expect(await workOfSweep(world)).toEqual([]);
  const writes = () => NAMES.flatMap((name) => world.clusters[name].proxy.writes.map(({ path }) => path));
  const before = writes();
  await deployed.hint(controller, "east", [key]);
  await deployed.idle();
  expect(writes()).toEqual(before);
}

const counts = (events) => events.map(({ reason, count }) => `${reason} ${count}`).sort();

test("an import gets as many addresses as its CRD takes, and comes to rest, even where its family is missing", async () => {
  const [dual, single] = ["dual", "single"].map((name) => new ExportedService(world, "exports", name));
  await dual.createNamespace(...NAMES);
  await dual.exportFrom("east", { spec: { ipFamilyPolicy: "RequireDualStack" } });
  await single.exportFrom("east");
  const { clusterIPs } = (await dual.derived("east")).spec;
  expect([clusterIPs.length, (await dual.import("east")).spec.ips]).toEqual([2, [clusterIPs[0]]]);
  expect([(await single.import("six")).status, await single.derived("six")]).toEqual([
    { clusters: [{ cluster: "east" }] },
    undefined,
  ]);
  await expectRest("serviceExports", { cluster: FLEET, kind: "ServiceExport", ...single.ref });
});

test("a MultiClusterService whose conditions lose their generation announces each success once", async () => {
  const api = new SharedService(world, "karmada");
  await api.createService();
  await api.createMcs(["east"], ["six"]);
  await expect.poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "True" });
  await api.putSlice("east", "a", ["fd00:1::1"], { addressType: "IPv6" });
  await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
  await expectRest("multiClusterService", { cluster: FLEET, kind: "MultiClusterService", ...api.ref });
  expect(counts(await api.events())).toEqual(["DispatchEndpointSliceSucceed 1", "SyncServiceSucceed 1"]);
});

test("a Balancer without our status fields rests, feeds its alarm, and tells a fallback's start and end once", async () => {
  const shop = await Shop.open(world.clusters.east, "balancer", "a", "b");
  await shop.pod("stuck", { app: "web", part: "a" });
  const targets = [target("a", "Deployment", { maxReplicas: 4 }), target("b", "Deployment", { maxReplicas: 3 })];
  const policy = { ...priority("a", "b"), fallback: { startupTimeoutSeconds: 0 } };
  await shop.balancer({ replicas: 5, targets, policy });
  await expect.poll(() => shop.condition("FallingBack")).toMatchObject({ status: "True" });
  await expectRest("balancer", { kind: "Balancer", ...shop.ref("web") });
  const gauges = ["BalancerUnplacedReplicas", "BalancerFallbackReplicas"];
  expect(gauges.map((name) => deployed.metric(name, { Cluster: "east" }).at(-1))).toEqual([2, 2]);

  await shop.start("stuck");
  await expect.poll(() => shop.condition("FallingBack")).toBeUndefined();
  await expectRest("balancer", { kind: "Balancer", ...shop.ref("web") });
  expect(counts(await shop.events())).toEqual(["FallbackEnded 1", "FallbackStarted 1", "Overflow 1"]);
});

test("a pool is held, and not written again", async () => {
  const { kube } = world.clusters.east;
  const spec = { ipv4: "10.3.0.0/16", perNodeHostBits: 8 };
  const { metadata } = await kube.create(CLUSTER_CIDRS, { metadata: { name: "pool" }, spec });
  await expect
    .poll(async () => (await kube.get(CLUSTER_CIDRS, metadata)).metadata.finalizers)
    .toEqual([POOL_FINALIZER]);
  expect(await workOfSweep(world)).toEqual([]);
});
