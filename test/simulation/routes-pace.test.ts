import { expect, test } from "vitest";
import { runtimeMetrics } from "../../shared/telemetry/catalog.ts";
import { addNode, names } from "../support/ipam.ts";
import { ec2Of } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const [CLUSTERS, NODES_EACH] = [names("c", 30), 5];
const world = useSimulation(CLUSTERS);

test("work that has to make room for other clusters wastes none of EC2's rate", async () => {
  const ec2 = ec2Of(world.sim);
  const clusters = CLUSTERS.map((name, i) => {
    const table = `rtb-${String(i).padStart(17, "0")}`;
    ec2.tables.set(table, { tags: {}, routes: new Map() });
    return { name, podCidrs: { clusterCidrs: `10.${i}.0.0/16` }, routes: { routeTableIds: [table] } };
  });
  const sim = await world.deploy({ clusters, concurrency: { routes: 2 } });
  await sim.run(60_000);

  const join = (cluster) =>
    ec2
      .launch({ count: NODES_EACH, check: false })
      .map(({ id, providerId }) => addNode(world.clusters[cluster], id, { spec: { providerID: providerId } }));
  const { length } = await Promise.all(CLUSTERS.flatMap(join));
  const began = sim.now;
  const routed = () => [...ec2.tables.values()].reduce((sum, { routes }) => sum + routes.size, 0);
  await poll(routed, { timeout: 900_000 }).toBe(length);

  // The first 40 go at once, and then four a second.
  const atEc2sPace = (length - 40) / 4;
  expect((sim.now - began) / 1000).toBeGreaterThan(atEc2sPace - 1);
  expect((sim.now - began) / 1000).toBeLessThan(1.5 * atEc2sPace);
  expect(sim.samples.some(({ name }) => name === runtimeMetrics.yielded.name)).toBe(true);
});
