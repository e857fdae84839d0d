import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { SERVICE_EXPORTS, SERVICE_IMPORTS } from "../../functions/service-exports/resources.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { FOREIGN_CRDS } from "../support/foreign-crds.ts";
import {
  cutOff,
  ExportedService,
  endpointsAt,
  mend,
  SharedService,
  unnoticed,
  workOfSweep,
} from "../support/shared-service.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

/** Lab has CRDs that someone else installed. */
const NAMES = ["east", "west", "lab"];
const world = useSimulation(NAMES, { shared: true });
const inNamespace = (namespace, name?) => new ExportedService(world, namespace, name);
const READY = { Valid: "True Valid", Ready: "True Exported", Conflict: "False NoConflicts" };
const HTTP = { name: "http", protocol: "TCP", port: 80 };
const PREFER_LOCAL = { metadata: { annotations: { "outboard.dev/prefer": "local" } } };
let deployed;

async function deploy(settings = {}, others = {}) {
  const serviceExports = { members: NAMES, healthWindow: "1s", ...settings };
  deployed = await world.deploy({ clusters: NAMES.map((name) => ({ name })), serviceExports, ...others });
}

beforeAll(() => {
  for (const crd of FOREIGN_CRDS) world.clusters.lab.server.install(crd);
  return deploy();
});

afterEach(() => mend(world));

const specOf = async (api, cluster) => (await api.import(cluster))?.spec;
const nothingIn = async (api, cluster) => [
  await api.import(cluster),
  await api.derived(cluster),
  await api.copies(cluster),
];
const NOTHING = [undefined, undefined, {}];

describe("exports", () => {
  test("one is valid only beside a Service that is not an ExternalName", async () => {
    const api = inNamespace("validity");
    await api.create("east", SERVICE_EXPORTS, {});
    await poll(() => api.conditions("east")).toEqual({ ...READY, Valid: "False NoService", Ready: "False Pending" });
    await deployed.sweep();
    expect(deployed.metric("ServiceExportsFailing").at(-1)).toBe(1);
    await api.createService({ spec: { type: "NodePort" } });
    await poll(() => api.conditions("east")).toEqual(READY);
    expect(await specOf(api, "east")).toMatchObject({ type: "ClusterSetIP", ports: [HTTP] });
    await api.kube().patch(SERVICES, api.ref, { spec: { type: "ExternalName", externalName: "example.com" } });
    await poll(() => api.conditions("east")).toEqual({
      ...READY,
      Valid: "False InvalidServiceType",
      Ready: "False Failed",
    });
    expect(await nothingIn(api, "east")).toEqual(NOTHING);
  });

  test("a name that no Service can have is told so, and the longest that one can have is imported", async () => {
    const dotted = inNamespace("names", `${"a".repeat(70)}.b`);
    await dotted.create("east", SERVICE_EXPORTS, {});
    await poll(() => dotted.conditions("east")).toMatchObject({ Valid: "False NoService" });
    const long = await inNamespace("names", "x".repeat(63)).exportFrom("east");
    await long.putSlice("east", "a", ["10.1.0.1"]);
    await poll(() => long.addresses("east")).toEqual(["10.1.0.1"]);
    expect((await specOf(long, "east")).ips).toHaveLength(1);
  });

  test("only the exported labels and annotations reach the import, and they follow the export", async () => {
    const api = inNamespace("labels");
    const spec = {
      exportedLabels: { team: "shop", old: "1", "app.kubernetes.io/instance": "shop" },
      exportedAnnotations: { note: "1", "argocd.argoproj.io/tracking-id": "shop" },
    };
    const own = { metadata: { labels: { own: "1" }, annotations: { own: "1" } }, spec: { externalIPs: ["192.0.2.1"] } };
    await api.exportFrom("east", own, { spec });
    const marks = async () => {
      const { labels, annotations } = (await api.import("east")).metadata;
      return [labels, Object.keys(annotations).filter((key) => !key.startsWith("outboard.dev/"))];
    };
    expect(await marks()).toEqual([{ team: "shop", old: "1" }, ["note"]]);
    expect((await api.derived("east")).spec.externalIPs).toBeUndefined();
    await api.patchAs("member", "east", SERVICE_IMPORTS, "api", { metadata: { labels: { local: "1" } } });
    await api
      .kube()
      .patch(SERVICE_EXPORTS, api.ref, { spec: { exportedLabels: { old: null }, exportedAnnotations: null } });
    await poll(marks).toEqual([{ team: "shop", local: "1" }, []]);
  });

  test("a headless import has no address, and its slices have what DNS names an endpoint by", async () => {
    const db = inNamespace("headless", "db");
    await db.createNamespace("lab");
    await db.exportFrom("east", { spec: { clusterIP: "None", ports: undefined } });
    await db.putSlice("east", "a", [], {
      ports: [],
      endpoints: [{ addresses: ["10.1.0.1"], hostname: "db-0", nodeName: "n" }],
    });
    await poll(() => db.addresses("lab")).toEqual(["10.1.0.1"]);
    const spec = await specOf(db, "lab");
    expect([spec.type, spec.ports, spec.ips, (await db.derived("lab")).spec.clusterIP]).toEqual([
      "Headless",
      [],
      undefined,
      "None",
    ]);
    const endpoints = async (cluster) => (await db.slice(cluster, "imported-east-a"))?.endpoints;
    expect((await endpoints("lab")).map(({ hostname, nodeName }) => [hostname, nodeName])).toEqual([
      ["db-0", undefined],
    ]);
    await poll(() => endpoints("east")).toMatchObject([{ nodeName: "n" }]);
  });
});

describe("conflicts", () => {
  /** West's export is the oldest, though its name comes last. */
  async function twoExports(namespace, oldest, newer) {
    const api = await inNamespace(namespace).exportFrom("west", ...oldest);
    await api.age("west");
    return api.exportFrom("lab", ...newer);
  }
  const conflicts = (api) => Promise.all(["west", "lab"].map(async (name) => (await api.conditions(name)).Conflict));

  test("ports are a union in which the oldest wins, and each leads only to the clusters that expose its number", async () => {
    const ports = (...list) => [{ spec: { ports: list.map(([name, port]) => ({ name, port })) } }];
    const api = await twoExports(
      "ports",
      ports(["http", 80], ["admin", 81]),
      ports(["http", 8000], ["ops", 81], ["dns", 53]),
    );
    await poll(() => conflicts(api)).toEqual(["True PortConflict", "True PortConflict"]);
    expect((await specOf(api, "lab")).ports).toEqual([
      HTTP,
      { ...HTTP, name: "admin", port: 81 },
      { ...HTTP, name: "dns", port: 53 },
    ]);
    const targets = ["http", "ops", "dns"].map((name, i) => ({ name, port: 9000 + i }));
    await api.putSlice("lab", "l", ["10.3.0.1"], { ports: targets });
    // The proxy matches by name, so the newer export's endpoints take the name that won. Its http is not port 80.
    await poll(async () => (await api.slice("west", "imported-lab-l"))?.ports).toMatchObject([
      { name: "admin", port: 9001 },
      targets[2],
    ]);
  });

  test("a difference that the union resolves is a conflict too, until the lists agree", async () => {
    const api = await twoExports(
      "union",
      [{ spec: { ports: [{ port: 80 }] } }],
      [{ spec: { ports: [{ name: "b", port: 81 }] } }],
    );
    await poll(() => conflicts(api)).toEqual(["True PortConflict", "True PortConflict"]);
    expect((await specOf(api, "west")).ports.map(({ name, port }) => [name, port])).toEqual([
      [undefined, 80],
      ["b", 81],
    ]);
    await api.putSlice("west", "w", ["10.2.0.1"], { ports: [{ port: 8080 }] });
    await poll(() => api.slice("lab", "imported-west-w")).toMatchObject({ ports: [{ name: "tcp-80" }] });
    expect((await api.derived("lab")).spec.ports).toMatchObject([{ name: "tcp-80" }, { name: "b" }]);
    await api.kube("lab").patch(SERVICES, api.ref, { spec: { ports: [{ port: 80 }] } });
    await poll(() => conflicts(api)).toEqual(["False NoConflicts", "False NoConflicts"]);
    expect((await api.slice("lab", "imported-west-w")).ports).toMatchObject([{ name: "" }]);
  });

  test("every other property is the oldest's, whole; all exports say so; and the others still give endpoints", async () => {
    const policies = {
      sessionAffinity: "ClientIP",
      sessionAffinityConfig: { clientIP: { timeoutSeconds: 60 } },
      internalTrafficPolicy: "Local",
      trafficDistribution: "PreferClose",
    };
    const exported = (key) => ({ spec: { exportedLabels: { [key]: "1" }, exportedAnnotations: { [key]: "1" } } });
    const api = await twoExports(
      "oldest",
      [{ spec: policies }, exported("a")],
      [{ spec: { clusterIP: "None" } }, exported("b")],
    );
    const reasons =
      "Type SessionAffinity SessionAffinityConfig Labels Annotations InternalTrafficPolicy TrafficDistribution";
    const all = `True ${reasons.split(" ").map((what) => `${what}Conflict`)}`;
    // A headless Service without a selector has both families, whatever its cluster has.
    await poll(() => conflicts(api)).toEqual(Array(2).fill(`${all},IPFamilyConflict`));
    expect((await api.condition("Conflict", "lab")).message).toMatch(/oldest export, in west, .*TypeConflict in lab/);
    const { spec, metadata } = await api.import("lab");
    expect([spec, (await api.derived("lab")).spec]).toMatchObject([{ type: "ClusterSetIP", ...policies }, policies]);
    expect([metadata.labels, metadata.annotations.a, metadata.annotations.b]).toEqual([{ a: "1" }, "1", undefined]);
    await poll(() => api.events("RemoteEndpointsUnused", "lab")).toHaveLength(1);

    const labels = { "service.kubernetes.io/headless": "" };
    await api.putSlice("lab", "l", [], { labels, endpoints: [{ addresses: ["10.3.0.1"], zone: "a" }] });
    const slice = (cluster) => api.slice(cluster, "imported-lab-l");
    // The proxy ignores a headless slice, and all hints unless every endpoint has one.
    await poll(() => slice("west")).toMatchObject({ endpoints: [{ hints: { forZones: [{ name: "remote-lab" }] } }] });
    await poll(() => slice("lab")).toMatchObject({ endpoints: [{ hints: { forZones: [{ name: "a" }] } }] });
    expect((await slice("west")).metadata.labels).not.toHaveProperty(Object.keys(labels));

    await api.unexport("west");
    await poll(() => api.conditions("lab")).toEqual(READY);
    const after = await api.import("west");
    expect([after.spec.type, after.spec.ips, after.metadata.labels]).toEqual(["Headless", undefined, { b: "1" }]);
    expect((await api.derived("west")).spec).toMatchObject({ clusterIP: "None", sessionAffinity: "None" });
  });
});

describe("local first", () => {
  test("an exporter gets remote endpoints only while it has no ready one of its own", async () => {
    const api = inNamespace("nearby");
    await api.createNamespace("east");
    await Promise.all([api.putSlice("west", "w", ["10.2.0.1"]), api.putSlice("lab", "l", ["10.3.0.1"])]);
    await api.exportFrom("west", {}, PREFER_LOCAL);
    await api.exportFrom("lab");
    const everywhere = () => Promise.all(["east", "west", "lab"].map((cluster) => api.addresses(cluster)));
    await poll(everywhere).toEqual([["10.2.0.1", "10.3.0.1"], ["10.2.0.1"], ["10.3.0.1"]]);
    await api.putSlice("lab", "l", []);
    await poll(everywhere).toEqual(Array(3).fill(["10.2.0.1"]));
    await api.putSlice("lab", "l", ["10.3.0.2"]);
    await poll(() => api.addresses("lab")).toEqual(["10.3.0.2"]);
  });
});

describe("a good guest in the members", () => {
  test("an importer does not get an endpoint whose address one of its own pods has, and the export says so", async () => {
    const api = await inNamespace("overlap").exportFrom("west");
    onTestFinished(() => api.unexport("west"));
    await inNamespace("overlap", "unrelated").runPod("lab", "squatter", "10.244.0.5");
    const names = ["one", "two"];
    for (const [i, name] of names.entries()) await api.runPod("west", name, `10.244.0.${5 + i}`);
    const endpoints = names.map((name, i) => ({
      ...endpointsAt([`10.244.0.${5 + i}`])[0],
      targetRef: { kind: "Pod", namespace: "overlap", name },
    }));
    await api.putSlice("west", "w", [], { endpoints });
    await poll(() => api.addresses("west")).toEqual(["10.244.0.5", "10.244.0.6"]);
    await poll(() => api.addresses("lab")).toEqual(["10.244.0.6"]);
    await poll(() => api.condition("Ready", "west")).toMatchObject({
      status: "False",
      message: expect.stringMatching(/^cluster lab: .*10.244.0.5 of west \(a pod\)$/),
    });
  });

  test("kube-system is refused", async () => {
    const dns = inNamespace("kube-system", "kube-dns");
    await dns.createService();
    await dns.create("east", SERVICE_EXPORTS, {});
    await poll(() => dns.condition("Ready")).toMatchObject({
      status: "False",
      reason: "Failed",
      message: expect.stringContaining("namespaces setting"),
    });
    for (const cluster of NAMES) expect(await nothingIn(dns, cluster)).toEqual(NOTHING);
  });

  test("edited and deleted imports, derived Services and slices are restored, even unnoticed", async () => {
    const api = inNamespace("drift");
    await api.createNamespace("west");
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.exportFrom("east");
    const edit = (kind, name, patch) => api.patchAs("member", "west", kind, name, patch);
    await edit(SERVICE_IMPORTS, "api", { metadata: { annotations: null }, spec: { ports: [] } });
    await poll(async () => (await specOf(api, "west")).ports).toEqual([HTTP]);
    await edit(SERVICES, "api-clusterset", { spec: { type: "NodePort" } });
    await poll(async () => (await api.derived("west")).spec.type).toBe("ClusterIP");
    await edit(SLICES, "imported-east-a", { metadata: { labels: { "kubernetes.io/service-name": "other" } } });
    await poll(
      async () => (await api.slice("west", "imported-east-a")).metadata.labels["kubernetes.io/service-name"],
    ).toBe("api-clusterset");
    await api.kube("west").delete(SERVICES, { ...api.ref, name: "api-clusterset" });
    await poll(() => api.derived("west")).toBeDefined();
    await poll(async () => (await specOf(api, "west")).ips).toEqual((await api.derived("west")).spec.clusterIPs);

    await unnoticed(deployed, () => api.kube("west").delete(SERVICE_IMPORTS, api.ref));
    deployed.tick();
    await poll(() => api.conditions("west", SERVICE_IMPORTS)).toEqual({ Ready: "True Ready" });
    expect((await api.derived("west")).metadata.ownerReferences[0].uid).toBe((await api.import("west")).metadata.uid);
  });

  test("someone else's import or Service is never taken or deleted, and fails only its own cluster", async () => {
    const api = inNamespace("taken");
    const theirs = [
      await api.create("lab", SERVICE_IMPORTS, { spec: { type: "Headless", ports: [] } }),
      await inNamespace("taken", "api-clusterset").createService({}, "west"),
    ];
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.createService();
    await api.create("east", SERVICE_EXPORTS, {});
    const message = expect.stringMatching(
      /^cluster lab: .*someone else made; cluster west: .*api-clusterset of its own$/,
    );
    await poll(() => api.condition("Ready")).toMatchObject({ reason: "Failed", message });
    expect(await Promise.all(["east", "west", "lab"].map((name) => api.addresses(name)))).toEqual([
      ["10.1.0.1"],
      [],
      [],
    ]);
    expect([await api.import("lab"), await api.derived("west")]).toEqual(theirs);

    await api.kube("west").delete(SERVICES, theirs[1].metadata);
    await poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    await api.unexport("east");
    await poll(() => api.items()).toEqual([]);
    expect(await api.import("lab")).toEqual(theirs[0]);
  });

  test("a member that refuses the derived Service has a Pending import, and the export has Failed", async () => {
    const api = inNamespace("refused");
    await api.createNamespace("lab");
    world.clusters.lab.fault = ({ path }) =>
      path.endsWith("/refused/services") ? kubeStatus(403, "Forbidden") : undefined;
    await api.createService();
    await api.create("east", SERVICE_EXPORTS, {});
    await poll(() => api.condition("Ready")).toMatchObject({
      reason: "Failed",
      message: expect.stringMatching(/^cluster lab: .*403/),
    });
    expect(await api.conditions("lab", SERVICE_IMPORTS)).toEqual({ Ready: "False Pending" });
    await mend(world);
    await poll(() => api.conditions("east")).toEqual(READY);
    expect(deployed.total("ServiceExportFailures", { Job: "import" })).toBeGreaterThan(0);
  });

  test("a fight over an exported annotation ends after a few rounds, and names the rival", async () => {
    const api = inNamespace("fight");
    await api.createNamespace("west");
    await api.exportFrom("east", {}, { spec: { exportedAnnotations: { mode: "ours" } } });
    const isWrong = ({ metadata }) => metadata.annotations.mode !== "theirs";
    const rival = await api.fight("west", SERVICE_IMPORTS, "api", isWrong, {
      metadata: { annotations: { mode: "theirs" } },
    });
    onTestFinished(async () => {
      rival.stop();
      await api.unexport("east");
    });
    await poll(async () => (await api.condition("Ready")).message).toBe(
      'cluster west: "rival" keeps changing metadata.annotations.mode of the ServiceImport api',
    );
    await deployed.idle();
    expect(rival.rounds()).toBeLessThanOrEqual(6);
  });

  test("a terminating namespace gets a condition and no call that it would refuse", async () => {
    const api = inNamespace("ending");
    const finish = await api.terminateNamespace("lab");
    await api.createService();
    await api.create("east", SERVICE_EXPORTS, {});
    await poll(() => api.condition("Ready")).toMatchObject({
      status: "False",
      reason: "Pending",
      message: "cluster lab: its namespace ending is terminating",
    });
    expect(world.clusters.lab.writes.filter(({ path }) => path.includes("/ending/"))).toEqual([]);
    await finish();
    await poll(() => api.conditions("east")).toEqual(READY);
  });
});

test("a settled system writes nothing, and its sweep finds no work", async () => {
  expect(await workOfSweep(world)).toEqual([]);
  expect(deployed.deadLetters("serviceExports")).toEqual([]);
});

describe("outages and deployments", () => {
  const [api, doomed] = [inNamespace("outage"), inNamespace("doomed")];

  test("an unreachable exporter's export stands, even if the table is lost, and a cleanup waits for it", async () => {
    await Promise.all([api.createNamespace("east"), doomed.createNamespace("lab")]);
    await Promise.all([api.putSlice("west", "w", ["10.2.0.1"]), api.putSlice("lab", "l", ["10.3.0.1"])]);
    await api.exportFrom("lab", { spec: { sessionAffinity: "ClientIP" } });
    await api.age("lab");
    await Promise.all([api.exportFrom("west"), doomed.exportFrom("east")]);

    cutOff(world.clusters.lab);
    await Promise.all([api.putSlice("west", "w", ["10.2.0.2"]), doomed.unexport("east")]);
    await poll(() => api.addresses("east")).toEqual(["10.2.0.2", "10.3.0.1"]);
    await poll(() => api.condition("Ready", "west")).toMatchObject({
      reason: "Pending",
      message: "cluster lab: it is not ready (unreachable)",
    });
    await poll(() => nothingIn(doomed, "east")).toEqual(NOTHING);
    await deployed.sweep();
    expect(deployed.metric("ServiceExportCleanupsPending").at(-1)).toBe(1);
    expect(deployed.metric("ServiceExportMemberNotReady", { Cluster: "lab" }).at(-1)).toBe(1);

    world.wipe(({ pk, sk }) => pk === "service-exports#services" && /^(outage|doomed)\//.test(sk));
    await api.unexport("west");
    await poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
    await poll(() => api.import("east")).toMatchObject({
      spec: { sessionAffinity: "ClientIP" },
      status: { clusters: [{ cluster: "lab" }] },
    });

    await mend(world);
    deployed.tick();
    await poll(() => nothingIn(doomed, "lab")).toEqual(NOTHING);
    await poll(() => api.conditions("lab")).toEqual(READY);
  });

  test("a dry run logs what it would write, and writes nothing", async () => {
    await deploy({ dryRun: true });
    for (const name of NAMES) world.clusters[name].calls = [];
    const fresh = inNamespace("fresh");
    await fresh.putSlice("east", "a", ["10.1.0.1"]);
    await fresh.createService();
    await fresh.create("east", SERVICE_EXPORTS, {});
    const created = () => deployed.logs.flatMap(({ action }) => /^POST .*\/fresh\/(\w+)$/.exec(action)?.[1] ?? []);
    await poll(created).toEqual(expect.arrayContaining(["serviceimports", "services", "endpointslices"]));
    await deployed.idle();
    expect([NAMES.flatMap((name) => world.clusters[name].writes), await fresh.items()]).toEqual([[], []]);
    expect(deployed.logs.filter(({ level }) => level === "ERROR" || level === "WARN")).toEqual([]);
  });

  describe("beside MultiClusterService, with an expiry, and without west", () => {
    const settings = { members: ["east", "lab"], endpointExpiry: "2s", namespaces: ["*", "kube-system"] };
    beforeAll(() => deploy(settings, { multiClusterService: { hub: "east", members: NAMES } }));

    test("a cluster that leaves members is cleaned and told, and a listed kube namespace is exported", async () => {
      await poll(() => nothingIn(api, "west")).toEqual(NOTHING);
      await poll(() => inNamespace("ports").condition("Ready", "west")).toMatchObject({
        message: expect.stringContaining("not among"),
      });
      await poll(() => inNamespace("kube-system", "kube-dns").conditions("east")).toEqual(READY);
    });

    test("one Service is shared by both APIs, and neither copies or removes what the other made", async () => {
      const both = await inNamespace("both").exportFrom("east");
      const karmada = new SharedService(world, "both");
      await both.putSlice("east", "a", ["10.1.0.1"]);
      await karmada.createMcs(["east"], ["lab"]);
      await karmada.applied();
      await both.create("lab", SERVICE_EXPORTS, {});
      await poll(() => both.conditions("lab")).toEqual(READY);
      expect(await workOfSweep(world)).not.toContainEqual(expect.stringContaining("both/"));
      expect([await karmada.copies("lab"), await both.copies("lab"), await both.copies("east")]).toEqual([
        { "east-a": ["10.1.0.1"] },
        ...Array(2).fill({ "imported-east-a": ["10.1.0.1"] }),
      ]);
    });

    test("an unreachable exporter's endpoints expire, its import stays, and they return with it", async () => {
      cutOff(world.clusters.lab);
      deployed.tick();
      await poll(() => api.copies("east")).toEqual({});
      await deployed.sweep();
      expect([deployed.metric("ServiceExportMembersExpired").at(-1), await api.import("east")]).toMatchObject([1, {}]);
      await mend(world);
      deployed.tick();
      await poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
    });
  });
});
