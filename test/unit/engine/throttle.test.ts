import { describe, expect, test } from "vitest";
import { isRunaway, nextLoop, runawayError } from "../../../shared/engine/runaway.ts";
import { delayFor, isCovered } from "../../../shared/engine/throttle.ts";

const NOW = 1_000_000;
const taskOf = (fields = {}) => ({ key: { kind: "Widget", name: "a" }, tokens: [], causes: ["other"], ...fields });

describe("a runaway", () => {
  /** Twenty reconciles, each woken by the write of the one before unless `step` says otherwise. */
  function loopOf(step = () => ({})) {
    let loop;
    for (let i = 1; i <= 20; i++) {
      const { causes = [`v${i - 1}`], ...effects } = {
        wrote: [`v${i}`],
        fields: ["data.time"],
        inputs: ["owner"],
        ...step(i),
      };
      loop = nextLoop(loop, causes, effects, NOW + i);
    }
    return loop;
  }

  test.each([
    ["changes one field because of its own writes", undefined, true],
    ["enqueues itself and changes one field", () => ({ causes: ["self"] }), true],
    ["has a child whose status others write meanwhile", (i) => (i % 2 ? { causes: ["theirs"] } : {}), true],
    ["follows edits by others", (i) => ({ causes: [`edit${i}`] }), false],
    ["sees edits before their hints arrive", (i) => ({ inputs: [`edit${i}`] }), false],
    ["makes a new object in each step", (i) => ({ fields: [`the existence of child ${i}`] }), false],
    ["comes to rest now and then", (i) => (i % 6 ? {} : { wrote: [], fields: [] }), false],
  ])("is or is not a key that %s", (_, step, expected) => {
    expect(isRunaway(loopOf(step))).toBe(expected);
  });

  test("names the field, and is over once a reconcile leaves it alone", () => {
    expect(runawayError(loopOf()).message).toContain("data.time");
    expect(isRunaway(nextLoop(loopOf(), ["v20"], { wrote: ["s"], fields: ["status"], inputs: [] }, NOW))).toBe(false);
  });
});

const quiet = { hints: [NOW], writes: [] };
const bursting = { hints: [4, 3, 2, 1, 0].map((i) => NOW - 100 * i), writes: [] };
const runaway = { loop: { streak: 8, wrote: ["own"], at: NOW - 5000 } };

test.each([
  ["a lone change", {}, undefined, quiet, 0],
  ["one of many changes a second", {}, undefined, bursting, 1000],
  ["the message that stands for those", { rerun: true }, undefined, bursting, 0],
  ["a runaway's own write", { causes: ["own"] }, runaway, quiet, 15_000],
  ["someone else's change to a runaway", {}, runaway, quiet, 0],
  ["a runaway's timer", { causes: ["own"], tokens: ["t"] }, runaway, bursting, 0],
  ["a key that was enqueued", { causes: undefined }, runaway, bursting, 0],
])("the delay of %s", (_, task, state, activity, expected) => {
  expect(delayFor(taskOf(task), state, activity, NOW)).toBe(expected);
});

test.each([
  ["a message that is due in a second", {}, NOW + 1000, true],
  ["one that may be running already", {}, NOW, false],
  ["one that is due much later", {}, NOW + 15_000, false],
  ["one that lacks its tombstone", { key: { tombstone: {} } }, NOW + 1000, false],
  ["one that lacks its retry's token", { tokens: ["t"] }, NOW + 1000, false],
])("a hint that has to wait a second is or is not covered by %s", (_, task, rerun, expected) => {
  expect(isCovered(taskOf(task), rerun, 1000, NOW)).toBe(expected);
});
