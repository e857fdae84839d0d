// The simulation runs the same loads and faults for far longer. This run shows that they hold on real servers too.
import { expect, test } from "vitest";
import { useWorld } from "../support/use-world.ts";
import { CLUSTERS } from "./plan.ts";
import { realRun } from "./real.ts";

const world = useWorld(CLUSTERS);

test("a short fault run over every controller ends converged, with no violation", { timeout: 900_000 }, async () => {
  const { allocations, faults, chances } = await realRun(world, 1, 400);
  expect(allocations).toBeGreaterThanOrEqual(400);
  expect(chances["No eviction past a budget: evictions under one"]).toBeGreaterThan(0);
  expect(faults).toMatchObject({ "table wiped": 1, "watcher killed": 1, "API server restarted": 1 });
});
