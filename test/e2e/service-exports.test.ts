import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { checkCoreDns } from "../../functions/service-exports/coredns.ts";
import { SERVICE_EXPORTS, SERVICE_IMPORTS } from "../../functions/service-exports/resources.ts";
import { CRDS } from "../../infra/cluster/manifests.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { hasCode, KubeError } from "../../shared/kube/errors.ts";
import { CONFIG_MAPS, NAMESPACES } from "../../shared/kube/resources.ts";
import { FOREIGN_CRDS } from "../support/foreign-crds.ts";
import { ExportedService, PODS, SharedService, workOfSweep } from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";

/** East has both IP families, six has only IPv6, and lab has CRDs that someone else installed. */
const NAMES = ["east", "west", "lab", "six"];
const range = (cidrs) => ({ "service-cluster-ip-range": cidrs });
const flags = { east: range("10.96.0.0/16,fd00:96::/112"), six: range("fd00:96::/112") };
const world = useWorld(NAMES, { shared: true, flags });
const inNamespace = (namespace, name?) => new ExportedService(world, namespace, name);
const READY = { Valid: "True Valid", Ready: "True Exported", Conflict: "False NoConflicts" };
const HTTP = { name: "http", protocol: "TCP", port: 80 };
let deployed;

beforeAll(async () => {
  const list = { apiVersion: "v1", kind: "List", items: FOREIGN_CRDS };
  await world.clusters.lab.kubectl(["create", "-f", "-"], JSON.stringify(list));
  world.clusters.west.runControllerManager(["endpointslice-controller"]);
  const clusters = NAMES.map((name) => ({ name }));
  deployed = await world.deploy({
    clusters,
    serviceExports: { members: NAMES },
    multiClusterService: { hub: "east", members: NAMES },
  });
});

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
    for (const { metadata, spec } of FOREIGN_CRDS) {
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

test("a MultiClusterService's copy has the member's own IP family, unless the user chose one", async () => {
  const karmada = new SharedService(world, "both");
  await karmada.putSlice("east", "a", ["10.1.0.1"]);
  await karmada.share(["east"], ["six"]);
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

test("disconnect removes what we made there, and the cluster's exports from the others", async () => {
  const api = inNamespace("leaving");
  await api.createNamespace("east");
  await api.putSlice("lab", "l", ["10.3.0.1"]);
  await api.exportFrom("lab");
  await inNamespace("taken").create("lab", SERVICE_IMPORTS, { spec: { type: "Headless", ports: [] } });
  await expect.poll(() => api.addresses("east")).toEqual(["10.3.0.1"]);
  expect(await deployed.cli("disconnect", "--cluster", "lab", "--yes")).toMatchObject({ code: 0, stderr: "" });
  expect([await nothingIn(api, "lab"), await api.conditions("lab")]).toEqual([NOTHING, {}]);
  expect([
    await api.service("lab"),
    await api.slice("lab", "l"),
    await inNamespace("taken").import("lab"),
  ]).not.toContain(undefined);
  await expect.poll(() => nothingIn(api, "east")).toEqual(NOTHING);
});
