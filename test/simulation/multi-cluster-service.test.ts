import { randomBytes } from "node:crypto";
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { NAMESPACES, NODES } from "../../shared/kube/resources.ts";
import { clock } from "../../shared/time.ts";
import { endpointsAt, mend, SharedService, unnoticed, workOfSweep } from "../support/shared-service.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const NAMES = ["east", "west", "lab"];
const world = useSimulation(NAMES, { shared: true });
const inNamespace = (namespace, name?) => new SharedService(world, namespace, name);
const PREFER_LOCAL = { annotations: { "outboard.dev/prefer": "local" } };
const CONSENT = { "outboard.dev/adopt": "multiClusterService" };
let deployed;

beforeAll(async () => {
  deployed = await world.deploy({
    clusters: NAMES.map((name) => ({ name })),
    multiClusterService: { hub: "east", members: NAMES },
  });
});

afterEach(() => mend(world));

const writesTo = (part) =>
  NAMES.flatMap((name) => world.clusters[name].writes).filter(({ path }) => path.includes(part));
const messages = async (api, reason) => (await api.events(reason)).map(({ message }) => message);

describe("changes and cleanup", () => {
  test("each consumer gets every other provider's slices, and no copy is collected again (M2)", async () => {
    const api = await inNamespace("both").share(["east", "west"], ["west", "lab"]);
    expect(await api.condition("EndpointSliceDispatched")).toBeUndefined();
    await api.putSlice("east", "same", ["10.1.0.1"]);
    await api.putSlice("west", "same", ["10.2.0.1"]);
    await api.putSlice("west", "empty", []);
    const labels = { "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.karmada.io" };
    await api.putSlice("west", "imported", ["10.9.0.1"], { labels });
    await poll(() => api.copies("west")).toEqual({ "east-same": ["10.1.0.1"] });
    await deployed.sweep();
    expect(await api.copies("lab")).toEqual({ "east-same": ["10.1.0.1"], "west-same": ["10.2.0.1"], "west-empty": [] });
    expect(await api.copies("east")).toEqual({});
    await api.deleteSlice("west", "same");
    await poll(() => api.copies("lab")).toEqual({ "east-same": ["10.1.0.1"], "west-empty": [] });
  });

  test("clusters join and leave the providers and the consumers", async () => {
    const api = await inNamespace("moves").share(["east"], ["west"]);
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.putSlice("lab", "b", ["10.3.0.1"]);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    expect(await api.service("lab")).toBeUndefined();

    await api.move([], []);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.1", "10.3.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
    await poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);

    await api.move(["lab"], ["west"]);
    expect(await Promise.all(NAMES.map((name) => api.addresses(name)))).toEqual([[], ["10.3.0.1"], []]);
    expect(await api.service("lab")).toBeDefined();

    await api.move(["lab"], ["east"]);
    expect([await api.service("west"), await api.copies("west")]).toEqual([undefined, {}]);
    await poll(async () => (await api.record()).clusters).toEqual(["east", "lab"]);
    const hubCalls = world.clusters.east.writes.filter(({ path }) => path.includes("/services"));
    expect(hubCalls.filter(({ method, body }) => method !== "PATCH" || "spec" in JSON.parse(body))).toEqual([]);
  });

  test("the finalizer waits for the deletes, and Service copies last as long as the hub's Service (M10)", async () => {
    const api = await inNamespace("retire").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const slow = Promise.withResolvers();
    onTestFinished(() => slow.resolve());
    let deletes = 0;
    world.clusters.lab.fault = ({ method }) => (method === "DELETE" && ++deletes ? slow.promise : undefined);
    await api.deleteMcs();
    // The second is the catch-up's, so the first pass has ended without the member.
    await poll(() => deletes).toBe(2);
    await poll(async () => (await api.service("east")).metadata.labels).toBeUndefined();
    expect((await api.mcs()).metadata.finalizers).toHaveLength(1);
    slow.resolve();
    await poll(() => api.mcs()).toBeUndefined();
    expect(await api.copies("lab")).toEqual({});
    expect((await api.service("east")).metadata.annotations).toBeUndefined();
    await deployed.sweep();
    expect(await Promise.all([api.service("west"), api.service("lab")])).toMatchObject([{}, {}]);

    await api.deleteService();
    await poll(() => api.items()).toEqual([]);
    expect(await Promise.all([api.service("west"), api.service("lab")])).toEqual([undefined, undefined]);
    expect(await api.slice("west", "a")).toBeDefined();
  });

  test("a slice that is deleted or relabelled unnoticed leaves the consumers (M1)", async () => {
    const api = await inNamespace("missed").share(["west"], ["lab"]);
    const web = await inNamespace("missed", "web").share(["west"], ["lab"]);
    for (const name of ["a", "b", "c"]) await api.putSlice("west", name, ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toHaveLength(3);
    await unnoticed(deployed, () =>
      Promise.all([api.deleteSlice("west", "a"), web.putSlice("west", "b", ["10.2.0.2"])]),
    );
    expect(await api.addresses("lab")).toHaveLength(3);
    deployed.tick();
    await poll(() => api.copies("lab")).toEqual({ "west-c": ["10.2.0.1"] });
    await poll(() => web.copies("lab")).toEqual({ "west-b": ["10.2.0.2"] });

    await web.putSlice("west", "c", ["10.2.0.3"]);
    await poll(() => web.copies("lab")).toEqual({ "west-b": ["10.2.0.2"], "west-c": ["10.2.0.3"] });
  });

  /** Fails the first such write to lab, and gives a function that makes it land after all. */
  function holdBack(method) {
    const held = Promise.withResolvers();
    world.clusters.lab.fault = (call, send) => {
      if (call.method !== method || !call.path.includes("/endpointslices")) return undefined;
      held.resolve(send);
      return kubeStatus(500, "Timeout");
    };
    return held.promise;
  }

  test("a read that was overtaken never replaces the newer one", async () => {
    const api = await inNamespace("overtaken").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const held = holdBack("PUT");
    await api.putSlice("west", "a", ["10.2.0.2"]);
    const land = await held;
    await api.putSlice("west", "a", ["10.2.0.3"]);
    await mend(world);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.3"]);
    const newer = await api.slice("lab", "west-a");
    await land();
    expect(await api.slice("lab", "west-a")).toEqual(newer);
  });

  test.each([
    ["PUT", (api) => api.putSlice("west", "a", ["10.2.0.2"]), (api) => api.putSlice("west", "a", ["10.2.0.1"])],
    ["POST", (api) => api.putSlice("west", "b", ["10.2.0.2"]), (api) => api.deleteSlice("west", "b")],
  ])("a %s that lands after its change was undone is put right", async (method, change, undo) => {
    const api = await inNamespace(`undone-${method.toLowerCase()}`).share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const held = holdBack(method);
    await change(api);
    const land = await held;
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "False" });
    await undo(api);
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    await mend(world);
    await deployed.idle(150);
    await land();
    // The last write may be a retry that was never sent, or the repair, which is still on its way.
    const late = world.clusters.lab.writes.filter(
      (call) => call.method === method && call.path.includes(api.ref.namespace) && call.body.includes("10.2.0.2"),
    );
    expect(late.some(({ status }) => status < 300)).toBe(true);
    await poll(() => api.copies("lab")).toEqual({ "west-a": ["10.2.0.1"] });
  });

  test("a slice of 1,000 endpoints that fits no table item arrives whole", async () => {
    const api = inNamespace("large");
    await api.createService();
    // This has the slices stored too, as far as they fit.
    await api.createMcs(["west"], ["lab"], {}, PREFER_LOCAL);
    const addresses = Array.from({ length: 1000 }, (_, i) => `10.2.${i >> 8}.${i & 255}`);
    const targetRef = () => ({ kind: "Pod", name: randomBytes(450).toString("base64url") });
    const endpoints = endpointsAt(addresses).map((endpoint) => ({ ...endpoint, targetRef: targetRef() }));
    await api.putSlice("west", "big", [], { endpoints });
    await poll(() => api.addresses("lab")).toHaveLength(1000);
    expect((await api.slice("lab", "west-big")).endpoints).toEqual(endpoints);
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect((await api.record()).lastKnown).toEqual([]);
    await api.putSlice("west", "big", addresses.slice(1));
    await poll(() => api.addresses("lab")).toHaveLength(999);
    await poll(async () => (await api.record()).lastKnown).toHaveLength(1);
  });
});

describe("slice copies", () => {
  test("edited and deleted copies are restored", async () => {
    const api = await inNamespace("drift").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    const restored = () => poll(() => api.copies("lab")).toEqual({ "west-a": ["10.2.0.1"] });
    const edit = (patch) => api.kube("lab").patch(SLICES, { ...api.ref, name: "west-a" }, patch);
    await restored();
    await edit({ endpoints: endpointsAt(["10.9.9.9"]) });
    await restored();
    await edit({ metadata: { labels: { "endpointslice.kubernetes.io/managed-by": "me" } } });
    await restored();
    await edit({ metadata: { labels: { "kubernetes.io/service-name": "other" } } });
    await restored();
    await edit({ metadata: { annotations: null } });
    await poll(async () => (await api.slice("lab", "west-a")).metadata.annotations).toBeDefined();
    await api.deleteSlice("lab", "west-a");
    await restored();

    await unnoticed(deployed, () => api.deleteSlice("west", "a"));
    await api.putSlice("west", "a", ["fd00::1"], { addressType: "IPv6" });
    await poll(() => api.copies("lab")).toEqual({ "west-a": ["fd00::1"] });
  });

  test("a name that is taken or too long gets a stable hash (M3)", async () => {
    const api = await inNamespace("names").share(["west"], ["lab"]);
    const theirs = await api.putSlice("lab", "west-a", ["10.3.0.1"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    for (const end of "12") await api.putSlice("west", "x".repeat(252) + end, ["10.2.0.2"]);
    await poll(() => api.addresses("lab")).toHaveLength(3);
    const names = Object.keys(await api.copies("lab"));
    expect(names.map((name) => name.replace(/-[0-9a-f]{10}$/, ""))).toEqual([
      "west-a",
      ...Array(2).fill(`west-${"x".repeat(237)}`),
    ]);
    expect(await api.slice("lab", "west-a")).toEqual(theirs);
    await api.deleteSlice("lab", "west-a");
    await deployed.sweep();
    expect(Object.keys(await api.copies("lab"))).toEqual(names);
  });

  test("a copy keeps the headless label, and loses node names and hints (M12)", async () => {
    const api = await inNamespace("headless").share(["west"], ["lab"], { spec: { clusterIP: "None" } });
    const portable = {
      addresses: ["10.2.0.1"],
      conditions: { ready: true },
      hostname: "db-0",
      zone: "a",
      targetRef: { kind: "Pod", name: "db-0" },
    };
    const endpoints = [{ ...portable, nodeName: "worker", hints: { forZones: [{ name: "a" }] } }];
    await api.putSlice("west", "a", [], { endpoints, labels: { "service.kubernetes.io/headless": "", team: "x" } });
    await poll(async () => (await api.slice("lab", "west-a"))?.endpoints).toEqual([portable]);
    const { labels } = (await api.slice("lab", "west-a")).metadata;
    expect([labels["service.kubernetes.io/headless"], labels.team]).toEqual(["", undefined]);
    expect((await api.service("lab")).spec.clusterIP).toBe("None");
  });

  test("slices of a Service that nothing names publish no hint", async () => {
    const api = await inNamespace("quiet").share(["west"], ["lab"]);
    const other = inNamespace("quiet", "private");
    await other.createService({}, "west");
    await other.putSlice("west", "p", ["10.2.0.7"]);
    await other.deleteSlice("west", "p");
    // One watch carries both, so this arrives last.
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    expect(deployed.hints.flatMap(({ keys }) => keys).filter(({ name }) => name === "private")).toEqual([]);
  });
});

describe("Service copies", () => {
  test("a member's own Service that does not fit is never changed, and neither gives nor gets endpoints", async () => {
    const db = inNamespace("clash", "db");
    const own = await db.createService({ spec: { ports: [{ name: "db", port: 5432 }] } }, "lab");
    await Promise.all([db.putSlice("lab", "postgres", ["10.3.0.1"]), db.putSlice("east", "redis", ["10.1.0.1"])]);
    // Consent is not the hub's to give.
    const metadata = { annotations: CONSENT };
    await db.createService({ metadata, spec: { type: "LoadBalancer", ports: [{ name: "db", port: 6379 }] } });
    await db.createMcs([], []);
    const cause = async () => (await db.condition("ServiceApplied"))?.message;
    await poll(cause).toMatch(
      /^cluster lab: .*lacks the port 6379\/TCP named db;.*outboard.dev\/adopt=multiClusterService$/,
    );
    expect([await db.copies("lab"), await db.addresses("west")]).toEqual([{}, ["10.1.0.1"]]);
    expect((await db.service("west")).metadata.annotations).not.toMatchObject(CONSENT);

    await db.deleteService();
    await poll(cause).toMatch(/cluster lab: .*cannot be compared/);
    expect([await db.copies("lab"), await db.addresses("west")]).toEqual([{}, ["10.1.0.1"]]);
    await db.deleteMcs();
    await poll(() => db.items()).toEqual([]);
    expect(await db.service("lab")).toEqual(own);
  });

  test("one that fits is used as it is, and gives only the hub's ports", async () => {
    const api = inNamespace("fits");
    const ports = [
      { name: "http", port: 80 },
      { name: "admin", port: 81 },
    ];
    const own = await api.createService({ spec: { ports } }, "lab");
    await Promise.all([api.putSlice("lab", "l", ["10.3.0.1"], { ports }), api.putSlice("east", "a", ["10.1.0.1"])]);
    await api.share([], [], { spec: { type: "NodePort" } });
    expect([await api.service("lab"), await api.addresses("lab")]).toEqual([own, ["10.1.0.1"]]);
    expect((await api.slice("west", "lab-l")).ports).toMatchObject([{ name: "http" }]);
    await poll(() => messages(api, "OwnServiceUsed")).toEqual([expect.stringContaining("in lab")]);
  });

  test("a user's clone of a copy, under another name or in another cluster, is not ours to delete (M8)", async () => {
    const api = await inNamespace("clones").share(["east"], ["lab"]);
    const { labels, annotations } = (await api.service("lab")).metadata;
    const canary = inNamespace("clones", "canary");
    const clone = { metadata: { labels, annotations } };
    const clones = [await canary.createService(clone, "lab"), await api.createService(clone, "west")];
    await deployed.sweep();
    expect([await canary.service("lab"), await api.service("west")]).toEqual(clones);
  });

  test("with conflict-resolution abort, a member's own Service neither changes nor shares endpoints", async () => {
    const api = inNamespace("abort");
    const own = await api.createService({}, "lab");
    await api.putSlice("lab", "b", ["10.3.0.1"]);
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createService({ metadata: { annotations: { "work.karmada.io/conflict-resolution": "abort" } } });
    await api.createMcs([], []);
    await poll(() => api.condition("ServiceApplied")).toMatchObject({
      message: expect.stringMatching(/^cluster lab: .*abort$/),
    });
    await deployed.idle();
    expect([await api.service("lab"), await api.copies("lab"), await api.addresses("west")]).toEqual([
      own,
      {},
      ["10.1.0.1"],
    ]);
    await api.deleteService("lab");
    await poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
  });
});

describe("the spec", () => {
  test.each([
    ["lists", { serviceProvisionClusters: ["east"], serviceConsumptionClusters: ["lab"] }],
    ["range", { range: { clusterNames: ["east", "lab"] } }],
  ])("the deprecated %s are honoured (M4)", async (namespace, spec) => {
    const api = inNamespace(namespace);
    await api.createService();
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createMcs([], [], spec);
    await api.applied();
    await poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
    expect(await api.kube("west").get(NAMESPACES, { name: namespace })).toBeUndefined();
    expect(await api.events("DeprecatedField")).not.toEqual([]);
  });

  test("spec.ports filters nothing and draws a warning, as does an unknown cluster (M5)", async () => {
    const api = inNamespace("warned");
    await api.createService();
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await api.createMcs(["west", "north"], ["lab", "south"], { ports: [{ port: 9 }] });
    await poll(() => api.slice("lab", "west-a")).toMatchObject({ ports: [{ port: 8080 }] });
    await api.applied();
    expect(await api.events("PortsIgnored")).toMatchObject([{ type: "Warning", count: 1 }]);
    expect(
      (await api.events("ClusterNotFound")).map(({ source, message }) => `${source.component}: ${message}`).sort(),
    ).toEqual([
      expect.stringMatching(/^endpointslice-dispatch-controller: .*"south"/),
      expect.stringMatching(/^multiclusterservice-controller: .*"north"/),
    ]);
  });

  test("the type LoadBalancer is ignored", async () => {
    const api = inNamespace("ignored");
    const created = [await api.createService(), await api.createMcs([], [], { types: ["LoadBalancer"] })];
    deployed.hint("multiClusterService", "east", [{ kind: "MultiClusterService", ...api.ref }]);
    await deployed.sweep();
    expect([await api.service("east"), await api.mcs()]).toEqual(created);
    expect([await api.events(), await api.items()]).toEqual([[], []]);
  });
});

describe("members that refuse", () => {
  test("a refusing consumer stops no other, and the conditions name it (M6, M9)", async () => {
    const api = inNamespace("refused");
    world.clusters.lab.fault = ({ method }) => (method === "GET" ? undefined : kubeStatus(403, "Forbidden"));
    await api.createService();
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createMcs(["east"], ["lab", "west"]);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    const failing = {
      status: "False",
      observedGeneration: 1,
      message: expect.stringMatching(/^cluster lab: POST .* 403 /),
    };
    await poll(() => api.condition("ServiceApplied")).toMatchObject(failing);
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject(failing);
    await poll(() => api.events("DispatchEndpointSliceFailed")).toHaveLength(1);
    await poll(() => deployed.metric("MultiClusterFailures", { Job: "multiclusterservice-controller" })).not.toEqual(
      [],
    );
    world.clusters.lab.fault = undefined;
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect(await api.addresses("lab")).toEqual(["10.1.0.1"]);
  });

  test("one slice's success hides no other's failure, and no cluster at all is no success (M6)", async () => {
    const api = await inNamespace("partial").share(["west"], ["lab"]);
    world.clusters.lab.fault = ({ body }) => (body.includes("west-bad") ? kubeStatus(422, "Invalid") : undefined);
    await api.putSlice("west", "bad", ["10.2.0.1"]);
    await api.putSlice("west", "good", ["10.2.0.2"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.2"]);
    await deployed.idle();
    expect(await api.condition("EndpointSliceDispatched")).toMatchObject({ status: "False" });
    await api.kube().patch(MULTI_CLUSTER_SERVICES, api.ref, { spec: { consumerClusters: [{ name: "typo" }] } });
    await poll(() => api.condition("ServiceApplied")).toMatchObject({
      status: "False",
      observedGeneration: 2,
      message: expect.stringContaining("typo"),
    });
  });

  test.each([
    ["failed", kubeStatus(500, "InternalError"), "500"],
    ["proxied", { status: 404, body: "no such page" }, "404"],
    ["unserved", kubeStatus(404, "NotFound"), "does not serve discovery.k8s.io/v1"],
  ])("a provider's %s list deletes nothing", async (namespace, reply, cause) => {
    const api = await inNamespace(namespace).share(["west"], ["lab"]);
    for (const name of "ab") await api.putSlice("west", name, ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toHaveLength(2);
    world.clusters.west.fault = ({ path }) => (path.endsWith(`/${namespace}/endpointslices`) ? reply : undefined);
    await api.deleteSlice("west", "a");
    await poll(async () => (await api.condition("EndpointSliceDispatched")).message).toMatch(
      new RegExp(`^cluster west: .*${cause}`),
    );
    await deployed.sweep();
    expect(await api.addresses("lab")).toHaveLength(2);
    expect(await api.events("APIIncompatible")).toHaveLength(namespace === "unserved" ? 1 : 0);
    world.clusters.west.fault = undefined;
    deployed.tick();
    await poll(() => api.copies("lab")).toEqual({ "west-b": ["10.2.0.1"] });
  });
});

describe("addresses that the consumer uses itself", () => {
  const dispatched = (api) => api.condition("EndpointSliceDispatched");
  const pass = (api) => deployed.hint("multiClusterService", "east", [{ kind: "MultiClusterService", ...api.ref }]);

  test("are withheld from that consumer alone, with the cause, until its pod has finished", async () => {
    const local = inNamespace("overlap", "unrelated");
    await local.runPod("lab", "squatter", "10.244.0.5");
    const api = await inNamespace("overlap").share(["west"], ["east", "lab"]);
    await api.putSlice("west", "a", ["10.244.0.5", "10.244.0.6"]);
    const message = expect.stringMatching(/^cluster lab: endpoints are withheld.*: 10.244.0.5 of west \(a pod\)$/);
    await poll(() => dispatched(api)).toMatchObject({ status: "False", message });
    expect([await api.addresses("lab"), await api.addresses("east")]).toEqual([
      ["10.244.0.6"],
      ["10.244.0.5", "10.244.0.6"],
    ]);
    const sent = world.clusters.lab.writes.filter(({ path }) => path.includes("/overlap/endpointslices"));
    expect(sent.map(({ body }) => body.includes("10.244.0.5"))).toEqual([false]);

    await local.setPodStatus("lab", "squatter", { phase: "Succeeded" });
    await pass(api);
    await poll(() => dispatched(api)).toMatchObject({ status: "True" });
    expect(await api.addresses("lab")).toEqual(["10.244.0.5", "10.244.0.6"]);
  });

  test("a sweep finds a pod that came later, and its Node's podCIDR counts once pods use it", async () => {
    const api = await inNamespace("latecomer").share(["west"], ["lab"]);
    onTestFinished(() => api.deleteMcs());
    await api.kube("lab").patch(NODES, { name: "worker" }, { spec: { podCIDR: "10.245.0.0/24" } });
    await api.putSlice("west", "a", ["10.245.0.5", "10.245.0.6", "10.245.1.5"]);
    await poll(() => api.addresses("lab")).toHaveLength(3);
    await inNamespace("latecomer", "unrelated").runPod("lab", "squatter", "10.245.0.5");
    await deployed.sweep();
    await poll(() => api.addresses("lab")).toEqual(["10.245.1.5"]);
    await poll(async () => (await dispatched(api)).message).toContain(
      "10.245.0.6 of west (the podCIDR of Node worker)",
    );
  });

  test.each([
    ["forbidden", kubeStatus(403, "Forbidden"), ["10.2.0.1", "10.2.0.3"], "run outboard connect"],
    ["broken", kubeStatus(500, "InternalError"), ["10.2.0.1"], "500"],
  ])("while the list of its pods is %s, the condition says so", async (namespace, reply, addresses, cause) => {
    const api = await inNamespace(namespace).share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1", "10.2.0.2"]);
    await poll(() => api.addresses("lab")).toHaveLength(2);
    world.clusters.lab.fault = ({ path }) => (path === "/api/v1/pods" ? reply : undefined);
    await api.putSlice("west", "a", ["10.2.0.1", "10.2.0.3"]);
    await poll(async () => (await dispatched(api)).message).toContain(cause);
    await pass(api);
    await deployed.idle();
    expect([await api.addresses("lab"), (await dispatched(api)).status]).toEqual([addresses, "False"]);
    await mend(world);
    await pass(api);
    await poll(() => dispatched(api)).toMatchObject({ status: "True" });
    expect(await api.addresses("lab")).toEqual(["10.2.0.1", "10.2.0.3"]);
  });
});

describe("local first", () => {
  test("a consumer gets remote endpoints only while it has no ready one of its own", async () => {
    const api = inNamespace("nearby");
    await api.createService();
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await api.putSlice("lab", "own", ["10.3.0.1"]);
    await api.createMcs(["west"], ["east", "lab"], {}, PREFER_LOCAL);
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect([await api.addresses("east"), await api.copies("lab")]).toEqual([["10.2.0.1"], {}]);

    // More often than a repair may be repeated, since none of this is one.
    for (let i = 0; i < 5; i++) {
      await api.putSlice("lab", "own", [], { endpoints: [{ addresses: ["10.3.0.1"], conditions: { ready: false } }] });
      await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
      await api.putSlice("lab", "own", ["10.3.0.1"]);
      await poll(() => api.copies("lab")).toEqual({});
    }
    expect(await api.events("DispatchEndpointSliceFailed")).toEqual([]);

    await api
      .kube()
      .patch(MULTI_CLUSTER_SERVICES, api.ref, { metadata: { annotations: { "outboard.dev/prefer": "Local" } } });
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await poll(() => messages(api, "InvalidPreference")).toEqual([expect.stringContaining('"Local"')]);
  });
});

describe("a good guest in the members", () => {
  test("kube-system is refused, and every cluster keeps its own DNS", async () => {
    const dns = inNamespace("kube-system", "kube-dns");
    const own = await Promise.all(
      NAMES.map((name, i) => dns.createService({ spec: { ports: [{ port: 53 + i }] } }, name)),
    );
    await dns.putSlice("east", "kube-dns", ["10.1.0.53"]);
    await dns.createMcs([], []);
    await poll(() => dns.condition("ServiceApplied")).toMatchObject({
      status: "False",
      message: expect.stringMatching(/kube-system .*namespaces setting/),
    });
    expect(await Promise.all(NAMES.map((name) => dns.service(name)))).toEqual(own);
    expect(writesTo("/kube-system/endpointslices")).toEqual([]);
  });

  test("a fight over an annotation ends after a few rounds, names the rival, and stops no other change", async () => {
    const api = await inNamespace("fight").share(["west"], ["lab"], { metadata: { annotations: { mode: "hub" } } });
    const isWrong = ({ metadata }) => metadata.annotations.mode !== "member";
    const rival = await api.fight("lab", SERVICES, "api", isWrong, { metadata: { annotations: { mode: "member" } } });
    onTestFinished(async () => {
      rival.stop();
      await Promise.all([api.deleteMcs(), api.deleteService()]);
    });
    const message = 'cluster lab: "rival" keeps changing metadata.annotations.mode of the Service api';
    await poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "False", message });
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await deployed.sweep();
    expect(rival.rounds()).toBeLessThanOrEqual(6);
    expect(await api.condition("ServiceApplied")).toMatchObject({ message });
    expect(await deployed.stuck("multiClusterService", "*")).toContain("api");

    await api.kube().patch(SERVICES, api.ref, { spec: { selector: { app: "v2" } } });
    await poll(async () => (await api.service("lab")).spec.selector).toEqual({ app: "v2" });
  });

  test("so does a fight over a slice copy", async () => {
    const api = await inNamespace("slice-fight").share(["west"], ["lab"]);
    const rival = await api.fight("lab", SLICES, "west-a", ({ endpoints }) => endpoints, { endpoints: [] });
    onTestFinished(async () => {
      rival.stop();
      await Promise.all([api.deleteMcs(), api.deleteService()]);
    });
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(async () => (await api.condition("EndpointSliceDispatched"))?.message).toBe(
      'cluster lab: "rival" keeps changing endpoints of the EndpointSlice west-a',
    );
    await deployed.idle();
    expect(rival.rounds()).toBeLessThanOrEqual(6);
  });

  test("a terminating namespace gets one slow retry, a condition and a log line, however endpoints change", async () => {
    const api = inNamespace("ending");
    await api.terminateNamespace("lab");
    onTestFinished(() => Promise.all([api.deleteMcs(), api.deleteService()]));
    await api.createService();
    await api.createMcs(["east"], ["west", "lab"]);
    const message = "cluster lab: its namespace ending is terminating";
    await poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "False", message });
    const refused = () => writesTo("/ending/").filter(({ status }) => status === 403).length;
    const [before, started] = [refused(), clock.now()];
    for (const address of ["10.1.0.1", "10.1.0.2", "10.1.0.3"]) {
      await api.putSlice("east", "a", [address]);
      await poll(() => api.addresses("west")).toEqual([address]);
    }
    await deployed.sweep();
    expect(refused() - before).toBeLessThanOrEqual(Math.floor((clock.now() - started) / 20_000));
    expect(deployed.logs).toContainEqual(expect.objectContaining({ level: "WARN", object: "ending/api" }));
  });

  test("what would misroute is reported: one host name or address in two providers, and a local-only policy", async () => {
    const db = await inNamespace("twins", "db").share(["east", "west"], ["lab"], { spec: { clusterIP: "None" } });
    const pod = (address) => [{ addresses: [address], hostname: "db-0", targetRef: { kind: "Pod", name: "db-0" } }];
    await db.putSlice("east", "a", [], { endpoints: pod("10.1.0.1") });
    await db.putSlice("west", "a", [], { endpoints: pod("10.2.0.1") });
    await poll(() => messages(db, "DuplicateHostname")).toEqual([expect.stringContaining("db-0 (east and west)")]);
    expect(await db.events("DuplicateAddress")).toEqual([]);
    await db.putSlice("west", "a", [], { endpoints: pod("10.1.0.1") });
    await poll(() => messages(db, "DuplicateAddress")).toEqual([expect.stringContaining("10.1.0.1 (east and west)")]);

    const api = await inNamespace("twins").share(["west"], ["lab"], { spec: { internalTrafficPolicy: "Local" } });
    await poll(() => api.events("RemoteEndpointsUnused")).toMatchObject([{ type: "Warning", count: 1 }]);
  });
});

test("a settled system writes nothing, and its sweep finds no work", async () => {
  expect(await workOfSweep(world)).toEqual([]);
  expect(deployed.deadLetters("multiClusterService")).toEqual([]);
});
