// Commands that are run with a stale file, an expired login or no network, against a deployment that is fine.
import { readFileSync, writeFileSync } from "node:fs";
import { afterEach, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse, stringify } from "yaml";
import { CLUSTER_CIDRS, POOL_FINALIZER } from "../../functions/pod-cidrs/pools.ts";
import { ApiProxy } from "../../infra/testing/api-proxy.ts";
import { addNode, cidrsOf, join, readLedger } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const podCidrs = { network: "prod", clusterCidrs: ["10.0.0.0/22"] };
let [deployed, east, west, written] = [];

beforeAll(async () => {
  ({ east, west } = world.clusters);
  const clusters = [
    { name: "east", podCidrs: { ...podCidrs, pools: true } },
    { name: "west", podCidrs },
  ];
  deployed = await world.deploy({ clusters });
  written = readFileSync(deployed.file, "utf8");
  await Promise.all([join(east, "e"), join(west, "w")]);
});

afterEach(() => {
  writeFileSync(deployed.file, written);
  [east.proxy.fault, west.proxy.fault] = [];
});

function editFile(change) {
  const config = parse(written);
  change(...config.clusters, config);
  writeFileSync(deployed.file, stringify(config));
}

/** A kubeconfig for the cluster that has been changed in one place. */
function kubeconfigOf(cluster, { server = cluster.url, user = undefined }) {
  const kubeconfig = JSON.parse(readFileSync(cluster.kubeconfig, "utf8"));
  kubeconfig.clusters[0].cluster.server = server;
  kubeconfig.users[0].user = user ?? kubeconfig.users[0].user;
  const file = `${cluster.kubeconfig}.changed`;
  writeFileSync(file, JSON.stringify(kubeconfig));
  return file;
}

const gone = () => deployed.cli("disconnect", "--cluster", "west", "--gone", "--yes");
const claimed = async () => (await readLedger(deployed.table, "prod")).claims.map(({ node }) => node).sort();
const refusal = (pattern) => ({ code: 1, stderr: expect.stringMatching(pattern) });

test("commands report the deployed range, and the doctor names each key that the file has otherwise", async () => {
  editFile((first, _, config) => {
    first.podCidrs.clusterCidrs = ["10.0.0.0/16"];
    config.sweepInterval = "5m";
  });
  const { stdout } = await deployed.cli("status");
  expect([/10\.0\.0\.0\/22 .* 2 of 4/.test(stdout), stdout.includes("10.0.0.0/16")]).toEqual([true, false]);
  expect(await deployed.findings()).toEqual([
    "drift - sweepInterval is 300 in the file, and 3600 in the deployment",
    'drift east clusters.east.podCidrs.clusterCidrs is ["10.0.0.0/16"] in the file, and ["10.0.0.0/22"] in the deployment',
  ]);
});

test("connect with a file that lacks a deployed controller takes no right away, and one that has more may grant it", async () => {
  editFile((first) => {
    first.podCidrs = undefined;
  });
  expect(await deployed.cli("connect", "--cluster", "east")).toMatchObject(
    refusal(/would lose the right to .*patch nodes[\s\S]+clusters\.east\.podCidrs is absent in the file/),
  );
  const may = (...what) =>
    east.kubectl(["auth", "can-i", "--as=system:serviceaccount:kube-system:outboard-pod-cidrs", ...what]);
  expect(await may("patch", "nodes")).toBe("yes\n");

  editFile((first) => {
    first.nodeCache = {};
  });
  expect((await deployed.cli("connect", "--cluster", "east")).code).toBe(0);
});

test("connect overwrites and prunes only what is ours", async () => {
  const crd = "crd/clustercidrs.networking.x-k8s.io";
  const { metadata, spec, apiVersion, kind } = JSON.parse(await east.kubectl(["get", crd, "-o", "json"]));
  spec.names.shortNames = ["theirs"];
  spec.versions[0].additionalPrinterColumns = undefined;
  await east.kubectl(["delete", crd]);
  await east.kubectl(
    ["create", "-f", "-"],
    JSON.stringify({ apiVersion, kind, metadata: { name: metadata.name }, spec }),
  );
  await east.kubectl(["create", "clusterrole", "copy-of-outboard", "--verb=get", "--resource=nodes"]);
  await east.kubectl(["label", "clusterrole", "copy-of-outboard", "outboard.dev/access=true"]);
  const generation = () => east.kubectl(["get", crd, "-o", "jsonpath={.metadata.generation}"]);

  expect((await deployed.cli("connect", "--cluster", "east")).stdout).toContain("someone else installed the CRD");
  expect([await generation(), await east.kubectl(["get", "clusterrole", "copy-of-outboard", "-o", "name"])]).toEqual([
    "1",
    expect.stringContaining("copy-of-outboard"),
  ]);
  expect((await deployed.cli("connect", "--cluster", "east", "--replace-crds")).code).toBe(0);
  expect(await generation()).toBe("2");
});

test.each([
  ["the login has expired", () => ({ user: { token: "expired" } }), /with your kubeconfig: .*401/],
  [
    "the login cannot be renewed",
    () => ({ user: { exec: { apiVersion: "client.authentication.k8s.io/v1beta1", command: "false" } } }),
    /from a deployed function/,
  ],
  ["the VPN is down", () => ({ server: "https://127.0.0.1:1" }), /the watcher is watching it[\s\S]+ECONNREFUSED/],
])("a live cluster cannot be declared gone while %s", async (_, change, seen) => {
  editFile((_, second) => {
    second.kubeconfig = kubeconfigOf(west, change());
  });
  expect(await gone()).toMatchObject(refusal(seen));
  expect(await claimed()).toEqual(["e", "w"]);
});

test("nor with a file that no longer has it, nor when no function can be asked", async () => {
  editFile((_, __, config) => config.clusters.pop());
  expect(await gone()).toMatchObject(refusal(/still answers/));
  const clusters = deployed.stack.functions.get("clusters");
  const { invoke } = clusters;
  clusters.invoke = () => Promise.reject(new Error("broken"));
  expect(await gone()).toMatchObject(refusal(/has to know the deployed configuration/));
  expect(await deployed.cli("pause", "--controller", "podCidrs")).toMatchObject({ code: 0 });
  clusters.invoke = invoke;
  expect((await deployed.cli("resume")).code).toBe(0);
  expect(await claimed()).toEqual(["e", "w"]);
});

test("disconnect stops at a proxy's 404, and lifts only the finalizers that we set", async () => {
  const pool = (name, ipv4, finalizers) =>
    JSON.stringify({
      ...CLUSTER_CIDRS,
      plural: undefined,
      metadata: { name, finalizers },
      spec: { ipv4, perNodeHostBits: 8 },
    });
  await east.kubectl(
    ["create", "-f", "-"],
    pool("ours", "10.1.0.0/16") + pool("theirs", "10.2.0.0/16", [POOL_FINALIZER]),
  );
  const finalizers = async () => (await east.kube.list(CLUSTER_CIDRS)).map(({ metadata }) => metadata.finalizers);
  await expect.poll(finalizers).toEqual([[POOL_FINALIZER], [POOL_FINALIZER]]);

  editFile((first) => {
    first.kubeconfig = kubeconfigOf(east, { server: east.proxy.url });
  });
  const leave = () => deployed.cli("disconnect", "--cluster", "east", "--yes");
  east.proxy.fault = ({ path }) => (path.endsWith("/clustercidrs") ? { status: 404, body: "no route" } : undefined);
  expect(await leave()).toMatchObject(refusal(/404 no route/));
  east.proxy.fault = undefined;
  expect((await leave()).code).toBe(0);
  expect(await finalizers()).toEqual([undefined, [POOL_FINALIZER]]);
});

test("once a cluster is declared gone, warm functions leave it alone even if it comes back", async () => {
  await west.stop();
  await expect
    .poll(async () => (await deployed.table.get({ pk: "watcher", sk: "lease" })).clusters.west.state)
    .not.toBe("watched");
  const { code, stdout, stderr } = await gone();
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/Nothing of it answers[\s\S]+wait until running functions know[\s\S]+release 1 claim/);
  expect(await claimed()).toEqual(["e"]);
  await west.start();
  await addNode(west, "revenant");
  await expect
    .poll(async () => (await deployed.table.get({ pk: "watcher", sk: "lease" })).clusters.west.state)
    .toBe("disconnected");
  await deployed.sweep();
  expect([await cidrsOf(west, "revenant"), await claimed()]).toEqual([undefined, ["e"]]);
});

test("functions reach a cluster at another address, whose certificate has another issuer", async () => {
  await world.reset();
  const front = await new ApiProxy(
    new URL(east.url).port,
    west.ca,
    readFileSync(west.keyFile, "utf8"),
    east.ca,
  ).start();
  onTestFinished(() => front.stop());
  deployed = await world.deploy({ clusters: [{ name: "east", server: front.url, serverCa: west.caFile, podCidrs }] });
  expect(await join(east, "fronted")).toEqual(["10.0.0.0/24"]);
  writeFileSync(deployed.file, readFileSync(deployed.file, "utf8").replace(west.caFile, west.keyFile));
  expect(await deployed.cli("status")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("holds no PEM certificate"),
  });
});
