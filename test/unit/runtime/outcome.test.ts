import { expect, test } from "vitest";
import { again, failed, MAX_ATTEMPTS, MAX_WAITS, nextStep } from "../../../shared/controller/outcome.ts";
import { Waiting } from "../../../shared/errors.ts";
import { mergeHints } from "../../../shared/runtime/work.ts";

function chain(outcome) {
  const steps = [nextStep(outcome, { attempt: 0, waits: 0 })];
  while (steps.at(-1).do === "requeue" && steps.length < 1000) steps.push(nextStep(outcome, steps.at(-1)));
  return steps;
}

test("failures back off with jitter, and end in the dead-letter queue", () => {
  const steps = chain(failed(new Error("no")));
  expect([steps.length, steps.at(-1).do]).toEqual([MAX_ATTEMPTS, "dead-letter"]);
  for (const [i, { delaySeconds }] of steps.slice(0, -1).entries()) {
    expect(delaySeconds).toBeGreaterThanOrEqual(Math.min(120, 2 ** i) / 2);
    expect(delaySeconds).toBeLessThanOrEqual(Math.min(120, 2 ** i));
  }
  expect(chain(failed(new Error("no")))).not.toEqual(steps);
});

test.each([failed(new Waiting("down")), again(5)])("waiting is never dead-lettered, and its loop ends", (outcome) => {
  const steps = chain(outcome);
  expect([steps.length, steps.at(-1).do, steps.at(-2).attempt]).toEqual([MAX_WAITS + 1, "give up", 0]);
});

test("repeats of a key merge, and keep a version only if they agree on it", () => {
  const hint = (attempt, ...keys) => ({
    kind: "Node",
    attempt,
    keys: keys.map(([name, version]) => ({ name, version })),
  });
  expect(mergeHints([hint(0, "a1", "b1"), hint(3, "a1", "b2")])).toEqual([
    { key: { kind: "Node", name: "a", version: "1" }, attempt: 3, waits: 0 },
    { key: { kind: "Node", name: "b", version: undefined }, attempt: 3, waits: 0 },
  ]);
});
