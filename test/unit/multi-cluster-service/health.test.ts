import * as fc from "fast-check";
import { expect, test } from "vitest";
import { nextHealth } from "../../../functions/service-sharing/health.ts";

/** Probes at ten-second steps: + answers, - is unreachable, m is mismatched and x is disconnected. */
function history(probes: string, endpointExpiry?: number) {
  const kinds = { "+": "answering", "-": "unreachable", m: "mismatched", x: "disconnected" };
  let health;
  return [...probes].map((probe, i) => {
    health = nextHealth(health, kinds[probe], i * 10_000, { healthWindow: 30, endpointExpiry });
    return health;
  });
}

const letters = (healths) => healths.map(({ state, expired }) => (expired ? "e" : state[0])).join("");

test.each([
  ["a short outage changes nothing", "+---+---+", "rrrrrrrrr"],
  ["each change takes a whole window", "+----++++", "rrrrnnnnr"],
  ["a relapse starts the window again", "----+++-++++", "rrrnnnnnnnnr"],
  ["failures of any kind add up", "+-m-m", "rrrrn"],
  ["a cluster that was never connected joins at once", "xx+", "ddr"],
  ["a member that loses its credential is unreachable", "+x+xxxxx++++", "rrrrrrnnnnnr"],
])("%s", (_, probes, states) => {
  expect(letters(history(probes))).toBe(states);
});

test.each([
  ["disconnected", true],
  ["unreachable", true],
  ["mismatched", true],
  ["answering", undefined],
])("after outboard disconnect, a probe that finds the cluster %s leaves removed as %s", (probe, removed) => {
  const before = { state: "disconnected", probe: "disconnected", since: 0, expired: false, removed: true };
  expect(nextHealth(before, probe, 1e6, { healthWindow: 30 }).removed).toBe(removed);
});

test("endpoints expire no sooner than the window allows, and return only with readiness", () => {
  expect(letters(history("------+-++++", 50))).toBe("rrrnneeeeeer");
  expect(letters(history("----", 1))).toBe("rrre");
});

test("removing the expiry brings the endpoints back", () => {
  const expired = history("----", 1).at(-1);
  expect(nextHealth(expired, "unreachable", 1e6, { healthWindow: 30 })).toMatchObject({
    state: "notReady",
    expired: false,
  });
});

test("without an expiry nothing expires (M11)", async () => {
  const probes = fc.string({
    unit: fc.constantFrom("+", "-", "-", "-", "m"),
    minLength: 1,
    maxLength: 40,
    size: "max",
  });
  await fc.assert(
    fc.property(probes, (text) => {
      expect(history(text).filter(({ expired }) => expired)).toEqual([]);
    }),
    { seed: 5 },
  );
});
