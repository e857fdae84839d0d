import { expect, test } from "vitest";
import { isRelieved, LEASE_MS, succeed } from "../../../shared/watcher/succession.ts";

const held = {
  holder: "old",
  revision: "r",
  expiresAt: LEASE_MS,
  retiresAt: 890_000,
  checkpoints: { s: "1" },
  clusters: {},
};
const candidate = { holder: "new", revision: "r", retiresAt: 0 };

test("a live holder with time left is left alone", () => {
  expect(succeed(held, candidate, LEASE_MS - 1)).toBeUndefined();
});

test("with a start every minute, a crashed holder is replaced within two minutes, from its checkpoints", () => {
  for (let phase = 0; phase < 60_000; phase += 1000) {
    const starts = [phase, phase + 60_000].map((now) => succeed(held, candidate, now));
    expect(starts.find(Boolean)).toMatchObject({ holder: "new", checkpoints: { s: "1" } });
  }
});

test("two starts fall before a holder retires, and either takes over", () => {
  expect(succeed({ ...held, expiresAt: Infinity }, candidate, held.retiresAt - 120_000)?.holder).toBe("new");
});

test("a new revision takes over at once, and trusts no checkpoint", () => {
  expect(succeed(held, { ...candidate, revision: "r2" }, 0)).toEqual(
    expect.objectContaining({ holder: "new", checkpoints: {} }),
  );
});

test("a predecessor stays until its successor has started on every cluster", () => {
  const lease = (...states) => ({ ...held, holder: "new", clusters: { ...states.map((state) => ({ state })) } });
  const leases = [lease(), lease("watched", "starting"), lease("watched", "unreachable")];
  expect(leases.map((each) => isRelieved([each], 0, held))).toEqual([false, false, true]);
});

test("after a deployment it stays until every new shard has started, since its clusters may be in any", () => {
  const next = { ...held, holder: "new", revision: "r2", clusters: { east: { state: "watched" } } };
  const others = [undefined, held, { ...next, clusters: {} }, next];
  expect(others.map((other) => isRelieved([next, other], 0, held))).toEqual([false, false, false, true]);
  expect(isRelieved([next], 3, held)).toBe(true);
});
