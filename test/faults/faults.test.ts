// The simulation runs the same loads and faults for far longer. This run shows that they hold on real servers too.
import { expect, test } from "vitest";
import { useWorld } from "../support/use-world.ts";
import { CLUSTERS } from "./plan.ts";
import { realRun } from "./real.ts";

const world = useWorld(CLUSTERS);
/** A killed invocation keeps its keys leased for a minute, which would double the run. */
const SHORT = { shares: { "worker killed": 0 }, shards: 1 };

test("a short fault run over every controller ends converged, with no violation", { timeout: 900_000 }, async () => {
  const { allocations, faults, chances } = await realRun(world, 1, 150, SHORT);
  expect(allocations).toBeGreaterThanOrEqual(150);
  expect(chances["No eviction past a budget: evictions under one"]).toBeGreaterThan(0);
  expect(faults).toMatchObject({ "table wiped": 1, "watcher killed": 1, "API server restarted": 1 });
});
