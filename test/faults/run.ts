// One seeded fault run. The seed fixes every choice, but not the interleaving, so a failure may take a few tries to repeat.
import assert from "node:assert/strict";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/pools.ts";
import type { World } from "../../infra/testing/world.ts";
import { pause } from "../../shared/time.ts";
import type { TestEc2 } from "../support/ec2.ts";
import { assertConverged } from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { wipeTable } from "../support/table.ts";
import { Checker } from "./checker.ts";
import { balancers, ec2Nodes, plainNodes, slices } from "./churn.ts";
import { Faults } from "./faults.ts";
import { newRouteTable } from "./route-table.ts";

export const CLUSTERS = ["east", "west", "north"];
const SWEEP_EVERY_MS = 15_000;
/** This only ends a run that is stuck. */
const NO_PROGRESS_MS = 200_000;

/**
 * North uses another mask in the range. Odd seeds route east's Nodes, every fourth has north allocate from a pool
 * that overlaps the range, and every fifth has a range that the clusters can outgrow.
 */
function configFor(seed: number, routeTable) {
  const clusterCidrs = [seed % 5 === 0 ? "10.0.0.0/16" : "10.0.0.0/15", "fd00::/48"];
  const podCidrs = (nodeMaskSizeIPv4) => ({ network: "prod", clusterCidrs, nodeMaskSizeIPv4 });
  const routes = routeTable && { routeTableIds: [routeTable.id] };
  return {
    concurrency: { clusters: 2, cloudNodes: 2, routes: 2, nodeCache: 2, balancer: 2, multiClusterService: 2 },
    clusters: [
      {
        name: "east",
        podCidrs: podCidrs(24),
        cloudNodes: { deleteGracePeriod: "1h" },
        routes,
        nodeCache: {},
        balancer: {},
      },
      { name: "west", podCidrs: podCidrs(24) },
      { name: "north", podCidrs: { ...podCidrs(26), pools: seed % 4 === 0 } },
    ],
    multiClusterService: { hub: "east", healthWindow: "1s" },
  };
}

const POOL = {
  apiVersion: CLUSTER_CIDRS.apiVersion,
  kind: CLUSTER_CIDRS.kind,
  metadata: { name: "overlapping" },
  spec: { ipv4: "10.0.128.0/17", perNodeHostBits: 5 },
};

/** Rejects, naming the seed, on any violation or if two sweeps do not bring convergence. */
export async function faultRun(world: World, ec2: TestEc2, seed: number, allocations: number) {
  const clusters = CLUSTERS.map((name) => world.clusters[name]);
  const [east, west, north] = clusters;
  const routeTable = seed % 2 === 1 ? await newRouteTable(ec2) : undefined;
  const deployed = await world.deploy(configFor(seed, routeTable), { ec2: ec2.url });
  if (deployed.config.clusters[2].podCidrs.pools)
    await north.kube.patch(CLUSTER_CIDRS, POOL.metadata, POOL, { type: "apply" });
  const population = Math.min(190, Math.ceil(allocations / 8));
  const checker = await new Checker().watch(clusters);
  const faults = new Faults(seeded(`${seed}/faults`));
  const stage = (name) => ({ world, deployed, ec2, checker, faults, random: seeded(`${seed}/${name}`) });
  const loads = [
    plainNodes(stage("west"), west, { population }),
    plainNodes(stage("north"), north, { population }),
    ec2Nodes(stage("ec2"), east, routeTable),
    await balancers(stage("balancer"), east, `balancer-${seed}`),
    await slices(stage("slices"), west, `slices-${seed}`),
  ];

  try {
    faults.start(deployed, clusters);
    await churn(stage("upheavals"), loads, allocations);
    await faults.stop();
    await faults.startWatcher();
    for (const load of loads) await load.windDown?.();
    await afterTwoSweeps(deployed, async () => {
      await assertConverged(deployed.table, "prod", clusters);
      for (const load of loads) await load.check?.();
    });
    assert.deepEqual([...checker.violations, ...deployed.problems], []);
    for (const load of loads) await load.cleanUp?.();
    await deployed.idle();
    return { allocations: checker.allocations, faults: faults.counts };
  } catch (error) {
    throw new Error(`seed ${seed} failed (npm run soak -- --seed ${seed}): ${checker.violations}\n${error.message}`, {
      cause: error,
    });
  } finally {
    checker.stop();
  }
}

async function churn({ world, deployed, checker, faults, random }, loads, allocations: number) {
  let progress = { allocations: 0, at: Date.now() };
  const steps = new Map(loads.map((load) => [load, Promise.resolve()]));
  const down = new Set();
  const upheavals = [
    async () => {
      faults.note("table wiped");
      await wipeTable(world);
      await Promise.all(steps.values());
      for (const load of loads) load.afterWipe?.();
    },
    () => faults.crashWatcher(),
    async () => {
      const cluster = world.clusters[random.pick(CLUSTERS)];
      faults.note("API server restarted");
      down.add(cluster);
      await Promise.all(steps.values());
      await cluster.stop();
      await cluster.start();
      down.delete(cluster);
    },
  ].map((act, i) => ({ act, at: allocations * (0.1 + 0.25 * i + 0.2 * random.next()) }));

  let failed = false;
  const goesOn = () =>
    !failed && checker.violations.length === 0 && (upheavals.length > 0 || checker.allocations < allocations);
  const repeat = async (step) => {
    try {
      while (goesOn()) await step();
    } catch (error) {
      failed = true;
      throw error;
    }
  };
  await Promise.all([
    ...loads.map((load) => repeat(() => steps.set(load, down.has(load.cluster) ? pause(100) : load.step()).get(load))),
    repeat(async () => {
      for (let waited = 0; waited < SWEEP_EVERY_MS && goesOn(); waited += 100) await pause(100);
      if (checker.allocations > progress.allocations) progress = { allocations: checker.allocations, at: Date.now() };
      assert.ok(Date.now() - progress.at < NO_PROGRESS_MS, `it is stuck after ${checker.allocations} allocations`);
      deployed.tick();
      world.clusters[random.pick(CLUSTERS)].proxy.cutWatches();
    }),
    repeat(async () => {
      await pause(100);
      if (!(checker.allocations >= upheavals[0]?.at)) return;
      await upheavals[0].act();
      upheavals.shift();
    }),
  ]);
}

/** Work that a sweep has put off, for a backoff or a lease, may finish later. No third sweep comes. */
async function afterTwoSweeps(deployed, check) {
  for (let sweeps = 0; sweeps < 2; sweeps++) {
    await deployed.idle();
    await deployed.sweep();
  }
  for (const deadline = Date.now() + 140_000; ; await pause(500)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}
