import { readFileSync } from "node:fs";
import { CreateTagsCommand } from "@aws-sdk/client-ec2";
import pMap from "p-map";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/pools.ts";
import { until } from "../../infra/testing/wait.ts";
import { startEc2 } from "../support/ec2.ts";
import { addNode, cidrsOf, converged, join, reasonsOf, removeNode } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const example = parse(readFileSync("docs/examples/pools.outboard.yaml", "utf8"));
const clusters = example.clusters.map(({ kubeconfig, ...cluster }) => cluster);
let ec2, deployed, east, west;

beforeAll(async () => {
  ec2 = await startEc2();
  // moto's first answer takes seconds.
  [deployed] = await Promise.all([world.deploy({ clusters }, { ec2: ec2.url }), ec2.launch()]);
  ({ east, west } = world.clusters);
});
afterAll(() => ec2?.close());

const poolNames = async () => (await east.kube.list(CLUSTER_CIDRS)).map(({ metadata }) => metadata.name);
const deletePool = (name) => east.kube.delete(CLUSTER_CIDRS, { name });

/** With `group`, the pool takes the Nodes whose label of that name has one of these values. */
async function addPool(name, { group = undefined, ...spec }) {
  const matchExpressions = [{ key: "group", operator: "In", values: [group].flat() }];
  const nodeSelector = group && { nodeSelectorTerms: [{ matchExpressions }] };
  await east.kube.create(CLUSTER_CIDRS, { metadata: { name }, spec: { perNodeHostBits: 8, nodeSelector, ...spec } });
}
describe("pools", () => {
  // Every test thereby shows that its pools go with their last Node, and that nothing stays taken.
  afterEach(async () => {
    east.proxy.fault = undefined;
    await pMap(await poolNames(), deletePool);
    await east.kube.request({ method: "DELETE", path: "/api/v1/nodes" });
    await until("the pools are gone", async () => (await poolNames()).length === 0, { timeoutMs: 60_000 });
    await converged(deployed.table, "@east", [east]);
  });

  test("a cluster whose range is full is rescued by kubectl apply of a pool", async () => {
    await Promise.all([join(east, "first"), join(east, "second")]);
    await addNode(east, "third");
    await expect.poll(() => reasonsOf(east, "third")).toContain("CIDRNotAvailable");
    expect((await east.events("third"))[0].source.component).toBe("multiCIDRRangeAllocator");
    const alarming = () => deployed.metric("RangeNearlyFull", { Range: "@east 10.244.0.0/23" });
    await deployed.sweep();
    expect(alarming()).toContain(100);

    await east.kubectl(["apply", "-f", "docs/examples/pools.yaml"]);
    await expect.poll(() => cidrsOf(east, "third")).toEqual(["10.245.0.0/24"]);
    const labels = { "node.kubernetes.io/instance-type": "p5.48xlarge" };
    expect(await join(east, "gpu-0", { labels })).toEqual(["10.246.0.0/27", "fd00:20::/123"]);

    const { stdout } = await deployed.cli("cidrs");
    expect(stdout).toMatch(/@east +10\.244\.0\.0\/23 +- +2 of 2 \/24s/);
    expect(stdout).toMatch(/@east +10\.245\.0\.0\/16 +overflow +1 of 256 \/24s/);
    expect(stdout).toMatch(/10\.246\.0\.0\/27,fd00:20::\/123 +east +gpu-0 +gpu/);
    await deployed.idle();
    deployed.samples = [];
    await deployed.sweep();
    expect(deployed.metric("FullestRangeUsage")).toEqual(expect.arrayContaining([0.39, 100]));
    expect(deployed.metric("RangeUsage", { Range: "@east 10.245.0.0/16 overflow" })).toEqual([]);
    expect([deployed.metric("RangeUsage", { Range: "@east 10.244.0.0/23" }), alarming()]).toEqual([[100], []]);
  });

  test("the CRD refuses malformed and changed pools, and one that it cannot judge gets an Event and harms no other", async () => {
    await expect(addPool("bad", {})).rejects.toThrow("give ipv4, ipv6 or both");
    await expect(addPool("bad", { ipv4: "fd00::/64" })).rejects.toThrow("must be an IPv4 CIDR");
    await expect(addPool("bad", { ipv6: "10.0.0.0/8" })).rejects.toThrow("must be an IPv6 CIDR");
    await addPool("tiny", { ipv4: "10.9.0.0/28" });
    const change = east.kube.patch(CLUSTER_CIDRS, { name: "tiny" }, { spec: { perNodeHostBits: 4 } });
    await expect(change).rejects.toThrow("spec cannot be changed");
    await expect
      .poll(async () => (await east.events("tiny")).map(({ reason, message }) => `${reason}: ${message}`))
      .toEqual([
        expect.stringContaining("InvalidClusterCIDR: perNodeHostBits must be from 0 to 4 for 10.9.0.0/28. To fix"),
      ]);
    // This one begins in the cluster's service range.
    await addPool("good", { ipv4: "10.96.0.0/15" });
    expect(await join(east, "served")).toEqual(["10.97.0.0/24"]);
  });
});

describe("sizes from the cloud", () => {
  const tag = ({ id }, sizes) => {
    const Tags = Object.entries(sizes).map(([family, Value]) => ({ Key: `kubernetesNodeCIDRMask${family}`, Value }));
    return ec2.client.send(new CreateTagsCommand({ Resources: [id], Tags }));
  };
  const on = ({ providerId }) => ({ spec: { providerID: providerId } });

  test("tags give the sizes, the configuration the default, and each Node the lowest aligned block", async () => {
    const [plain, large, garbled, small] = await ec2.launch({ count: 4 });
    await tag(large, { IPV4: "23", IPV6: "60" });
    await tag(garbled, { IPV4: "large", IPV6: "129" });
    await tag(small, { IPV4: "28" });
    expect(await join(west, "plain", on(plain))).toEqual(["10.128.0.0/26", "fd00:10::/64"]);
    expect(await join(west, "large", on(large))).toEqual(["10.128.2.0/23", "fd00:10:0:10::/60"]);
    expect(await join(west, "garbled", on(garbled))).toEqual(["10.128.0.64/26", "fd00:10:0:1::/64"]);
    expect(await join(west, "small", on(small))).toEqual(["10.128.0.128/28", "fd00:10:0:2::/64"]);
    expect((await join(west, "metal", on({ providerId: "metal://rack-1" })))[0]).toBe("10.128.0.192/26");

    // Releasing a small block leaves its neighbours taken.
    await removeNode(west, "small");
    expect(await converged(deployed.table, "@west", [west])).toBe(4);
  });
});
