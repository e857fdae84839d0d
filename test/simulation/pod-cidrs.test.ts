import { expect, test } from "vitest";
import { AUDIT } from "../../functions/pod-cidrs/context.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import {
  addNode,
  alone,
  cidrsOf,
  converged,
  join,
  names,
  readLedger,
  reasonsOf,
  removeNode,
  together,
} from "../support/ipam.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"]);

test("a full range gives CIDRNotAvailable, takes no family alone, and serves a waiting peer when a block comes free", async () => {
  const { east, west } = world.clusters;
  const deployed = await world.deploy(together({ clusterCidrs: ["fd00::/56", "10.0.0.0/23"] }));
  expect(await join(east, "a")).toEqual(["fd00::/64", "10.0.0.0/24"]);
  await join(east, "b");
  await addNode(west, "waiting");
  await poll(() => west.events("waiting")).toMatchObject([
    {
      type: "Warning",
      reason: "CIDRNotAvailable",
      source: { component: "cidrAllocator" },
      message: expect.stringContaining(
        "Node waiting status is now: CIDRNotAvailable: 10.0.0.0/23 has no free /24. To fix",
      ),
    },
  ]);
  await deployed.sweep();
  expect((await readLedger(deployed.table, "prod")).claims).toHaveLength(2);
  expect([(await west.events("waiting")).length, await deployed.stuck("podCidrs", "west")]).toEqual([1, ["waiting"]]);
  expect(deployed.metric("RangeUsage", { Range: "prod 10.0.0.0/23" }).at(-1)).toBe(100);

  await removeNode(east, "a");
  await poll(async () => (await cidrsOf(west, "waiting"))?.[1]).toBe("10.0.0.0/24");
  await converged(deployed.table, "prod", [east, west]);
  await poll(() => deployed.stuck("podCidrs", "west")).toEqual([]);
  expect(deployed.total("CidrsReleased")).toBe(1);

  await Promise.all([removeNode(east, "b"), removeNode(west, "waiting")]);
  await addNode(east, "oversized", { cidrs: ["10.0.0.0/8"] });
  await converged(deployed.table, "prod", [east, west]);
  await addNode(west, "crowded-out");
  await poll(async () => (await west.events("crowded-out"))[0]?.message).toMatch(
    /10\.0\.0\.0\/8 of Node oversized in cluster east fills it\. To fix: .*delete Node oversized/,
  );
});

test("a freed block is not the next one out, even where the search would start", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  for (const name of names("n", 4)) await join(east, name);
  for (const name of ["n-2", "n-0"]) {
    await removeNode(east, name);
    await converged(deployed.table, "prod", [east]);
  }
  expect(await join(east, "next")).toEqual(["10.0.2.0/24"]);
  expect(await join(east, "last")).toEqual(["10.0.0.0/24"]);
});

test("a running cluster is adopted whole, and inherited overlaps are reported and released with care", async () => {
  const { east } = world.clusters;
  const inherited = { wide: "10.0.0.0/23", narrow: "10.0.1.64/26", outside: "192.168.7.0/24", service: "10.96.3.0/24" };
  for (const [name, cidr] of Object.entries(inherited)) await addNode(east, name, { cidrs: [cidr] });
  await addNode(east, "bare");
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  await converged(deployed.table, "prod", [east], { overlaps: [["10.0.0.0/23", "10.0.1.64/26"]] });
  expect(await cidrsOf(east, "bare")).toEqual(["10.0.2.0/24"]);
  await deployed.sweep();
  expect(deployed.metric("OverlappingCidrs", { Network: "prod" }).at(-1)).toBe(2);
  expect(await east.events("narrow")).toMatchObject([
    {
      type: "Warning",
      reason: "CIDROverlap",
      message: expect.stringContaining(
        "10.0.0.0/23 of Node wide in cluster east overlaps 10.0.1.64/26 of Node narrow in cluster east. To fix",
      ),
    },
  ]);
  expect(await reasonsOf(east, "service")).toEqual(["CIDROverlap"]);

  await removeNode(east, "wide");
  await converged(deployed.table, "prod", [east]);
  expect([await join(east, "c"), await join(east, "d")]).toEqual([["10.0.3.0/24"], ["10.0.0.0/24"]]);
  await addNode(east, "e");
  await poll(() => reasonsOf(east, "e")).toEqual(["CIDRNotAvailable"]);

  await addNode(east, "foreign", { cidrs: ["10.0.3.0/24"] });
  await poll(() => reasonsOf(east, "c")).toEqual(["CIDROverlap"]);
});

test("a request that fails raises no alarm over the claim of a Node that has gone, but a cluster that is down does", async () => {
  const { east, west } = world.clusters;
  await addNode(east, "stays", { cidrs: ["10.0.0.0/24"] });
  await addNode(west, "goes", { cidrs: ["10.0.0.0/24"] });
  const deployed = await world.deploy(together({ clusterCidrs: "10.0.0.0/16" }));
  await converged(deployed.table, "prod", [east, west], { overlaps: [["10.0.0.0/24", "10.0.0.0/24"]] });
  await deployed.idle(2000);
  deployed.deliver = (event, send) => event.detail.kind === AUDIT.kind && send();
  await removeNode(west, "goes");
  const reports = () => deployed.logs.filter(({ message }) => message === "CIDRs overlap").map(({ error }) => error);

  deployed.telemetry.logs = [];
  west.fault = ({ path }) => (path.endsWith("/nodes/goes") ? kubeStatus(500, "InternalError") : undefined);
  deployed.hint("podCidrs", "east", [AUDIT]);
  await poll(() => deployed.logs).toContainEqual(expect.objectContaining({ message: "failed; will retry" }));
  expect(reports()).toEqual([]);

  west.fault = () => kubeStatus(503, "ServiceUnavailable");
  await poll(reports).toContainEqual(expect.stringContaining("goes in cluster west (which cannot be asked now)"));
});

test("the range and the mask change on a live cluster", async () => {
  const { east } = world.clusters;
  await world.deploy(alone({ clusterCidrs: "10.0.1.0/24", nodeMaskSizeIPv4: 26 }));
  expect(await join(east, "small")).toEqual(["10.0.1.0/26"]);
  await world.deploy(alone({ clusterCidrs: "10.0.0.0/21", nodeMaskSizeIPv4: 23 }));
  expect(await join(east, "large")).toEqual(["10.0.2.0/23"]);
  const deployed = await world.deploy(alone({ clusterCidrs: ["10.0.0.0/22", "fd00::/100"], nodeMaskSizeIPv6: 121 }));
  expect(await join(east, "dual")).toEqual(["10.0.0.0/24", "fd00::/121"]);
  expect(await converged(deployed.table, "prod", [east])).toBe(3);
});

test("a claim outlives a terminating Node, failed patches, a proxy's 404 and an outage", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/16" }));
  const claimed = async () => (await readLedger(deployed.table, "prod")).claims.map(({ node }) => node).sort();
  await join(east, "leaving", { finalizers: ["example.com/hold"] });
  await removeNode(east, "leaving");
  east.fault = ({ method, path }) =>
    method === "PATCH" && path.endsWith("/refused") ? kubeStatus(500, "InternalError") : undefined;
  await addNode(east, "refused");
  await poll(() => reasonsOf(east, "refused")).toEqual(["CIDRAssignmentFailed"]);
  await deployed.sweep();
  expect(await claimed()).toEqual(["leaving", "refused"]);

  const { uid } = (await east.kube.get(NODES, { name: "leaving" })).metadata;
  for (const reply of [{ status: 404, body: "not found" }, { status: 200, body: {} }, "drop"]) {
    east.fault = ({ path }) => (path.includes("/nodes") ? reply : undefined);
    deployed.hint("podCidrs", "east", [{ kind: "Node", name: "leaving", uid }]);
    await deployed.sweep();
    expect(await claimed()).toEqual(["leaving", "refused"]);
  }
  expect(deployed.metric("SweepFailures", { Controller: "podCidrs" }).length).toBeGreaterThan(0);

  east.fault = undefined;
  await east.kube.patch(NODES, { name: "leaving" }, { metadata: { finalizers: null } });
  await deployed.sweep();
  await converged(deployed.table, "prod", [east]);
  expect(await cidrsOf(east, "refused")).toEqual(["10.0.1.0/24"]);
});

test("a cluster blocks its network until it is adopted, and after that not even when it is down", async () => {
  const { east, west } = world.clusters;
  await addNode(west, "old", { cidrs: ["10.0.0.0/24"] });
  west.fault = () => "drop";
  const deployed = await world.deploy(together({ clusterCidrs: "10.0.0.0/16" }));
  await addNode(east, "a");
  await poll(async () => (await readLedger(deployed.table, "prod")).network?.members.east?.state).toBe("adopted");
  await deployed.sweep();
  expect(await cidrsOf(east, "a")).toBeUndefined();
  expect(deployed.metric("BlockingItsNetwork", { Cluster: "west" })).toContain(1);
  await poll(async () => (await east.events("a"))[0]?.message).toContain("waits for the adoption of west");

  await pause(301_000);
  await deployed.sweep();
  expect(deployed.metric("LongestWaitForCidr", { Cluster: "east" }).at(-1)).toBeGreaterThan(300);

  west.fault = undefined;
  // Retries have backed off to two minutes by now.
  await poll(() => cidrsOf(east, "a"), { timeout: 150_000 }).toEqual(["10.0.1.0/24"]);
  west.fault = () => "drop";
  west.cutWatches();
  expect(await join(east, "b")).toEqual(["10.0.2.0/24"]);

  const without = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  expect(await join(east, "c")).toEqual(["10.0.3.0/24"]);
  await without.sweep();
  expect(without.metric("OrphanedClaims", { Cluster: "west" }).at(-1)).toBe(1);
  expect((await without.command("cidrs")).text).toContain("cluster west has left, and keeps 1 claim");
});
