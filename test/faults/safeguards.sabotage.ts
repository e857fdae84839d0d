// npm run sabotage. Each check of the fault run can fail: with a safeguard cut out of the product, a simulated run
// reports what that guards against. To be quick, each runs only the loads that matter.

import { expect, test } from "vitest";
import { profileIn } from "../../shared/fleet/description.ts";
import { allow } from "../../shared/kube/rbac.ts";
import { PODS } from "../support/ec2-pods.ts";
import { CUTS } from "./cuts.ts";
import { simulatedRun } from "./simulated.ts";

const SEEDS = 5;
const CHURN = { loads: ["west", "north"], restMs: 0, prefix: 16, routed: false };

/** RBAC is a second safeguard of the budgets. */
function allowDeletes({ clusters, description }) {
  clusters.west.server.authorize("drain", [...profileIn(description, "west").rules.drain, allow(PODS, ["delete"])]);
}

/** By safeguard: what the run must report without it, and what it changes in the plan. */
const CASES = {
  "the write condition": [/overlaps/, CHURN],
  // In a small range, a block has its next holder by the time a late patch lands.
  "the patch's fence": [
    /overlaps/,
    { ...CHURN, prefix: 21, population: 8, shares: { "Kubernetes write landed late": 0.4 } },
  ],
  "the adoption gate": [/overlaps/, CHURN],
  "the wake-up after a release": [
    /Nodes without a CIDR/,
    { ...CHURN, sweeps: false, prefix: 20, tight: true, population: 16, allocations: 60 },
  ],
  "the grace period": [/wrongly deleted/, { loads: ["west", "ec2"], routed: false }],
  "the proof that the instance was ever here": [/wrongly deleted/, { loads: ["west", "ec2"], routed: false }],
  "the check of a route's range": [/foreign route/, { loads: ["west", "ec2"], routed: true }],
  "the lease": [/two reconciles of .* ran at once/, { loads: ["west", "widgets"], wipes: false }],
  "the check of a slice's manager": [/foreign slice/, { loads: ["west", "exports"] }],
  "the eviction API": [/evicted past its budget/, { loads: ["west", "drains"], beforeStart: allowDeletes }],
  "the time of an event": [/drained without cause/, { loads: ["west", "drains"] }],
};

test.each(Object.entries(CASES))("without %s, a fault run fails", async (safeguard, [report, changes]) => {
  const plan = { sweeps: true, pool: false, tight: false, upgrades: false, shards: 1, ...changes };
  let failure;
  for (let seed = 1; seed <= SEEDS && !failure; seed++)
    failure = await simulatedRun(seed, 500, { ...plan, cuts: CUTS[safeguard] }).then(
      () => undefined,
      ({ cause }) => cause,
    );
  expect(failure?.message).toMatch(report);
});
