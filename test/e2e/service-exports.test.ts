import { readFileSync } from "node:fs";
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { SERVICES, SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { checkCoreDns } from "../../functions/service-exports/coredns.ts";
import { SERVICE_EXPORTS, SERVICE_IMPORTS } from "../../functions/service-exports/resources.ts";
import { CRDS } from "../../infra/cluster/manifests.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { hasCode, KubeError } from "../../shared/kube/errors.ts";
import { CONFIG_MAPS, NAMESPACES } from "../../shared/kube/resources.ts";
import {
  cutOff,
  ExportedService,
  mend,
  PODS,
  SharedService,
  unnoticed,
  workOfSweep,
} from "../support/shared-service.ts";
import { wipeTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";

/** East has both IP families, six has only IPv6, and lab has CRDs that someone else installed. */
const NAMES = ["east", "west", "lab", "six"];
const range = (cidrs) => ({ "service-cluster-ip-range": cidrs });
const flags = { east: range("10.96.0.0/16,fd00:96::/112"), six: range("fd00:96::/112") };
const world = useWorld(NAMES, { shared: true, flags });
const inNamespace = (namespace, name?) => new ExportedService(world, namespace, name);
const READY = { Valid: "True Valid", Ready: "True Exported", Conflict: "False NoConflicts" };
const HTTP = { name: "http", protocol: "TCP", port: 80 };
const PREFER_LOCAL = { metadata: { annotations: { "outboard.dev/prefer": "local" } } };
let deployed;
let foreignCrds;

async function deploy(settings = {}, others = {}) {
  const serviceExports = { members: NAMES, healthWindow: "1s", ...settings };
  deployed = await world.deploy({ clusters: NAMES.map((name) => ({ name })), serviceExports, ...others });
}

/** As an older installer's are: one version, and a schema of its own. */
function foreignCrd(kind) {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1alpha1", served: true, storage: true, subresources: { status: {} }, schema }];
  const spec = { group: "multicluster.x-k8s.io", scope: "Namespaced", names: { kind, plural }, versions };
  return { apiVersion: CRDS.apiVersion, kind: CRDS.kind, metadata: { name: `${plural}.${spec.group}` }, spec };
}

beforeAll(async () => {
  foreignCrds = ["ServiceExport", "ServiceImport"].map(foreignCrd);
  const list = { apiVersion: "v1", kind: "List", items: foreignCrds };
  await world.clusters.lab.kubectl(["create", "-f", "-"], JSON.stringify(list));
  world.clusters.west.runControllerManager(["endpointslice-controller"]);
  await deploy();
});

afterEach(() => mend(world));

const specOf = async (api, cluster) => (await api.import(cluster))?.spec;
const nothingIn = async (api, cluster) => [
  await api.import(cluster),
  await api.derived(cluster),
  await api.copies(cluster),
];
const NOTHING = [undefined, undefined, {}];

describe("the API", () => {
  const api = inNamespace("versions");
  const inVersion = (kind, version) => ({ ...kind, apiVersion: `multicluster.x-k8s.io/${version}` });

  test("both kinds are namespaced, have a status and short names, and are stored as v1beta1", async () => {
    const shortNames = { serviceexports: ["svcex", "svcexport"], serviceimports: ["svcim", "svcimport"] };
    for (const [plural, names] of Object.entries(shortNames)) {
      const { spec } = await api.kube().get(CRDS, { name: `${plural}.multicluster.x-k8s.io` });
      expect(spec).toMatchObject({ scope: "Namespaced", names: { shortNames: names } });
      expect(spec.versions).toMatchObject([
        { name: "v1beta1", served: true, storage: true, subresources: { status: {} } },
        { name: "v1alpha1", served: true, storage: false, subresources: { status: {} } },
      ]);
    }
  });

  test("each version shows every field that was written through the other", async () => {
    const spec = {
      type: "ClusterSetIP",
      ports: [{ ...HTTP, appProtocol: "http" }],
      ips: ["10.96.0.9", "fd00::9"],
      ipFamilies: ["IPv4", "IPv6"],
      sessionAffinity: "ClientIP",
      sessionAffinityConfig: { clientIP: { timeoutSeconds: 60 } },
      internalTrafficPolicy: "Cluster",
      trafficDistribution: "PreferClose",
    };
    await api.create("east", inVersion(SERVICE_IMPORTS, "v1beta1"), { spec });
    expect(await specOf(api, "east")).toEqual(spec);
    const exported = { exportedLabels: { a: "1" }, exportedAnnotations: { b: "2" } };
    await api.create("east", inVersion(SERVICE_EXPORTS, "v1alpha1"), { spec: exported });
    expect((await api.kube().get(inVersion(SERVICE_EXPORTS, "v1beta1"), api.ref)).spec).toEqual(exported);
    await api.unexport("east");
    const status = { clusters: [{ cluster: "Not a label" }] };
    await expect(api.kube().patch(SERVICE_IMPORTS, api.ref, { status }, { subresource: "status" })).rejects.toThrow(
      "should match",
    );
  });

  test.each([
    [{ ports: [] }, "spec.type: Required"],
    [{ type: "Headless" }, "spec.ports: Required"],
    [{ type: "NodePort", ports: [] }, "Unsupported value"],
    [{ type: "ClusterSetIP", ports: [], ips: ["a", "b", "c"] }, "at most 2"],
    [{ type: "ClusterSetIP", ports: [], ipFamilies: ["a", "b", "c"] }, "at most 2"],
  ])("an import of %j is refused", async (spec, message) => {
    await expect(inNamespace("versions", "bad").create("east", SERVICE_IMPORTS, { spec })).rejects.toThrow(message);
  });

  test("CRDs that someone else installed are left as they are", async () => {
    for (const { metadata, spec } of foreignCrds) {
      const stored = await api.kube("lab").get(CRDS, metadata);
      expect([stored.spec.versions, stored.metadata.generation]).toEqual([spec.versions, 1]);
    }
  });
});

describe("the documented example, with slices from kube-controller-manager", () => {
  const api = inNamespace("shop");
  let exported;

  test("every member that has the namespace gets an import, the exporter too, and no namespace is made", async () => {
    await api.createNamespace("lab");
    await world.clusters.west.kubectl(["apply", "-f", "docs/examples/service-export.yaml"]);
    exported = await api.service("west");
    await expect.poll(() => api.conditions("west")).toEqual(READY);
    for (const cluster of ["west", "lab"]) {
      const [{ spec, status }, derived] = await Promise.all([api.import(cluster), api.derived(cluster)]);
      expect(spec).toEqual({
        type: "ClusterSetIP",
        ports: [HTTP],
        ips: derived.spec.clusterIPs,
        ipFamilies: ["IPv4"],
        sessionAffinity: "None",
        internalTrafficPolicy: "Cluster",
      });
      expect(status).toMatchObject({
        clusters: [{ cluster: "west" }],
        conditions: [{ type: "Ready", status: "True", reason: "Ready" }],
      });
    }
    expect(await api.kube("east").get(NAMESPACES, { name: "shop" })).toBeUndefined();
  });

  test("the derived Service has no selector, is owned by the import, and is what the slices name", async () => {
    await api.runPod("west", "one", "10.2.0.1");
    await expect
      .poll(() => Promise.all([api.addresses("west"), api.addresses("lab")]))
      .toEqual([["10.2.0.1"], ["10.2.0.1"]]);
    const [{ metadata }, derived] = await Promise.all([api.import("lab"), api.derived("lab")]);
    expect(derived.spec.selector).toBeUndefined();
    expect(derived.metadata.ownerReferences).toMatchObject([
      { kind: "ServiceImport", uid: metadata.uid, controller: true },
    ]);
    const [slice] = await api.kube("lab").list(SLICES, { namespace: "shop" });
    expect(slice.metadata.labels).toEqual({
      "kubernetes.io/service-name": "api-clusterset",
      "multicluster.kubernetes.io/service-name": "api",
      "multicluster.kubernetes.io/source-cluster": "west",
      "endpointslice.kubernetes.io/managed-by": "service-exports.outboard.dev",
    });
    expect(slice.ports).toMatchObject([{ name: "http", port: 8080 }]);
  });

  test("a namespace that appears later gets its import", async () => {
    await api.createNamespace("east");
    await expect.poll(() => api.addresses("east")).toEqual(["10.2.0.1"]);
    await expect.poll(() => api.conditions("east", SERVICE_IMPORTS)).toEqual({ Ready: "True Ready" });
  });

  test("two exports form one Service, with one cluster in each slice, and change nothing of their own Services", async () => {
    await api.exportFrom("lab");
    await api.putSlice("lab", "l", ["10.3.0.1"]);
    for (const cluster of ["east", "west", "lab"]) {
      await expect.poll(async () => Object.values(await api.copies(cluster))).toEqual([["10.3.0.1"], ["10.2.0.1"]]);
      expect((await api.import(cluster)).status.clusters).toEqual([{ cluster: "lab" }, { cluster: "west" }]);
    }
    expect(await api.service("west")).toEqual(exported);
    const own = await api
      .kube("west")
      .list(SLICES, { namespace: "shop", labelSelector: "kubernetes.io/service-name=api" });
    expect(own.flatMap(({ endpoints }) => endpoints.flatMap(({ addresses }) => addresses))).toEqual(["10.2.0.1"]);
    await api.runPod("west", "two", "10.2.0.2");
    await api.kube("west").delete(PODS, { ...api.ref, name: "one" });
    await expect.poll(() => api.addresses("east")).toEqual(["10.2.0.2", "10.3.0.1"]);
  });

  test("an export's slices go with it, and the import lasts until the last one goes", async () => {
    const before = await api.import("east");
    await api.unexport("west");
    await expect.poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
    await expect
      .poll(() => api.import("east"))
      .toMatchObject({
        metadata: { uid: before.metadata.uid },
        spec: before.spec,
        status: { clusters: [{ cluster: "lab" }] },
      });
    await api.unexport("lab");
    await expect.poll(() => api.items()).toEqual([]);
    for (const cluster of NAMES) expect(await nothingIn(api, cluster)).toEqual(NOTHING);
    expect([await api.service("west"), await api.slice("lab", "l")]).toMatchObject([exported, {}]);
  });
});

describe("exports", () => {
  test("one is valid only beside a Service that is not an ExternalName", async () => {
    const api = inNamespace("validity");
    await api.create("east", SERVICE_EXPORTS, {});
    await expect
      .poll(() => api.conditions("east"))
      .toEqual({ ...READY, Valid: "False NoService", Ready: "False Pending" });
    await deployed.sweep();
    expect(deployed.metric("ServiceExportsFailing").at(-1)).toBe(1);
    await api.createService({ spec: { type: "NodePort" } });
    await expect.poll(() => api.conditions("east")).toEqual(READY);
    expect(await specOf(api, "east")).toMatchObject({ type: "ClusterSetIP", ports: [HTTP] });
    await api.kube().patch(SERVICES, api.ref, { spec: { type: "ExternalName", externalName: "example.com" } });
    await expect
      .poll(() => api.conditions("east"))
      .toEqual({ ...READY, Valid: "False InvalidServiceType", Ready: "False Failed" });
    expect(await nothingIn(api, "east")).toEqual(NOTHING);
  });

  test("a name that no Service can have is told so, and the longest that one can have is imported", async () => {
    const dotted = inNamespace("names", `${"a".repeat(70)}.b`);
    await dotted.create("east", SERVICE_EXPORTS, {});
    await expect.poll(() => dotted.conditions("east")).toMatchObject({ Valid: "False NoService" });
    const long = await inNamespace("names", "x".repeat(63)).exportFrom("east");
    await long.putSlice("east", "a", ["10.1.0.1"]);
    await expect.poll(() => long.addresses("east")).toEqual(["10.1.0.1"]);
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
    await expect.poll(marks).toEqual([{ team: "shop", local: "1" }, []]);
  });

  test("a headless import has no address, and its slices have what DNS names an endpoint by", async () => {
    const db = inNamespace("headless", "db");
    await db.createNamespace("lab");
    await db.exportFrom("east", { spec: { clusterIP: "None", ports: undefined } });
    await db.putSlice("east", "a", [], {
      ports: [],
      endpoints: [{ addresses: ["10.1.0.1"], hostname: "db-0", nodeName: "n" }],
    });
    await expect.poll(() => db.addresses("lab")).toEqual(["10.1.0.1"]);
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
    await expect.poll(() => endpoints("east")).toMatchObject([{ nodeName: "n" }]);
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
    await expect.poll(() => conflicts(api)).toEqual(["True PortConflict", "True PortConflict"]);
    expect((await specOf(api, "lab")).ports).toEqual([
      HTTP,
      { ...HTTP, name: "admin", port: 81 },
      { ...HTTP, name: "dns", port: 53 },
    ]);
    const targets = ["http", "ops", "dns"].map((name, i) => ({ name, port: 9000 + i }));
    await api.putSlice("lab", "l", ["10.3.0.1"], { ports: targets });
    // The proxy matches by name, so the newer export's endpoints take the name that won. Its http is not port 80.
    await expect
      .poll(async () => (await api.slice("west", "imported-lab-l"))?.ports)
      .toMatchObject([{ name: "admin", port: 9001 }, targets[2]]);
  });

  test("a difference that the union resolves is a conflict too, until the lists agree", async () => {
    const api = await twoExports(
      "union",
      [{ spec: { ports: [{ port: 80 }] } }],
      [{ spec: { ports: [{ name: "b", port: 81 }] } }],
    );
    await expect.poll(() => conflicts(api)).toEqual(["True PortConflict", "True PortConflict"]);
    expect((await specOf(api, "west")).ports.map(({ name, port }) => [name, port])).toEqual([
      [undefined, 80],
      ["b", 81],
    ]);
    await api.putSlice("west", "w", ["10.2.0.1"], { ports: [{ port: 8080 }] });
    await expect.poll(() => api.slice("lab", "imported-west-w")).toMatchObject({ ports: [{ name: "tcp-80" }] });
    expect((await api.derived("lab")).spec.ports).toMatchObject([{ name: "tcp-80" }, { name: "b" }]);
    await api.kube("lab").patch(SERVICES, api.ref, { spec: { ports: [{ port: 80 }] } });
    await expect.poll(() => conflicts(api)).toEqual(["False NoConflicts", "False NoConflicts"]);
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
    await expect.poll(() => conflicts(api)).toEqual(Array(2).fill(`${all},IPFamilyConflict`));
    expect((await api.condition("Conflict", "lab")).message).toMatch(/oldest export, in west, .*TypeConflict in lab/);
    const { spec, metadata } = await api.import("lab");
    expect([spec, (await api.derived("lab")).spec]).toMatchObject([{ type: "ClusterSetIP", ...policies }, policies]);
    expect([metadata.labels, metadata.annotations.a, metadata.annotations.b]).toEqual([{ a: "1" }, "1", undefined]);
    await expect.poll(() => api.events("RemoteEndpointsUnused", "lab")).toHaveLength(1);

    const labels = { "service.kubernetes.io/headless": "" };
    await api.putSlice("lab", "l", [], { labels, endpoints: [{ addresses: ["10.3.0.1"], zone: "a" }] });
    const slice = (cluster) => api.slice(cluster, "imported-lab-l");
    // The proxy ignores a headless slice, and all hints unless every endpoint has one.
    await expect
      .poll(() => slice("west"))
      .toMatchObject({ endpoints: [{ hints: { forZones: [{ name: "remote-lab" }] } }] });
    await expect.poll(() => slice("lab")).toMatchObject({ endpoints: [{ hints: { forZones: [{ name: "a" }] } }] });
    expect((await slice("west")).metadata.labels).not.toHaveProperty(Object.keys(labels));

    await api.unexport("west");
    await expect.poll(() => api.conditions("lab")).toEqual(READY);
    const after = await api.import("west");
    expect([after.spec.type, after.spec.ips, after.metadata.labels]).toEqual(["Headless", undefined, { b: "1" }]);
    expect((await api.derived("west")).spec).toMatchObject({ clusterIP: "None", sessionAffinity: "None" });
  });
});

describe("IP families", () => {
  const addresses = async (api, cluster) => {
    const { ipFamilies, ips } = (await specOf(api, cluster)) ?? {};
    return [ipFamilies, ips?.map((ip) => (ip.includes(":") ? "IPv6" : "IPv4"))];
  };

  test("an import has one address for each family that its cluster has, in the export's order", async () => {
    const api = inNamespace("dual");
    await api.createNamespace("west", "six");
    await api.exportFrom("east", { spec: { ipFamilyPolicy: "RequireDualStack", ipFamilies: ["IPv6", "IPv4"] } });
    expect(await addresses(api, "east")).toEqual(Array(2).fill(["IPv6", "IPv4"]));
    expect(await addresses(api, "west")).toEqual([["IPv4"], ["IPv4"]]);
    expect(await addresses(api, "six")).toEqual([["IPv6"], ["IPv6"]]);
  });

  test("a member without the family says so, asks no more, and is served once some export has its own", async () => {
    const api = inNamespace("single");
    await api.createNamespace("six");
    await api.exportFrom("west");
    expect(await api.conditions("six", SERVICE_IMPORTS)).toEqual({ Ready: "False IPFamilyNotSupported" });
    await deployed.idle(150);
    const refused = () =>
      world.clusters.six.proxy.writes.filter(({ path }) => path.endsWith("/single/services")).length;
    const before = refused();
    await api.putSlice("west", "w", ["10.2.0.1"]);
    await expect
      .poll(() => api.events("AddressFamilyMismatch", "west"))
      .toMatchObject([{ message: expect.stringContaining("six") }]);
    expect(refused()).toBe(before);

    await api.age("west");
    await api.exportFrom("six");
    expect(await api.conditions("six")).toMatchObject({ Conflict: "True IPFamilyConflict" });
    expect([await addresses(api, "six"), await addresses(api, "west")]).toEqual([
      [["IPv6"], ["IPv6"]],
      [["IPv4"], ["IPv4"]],
    ]);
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
    await expect.poll(everywhere).toEqual([["10.2.0.1", "10.3.0.1"], ["10.2.0.1"], ["10.3.0.1"]]);
    await api.putSlice("lab", "l", []);
    await expect.poll(everywhere).toEqual(Array(3).fill(["10.2.0.1"]));
    await api.putSlice("lab", "l", ["10.3.0.2"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.3.0.2"]);
  });
});

describe("a good guest in the members", () => {
  test("an importer does not get an endpoint whose address one of its own pods has, and the export says so", async () => {
    const api = await inNamespace("overlap").exportFrom("west", { spec: { selector: { app: "api" } } });
    onTestFinished(() => api.unexport("west"));
    await inNamespace("overlap", "unrelated").runPod("lab", "squatter", "10.244.0.5");
    await api.runPod("west", "one", "10.244.0.5");
    await api.runPod("west", "two", "10.244.0.6");
    await expect.poll(() => api.addresses("west")).toEqual(["10.244.0.5", "10.244.0.6"]);
    await expect.poll(() => api.addresses("lab")).toEqual(["10.244.0.6"]);
    await expect
      .poll(() => api.condition("Ready", "west"))
      .toMatchObject({
        status: "False",
        message: expect.stringMatching(/^cluster lab: .*10.244.0.5 of west \(a pod\)$/),
      });
  });

  test("kube-system is refused", async () => {
    const dns = inNamespace("kube-system", "kube-dns");
    await dns.createService();
    await dns.create("east", SERVICE_EXPORTS, {});
    await expect
      .poll(() => dns.condition("Ready"))
      .toMatchObject({ status: "False", reason: "Failed", message: expect.stringContaining("namespaces setting") });
    for (const cluster of NAMES) expect(await nothingIn(dns, cluster)).toEqual(NOTHING);
  });

  test("edited and deleted imports, derived Services and slices are restored, even unnoticed", async () => {
    const api = inNamespace("drift");
    await api.createNamespace("west");
    await api.putSlice("east", "a", ["10.1.0.1"]);
    await api.exportFrom("east");
    const edit = (kind, name, patch) => api.patchAs("member", "west", kind, name, patch);
    await edit(SERVICE_IMPORTS, "api", { metadata: { annotations: null }, spec: { ports: [] } });
    await expect.poll(async () => (await specOf(api, "west")).ports).toEqual([HTTP]);
    await edit(SERVICES, "api-clusterset", { spec: { type: "NodePort" } });
    await expect.poll(async () => (await api.derived("west")).spec.type).toBe("ClusterIP");
    await edit(SLICES, "imported-east-a", { metadata: { labels: { "kubernetes.io/service-name": "other" } } });
    await expect
      .poll(async () => (await api.slice("west", "imported-east-a")).metadata.labels["kubernetes.io/service-name"])
      .toBe("api-clusterset");
    await api.kube("west").delete(SERVICES, { ...api.ref, name: "api-clusterset" });
    await expect.poll(() => api.derived("west")).toBeDefined();
    await expect.poll(async () => (await specOf(api, "west")).ips).toEqual((await api.derived("west")).spec.clusterIPs);

    await unnoticed(deployed, () => api.kube("west").delete(SERVICE_IMPORTS, api.ref));
    deployed.tick();
    await expect.poll(() => api.conditions("west", SERVICE_IMPORTS)).toEqual({ Ready: "True Ready" });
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
    await expect.poll(() => api.condition("Ready")).toMatchObject({ reason: "Failed", message });
    expect(await Promise.all(["east", "west", "lab"].map((name) => api.addresses(name)))).toEqual([
      ["10.1.0.1"],
      [],
      [],
    ]);
    expect([await api.import("lab"), await api.derived("west")]).toEqual(theirs);

    await api.kube("west").delete(SERVICES, theirs[1].metadata);
    await expect.poll(() => api.addresses("west")).toEqual(["10.1.0.1"]);
    await api.unexport("east");
    await expect.poll(() => api.items()).toEqual([]);
    expect(await api.import("lab")).toEqual(theirs[0]);
  });

  test("a member that refuses the derived Service has a Pending import, and the export has Failed", async () => {
    const api = inNamespace("refused");
    await api.createNamespace("lab");
    world.clusters.lab.proxy.fault = ({ path }) =>
      path.endsWith("/refused/services") ? kubeStatus(403, "Forbidden") : undefined;
    await api.createService();
    await api.create("east", SERVICE_EXPORTS, {});
    await expect
      .poll(() => api.condition("Ready"))
      .toMatchObject({ reason: "Failed", message: expect.stringMatching(/^cluster lab: .*403/) });
    expect(await api.conditions("lab", SERVICE_IMPORTS)).toEqual({ Ready: "False Pending" });
    await mend(world);
    await expect.poll(() => api.conditions("east")).toEqual(READY);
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
    await expect
      .poll(async () => (await api.condition("Ready")).message)
      .toBe('cluster west: "rival" keeps changing metadata.annotations.mode of the ServiceImport api');
    await deployed.idle();
    expect(rival.rounds()).toBeLessThanOrEqual(6);
  });

  test("a terminating namespace gets a condition and no call that it would refuse", async () => {
    const api = inNamespace("ending");
    const finish = await api.terminateNamespace("lab");
    await api.createService();
    await api.create("east", SERVICE_EXPORTS, {});
    await expect
      .poll(() => api.condition("Ready"))
      .toMatchObject({
        status: "False",
        reason: "Pending",
        message: "cluster lab: its namespace ending is terminating",
      });
    expect(world.clusters.lab.proxy.writes.filter(({ path }) => path.includes("/ending/"))).toEqual([]);
    await finish();
    await expect.poll(() => api.conditions("east")).toEqual(READY);
  });
});

test("a settled system writes nothing, and its sweep finds no work", async () => {
  expect(await workOfSweep(world)).toEqual([]);
  expect(await deployed.deadLetters("serviceExports")).toEqual([]);
});

test("doctor says whether the Corefile is safe to change or was changed too early, and accepts the documented one", async () => {
  const documented = /```corefile\n([^`]*)```/.exec(readFileSync("docs/controllers/service-exports.md", "utf8"))[1];
  const plain = documented.replace(/.*multicluster.*\n/, "");
  const metadata = { namespace: "kube-system", name: "coredns" };
  const findings = async () =>
    (await deployed.findings()).flatMap((each) =>
      each.startsWith("dns ") ? each.replace(/^dns (\w+) (names .*?: )?/, "$1: ") : [],
    );
  for (const [name, Corefile] of Object.entries({ east: documented, west: plain, lab: documented })) {
    await world.clusters[name].kube.create(CONFIG_MAPS, { metadata, data: { Corefile } });
  }
  const { east, west, lab } = world.clusters;
  const grant = (cluster) => cluster.kubectl(["apply", "-f", "docs/examples/coredns-clusterset.yaml"]);
  const run = (cluster, version) =>
    cluster.kubectl(["create", "deployment", "coredns", "-n", "kube-system", "--image", `coredns/coredns:v${version}`]);
  await Promise.all([grant(east), run(lab, "1.11.4"), run(west, "1.12.2")]);
  await west.kubectl(["set", "serviceaccount", "deployment", "coredns", "coredns", "-n", "kube-system"]);
  const lacks =
    "west: CoreDNS's kubernetes plugin lacks the option multicluster clusterset.local. Changing the Corefile is";
  expect(await findings()).toEqual([
    "lab: the Corefile was changed too early, which can stop all DNS in the cluster: the ServiceAccount default may not list or watch ServiceImports; CoreDNS is at 1.11.4, and the multicluster option needs 1.12.2",
    "six: it has no Corefile in the ConfigMap kube-system/coredns",
    `${lacks} not safe yet: the ServiceAccount coredns may not list or watch ServiceImports`,
  ]);
  await grant(west);
  expect(await findings()).toContain(`${lacks} safe now`);

  const withoutCrd = new KubeClient((request) =>
    west.kube.request({ ...request, path: request.path.replace(/serviceimports$/, "absentees") }).catch((error) => {
      throw hasCode(error, 404)
        ? new KubeError(request.path, 404, JSON.stringify(kubeStatus(404, "NotFound").body))
        : error;
    }),
  );
  expect(await checkCoreDns(withoutCrd)).toMatchObject([
    { problem: expect.stringMatching(/not safe yet: the cluster does not serve ServiceImports/) },
  ]);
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
    await expect.poll(() => api.addresses("east")).toEqual(["10.2.0.2", "10.3.0.1"]);
    await expect
      .poll(() => api.condition("Ready", "west"))
      .toMatchObject({ reason: "Pending", message: "cluster lab: it is not ready (unreachable)" });
    await expect.poll(() => nothingIn(doomed, "east")).toEqual(NOTHING);
    await deployed.sweep();
    expect(deployed.metric("ServiceExportCleanupsPending").at(-1)).toBe(1);
    expect(deployed.metric("ServiceExportMemberNotReady", { Cluster: "lab" }).at(-1)).toBe(1);

    await wipeTable(world, ({ pk, sk }) => pk.S === "service-exports#services" && /^(outage|doomed)\//.test(sk.S));
    await api.unexport("west");
    await expect.poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
    await expect
      .poll(() => api.import("east"))
      .toMatchObject({ spec: { sessionAffinity: "ClientIP" }, status: { clusters: [{ cluster: "lab" }] } });

    await mend(world);
    deployed.tick();
    await expect.poll(() => nothingIn(doomed, "lab")).toEqual(NOTHING);
    await expect.poll(() => api.conditions("lab")).toEqual(READY);
  });

  test("a dry run logs what it would write, and writes nothing", async () => {
    await deploy({ dryRun: true });
    for (const name of NAMES) world.clusters[name].proxy.calls = [];
    const fresh = inNamespace("fresh");
    await fresh.putSlice("east", "a", ["10.1.0.1"]);
    await fresh.createService();
    await fresh.create("east", SERVICE_EXPORTS, {});
    const created = () => deployed.logs.flatMap(({ action }) => /^POST .*\/fresh\/(\w+)$/.exec(action)?.[1] ?? []);
    await expect.poll(created).toEqual(expect.arrayContaining(["serviceimports", "services", "endpointslices"]));
    await deployed.idle();
    expect([NAMES.flatMap((name) => world.clusters[name].proxy.writes), await fresh.items()]).toEqual([[], []]);
    expect(deployed.logs.filter(({ level }) => level === "ERROR" || level === "WARN")).toEqual([]);
  });

  describe("beside MultiClusterService, with an expiry, and without west", () => {
    const settings = { members: ["east", "lab", "six"], endpointExpiry: "2s", namespaces: ["*", "kube-system"] };
    beforeAll(() => deploy(settings, { multiClusterService: { hub: "east", members: NAMES } }));

    test("a cluster that leaves members is cleaned and told, and a listed kube namespace is exported", async () => {
      await expect.poll(() => nothingIn(api, "west")).toEqual(NOTHING);
      await expect
        .poll(() => inNamespace("single").condition("Ready", "west"))
        .toMatchObject({ message: expect.stringContaining("not among") });
      await expect.poll(() => inNamespace("kube-system", "kube-dns").conditions("east")).toEqual(READY);
    });

    test("one Service is shared by both APIs, and neither copies or removes what the other made", async () => {
      const both = await inNamespace("both").exportFrom("east");
      const karmada = new SharedService(world, "both");
      await both.putSlice("east", "a", ["10.1.0.1"]);
      await karmada.createMcs(["east"], ["lab", "six"]);
      await karmada.applied();
      await both.create("lab", SERVICE_EXPORTS, {});
      await expect.poll(() => both.conditions("lab")).toEqual(READY);
      expect(await workOfSweep(world)).not.toContainEqual(expect.stringContaining("both/"));
      expect([await karmada.copies("lab"), await both.copies("lab"), await both.copies("east")]).toEqual([
        { "east-a": ["10.1.0.1"] },
        ...Array(2).fill({ "imported-east-a": ["10.1.0.1"] }),
      ]);
    });

    test("a MultiClusterService's copy has the member's own IP family, unless the user chose one", async () => {
      const karmada = new SharedService(world, "both");
      expect((await karmada.service("east")).spec.ipFamilies).toEqual(["IPv4"]);
      expect((await karmada.service("six")).spec.ipFamilies).toEqual(["IPv6"]);
      await expect
        .poll(() => karmada.events("AddressFamilyMismatch"))
        .toContainEqual(
          expect.objectContaining({ involvedObject: expect.objectContaining({ kind: "MultiClusterService" }) }),
        );
      const chosen = await new SharedService(world, "both", "chosen").share(["east"], ["six"], {
        spec: { ipFamilyPolicy: "PreferDualStack" },
      });
      expect((await chosen.service("six")).spec).toMatchObject({
        ipFamilyPolicy: "PreferDualStack",
        ipFamilies: ["IPv6"],
      });
      const pinned = new SharedService(world, "both", "pinned");
      await pinned.createService({ spec: { ipFamilies: ["IPv4"] } });
      await pinned.createMcs(["east"], ["six"]);
      await expect
        .poll(async () => (await pinned.condition("ServiceApplied"))?.message)
        .toMatch(/^cluster six: .*422.*IPv4/);
      await pinned.deleteMcs();
    });

    test("an unreachable exporter's endpoints expire, its import stays, and they return with it", async () => {
      cutOff(world.clusters.lab);
      deployed.tick();
      await expect.poll(() => api.copies("east")).toEqual({});
      await deployed.sweep();
      expect([deployed.metric("ServiceExportMembersExpired").at(-1), await api.import("east")]).toMatchObject([1, {}]);
      await mend(world);
      deployed.tick();
      await expect.poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
    });

    test("disconnect removes what we made there, and the cluster's exports from the others", async () => {
      expect(await deployed.cli("disconnect", "--cluster", "lab", "--yes")).toMatchObject({ code: 0, stderr: "" });
      expect([await nothingIn(api, "lab"), await api.conditions("lab")]).toEqual([NOTHING, {}]);
      expect([
        await api.service("lab"),
        await api.slice("lab", "l"),
        await inNamespace("taken").import("lab"),
      ]).not.toContain(undefined);
      await expect.poll(() => nothingIn(api, "east")).toEqual(NOTHING);
    });
  });
});
