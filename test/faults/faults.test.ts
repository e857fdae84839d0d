import { expect, onTestFinished, test } from "vitest";
import { startEc2 } from "../support/ec2.ts";
import { useWorld } from "../support/use-world.ts";
import { CLUSTERS, faultRun } from "./run.ts";

const world = useWorld(CLUSTERS);

test("a short fault run over every controller ends converged, with no violation", { timeout: 900_000 }, async () => {
  const ec2 = await startEc2();
  onTestFinished(() => ec2.close());
  const { allocations, faults, chances } = await faultRun(world, ec2, 1, 400);
  expect(allocations).toBeGreaterThanOrEqual(400);
  expect(chances["No eviction past a budget: evictions under one"]).toBeGreaterThan(0);
  expect(faults).toMatchObject({ "table wiped": 1, "watcher killed": 1, "API server restarted": 1 });
});
