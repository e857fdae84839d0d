// Tokens renew themselves, whatever else the functions may or may not do.
import { expect, test } from "vitest";
import { outlastRenewals } from "../../cli/tokens.ts";
import { gate, kubeStatus } from "../../infra/testing/simulation/index.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { claimsOf } from "../../shared/fleet/token.ts";
import { timestamp } from "../../shared/time.ts";
import { inline } from "../support/inline.ts";

const DAY = 86_400_000;
const idle = () => ({ reconcile() {} });
const isRequest = ({ path }) => path.endsWith("/token");
const renewals = (cluster, caller) => cluster.calls.filter((call) => isRequest(call) && call.caller === caller);
const stored = (cluster = "east") => new Credentials("outboard").readAll(cluster);

async function pass(sim, days, step = days) {
  for (let day = 0; day < days; day += step) {
    sim.skip(step * DAY);
    await sim.sweep();
  }
}

test("tokens survive 90 days of a pause and of a dry run, and none outlasts the deployment by over 30", async () => {
  const { sim, east, west, add, ready } = await inline(idle, { clusters: { east: {}, west: { dryRun: true } } });
  const began = sim.now;
  await sim.pause({ cluster: "east" });
  await pass(sim, 90, 9);
  for (const cluster of [east, west]) {
    // Functions run on every ninth day here, and the first of those after a third of 30 days is the eighteenth.
    for (const caller of ["clusters", "inline", "watcher"])
      expect(new Set(renewals(cluster, caller).map(({ at }) => Math.round((at - began) / DAY)))).toEqual(
        new Set([18, 36, 54, 72, 90]),
      );
    expect(cluster.calls.filter(({ status }) => status === 401)).toEqual([]);
    for (const { authorization } of Object.values((await stored(cluster.name)).proofs))
      expect(claimsOf(authorization).expiresAt - sim.now).toBeLessThan(30 * DAY);
  }
  await sim.resume({ cluster: "east" });
  await sim.settle();
  await add("late");
  await sim.until(() => ready("late"), 5000);
  expect([sim.problems, sim.metric("TokenExpiring")]).toEqual([[], []]);
});

test("renewal goes by the lifetime that the server grants, also for a controller that sweeps no single cluster", async () => {
  const clusters = Object.fromEntries(Array.from({ length: 22 }, (_, i) => [`c${i}`, {}]));
  const { sim, c21 } = await inline(() => ({ for: undefined, crds: [], async sweepFleet() {} }), { clusters });
  c21.tokens.maxSeconds = 86_400;
  await sim.connect("c21");
  sim.skip(0.4 * DAY);
  sim.tick();
  await sim.until(() => renewals(c21, "inline").length > 0);
  expect(renewals(sim.clusters.c0, "inline")).toEqual([]);
});

test("a renewal that fails raises an alarm in good time, and connect is the way back from a token that has run out", async () => {
  const { sim, east, add, ready } = await inline(idle);
  east.fault = (call) => (isRequest(call) ? kubeStatus(500, "InternalError") : undefined);
  await pass(sim, 19);
  expect(sim.metric("TokenExpiring")).toEqual([]);
  await pass(sim, 2);
  expect(sim.metric("TokenExpiring", { Cluster: "east" }).length).toBeGreaterThan(0);
  await pass(sim, 10);
  expect((await sim.drive(sim.functions.get("inline").invoke({ probe: "east", rights: [] }))).result).toMatchObject({
    state: "unreachable",
    reason: expect.stringMatching(/^its token ran out at 2030-01-31T.*; run outboard connect$/),
  });
  await add("waiting");
  await sim.connect("east");
  await sim.until(() => ready("waiting"));
});

test("the tokens of version 0.2 go on working, and ask for nothing that they have no right to", async () => {
  const { sim, east, add, ready } = await inline(idle, { config: { tokenLifetime: "90d" } });
  const { credential, proofs } = await stored();
  const lifetime = { tokenSeconds: undefined, issuedAt: timestamp(), expiresAt: timestamp(sim.now + 90 * DAY) };
  await new Credentials("outboard").write("east", { ...credential, ...lifetime }, proofs);
  await pass(sim, 59);
  await add("served");
  await sim.until(() => ready("served"));
  expect([east.calls.filter(isRequest), sim.metric("TokenExpiring")]).toEqual([[], []]);
  await pass(sim, 2);
  expect(sim.metric("TokenExpiring").length).toBeGreaterThan(0);
});

test("a renewal that lands after connect has stored new tokens does not leave a revoked one behind", async () => {
  const { sim } = await inline(idle);
  const [held, previous] = [gate(), await stored()];
  let isHeld = false;
  sim.intercept = async (call, forward) => {
    if (call.operation === "PutParameter" && call.environment?.name === "inline") {
      isHeld = true;
      await held.hold();
    }
    return forward(call);
  };
  sim.skip(11 * DAY);
  sim.tick();
  await sim.until(() => isHeld);
  await sim.run(2000);
  await sim.connect("east");
  const written = await stored();
  held.open();
  await sim.run(100);
  expect((await stored()).proofs).not.toEqual(written.proofs);
  await sim.drive(outlastRenewals({ credentials: new Credentials("outboard") }, "east", previous, written));
  expect((await stored()).proofs).toEqual(written.proofs);
});
