import { expect, test } from "vitest";
import { CUTS } from "../faults/cuts.ts";
import { simulatedRun } from "../faults/simulated.ts";

test("a seed with every load and upheaval passes, and gives the same trace twice", async () => {
  const run = () => simulatedRun(1, 60, { restMs: 1000 });
  const [first, second] = [await run(), await run()];
  expect(second).toEqual(first);
  expect(first.trace).toMatch(/^[0-9a-f]{32}$/);
  expect(first.faults).toMatchObject({ "table wiped": 1, "watcher killed": 1, "API server restarted": 1 });
});

test("a failure gives the command that repeats it, and the history of its object", async () => {
  const changes = { loads: ["west", "exports"], cuts: CUTS["the check of a slice's manager"] };
  const { message } = await simulatedRun(4, 100, changes).catch((error) => error);
  expect(message).toContain("seed 4 failed (npm run simulate -- --seed 4 --allocations 100): the foreign slice");
  expect(message).toMatch(/history of another-implementation:\n.* the driver ADDED .* serviceExports DELETED /s);
});
