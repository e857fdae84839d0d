import * as fc from "fast-check";
import { expect, test } from "vitest";
import { DEAD_LETTER_EVERY_MS, MAX_ATTEMPTS, MAX_WAITS, mergeHints, planNext } from "../../../shared/engine/retry.ts";
import { Waiting } from "../../../shared/errors.ts";
import { again, done, failed } from "../../../shared/sdk/outcome.ts";

const key = { kind: "Node", name: "a" };
const fresh = (outcome) => ({ key, outcome, attempt: 0, waits: 0, tokens: [] });
const [failure, waiting] = [failed(new Error("no")), failed(new Waiting("down"))];

/** Follows a key's own retries until they end. */
function chain(outcome, state = {}, now = 0, jitter = 0.3) {
  const steps = [];
  for (let result = fresh(outcome); steps.length < 1000; ) {
    const plan = planNext(result, state, now, `t${steps.length}`, jitter);
    const { pending } = plan.state;
    steps.push({ ...plan, now, seconds: pending && (pending.due - now) / 1000 });
    if (plan.do !== "requeue") break;
    [state, now, result] = [plan.state, pending.due, { ...result, ...pending, tokens: [pending.token] }];
  }
  return steps;
}

test("failures back off with jitter, and end in the dead-letter queue", () => {
  const steps = chain(failure);
  expect([steps.length, steps.at(-1).do]).toEqual([MAX_ATTEMPTS, "dead-letter"]);
  for (const [i, { seconds }] of steps.slice(0, -1).entries()) {
    expect(seconds).toBeGreaterThanOrEqual(Math.min(120, 2 ** i) / 2);
    expect(seconds).toBeLessThanOrEqual(Math.min(120, 2 ** i));
  }
  expect(chain(failure, {}, 0, 0.9)).not.toEqual(steps);
});

test("a key that stays stuck is dead-lettered once a day, and afresh once it has been well", () => {
  const { state, now } = chain(failure).at(-1);
  expect(chain(failure, state, now).at(-1).do).toBe("give up");
  expect(chain(failure, state, now + DEAD_LETTER_EVERY_MS).at(-1).do).toBe("dead-letter");
  expect(chain(failure, planNext(fresh(done), state, now, "t", 0).state, now).at(-1).do).toBe("dead-letter");
});

test.each([waiting, again(5)])("waiting is never dead-lettered, and its loop ends", (outcome) => {
  const steps = chain(outcome);
  expect([steps.length, steps.at(-1).do, steps.at(-2).state.pending.attempt]).toEqual([MAX_WAITS + 1, "give up", 0]);
});

test("a slow timer goes on for good, and a sooner wish replaces a later one", () => {
  expect(chain(again(3600))).toHaveLength(1000);
  const { state } = planNext(fresh(again(3600)), {}, 0, "slow", 0);
  expect(planNext(fresh(again(7200)), state, 0, "slower", 0).do).toBe("nothing");
  expect(planNext(fresh(again(20)), state, 0, "soon", 0).state.pending).toMatchObject({ token: "soon", due: 20_000 });
  expect(planNext(fresh(failure), state, 0, "retry", 0).state.pending).toMatchObject({ token: "retry", due: 1000 });
});

test("however often a stuck key is hinted, no hint adds a retry while one is on its way", () => {
  const gaps = fc.array(fc.integer({ min: 0, max: 30_000 }), { minLength: 20, maxLength: 60 });
  const property = fc.property(gaps, fc.constantFrom(failure, waiting), (waits, outcome) => {
    let [state, now, queue] = [{}, 0, []];
    const run = (result, at) => {
      const plan = planNext(result, state, at, `t${at}-${Math.random()}`, 0.5);
      state = plan.state;
      if (plan.do === "requeue") queue.push(state.pending);
      expect(queue.length).toBeLessThanOrEqual(1);
    };
    for (const wait of waits) {
      now += wait;
      while (queue[0]?.due <= now) {
        const due = queue.shift();
        run({ ...fresh(outcome), ...due, tokens: [due.token] }, due.due);
      }
      run(fresh(outcome), now);
    }
  });
  return fc.assert(property, { seed: 7 });
});

test("repeats of a key merge, and keep a version only if they agree on it", () => {
  const hint = (attempt, ...keys) => ({
    kind: "Node",
    attempt,
    keys: keys.map(([name, version]) => ({ name, version })),
  });
  expect(mergeHints([hint(0, "a1", "b1"), hint(3, "a1", "b2")])).toEqual([
    { key: { kind: "Node", name: "a", version: "1" }, attempt: 3, waits: 0, tokens: [] },
    { key: { kind: "Node", name: "b", version: undefined }, attempt: 3, waits: 0, tokens: [] },
  ]);
});

test("a short wait with a cause replaces a long one with a cause", () => {
  const cause = new Error("not yet");
  const { state } = planNext(fresh(again(3600, cause)), {}, 0, "slow", 0);
  expect(planNext(fresh(again(5, cause)), state, 0, "soon", 0).state.pending).toMatchObject({
    token: "soon",
    due: 5000,
  });
});

test("merged hints keep a tombstone, and have causes only if each of them has", () => {
  const merged = (...keys) => mergeHints([{ kind: "Node", keys: keys.map((each) => ({ name: "a", ...each })) }])[0];
  expect(merged({ tombstone: { ip: "1" } }, {}).key.tombstone).toEqual({ ip: "1" });
  expect(merged({ causes: ["1"] }, { causes: ["2"] }).causes).toEqual(["1", "2"]);
  expect([merged({ causes: ["1"] }, {}).causes, merged({}, { causes: ["1"] }).causes]).toEqual([undefined, undefined]);
});
