import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { MULTI_CLUSTER_SERVICES, SERVICES } from "../../functions/multi-cluster-service/resources.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { pause } from "../../shared/time.ts";
import { restoreReleased } from "../support/released-services.ts";
import { cutOff, mend, SharedService } from "../support/shared-service.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const NAMES = ["east", "west", "lab"];
const world = useSimulation(NAMES, { shared: true });
const inNamespace = (namespace, name?) => new SharedService(world, namespace, name);
let deployed;

async function deploy(settings = {}, clusters = NAMES.map((name) => ({ name }))) {
  const multiClusterService = {
    hub: "east",
    members: clusters.map(({ name }) => name),
    healthWindow: "1s",
    ...settings,
  };
  deployed = await world.deploy({ clusters, multiClusterService });
}

const health = (cluster) => deployed.table.get({ pk: "mcs#health", sk: cluster });

async function withoutCredential(cluster, check) {
  const credentials = new Credentials("outboard");
  const { credential, proofs } = await credentials.readAll(cluster);
  await credentials.write(cluster, { state: "disconnected" });
  try {
    cutOff(world.clusters[cluster]);
    deployed.tick();
    await poll(() => health(cluster)).toMatchObject({ state: "notReady" });
    await check();
  } finally {
    await credentials.write(cluster, credential, proofs);
    await mend(world);
  }
  await poll(() => deployed.sweep().then(() => health(cluster))).toMatchObject({ state: "ready" });
}

afterEach(() => mend(world));

describe("over what the first release left", () => {
  const [api, solo, kept, owed] = ["api", "solo", "kept", "owed"].map((name) => inNamespace("upgrade", name));
  const inherited = inNamespace("kube-public", "inherited");
  let released;

  test("its queued messages and items are enough to go on, with the hub and a provider down", async () => {
    released = await restoreReleased(world);
    await Promise.all([solo.deleteSlice("lab", "west-solo"), solo.deleteService("lab")]);
    for (const name of ["east", "west"]) cutOff(world.clusters[name]);
    const config = {
      clusters: NAMES.map((name) => ({ name })),
      multiClusterService: { hub: "east", members: NAMES, healthWindow: "1s" },
    };
    deployed = await world.deploy(config, {
      beforeStart(sim) {
        // Only the queued messages may bring about what follows.
        sim.deliver = () => {};
        released.restoreItems();
        for (const message of released.messages) sim.queue("multiClusterService").send(message);
      },
    });
    await poll(() => solo.addresses("lab")).toEqual(["10.2.0.2"]);
    expect(await solo.service("lab")).toMatchObject({ spec: { ports: [{ port: 80 }] } });
    await poll(async () => [await owed.service("lab"), await owed.copies("lab")]).toEqual([undefined, {}]);
  });

  test("no copy is deleted or remade, none of the old items is left, and the hub's addresses leave the copies", async () => {
    deployed.tick();
    await poll(async () => (await api.service("west")).spec.externalIPs).toBeUndefined();
    await api.applied();
    await poll(() => deployed.sweep().then(released.remainingItems)).toEqual([]);
    expect(await released.changed()).toEqual({
      "lab EndpointSlice west-owed": "deleted",
      "lab Service owed": "deleted",
      "lab EndpointSlice west-solo": "remade",
      "lab Service solo": "remade",
      "west Service api": "updated",
      // It is no longer shared, so it loses our marks.
      "east Service inherited": "updated",
    });
    // Lab's was adopted without its owner's consent, so it is left as it is.
    expect((await api.service("west")).metadata.annotations).not.toHaveProperty(["argocd.argoproj.io/tracking-id"]);
    expect(deployed.deadLetters("multiClusterService")).toEqual([]);
  });

  test("sharing in a kube-* namespace ends, and its copies stay as they are", async () => {
    await poll(() => inherited.condition("ServiceApplied")).toMatchObject({
      status: "False",
      message: expect.stringMatching(/namespaces setting.*no longer updated$/),
    });
    const copies = async () => [await inherited.service("lab"), await inherited.copies("lab")];
    const before = await copies();
    expect(before[0]).toBeDefined();
    await inherited.putSlice("west", "later", ["10.2.0.9"]);
    await deployed.sweep();
    expect(await copies()).toEqual(before);
  });

  test("what it created is still ours to delete, and what it adopted is not", async () => {
    await Promise.all([
      api.deleteMcs(),
      api.deleteService(),
      kept.deleteService(),
      solo.deleteMcs(),
      inherited.deleteMcs(),
    ]);
    await poll(() => Promise.all([api.service("west"), kept.service("lab")])).toEqual([undefined, undefined]);
    await poll(async () => (await api.service("lab")).metadata.labels).toBeUndefined();
  });
});

describe("with the defaults", () => {
  beforeAll(() => deployed ?? deploy());

  test("a stopped member holds up no other, keeps its endpoints, and catches up when it returns", async () => {
    const api = await inNamespace("outage").share([], []);
    const doomed = await inNamespace("doomed").share(["west"], ["lab"]);
    await api.putSlice("lab", "l", ["10.3.0.1"]);
    for (const name of "ab") await api.putSlice("west", name, ["10.2.0.1"]);
    await doomed.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => Promise.all([api.addresses("lab"), api.addresses("east"), doomed.addresses("lab")])).toMatchObject(
      [{ length: 2 }, { length: 3 }, { length: 1 }],
    );

    await world.clusters.lab.stop();
    await api.deleteSlice("west", "a");
    await api.putSlice("west", "b", ["10.2.0.2"]);
    await api.kube().patch(SERVICES, api.ref, { metadata: { labels: { version: "2" } } });
    await poll(() => api.copies("east")).toEqual({ "lab-l": ["10.3.0.1"], "west-b": ["10.2.0.2"] });
    await poll(async () => (await api.service("west")).metadata.labels.version).toBe("2");
    for (const type of ["ServiceApplied", "EndpointSliceDispatched"]) {
      await poll(() => api.condition(type)).toMatchObject({
        status: "False",
        message: "cluster lab: it is not ready (unreachable)",
      });
    }
    await poll(() => api.events("SyncServiceFailed")).toMatchObject([
      { type: "Warning", message: "cluster lab: it is not ready (unreachable)" },
    ]);

    // A deletion does not wait for the member, and is remembered for it (M10).
    await Promise.all([doomed.deleteMcs(), doomed.deleteService()]);
    await poll(() => Promise.all([doomed.mcs(), doomed.service("west")])).toEqual([undefined, undefined]);
    await poll(async () => (await doomed.record()).clusters).toEqual(["lab"]);
    await deployed.sweep();
    expect(deployed.metric("MemberNotReady", { Cluster: "lab" }).at(-1)).toBe(1);
    expect(deployed.metric("MembersReady").at(-1)).toBe(2);
    expect(deployed.metric("MultiClusterCleanupsPending").at(-1)).toBe(1);

    // The last known endpoints come from the table, even for a copy that has to be made anew.
    await api.deleteSlice("west", "lab-l");
    await poll(() => api.addresses("west")).toEqual(["10.3.0.1"]);

    await world.clusters.lab.start();
    deployed.tick();
    await poll(() => api.copies("lab")).toEqual({ "west-b": ["10.2.0.2"] });
    await poll(() => doomed.items()).toEqual([]);
    expect([await doomed.service("lab"), await doomed.copies("lab")]).toEqual([undefined, {}]);
    await api.applied();
    expect((await api.service("lab")).metadata.labels.version).toBe("2");
    expect(deployed.deadLetters("multiClusterService")).toEqual([]);
  });

  test("a member that never answers holds up no other, and is left alone once that is known (M9)", async () => {
    const api = await inNamespace("silent").share(["east"], ["lab", "west"]);
    const held = Promise.withResolvers();
    onTestFinished(() => held.resolve("drop"));
    world.clusters.lab.fault = () => held.promise;
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    world.clusters.lab.fault = () => "drop";
    held.resolve("drop");
    await poll(() => health("lab")).toMatchObject({ state: "notReady" });
    await deployed.idle();
    world.clusters.lab.calls = [];
    await api.putSlice("east", "a", ["10.1.0.2"]);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.2"]);
    expect(world.clusters.lab.calls.filter(({ path }) => path.includes("/silent/"))).toEqual([]);
    await mend(world);
    deployed.tick();
    await poll(() => api.addresses("lab")).toEqual(["10.1.0.2"]);
  });

  test("a slow member is left out of each pass, and its own key brings it and its endpoints up to date", async () => {
    const api = await inNamespace("slow").share([], []);
    const gate = Promise.withResolvers();
    onTestFinished(() => gate.resolve());
    // It answers no request for this Service at first, and then each one late.
    world.clusters.lab.fault = ({ path }) =>
      path.includes("/slow/") ? gate.promise.then(() => pause(1500)) : undefined;
    await api.putSlice("lab", "l", ["10.3.0.1"]);
    for (const address of ["10.1.0.1", "10.1.0.2"]) {
      await api.putSlice("east", "a", [address]);
      await poll(() => api.addresses("west")).toEqual([address]);
    }
    gate.resolve();
    await poll(() => api.addresses("lab")).toEqual(["10.1.0.2"]);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.2", "10.3.0.1"]);
    await poll(() => api.condition("EndpointSliceDispatched")).toMatchObject({ status: "True" });
    expect(await health("lab")).toMatchObject({ state: "ready", slowUntil: expect.any(Number) });
  });

  test("local first fails over to a provider whose API server is down", async () => {
    const api = inNamespace("nearby");
    await api.createService();
    await Promise.all([api.putSlice("west", "a", ["10.2.0.1"]), api.putSlice("east", "own", ["10.1.0.1"])]);
    await api.createMcs(["west"], ["east"], {}, { annotations: { "outboard.dev/prefer": "local" } });
    await api.applied();
    expect(await api.copies("east")).toEqual({});
    cutOff(world.clusters.west);
    await api.deleteSlice("east", "own");
    await poll(() => api.addresses("east")).toEqual(["10.2.0.1"]);
    await mend(world);
    deployed.tick();
    await poll(() => health("west")).toMatchObject({ state: "ready", probe: "answering" });
  });

  test("a record from a later release is not overwritten, and stops no other Service", async () => {
    const [later, api] = await Promise.all(
      ["later", "api"].map((name) => inNamespace("formats", name).share(["east"], ["west"])),
    );
    await deployed.idle();
    const plan = await deployed.table.get({ pk: "mcs#services", sk: "formats/later" });
    const before = await api.items();
    await deployed.table.write({ put: { ...plan, format: 2 }, expected: plan.version });
    await later.deleteService();
    await api.deleteService("west");
    await deployed.sweep();
    await poll(() => api.service("west")).toBeDefined();
    await poll(() =>
      deployed.logs.some(({ object, error }) => object === "formats/later" && /format 2/.test(error)),
    ).toBe(true);
    expect([await later.service("west"), await api.items()]).toMatchObject([{}, before]);
    await deployed.table.write({ put: plan, expected: plan.version });
    await poll(() => later.service("west")).toBeUndefined();
  });

  test("a provider that has no credential, but was never disconnected, has nothing withdrawn", async () => {
    const api = await inNamespace("keyless").share(["west"], ["lab"]);
    await api.putSlice("west", "a", ["10.2.0.1"]);
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await withoutCredential("west", async () => {
      await deployed.sweep();
      await poll(async () => (await api.condition("EndpointSliceDispatched")).message).toMatch(
        /^cluster west: .*not ready/,
      );
      expect([await api.addresses("lab"), await api.service("west")]).toMatchObject([["10.2.0.1"], {}]);
      expect(deployed.metric("MemberNotReady", { Cluster: "west" }).at(-1)).toBe(1);
    });
  });

  test("a hub whose credential is only missing ends nothing", async () => {
    const api = await inNamespace("orphaned").share(["west"], ["lab"]);
    await withoutCredential("east", async () => {
      await api.putSlice("west", "a", ["10.2.0.1"]);
      await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
      expect(await api.service("lab")).toBeDefined();
    });
  });
});

describe("with an expiry, topology kept, and ranges that overlap", () => {
  const podCidrs = { clusterCidrs: "10.244.0.0/16", dryRun: true };
  const clusters = [{ name: "east" }, { name: "west", podCidrs }, { name: "lab", podCidrs }];
  const api = inNamespace("expiry");
  beforeAll(() => deploy({ endpointExpiry: "2s", keepTopology: true }, clusters));

  test("copies keep their node names, and the overlap draws a warning", async () => {
    await api.share(["west"], ["lab"]);
    const endpoints = [{ addresses: ["10.2.0.1"], nodeName: "worker", hints: { forZones: [{ name: "a" }] } }];
    await api.putSlice("west", "a", [], { endpoints });
    await poll(() => api.slice("lab", "west-a")).toMatchObject({ endpoints });
    await poll(() => api.events("PodRangesOverlap")).toMatchObject([
      { message: expect.stringContaining("west (10.244.0.0/16) and lab") },
    ]);
  });

  test("an unreachable provider's endpoints are withdrawn, and come back with it (M11)", async () => {
    cutOff(world.clusters.west);
    deployed.tick();
    await poll(() => api.addresses("lab")).toEqual([]);
    await poll(async () => (await api.condition("EndpointSliceDispatched")).message).toContain("withdrawn");
    await deployed.sweep();
    expect(deployed.metric("MembersExpired").at(-1)).toBe(1);
    await mend(world);
    deployed.tick();
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
  });

  test("the last known endpoints come back when the expiry is removed", async () => {
    cutOff(world.clusters.west);
    deployed.tick();
    await poll(() => api.addresses("lab")).toEqual([]);
    await deploy();
    await poll(() => api.addresses("lab")).toEqual(["10.2.0.1"]);
    await mend(world);
    deployed.tick();
  });
});

describe("across deployments", () => {
  const api = inNamespace("lasting");
  const ended = inNamespace("ended");

  test("a dry run writes to no cluster, and leaves the real records as they are", async () => {
    await api.share([], []);
    await ended.share(["west"], ["lab"]);
    await Promise.all([
      api.putSlice("west", "w", ["10.2.0.1"]),
      api.putSlice("lab", "l", ["10.3.0.1"]),
      ended.putSlice("west", "w", ["10.2.0.1"]),
    ]);
    await poll(() => Promise.all([api.addresses("east"), ended.addresses("lab")])).toEqual([
      ["10.2.0.1", "10.3.0.1"],
      ["10.2.0.1"],
    ]);
    await deployed.idle();
    const real = await ended.record();

    await deploy({ dryRun: true });
    for (const name of NAMES) world.clusters[name].calls = [];
    const fresh = inNamespace("fresh");
    await fresh.createService();
    await fresh.putSlice("east", "a", ["10.1.0.1"]);
    await fresh.createMcs(["east"], ["lab"]);
    await Promise.all([ended.deleteMcs(), ended.deleteService()]);
    const wouldDo = () => deployed.logs.filter(({ cluster }) => cluster === "lab").map(({ action }) => action);
    await poll(wouldDo).toEqual(
      expect.arrayContaining(["POST /api/v1/namespaces", "DELETE /api/v1/namespaces/ended/services/api"]),
    );
    await deployed.sweep();
    expect(NAMES.flatMap((name) => world.clusters[name].writes)).toEqual([]);
    expect(await ended.record()).toEqual(real);
    expect(deployed.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
  });

  test("after the loss of the table, with a provider down, copies stay and deletions still finish", async () => {
    const stray = inNamespace("silent");
    world.stop();
    world.wipe();
    await stray.deleteService();
    await stray.deleteMcs();
    await stray.kube().patch(MULTI_CLUSTER_SERVICES, stray.ref, { metadata: { finalizers: null } });
    cutOff(world.clusters.west);
    await deploy();
    await poll(() => ended.mcs()).toBeUndefined();
    for (const each of [ended, stray])
      await poll(async () => [await each.service("lab"), await each.copies("lab")]).toEqual([undefined, {}]);
    await deployed.sweep();
    expect(await api.addresses("east")).toEqual(["10.2.0.1", "10.3.0.1"]);
    expect(world.clusters.east.writes.filter(({ path }) => path.includes("/lasting/endpointslices"))).toEqual([]);

    await mend(world);
    deployed.tick();
    for (const each of [ended, stray])
      await poll(async () => [await each.service("west"), await each.items()]).toEqual([undefined, []]);
  });

  test("endpoints keep flowing while the hub is down, even through a new watcher", async () => {
    await api.applied();
    cutOff(world.clusters.east);
    await deploy();
    await deployed.idle();
    await api.deleteService("lab");
    await poll(() => api.service("lab")).toBeDefined();
    for (const address of ["10.3.0.2", "10.3.0.1"]) {
      await api.putSlice("lab", "l", [address]);
      await poll(() => api.addresses("west")).toEqual([address]);
    }
  });

  test("a cluster that leaves members is cleaned, as is a namespace that is not listed; a hub need not be a member", async () => {
    await deploy({ members: ["west", "lab"] });
    await poll(() => api.copies("east")).toEqual({});
    expect([await api.addresses("west"), await api.service("east")]).toMatchObject([["10.3.0.1"], {}]);

    await deploy({ members: ["east", "west"], namespaces: "last*, kube-public" });
    await poll(() => inNamespace("outage").service("west")).toBeUndefined();
    expect(await inNamespace("outage").copies("east")).toEqual({});
    const listed = await inNamespace("kube-public", "listed").share(["east"], ["west"]);
    expect(await listed.service("west")).toBeDefined();
    await poll(async () => [await api.service("lab"), await api.copies("lab")]).toEqual([undefined, {}]);
    await poll(() => Promise.all([api.addresses("east"), api.addresses("west")])).toEqual([["10.2.0.1"], []]);
  });

  test("a cluster that leaves the configuration loses its endpoints elsewhere, and its records", async () => {
    await deploy({}, [{ name: "east" }, { name: "lab" }]);
    await poll(() => api.copies("east")).toEqual({ "lab-l": ["10.3.0.1"] });
    await poll(async () => (await api.record()).clusters).toEqual(["east", "lab"]);
    await deployed.sweep();
    expect([await health("west"), await api.service("west")]).toMatchObject([undefined, {}]);
  });
});
