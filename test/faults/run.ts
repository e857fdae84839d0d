// One seeded fault run, on real servers or in the simulation: the loads run under faults, and then must converge.
import assert from "node:assert/strict";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/public.ts";
import { seeded } from "../../infra/testing/simulation/random.ts";
import { until } from "../../infra/testing/wait.ts";
import { eventually } from "../support/eventually.ts";
import { assertConverged } from "../support/ipam.ts";
import { Checker } from "./checker.ts";
import { balancers, plainNodes, slices } from "./churn.ts";
import { drains } from "./drain-load.ts";
import { drive } from "./drive.ts";
import { exports } from "./exports.ts";
import { Faults } from "./faults.ts";
import { instances } from "./instances.ts";
import { CLUSTERS, type Plan } from "./plan.ts";
import type { Platform } from "./real.ts";
import { widgets } from "./widgets.ts";

const BEFORE_SWEEP_MS = 5000;

const POOL = {
  apiVersion: CLUSTER_CIDRS.apiVersion,
  kind: CLUSTER_CIDRS.kind,
  metadata: { name: "overlapping" },
  spec: { ipv4: "10.0.128.0/17", perNodeHostBits: 5 },
};

/** Rejects on any violation, or if the clusters do not converge. `round` tells the runs on one platform apart. */
export async function faultRun(platform: Platform, plan: Plan, report = (_) => {}, round = `${plan.seed}`) {
  const clusters = CLUSTERS.map((name) => platform.clusters[name]);
  if (plan.pool) await platform.clusters.north.kube.patch(CLUSTER_CIDRS, POOL.metadata, POOL, { type: "apply" });
  const checker = await new Checker().watch(clusters, platform.orderOf);
  const faults = new Faults(platform, seeded(`${round}/faults`), plan);
  const stage = (name) => ({ platform, plan, checker, faults, random: seeded(`${round}/${name}`) });
  const loads = await loadsOf(stage, plan, clusters, round);

  try {
    if (!plan.sweeps) await comeToRest(platform);
    faults.start();
    await drive({ ...stage("upheavals"), report }, loads);
    report("the faults stop");
    if (checker.violations.length > 0) throw new Error("The run stopped there.");
    await faults.stop();
    platform.startWatcher();
    for (const load of loads) await load.windDown?.();
    for (let sweeps = 0; plan.sweeps && sweeps < 2; sweeps++) {
      // Drains and unknown instances are looked at on timers, which on busy cores leave no quiet moment. So rest is
      // demanded only after the clean-up.
      await platform.rest(400, BEFORE_SWEEP_MS);
      platform.tick();
    }
    const converged = async () => {
      await assertConverged(platform.table, "prod", clusters);
      for (const load of loads) await load.check?.();
    };
    await eventually(converged, { timeoutMs: platform.patienceMs, everyMs: platform.patienceMs / 400 });
    report("converged");
    for (const load of loads) await load.cleanUp?.();
    assert.ok(await platform.rest(400, platform.patienceMs), "the functions never came to rest");
    checker.stop();
    assert.deepEqual([...checker.violations, ...problemsOf(platform.results)], []);
    if (!plan.sweeps) checker.chance("Converges with no sweep: allocations in such seeds", checker.allocations);
    return { allocations: checker.allocations, faults: faults.counts, chances: checker.chances };
  } catch (error) {
    const withheld = plan.sweeps ? [] : [`Sweeps asked for and withheld: ${faults.counts["sweep withheld"] ?? 0}`];
    throw new Error([...checker.violations.slice(0, 5), error.message, ...withheld].join("\n"), { cause: error });
  } finally {
    checker.stop();
    for (const load of loads) await load.stop?.();
  }
}

async function loadsOf(stage, plan: Plan, clusters, round: string) {
  const [east, west, north] = clusters;
  const released = {
    west: (own) => plainNodes(own, west),
    north: (own) => plainNodes(own, north),
    ec2: (own) => instances(own, east),
    balancer: (own) => balancers(own, east, `balancer-${round}`),
    slices: (own) => slices(own, west, `slices-${round}`),
  };
  const all = {
    ...released,
    widgets: (own) => widgets(own, north, `widgets-${round}`),
    exports: (own) => exports(own, clusters, `exports-${round}`),
    drains: (own) => drains(own, west, `drains-${round}`),
  };
  const loads = [];
  for (const name of plan.loads ?? Object.keys(plan.upgrades && !plan.isSimulated ? released : all))
    loads.push(await all[name](stage(name)));
  return loads;
}

function problemsOf({ problems, logs }) {
  // Where the checker saw no overlap, the product may only have suspected one in a cluster that was down.
  const alarms = logs.filter(({ message, error }) => message === "CIDRs overlap" && !error.includes("cannot be asked"));
  return [...problems, ...alarms];
}

/** The sweeps that a start asks for are over, and every cluster is adopted. */
async function comeToRest({ table, rest, patienceMs }: Platform) {
  const isAdopted = async () =>
    Object.values((await table.get({ pk: "networks", sk: "prod" }))?.members ?? {}).filter(
      ({ state }) => state === "adopted",
    ).length === CLUSTERS.length;
  await until("every cluster is adopted", isAdopted);
  assert.ok(await rest(2500, patienceMs), "the first sweeps never ended");
}
