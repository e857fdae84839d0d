// How work is divided in a large fleet.
import { expect, test } from "vitest";
import { planShards, SOCKETS_PER_SHARD, socketsFor } from "../../../infra/stack/shards.ts";
import { admitted, concurrencyOf, SWEEPS } from "../../../shared/engine/fairness.ts";
import { sweepDelays } from "../../../shared/engine/sweep.ts";
import { fleetOf } from "../../support/fleet.ts";

test.each([1, 10, 100])(
  "each of %i clusters is in one shard, no shard is over its budget, and there are none to spare",
  (size) => {
    const config = fleetOf(size);
    const sockets = new Map(config.clusters.map((cluster) => [cluster.name, socketsFor(cluster, config)]));
    const sum = (names) => names.reduce((total, name) => total + sockets.get(name), 0);
    const shards = planShards(config).scheduled.map(({ clusters }) => clusters);
    expect(shards.flat().sort()).toEqual([...sockets.keys()].sort());
    expect(Math.max(...shards.map(sum))).toBeLessThanOrEqual(SOCKETS_PER_SHARD);
    expect(shards).toHaveLength(Math.ceil(sum([...sockets.keys()]) / SOCKETS_PER_SHARD));
  },
);

test.each([
  ["a quiet mapping has five invocations, and one stays free", "aaaaaa", 120, 0, "aaaa"],
  ["a busy cluster gets more as Lambda adds them", "a".repeat(30), 120, 9, "a".repeat(20)],
  ["it stops short of the ceiling", "a".repeat(12), 10, 600, "a".repeat(8)],
  ["a newcomer takes the place of the busiest", "aaaab", 120, 0, "aaab"],
  ["clusters that all want more get the same", "aaaabbbb", 120, 0, "aabb"],
  ["of more clusters than slots, the first go on", "abcdef", 120, 0, "abcd"],
  ["sweeps make room for changes", "~~~~aaa", 120, 0, "aa~~"],
  ["two invocations still leave one slot", "ab", 2, 600, "a"],
])("slots: %s", (_, tenants, concurrency, busySeconds, expected) => {
  const slots = [...tenants].map((letter, i) => {
    return { holder: letter + i, tenant: letter === "~" ? SWEEPS : letter, since: i, busySince: 0 };
  });
  const holders = admitted(slots, concurrency, busySeconds * 1000);
  expect(
    holders
      .map(([letter]) => letter)
      .sort()
      .join(""),
  ).toBe(expected);
});

test("with a fifth of any fleet slow, each of those gets two slots", () => {
  for (let clusters = 2; clusters <= 300; clusters++) {
    const slow = Math.ceil(clusters / 5);
    const slots = Array.from({ length: 2 * slow }, (_, i) => ({
      holder: `${i}`,
      tenant: `${i % slow}`,
      since: i,
      busySince: 0,
    }));
    expect(admitted(slots, concurrencyOf({ concurrency: {} }, "any", clusters), 3600_000)).toHaveLength(2 * slow);
  }
});

test("a large fleet's sweeps are spread over the interval, and a small one's are not", () => {
  const delays = sweepDelays(300, 300);
  expect([delays[0], delays.at(-1)]).toEqual([0, 269]);
  expect(
    Math.max(
      ...Map.groupBy(delays, String)
        .values()
        .map(({ length }) => length),
    ),
  ).toBe(2);
  expect(sweepDelays(300, 3600).at(-1)).toBeLessThanOrEqual(900);
  expect(sweepDelays(100, 0).at(-1)).toBe(99);
  expect(sweepDelays(3, 300)).toEqual([0, 0, 0]);
  expect([sweepDelays(5, 300), sweepDelays(5, 0)]).toEqual([
    [0, 1, 2, 3, 4],
    [0, 0, 0, 1, 1],
  ]);
});
