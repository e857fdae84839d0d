import { readFileSync } from "node:fs";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/pools.ts";
import { NAMESPACES } from "../../shared/kube/resources.ts";
import { DISPATCHER, mend, PODS, SharedService, unnoticed, workOfSweep } from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";

const NAMES = ["east", "west", "lab"];
const world = useWorld(NAMES, { shared: true });
const inNamespace = (namespace, name?) => new SharedService(world, namespace, name);
const SELECTING = { spec: { selector: { app: "api" } } };
const CONSENT = { "outboard.dev/adopt": "multiClusterService" };
let deployed;

beforeAll(async () => {
  world.clusters.east.runControllerManager(["namespace-controller"]);
  world.clusters.west.runControllerManager(["endpointslice-controller", "garbage-collector-controller"]);
  deployed = await world.deploy({
    clusters: [{ name: "east" }, { name: "west" }, { name: "lab", podCidrs: { pools: true } }],
    multiClusterService: { hub: "east", members: NAMES },
  });
});

afterEach(() => mend(world));

const writesTo = (part) =>
  NAMES.flatMap((name) => world.clusters[name].proxy.writes).filter(({ path }) => path.includes(part));

describe("the documented example, with slices from kube-controller-manager", () => {
  const api = inNamespace("shop");
  const inConsumers = () => Promise.all([api.addresses("east"), api.addresses("lab")]);

  test("endpoints reach the consumers and follow every add, change and delete", async () => {
    await world.clusters.east.kubectl(
      ["apply", "-f", "-"],
      readFileSync("docs/examples/multi-cluster-service.yaml", "utf8"),
    );
    await api.applied();
    await api.runPod("west", "one", "10.2.0.1");
    await expect.poll(inConsumers).toEqual([["10.2.0.1"], ["10.2.0.1"]]);
    await api.runPod("west", "two", "10.2.0.2");
    await expect.poll(inConsumers).toEqual(Array(2).fill(["10.2.0.1", "10.2.0.2"]));
    await api.kube("west").delete(PODS, { ...api.ref, name: "one" });
    await expect.poll(inConsumers).toEqual([["10.2.0.2"], ["10.2.0.2"]]);

    await api.setPodStatus("west", "two", { conditions: [{ type: "Ready", status: "False" }] });
    const [source] = await api.kube("west").list(SLICES, { namespace: "shop" });
    const copy = () => api.slice("lab", `west-${source.metadata.name}`);
    await expect.poll(async () => (await copy()).endpoints[0].conditions.ready).toBe(false);
    const { metadata, ports } = await copy();
    expect(ports).toEqual(source.ports);
    expect(metadata.ownerReferences).toBeUndefined();
    expect(metadata.annotations).toMatchObject({ "endpointslice.karmada.io/provision-cluster": "west" });
    expect(metadata.labels).toEqual({
      "kubernetes.io/service-name": "api",
      "endpointslice.kubernetes.io/managed-by": DISPATCHER,
      "karmada.io/managed": "true",
    });
  });

  test("the objects carry upstream's marks, conditions and Events", async () => {
    const [mcs, hub, copy] = await Promise.all([api.mcs(), api.service("east"), api.service("lab")]);
    const id = mcs.metadata.labels["multiclusterservice.karmada.io/permanent-id"];
    const labels = {
      "resourcetemplate.karmada.io/claimed-by": "MultiClusterService",
      "multiclusterservice.karmada.io/permanent-id": id,
    };
    const annotations = {
      "multiclusterservice.karmada.io/name": "api",
      "multiclusterservice.karmada.io/namespace": "shop",
    };
    expect(id).toMatch(/^[0-9a-f-]{36}$/);
    expect(mcs.metadata.finalizers).toEqual(["karmada.io/multiclusterservice-controller"]);
    expect(hub.metadata.labels).toEqual(labels);
    expect(hub.metadata.annotations).toMatchObject(annotations);
    expect(copy.metadata.labels).toEqual({ ...labels, "karmada.io/managed": "true" });
    expect(copy.metadata.annotations).toMatchObject({
      ...annotations,
      "resourcetemplate.karmada.io/uid": hub.metadata.uid,
    });
    expect(copy.spec).toMatchObject({ selector: hub.spec.selector, ports: hub.spec.ports });
    expect(mcs.status.conditions).toMatchObject([
      {
        type: "ServiceApplied",
        status: "True",
        reason: "ServiceAppliedSucceed",
        message: "Service is propagated to target clusters.",
      },
      {
        type: "EndpointSliceDispatched",
        status: "True",
        reason: "EndpointSliceDispatchedSucceed",
        message: "EndpointSlice are dispatched successfully",
      },
    ]);
    for (const Job of ["multiclusterservice", "endpointslice-collect", "endpointslice-dispatch"]) {
      expect(deployed.metric("MultiClusterWrites", { Job: `${Job}-controller` })).not.toEqual([]);
    }
  });

  test("success is announced once, however many passes follow (M13)", async () => {
    await deployed.hint("multiClusterService", "east", [{ kind: "MultiClusterService", ...api.ref }]);
    await deployed.sweep();
    expect((await api.events()).map(({ reason, count, source }) => [reason, count, source.component]).sort()).toEqual([
      ["DispatchEndpointSliceSucceed", 1, "endpointslice-dispatch-controller"],
      ["SyncServiceSucceed", 1, "multiclusterservice-controller"],
    ]);
  });

  test("deleting the hub's namespace completes, and leaves no copy and no table item", async () => {
    expect(await api.items()).not.toEqual([]);
    await api.kube().delete(NAMESPACES, { name: "shop" });
    await expect.poll(() => api.kube().get(NAMESPACES, { name: "shop" })).toBeUndefined();
    await expect.poll(() => api.items()).toEqual([]);
    for (const name of NAMES) expect([await api.service(name), await api.copies(name)]).toEqual([undefined, {}]);
  });
});

describe("changes and cleanup", () => {
  test("without the hub's Service the copies go, but slices are still copied", async () => {
    const api = await inNamespace("missing").share(["west"], ["lab"], SELECTING);
    await api.runPod("west", "one", "10.2.0.1");
    await api.putSlice("west", "manual", ["10.2.0.9"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1", "10.2.0.9"]);
    await api.deleteService();
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.9"]);
    await expect.poll(() => Promise.all([api.service("west"), api.service("lab")])).toEqual([undefined, undefined]);
    expect(await api.condition("ServiceApplied")).toMatchObject({
      status: "False",
      reason: "ServiceAppliedFailed",
      message: "the hub has no Service missing/api",
    });
    await api.putSlice("west", "manual", ["10.2.0.8"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.8"]);

    await deployed.sweep();
    expect(deployed.metric("MultiClusterServicesFailing").at(-1)).toBe(1);
    expect(deployed.metric("MultiClusterServices").at(-1)).toBeGreaterThan(0);
    await api.createService(SELECTING);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1", "10.2.0.8"]);
  });
});

describe("Service copies", () => {
  test("a copy follows the hub, keeps what the member added, and is restored", async () => {
    const api = await inNamespace("follow").share(["west"], ["lab"], {
      metadata: { labels: { old: "1" }, annotations: { note: "1" } },
    });
    const { spec } = await api.kube("lab").patch(SERVICES, api.ref, { metadata: { labels: { local: "1" } } });
    const ports = [{ name: "http", port: 81, protocol: "TCP", targetPort: 8080 }];
    await api.kube().patch(SERVICES, api.ref, {
      metadata: { labels: { old: null, new: "1" }, annotations: { note: null } },
      spec: { ports },
    });
    await expect.poll(() => api.service("lab")).toMatchObject({ spec: { ports, clusterIP: spec.clusterIP } });
    const { labels, annotations } = (await api.service("lab")).metadata;
    expect([labels.old, labels.new, labels.local, annotations.note]).toEqual([undefined, "1", "1", undefined]);

    await api
      .kube("lab")
      .patch(SERVICES, api.ref, { metadata: { labels: null, annotations: null }, spec: { selector: { a: "b" } } });
    await expect.poll(async () => (await api.service("lab")).metadata.annotations).toEqual(annotations);
    expect((await api.service("lab")).spec.selector).toBeUndefined();
    await api.deleteService("lab");
    await expect.poll(() => api.service("lab")).toMatchObject({ spec: { ports } });

    await unnoticed(deployed, () => api.deleteService());
    await api.createService({ spec: { clusterIP: "None" } });
    await expect.poll(() => api.service("lab")).toMatchObject({ spec: { clusterIP: "None" } });
  });

  test("node ports that the hub allocated stay there, and the member keeps its own (M7)", async () => {
    const api = inNamespace("ports");
    const ports = [
      { name: "any", port: 80 },
      { name: "chosen", port: 443, nodePort: 30001 },
    ];
    const hub = await api.createService({ spec: { type: "LoadBalancer", externalTrafficPolicy: "Local", ports } });
    const taken = [hub.spec.ports[0].nodePort, hub.spec.healthCheckNodePort].map((nodePort, i) => ({
      name: `p${i}`,
      port: i + 1,
      nodePort,
    }));
    await inNamespace("ports", "squatter").createService({ spec: { type: "NodePort", ports: taken } }, "lab");
    await api.createMcs(["west"], ["lab"]);
    await api.applied();
    const { spec } = await api.service("lab");
    expect(spec.ports[1].nodePort).toBe(30001);
    await api.kube().patch(SERVICES, api.ref, { spec: { selector: { app: "v2" } } });
    await expect.poll(async () => (await api.service("lab")).spec).toEqual({ ...spec, selector: { app: "v2" } });
    await api.kube().patch(SERVICES, api.ref, { spec: { type: "ClusterIP" } });
    await expect
      .poll(() => api.service("lab"))
      .toMatchObject({ spec: { type: "ClusterIP", clusterIP: spec.clusterIP } });
  });

  test("with its owner's consent it is taken over with an Event, and never deleted (M8)", async () => {
    const api = inNamespace("takeover");
    const own = await api.createService({ metadata: { labels: { mine: "1" } }, spec: { ports: [{ port: 1 }] } }, "lab");
    await api.createService();
    await api.createMcs(["west"], ["lab"]);
    await expect.poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "False" });
    await api.kube("lab").patch(SERVICES, api.ref, { metadata: { annotations: CONSENT } });
    await api.applied();
    expect((await api.service("lab")).spec).toMatchObject({ clusterIP: own.spec.clusterIP, ports: [{ port: 80 }] });
    expect(await api.events("ServiceTakenOver")).toMatchObject([
      { type: "Warning", message: expect.stringContaining("lab") },
    ]);
    await api.deleteService();
    await api.deleteMcs();
    await expect.poll(() => api.items()).toEqual([]);
    const { uid, labels, annotations } = (await api.service("lab")).metadata;
    expect([uid, labels, annotations]).toEqual([own.metadata.uid, { mine: "1" }, CONSENT]);
    expect(await api.service("west")).toBeUndefined();
  });

  test("the API server's own Service is not shared", async () => {
    const api = inNamespace("default", "kubernetes");
    await api.createMcs([], []);
    await expect
      .poll(() => api.condition("ServiceApplied"))
      .toMatchObject({ status: "False", message: expect.stringContaining("cannot be shared") });
    await api.deleteMcs();
    await expect.poll(() => api.mcs()).toBeUndefined();
    expect(writesTo("/default/services")).toEqual([]);
  });
});

describe("the spec", () => {
  test.each([
    [{ types: ["CrossCluster", "LoadBalancer"] }, "not both"],
    [{ types: ["Other"] }, "Unsupported value"],
    [{ types: undefined }, "Required value"],
    [{ ports: [{ port: 65536 }] }, "65535"],
    [
      {
        ports: [
          { name: "a", port: 1 },
          { name: "a", port: 2 },
        ],
      },
      "unique",
    ],
    [{ providerClusters: [{ name: "East" }] }, "should match"],
    [{ consumerClusters: [{ name: "x".repeat(49) }] }, "48"],
  ])("the CRD refuses %j", async (spec, message) => {
    await expect(inNamespace("default").createMcs([], [], spec)).rejects.toThrow(message);
  });

  test("the CRD refuses a name that no Service can have, a change of types, and a wrong ingress", async () => {
    await expect(inNamespace("default", "1.api").createMcs([], [])).rejects.toThrow("metadata.name");
    const api = inNamespace("default", "fixed");
    await api.createMcs([], [], { types: [], ports: [{ port: 1 }, { port: 2 }] });
    const patch = (body, subresource?) => api.kube().patch(MULTI_CLUSTER_SERVICES, api.ref, body, { subresource });
    const ingress = (entry) => patch({ status: { loadBalancer: { ingress: [entry] } } }, "status");
    await expect(patch({ spec: { types: ["CrossCluster"] } })).rejects.toThrow("cannot be changed");
    await expect(ingress({ ip: "example.com" })).rejects.toThrow("must be an IP");
    await expect(ingress({ hostname: "10.0.0.1" })).rejects.toThrow("not an IP");
    await ingress({ ip: "10.0.0.1", hostname: "example.com" });
  });
});

describe("a good guest in the members", () => {
  test("the hub's addresses and other tools' marks stay there, and a member keeps its own", async () => {
    const marks = {
      labels: { team: "shop", "app.kubernetes.io/instance": "shop", "kustomize.toolkit.fluxcd.io/name": "shop" },
      annotations: {
        note: "1",
        "argocd.argoproj.io/tracking-id": "shop:/Service:marks/api",
        "meta.helm.sh/release-name": "shop",
        "service.beta.kubernetes.io/aws-load-balancer-eip-allocations": "eipalloc-1",
        "service.beta.kubernetes.io/aws-load-balancer-scheme": "internal",
      },
    };
    const spec = { type: "LoadBalancer", externalIPs: ["192.0.2.1"], loadBalancerIP: "192.0.2.2" };
    const api = await inNamespace("marks").share(["west"], ["lab"], { metadata: marks, spec });
    const copy = await api.service("lab");
    expect([copy.spec.externalIPs, copy.spec.loadBalancerIP]).toEqual([undefined, undefined]);
    const copied = (field) => Object.keys(marks[field]).filter((key) => key in copy.metadata[field]);
    expect([copied("labels"), copied("annotations")]).toEqual([
      ["team"],
      ["note", "service.beta.kubernetes.io/aws-load-balancer-scheme"],
    ]);

    const own = {
      metadata: { annotations: { "meta.helm.sh/release-name": "lab" } },
      spec: { externalIPs: ["192.0.2.3"] },
    };
    await api.patchAs("helm", "lab", SERVICES, "api", own);
    await api.kube().patch(SERVICES, api.ref, { metadata: { labels: { team: "web" } } });
    await expect.poll(async () => (await api.service("lab")).metadata.labels.team).toBe("web");
    expect(await api.service("lab")).toMatchObject(own);
  });

  test("with trafficDistribution every remote endpoint has a hint, for no zone or node of the consumer's", async () => {
    const api = await inNamespace("zones").share(["west"], ["lab"], { spec: { trafficDistribution: "PreferClose" } });
    const endpoint = { addresses: ["10.2.0.1"], zone: "a" };
    await api.putSlice("west", "a", [], {
      endpoints: [{ ...endpoint, nodeName: "n", hints: { forZones: [{ name: "a" }] } }],
    });
    const endpoints = async () => (await api.slice("lab", "west-a"))?.endpoints.map(({ conditions, ...rest }) => rest);
    const remote = [{ name: "remote-west" }];
    await expect.poll(endpoints).toEqual([{ ...endpoint, hints: { forZones: remote } }]);
    await api.kube().patch(SERVICES, api.ref, { spec: { trafficDistribution: "PreferSameNode" } });
    await expect.poll(endpoints).toEqual([{ ...endpoint, hints: { forZones: remote, forNodes: remote } }]);
  });
});

test("a settled system writes nothing, and its sweep finds no work", async () => {
  expect(await workOfSweep(world)).toEqual([]);
  expect(await deployed.deadLetters("multiClusterService")).toEqual([]);
});

test("disconnect removes our copies, marks and finalizers, and none of the cluster's own objects", async () => {
  const { lab } = world.clusters;
  const api = await inNamespace("leaving").share(["east"], ["lab", "west"]);
  await api.putSlice("east", "a", ["10.1.0.1"]);
  const own = inNamespace("leaving", "own");
  await own.createService({}, "lab");
  await own.putSlice("lab", "own", ["10.3.0.1"]);
  const pool = await lab.kube.create(CLUSTER_CIDRS, {
    metadata: { name: "pool" },
    spec: { ipv4: "10.3.0.0/16", perNodeHostBits: 8 },
  });
  const finalizers = async () => (await lab.kube.get(CLUSTER_CIDRS, pool.metadata)).metadata.finalizers;
  await expect.poll(finalizers).toHaveLength(1);
  await expect.poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);

  for (const name of ["lab", "east"]) {
    expect(await deployed.cli("disconnect", "--cluster", name, "--yes")).toMatchObject({ code: 0, stderr: "" });
  }
  // West is still connected, and it is the functions that clean it, without waiting for a scheduled sweep.
  await expect.poll(async () => [await api.service("west"), await api.copies("west")]).toEqual([undefined, {}]);
  await expect.poll(() => api.items()).toEqual([]);
  expect([await api.service("lab"), await api.copies("lab"), await finalizers()]).toEqual([undefined, {}, undefined]);
  expect([await own.service("lab"), await own.slice("lab", "own")]).not.toContain(undefined);
  expect([(await api.mcs()).metadata.finalizers, (await api.service("east")).metadata.labels]).toEqual([
    undefined,
    undefined,
  ]);
});
