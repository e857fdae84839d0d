import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { NAMESPACES, NODES } from "../../shared/kube/resources.ts";
import {
  DISPATCHER,
  endpointsAt,
  mend,
  PODS,
  SharedService,
  unnoticed,
  workOfSweep,
} from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";

const NAMES = ["east", "west", "lab"];
const world = useWorld(NAMES, { shared: true });
const inNamespace = (namespace, name?) => new SharedService(world, namespace, name);
const SELECTING = { spec: { selector: { app: "api" } } };
const PREFER_LOCAL = { annotations: { "outboard.dev/prefer": "local" } };
const CONSENT = { "outboard.dev/adopt": "multiClusterService" };
let deployed;

beforeAll(async () => {
  world.clusters.east.runControllerManager(["namespace-controller"]);
  world.clusters.west.runControllerManager(["endpointslice-controller", "garbage-collector-controller"]);
  deployed = await world.deploy({
    clusters: NAMES.map((name) => ({ name })),
    multiClusterService: { hub: "east", members: NAMES },
  });
});

afterEach(() => mend(world));

const writesTo = (part) =>
  NAMES.flatMap((name) => world.clusters[name].proxy.writes).filter(({ path }) => path.includes(part));
const messages = async (api, reason) => (await api.events(reason)).map(({ message }) => message);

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
  test("each consumer gets every other provider's slices, and no copy is collected again (M2)", async () => {
    const api = await inNamespace("both").share(["east", "west"], ["west", "lab"]);
    expect(await api.condition("EndpointSliceDispatched")).toBeUndefined();
    await api.putSlice("east", "same", ["10.1.0.1"]);
    await api.putSlice("west", "same", ["10.2.0.1"]);
    await api.putSlice("west", "empty", []);
    const labels = { "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.karmada.io" };
    await api.putSlice("west", "imported", ["10.9.0.1"], { labels });
    await expect.poll(() => api.copies("west")).toEqual({ "east-same": ["10.1.0.1"] });
    await deployed.sweep();
    expect(await api.copies("lab")).toEqual({ "east-same": ["10.1.0.1"], "west-same": ["10.2.0.1"], "west-empty": [] });
    expect(await api.copies("east")).toEqual({});
    await api.deleteSlice("west", "same");
    await expect.poll(() => api.copies("lab")).toEqual({ "east-same": ["10.1.0.1"], "west-empty": [] });
  });

  test("clusters join and leave the providers and the consumers", async () => {
    const api = await inNamespace("moves").share(["east"], ["west"]);
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.putSlice("lab", "b", ["10.3.0.1"]);
    await expect.poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    expect(await api.service("lab")).toBeUndefined();

    await api.move([], []);
    await expect.poll(() => api.addresses("west")).toEqual(["10.1.0.1", "10.3.0.1"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
    await expect.poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);

    await api.move(["lab"], ["west"]);
    expect(await Promise.all(NAMES.map((name) => api.addresses(name)))).toEqual([[], ["10.3.0.1"], []]);
    expect(await api.service("lab")).toBeDefined();

    await api.move(["lab"], ["east"]);
    expect([await api.service("west"), await api.copies("west")]).toEqual([undefined, {}]);
    await expect.poll(async () => (await api.record()).clusters).toEqual(["east", "lab"]);
    const hubCalls = world.clusters.east.proxy.writes.filter(({ path }) => path.includes("/services"));
    expect(hubCalls.filter(({ method, body }) => method !== "PATCH" || "spec" in JSON.parse(body))).toEqual([]);
  });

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

  test("the finalizer waits for the deletes, and Service copies last as long as the hub's Service (M10)", async () => {
    const api = await inNamespace("retire").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const slow = Promise.withResolvers();
    onTestFinished(() => slow.resolve());
    let deletes = 0;
    world.clusters.lab.proxy.fault = ({ method }) => (method === "DELETE" && ++deletes ? slow.promise : undefined);
    await api.deleteMcs();
    // The second is the catch-up's, so the first pass has ended without the member.
    await expect.poll(() => deletes).toBe(2);
    await expect.poll(async () => (await api.service("east")).metadata.labels).toBeUndefined();
    expect((await api.mcs()).metadata.finalizers).toHaveLength(1);
    slow.resolve();
    await expect.poll(() => api.mcs()).toBeUndefined();
    expect(await api.copies("lab")).toEqual({});
    expect((await api.service("east")).metadata.annotations).toBeUndefined();
    await deployed.sweep();
    expect(await Promise.all([api.service("west"), api.service("lab")])).toMatchObject([{}, {}]);

    await api.deleteService();
    await expect.poll(() => api.items()).toEqual([]);
    expect(await Promise.all([api.service("west"), api.service("lab")])).toEqual([undefined, undefined]);
    expect(await api.slice("west", "a")).toBeDefined();
  });

  test("a slice that is deleted or relabelled unnoticed leaves the consumers (M1)", async () => {
    const api = await inNamespace("missed").share(["west"], ["lab"]);
    const web = await inNamespace("missed", "web").share(["west"], ["lab"]);
    for (const name of ["a", "b", "c"]) await api.putSlice("west", name, ["10.2.0.1"]);
    await expect.poll(() => api.addresses("lab")).toHaveLength(3);
    await unnoticed(deployed, () =>
      Promise.all([api.deleteSlice("west", "a"), web.putSlice("west", "b", ["10.2.0.2"])]),
    );
    expect(await api.addresses("lab")).toHaveLength(3);
    deployed.tick();
    await expect.poll(() => api.copies("lab")).toEqual({ "west-c": ["10.2.0.1"] });
    await expect.poll(() => web.copies("lab")).toEqual({ "west-b": ["10.2.0.2"] });

    await web.putSlice("west", "c", ["10.2.0.3"]);
    await expect.poll(() => web.copies("lab")).toEqual({ "west-b": ["10.2.0.2"], "west-c": ["10.2.0.3"] });
  });

  /** Fails the first such write to lab, and gives a function that makes it land after all. */
  function holdBack(method) {
    const held = Promise.withResolvers();
    world.clusters.lab.proxy.fault = (call, send) => {
      if (call.method !== method || !call.path.includes("/endpointslices")) return undefined;
      held.resolve(send);
      return kubeStatus(500, "Timeout");
    };
    return held.promise;
  }

  test("a read that was overtaken never replaces the newer one", async () => {
    const api = await inNamespace("overtaken").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const held = holdBack("PUT");
    await api.putSlice("west", "a", ["10.2.0.2"]);
    const land = await held;
    await api.putSlice("west", "a", ["10.2.0.3"]);
    await mend(world);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.3"]);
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
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    const held = holdBack(method);
    await change(api);
    const land = await held;
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "False" });
    await undo(api);
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    await mend(world);
    await deployed.idle(150);
    await land();
    // The last write may be a retry that was never sent, or the repair, which is still on its way.
    const late = world.clusters.lab.proxy.writes.filter(
      (call) => call.method === method && call.path.includes(api.ref.namespace) && call.body.includes("10.2.0.2"),
    );
    expect(late.some(({ status }) => status < 300)).toBe(true);
    await expect.poll(() => api.copies("lab")).toEqual({ "west-a": ["10.2.0.1"] });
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
    await expect.poll(() => api.addresses("lab")).toHaveLength(1000);
    expect((await api.slice("lab", "west-big")).endpoints).toEqual(endpoints);
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect((await api.record()).lastKnown).toEqual([]);
    await api.putSlice("west", "big", addresses.slice(1));
    await expect.poll(() => api.addresses("lab")).toHaveLength(999);
    await expect.poll(async () => (await api.record()).lastKnown).toHaveLength(1);
  });
});

describe("slice copies", () => {
  test("edited and deleted copies are restored", async () => {
    const api = await inNamespace("drift").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    const restored = () => expect.poll(() => api.copies("lab")).toEqual({ "west-a": ["10.2.0.1"] });
    const edit = (patch) => api.kube("lab").patch(SLICES, { ...api.ref, name: "west-a" }, patch);
    await restored();
    await edit({ endpoints: endpointsAt(["10.9.9.9"]) });
    await restored();
    await edit({ metadata: { labels: { "endpointslice.kubernetes.io/managed-by": "me" } } });
    await restored();
    await edit({ metadata: { labels: { "kubernetes.io/service-name": "other" } } });
    await restored();
    await edit({ metadata: { annotations: null } });
    await expect.poll(async () => (await api.slice("lab", "west-a")).metadata.annotations).toBeDefined();
    await api.deleteSlice("lab", "west-a");
    await restored();

    await unnoticed(deployed, () => api.deleteSlice("west", "a"));
    await api.putSlice("west", "a", ["fd00::1"], { addressType: "IPv6" });
    await expect.poll(() => api.copies("lab")).toEqual({ "west-a": ["fd00::1"] });
  });

  test("a name that is taken or too long gets a stable hash (M3)", async () => {
    const api = await inNamespace("names").share(["west"], ["lab"]);
    const theirs = await api.putSlice("lab", "west-a", ["10.3.0.1"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    for (const end of "12") await api.putSlice("west", "x".repeat(252) + end, ["10.2.0.2"]);
    await expect.poll(() => api.addresses("lab")).toHaveLength(3);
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
    await expect.poll(async () => (await api.slice("lab", "west-a"))?.endpoints).toEqual([portable]);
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
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    expect(deployed.hints.flatMap(({ keys }) => keys).filter(({ name }) => name === "private")).toEqual([]);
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

  test("a member's own Service that does not fit is never changed, and neither gives nor gets endpoints", async () => {
    const db = inNamespace("clash", "db");
    const own = await db.createService({ spec: { ports: [{ name: "db", port: 5432 }] } }, "lab");
    await Promise.all([db.putSlice("lab", "postgres", ["10.3.0.1"]), db.putSlice("east", "redis", ["10.1.0.1"])]);
    // Consent is not the hub's to give.
    const metadata = { annotations: CONSENT };
    await db.createService({ metadata, spec: { type: "LoadBalancer", ports: [{ name: "db", port: 6379 }] } });
    await db.createMcs([], []);
    const cause = async () => (await db.condition("ServiceApplied"))?.message;
    await expect
      .poll(cause)
      .toMatch(/^cluster lab: .*lacks the port 6379\/TCP named db;.*outboard.dev\/adopt=multiClusterService$/);
    expect([await db.copies("lab"), await db.addresses("west")]).toEqual([{}, ["10.1.0.1"]]);
    expect((await db.service("west")).metadata.annotations).not.toMatchObject(CONSENT);

    await db.deleteService();
    await expect.poll(cause).toMatch(/cluster lab: .*cannot be compared/);
    expect([await db.copies("lab"), await db.addresses("west")]).toEqual([{}, ["10.1.0.1"]]);
    await db.deleteMcs();
    await expect.poll(() => db.items()).toEqual([]);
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
    await expect.poll(() => messages(api, "OwnServiceUsed")).toEqual([expect.stringContaining("in lab")]);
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
    await expect
      .poll(() => api.condition("ServiceApplied"))
      .toMatchObject({ message: expect.stringMatching(/^cluster lab: .*abort$/) });
    await deployed.idle();
    expect([await api.service("lab"), await api.copies("lab"), await api.addresses("west")]).toEqual([
      own,
      {},
      ["10.1.0.1"],
    ]);
    await api.deleteService("lab");
    await expect.poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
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
    ["lists", { serviceProvisionClusters: ["east"], serviceConsumptionClusters: ["lab"] }],
    ["range", { range: { clusterNames: ["east", "lab"] } }],
  ])("the deprecated %s are honoured (M4)", async (namespace, spec) => {
    const api = inNamespace(namespace);
    await api.createService();
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createMcs([], [], spec);
    await api.applied();
    await expect.poll(() => api.addresses("lab")).toEqual(["10.1.0.1"]);
    expect(await api.kube("west").get(NAMESPACES, { name: namespace })).toBeUndefined();
    expect(await api.events("DeprecatedField")).not.toEqual([]);
  });

  test("spec.ports filters nothing and draws a warning, as does an unknown cluster (M5)", async () => {
    const api = inNamespace("warned");
    await api.createService();
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await api.createMcs(["west", "north"], ["lab", "south"], { ports: [{ port: 9 }] });
    await expect.poll(() => api.slice("lab", "west-a")).toMatchObject({ ports: [{ port: 8080 }] });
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
    await deployed.hint("multiClusterService", "east", [{ kind: "MultiClusterService", ...api.ref }]);
    await deployed.sweep();
    expect([await api.service("east"), await api.mcs()]).toEqual(created);
    expect([await api.events(), await api.items()]).toEqual([[], []]);
  });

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

describe("members that refuse", () => {
  test("a refusing consumer stops no other, and the conditions name it (M6, M9)", async () => {
    const api = inNamespace("refused");
    world.clusters.lab.proxy.fault = ({ method }) => (method === "GET" ? undefined : kubeStatus(403, "Forbidden"));
    await api.createService();
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createMcs(["east"], ["lab", "west"]);
    await expect.poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    const failing = {
      status: "False",
      observedGeneration: 1,
      message: expect.stringMatching(/^cluster lab: POST .* 403 /),
    };
    await expect.poll(() => api.condition("ServiceApplied")).toMatchObject(failing);
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject(failing);
    await expect.poll(() => api.events("DispatchEndpointSliceFailed")).toHaveLength(1);
    await expect
      .poll(() => deployed.metric("MultiClusterFailures", { Job: "multiclusterservice-controller" }))
      .not.toEqual([]);
    world.clusters.lab.proxy.fault = undefined;
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect(await api.addresses("lab")).toEqual(["10.1.0.1"]);
  });

  test("one slice's success hides no other's failure, and no cluster at all is no success (M6)", async () => {
    const api = await inNamespace("partial").share(["west"], ["lab"]);
    world.clusters.lab.proxy.fault = ({ body }) => (body.includes("west-bad") ? kubeStatus(422, "Invalid") : undefined);
    await api.putSlice("west", "bad", ["10.2.0.1"]);
    await api.putSlice("west", "good", ["10.2.0.2"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.2"]);
    await deployed.idle();
    expect(await api.condition("EndpointSliceDispatched")).toMatchObject({ status: "False" });
    await api.kube().patch(MULTI_CLUSTER_SERVICES, api.ref, { spec: { consumerClusters: [{ name: "typo" }] } });
    await expect
      .poll(() => api.condition("ServiceApplied"))
      .toMatchObject({ status: "False", observedGeneration: 2, message: expect.stringContaining("typo") });
  });

  test.each([
    ["failed", kubeStatus(500, "InternalError"), "500"],
    ["proxied", { status: 404, body: "no such page" }, "404"],
    ["unserved", kubeStatus(404, "NotFound"), "does not serve discovery.k8s.io/v1"],
  ])("a provider's %s list deletes nothing", async (namespace, reply, cause) => {
    const api = await inNamespace(namespace).share(["west"], ["lab"]);
    for (const name of "ab") await api.putSlice("west", name, ["10.2.0.1"]);
    await expect.poll(() => api.addresses("lab")).toHaveLength(2);
    world.clusters.west.proxy.fault = ({ path }) => (path.endsWith(`/${namespace}/endpointslices`) ? reply : undefined);
    await api.deleteSlice("west", "a");
    await expect
      .poll(async () => (await api.condition("EndpointSliceDispatched")).message)
      .toMatch(new RegExp(`^cluster west: .*${cause}`));
    await deployed.sweep();
    expect(await api.addresses("lab")).toHaveLength(2);
    expect(await api.events("APIIncompatible")).toHaveLength(namespace === "unserved" ? 1 : 0);
    world.clusters.west.proxy.fault = undefined;
    deployed.tick();
    await expect.poll(() => api.copies("lab")).toEqual({ "west-b": ["10.2.0.1"] });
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
    await expect.poll(() => dispatched(api)).toMatchObject({ status: "False", message });
    expect([await api.addresses("lab"), await api.addresses("east")]).toEqual([
      ["10.244.0.6"],
      ["10.244.0.5", "10.244.0.6"],
    ]);
    const sent = world.clusters.lab.proxy.writes.filter(({ path }) => path.includes("/overlap/endpointslices"));
    expect(sent.map(({ body }) => body.includes("10.244.0.5"))).toEqual([false]);

    await local.setPodStatus("lab", "squatter", { phase: "Succeeded" });
    await pass(api);
    await expect.poll(() => dispatched(api)).toMatchObject({ status: "True" });
    expect(await api.addresses("lab")).toEqual(["10.244.0.5", "10.244.0.6"]);
  });

  test("a sweep finds a pod that came later, and its Node's podCIDR counts once pods use it", async () => {
    const api = await inNamespace("latecomer").share(["west"], ["lab"]);
    onTestFinished(() => api.deleteMcs());
    await api.kube("lab").patch(NODES, { name: "worker" }, { spec: { podCIDR: "10.245.0.0/24" } });
    await api.putSlice("west", "a", ["10.245.0.5", "10.245.0.6", "10.245.1.5"]);
    await expect.poll(() => api.addresses("lab")).toHaveLength(3);
    await inNamespace("latecomer", "unrelated").runPod("lab", "squatter", "10.245.0.5");
    await deployed.sweep();
    await expect.poll(() => api.addresses("lab")).toEqual(["10.245.1.5"]);
    await expect
      .poll(async () => (await dispatched(api)).message)
      .toContain("10.245.0.6 of west (the podCIDR of Node worker)");
  });

  test.each([
    ["forbidden", kubeStatus(403, "Forbidden"), ["10.2.0.1", "10.2.0.3"], "run outboard connect"],
    ["broken", kubeStatus(500, "InternalError"), ["10.2.0.1"], "500"],
  ])("while the list of its pods is %s, the condition says so", async (namespace, reply, addresses, cause) => {
    const api = await inNamespace(namespace).share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1", "10.2.0.2"]);
    await expect.poll(() => api.addresses("lab")).toHaveLength(2);
    world.clusters.lab.proxy.fault = ({ path }) => (path === "/api/v1/pods" ? reply : undefined);
    await api.putSlice("west", "a", ["10.2.0.1", "10.2.0.3"]);
    await expect.poll(async () => (await dispatched(api)).message).toContain(cause);
    await pass(api);
    await deployed.idle();
    expect([await api.addresses("lab"), (await dispatched(api)).status]).toEqual([addresses, "False"]);
    await mend(world);
    await pass(api);
    await expect.poll(() => dispatched(api)).toMatchObject({ status: "True" });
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
    await expect.poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect([await api.addresses("east"), await api.copies("lab")]).toEqual([["10.2.0.1"], {}]);

    // More often than a repair may be repeated, since none of this is one.
    for (let i = 0; i < 5; i++) {
      await api.putSlice("lab", "own", [], { endpoints: [{ addresses: ["10.3.0.1"], conditions: { ready: false } }] });
      await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
      await api.putSlice("lab", "own", ["10.3.0.1"]);
      await expect.poll(() => api.copies("lab")).toEqual({});
    }
    expect(await api.events("DispatchEndpointSliceFailed")).toEqual([]);

    await api
      .kube()
      .patch(MULTI_CLUSTER_SERVICES, api.ref, { metadata: { annotations: { "outboard.dev/prefer": "Local" } } });
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await expect.poll(() => messages(api, "InvalidPreference")).toEqual([expect.stringContaining('"Local"')]);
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
    await expect
      .poll(() => dns.condition("ServiceApplied"))
      .toMatchObject({ status: "False", message: expect.stringMatching(/kube-system .*namespaces setting/) });
    expect(await Promise.all(NAMES.map((name) => dns.service(name)))).toEqual(own);
    expect(writesTo("/kube-system/endpointslices")).toEqual([]);
  });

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

  test("a fight over an annotation ends after a few rounds, names the rival, and stops no other change", async () => {
    const api = await inNamespace("fight").share(["west"], ["lab"], { metadata: { annotations: { mode: "hub" } } });
    const isWrong = ({ metadata }) => metadata.annotations.mode !== "member";
    const rival = await api.fight("lab", SERVICES, "api", isWrong, { metadata: { annotations: { mode: "member" } } });
    onTestFinished(async () => {
      rival.stop();
      await Promise.all([api.deleteMcs(), api.deleteService()]);
    });
    const message = 'cluster lab: "rival" keeps changing metadata.annotations.mode of the Service api';
    await expect.poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "False", message });
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await deployed.sweep();
    expect(rival.rounds()).toBeLessThanOrEqual(6);
    expect(await api.condition("ServiceApplied")).toMatchObject({ message });
    expect(await deployed.stuck("multiClusterService", "*")).toContain("api");

    await api.kube().patch(SERVICES, api.ref, { spec: { selector: { app: "v2" } } });
    await expect.poll(async () => (await api.service("lab")).spec.selector).toEqual({ app: "v2" });
  });

  test("so does a fight over a slice copy", async () => {
    const api = await inNamespace("slice-fight").share(["west"], ["lab"]);
    const rival = await api.fight("lab", SLICES, "west-a", ({ endpoints }) => endpoints, { endpoints: [] });
    onTestFinished(async () => {
      rival.stop();
      await Promise.all([api.deleteMcs(), api.deleteService()]);
    });
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await expect
      .poll(async () => (await api.condition("EndpointSliceDispatched"))?.message)
      .toBe('cluster lab: "rival" keeps changing endpoints of the EndpointSlice west-a');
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
    await expect.poll(() => api.condition("ServiceApplied")).toMatchObject({ status: "False", message });
    const refused = () => writesTo("/ending/").filter(({ status }) => status === 403).length;
    const [before, started] = [refused(), Date.now()];
    for (const address of ["10.1.0.1", "10.1.0.2", "10.1.0.3"]) {
      await api.putSlice("east", "a", [address]);
      await expect.poll(() => api.addresses("west")).toEqual([address]);
    }
    await deployed.sweep();
    expect(refused() - before).toBeLessThanOrEqual(Math.floor((Date.now() - started) / 20_000));
    expect(deployed.logs).toContainEqual(expect.objectContaining({ level: "WARN", object: "ending/api" }));
  });

  test("what would misroute is reported: one host name or address in two providers, and a local-only policy", async () => {
    const db = await inNamespace("twins", "db").share(["east", "west"], ["lab"], { spec: { clusterIP: "None" } });
    const pod = (address) => [{ addresses: [address], hostname: "db-0", targetRef: { kind: "Pod", name: "db-0" } }];
    await db.putSlice("east", "a", [], { endpoints: pod("10.1.0.1") });
    await db.putSlice("west", "a", [], { endpoints: pod("10.2.0.1") });
    await expect
      .poll(() => messages(db, "DuplicateHostname"))
      .toEqual([expect.stringContaining("db-0 (east and west)")]);
    expect(await db.events("DuplicateAddress")).toEqual([]);
    await db.putSlice("west", "a", [], { endpoints: pod("10.1.0.1") });
    await expect
      .poll(() => messages(db, "DuplicateAddress"))
      .toEqual([expect.stringContaining("10.1.0.1 (east and west)")]);

    const api = await inNamespace("twins").share(["west"], ["lab"], { spec: { internalTrafficPolicy: "Local" } });
    await expect.poll(() => api.events("RemoteEndpointsUnused")).toMatchObject([{ type: "Warning", count: 1 }]);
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
