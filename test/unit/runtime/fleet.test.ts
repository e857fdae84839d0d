// How work is divided in a large fleet.
import { expect, test } from "vitest";
import { planShards, SOCKETS_PER_SHARD, socketsFor } from "../../../infra/stack/shards.ts";
import { sweepDelays } from "../../../shared/engine/handler.ts";
import { concurrencyOf, shareOf } from "../../../shared/engine/share.ts";
import { fleetOf } from "../../support/fleet.ts";

test.each([1, 10, 100])(
  "each of %i clusters is in one shard, no shard is over its budget, and there are none to spare",
  (size) => {
    const config = fleetOf(size);
    const sockets = new Map(config.clusters.map((cluster) => [cluster.name, socketsFor(cluster, config)]));
    const sum = (names) => names.reduce((total, name) => total + sockets.get(name), 0);
    const shards = planShards(config);
    expect(shards.flat().sort()).toEqual([...sockets.keys()].sort());
    expect(Math.max(...shards.map(sum))).toBeLessThanOrEqual(SOCKETS_PER_SHARD);
    expect(shards).toHaveLength(Math.ceil(sum([...sockets.keys()]) / SOCKETS_PER_SHARD));
  },
);

test("with a fifth of any fleet at its share, invocations are left for the others", () => {
  for (let clusters = 2; clusters <= 300; clusters++) {
    const concurrency = concurrencyOf({ concurrency: {} }, "any", clusters);
    const share = shareOf(concurrency, clusters);
    expect(share).toBeGreaterThanOrEqual(2);
    expect(Math.ceil(clusters / 5) * share).toBeLessThanOrEqual(0.6 * concurrency);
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
  expect(sweepDelays(3, 300)).toEqual([0, 0, 0]);
});
