import { beforeAll, expect, test } from "vitest";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { addNode, addNodes, cidrsOf, converged, join, names } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
let deployed;
let east;
const lease = () => deployed.table.get(LEASE_KEY);

beforeAll(async () => {
  east = world.clusters.east;
  // More than a page, so that every list is paged.
  await addNodes(east, names("n", 260));
  deployed = await world.deploy({
    clusters: [{ name: "east", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/8" }, balancer: {} }],
  });
  await converged(deployed.table, "prod", [east]);
});

test("a missing CRD holds up no other kind", async () => {
  await east.kubectl(["delete", "crd", "balancers.balancer.x-k8s.io"]);
  await expect
    .poll(async () => (await lease()).clusters.east)
    .toEqual({ state: "degraded", reason: "Balancer is not installed" });
  await join(east, "beside-missing-crd");
});

test("watching resumes after the API server restarts", async () => {
  await east.stop();
  await expect.poll(async () => (await lease()).clusters.east.state).toBe("unreachable");
  await east.start();
  await addNode(east, "after-restart");
  await expect.poll(() => cidrsOf(east, "after-restart")).toHaveLength(1);
  expect(deployed.metric("WatchRelists").length).toBeGreaterThan(0);
});
