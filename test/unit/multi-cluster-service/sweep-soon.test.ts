import { expect, onTestFinished, test, vi } from "vitest";
import { sweepSoon } from "../../../functions/service-sharing/sweep-soon.ts";

/** The delays of the sweeps that are sent when every cluster asks for one, each from an invocation of its own. */
async function sweepsFor(size: number) {
  const [sent, stored] = [[], new Map()];
  const state = {
    get: async (key) => stored.get(key),
    update: async (key, change) => stored.set(key, change(stored.get(key))),
  };
  const fleet = {
    clusters: Array(size),
    state,
    once: (_, run) => run(),
    enqueue: async (_, delay) => sent.push(delay),
  };
  for (const delay of [0, 4]) for (let i = 0; i < size; i++) await sweepSoon(fleet, delay);
  return sent;
}

test("a large fleet's clusters share their sweeps, and none begins sooner than it was asked for", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: 1_000_008_000 });
  onTestFinished(() => void vi.useRealTimers());
  expect(await sweepsFor(2)).toEqual([0, 0, 4, 4]);
  expect(await sweepsFor(300)).toEqual([2, 12]);
});
