// One seeded fault run. The seed fixes every choice, but not the interleaving, so a failure may take a few tries to repeat.
import assert from "node:assert/strict";
import { CLUSTER_CIDRS } from "../../functions/pod-cidrs/public.ts";
import { until, type World } from "../../infra/testing/index.ts";
import type { TestEc2 } from "../support/ec2.ts";
import { eventually } from "../support/eventually.ts";
import { assertConverged } from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { startPuppeteer, WIDGETS_FILE } from "../support/widgets.ts";
import { Checker } from "./checker.ts";
import { balancers, plainNodes, slices } from "./churn.ts";
import { DRAIN_SETTINGS, drains } from "./drain-load.ts";
import { drive } from "./drive.ts";
import { Ec2Model, REGION, ROUTE_TABLE } from "./ec2-model.ts";
import { exports } from "./exports.ts";
import { Faults } from "./faults.ts";
import { GRACE_SECONDS, instances } from "./instances.ts";
import { Upgrade } from "./upgrade.ts";
import { widgets } from "./widgets.ts";

export const CLUSTERS = ["east", "west", "north"];
/** For work that is put off: a dead invocation's lease, and then the longest backoff. */
const CONVERGING = { timeoutMs: 200_000, everyMs: 500 };
const BEFORE_SWEEP_MS = 20_000;
/** A killed invocation's messages return after this, instead of after six minutes. */
const REDELIVERY_SECONDS = 70;

/**
 * A stall holds up the Nodes in flight, so only a large population keeps the cores busy. The range grows with it,
 * so that a long run reuses blocks as often as a short one.
 */
function sizeOf(allocations: number) {
  const prefix = allocations < 5000 ? 16 : 15;
  // With the other loads' Nodes, these are a few more than that prefix has room for.
  return { prefix, population: Math.min(2 ** (24 - prefix) - 66, Math.ceil(allocations / 4)) };
}

function planOf(seed: number, allocations: number) {
  return {
    ...sizeOf(allocations),
    routed: seed % 2 === 1,
    /** The others lose no hint, and have to converge without any sweep. */
    sweeps: seed % 3 !== 0,
    pool: seed % 4 === 0,
    /** The clusters can outgrow this range. */
    tight: seed % 5 === 0,
    upgrades: seed % 6 === 2,
  };
}

/**
 * A real API server answers 410 by itself, once etcd is compacted or a burst has pushed a quiet watch's version out
 * of the watch cache. Only a sweep makes up for that, so a seed without sweeps runs without either.
 */
export function serverFlags(seed: number, allocations: number) {
  const flags = planOf(seed, allocations).sweeps ? {} : { "watch-cache": false, "etcd-compaction-interval": 0 };
  return Object.fromEntries(CLUSTERS.map((name) => [name, flags]));
}

/** All that a seed has which starts on the released version. North uses another mask in the range. */
function baseConfig(seed: number, { routed, pool, tight, prefix }) {
  const clusterCidrs = [`10.0.0.0/${tight ? prefix : prefix - 1}`, "fd00::/48"];
  const podCidrs = (nodeMaskSizeIPv4) => ({ network: "prod", clusterCidrs, nodeMaskSizeIPv4 });
  const onEc2 = {
    region: REGION,
    cloudNodes: { deleteGracePeriod: `${GRACE_SECONDS}s` },
    routes: routed ? { routeTableIds: [ROUTE_TABLE] } : undefined,
  };
  return {
    clusters: [
      { name: "east", podCidrs: podCidrs(24), ...onEc2, nodeCache: {}, balancer: {} },
      { name: "west", podCidrs: podCidrs(24) },
      { name: "north", podCidrs: { ...podCidrs(26), pools: pool } },
    ],
    multiClusterService: { hub: "east", members: ["east", "west", "north"], healthWindow: "1s" },
    watcher: { shards: 1 + ((seed % 7) % 3) },
  };
}

function configFor(seed: number, plan, puppeteer) {
  const config = baseConfig(seed, plan);
  if (plan.upgrades) return config;
  Object.assign(config.clusters[1], { drain: DRAIN_SETTINGS });
  Object.assign(config.clusters[2], { widgets: puppeteer.settings });
  const { members } = config.multiClusterService;
  return { ...config, serviceExports: { members, healthWindow: "1s" }, controllers: [WIDGETS_FILE] };
}

const POOL = {
  apiVersion: CLUSTER_CIDRS.apiVersion,
  kind: CLUSTER_CIDRS.kind,
  metadata: { name: "overlapping" },
  spec: { ipv4: "10.0.128.0/17", perNodeHostBits: 5 },
};

/** Rejects, naming the seed, on any violation or if the clusters do not converge. */
export async function faultRun(world: World, ec2: TestEc2, seed: number, allocations: number, report = (_) => {}) {
  const clusters = CLUSTERS.map((name) => world.clusters[name]);
  const [east, west, north] = clusters;
  const plan = planOf(seed, allocations);
  const [checker, puppeteer, upgrade] = [new Checker(), await startPuppeteer(), new Upgrade()];
  const model = new Ec2Model(checker);
  const deployed = await world.deploy(configFor(seed, plan, puppeteer), {
    ec2: ec2.url,
    intercept: model.intercept,
    connect: !plan.upgrades,
    async beforeStart(stack) {
      const Attributes = { VisibilityTimeout: String(REDELIVERY_SECONDS) };
      for (const queue of stack.queues.names.filter((name) => !/-(widgets|drain)$/.test(name)))
        await stack.queues.call(queue, "SetQueueAttributes", { Attributes });
      if (!plan.upgrades) return;
      const released = baseConfig(seed, plan);
      const proxied = released.clusters.map((each) => ({ ...each, server: world.clusters[each.name].proxy.url }));
      await upgrade.startReleased(world, stack, { ...released, clusters: proxied });
    },
  });
  if (plan.pool) await north.kube.patch(CLUSTER_CIDRS, POOL.metadata, POOL, { type: "apply" });
  await checker.watch(clusters);
  const faults = new Faults(seeded(`${seed}/faults`), 1, { losesHints: plan.sweeps });
  const stage = (name) => ({
    world,
    deployed,
    ec2,
    model,
    puppeteer,
    checker,
    faults,
    sweeps: plan.sweeps,
    random: seeded(`${seed}/${name}`),
  });
  const loads = [
    plainNodes(stage("west"), west, plan),
    plainNodes(stage("north"), north, plan),
    instances(stage("ec2"), east, plan),
    await balancers(stage("balancer"), east, `balancer-${seed}`),
    await slices(stage("slices"), west, `slices-${seed}`),
    ...(plan.upgrades ? [] : [await widgets(stage("widgets"), north, `widgets-${seed}`)]),
    ...(plan.upgrades ? [] : [await exports(stage("exports"), clusters, `exports-${seed}`)]),
    ...(plan.upgrades ? [] : [await drains(stage("drains"), west, `drains-${seed}`)]),
  ];
  const upgrading = async () => {
    faults.note("upgraded from 0.2");
    await upgrade.deploy(stage("upgrade"));
  };

  try {
    if (!plan.sweeps) await comeToRest(deployed);
    faults.start(deployed, clusters);
    await drive({ ...stage("upheavals"), report }, loads, allocations, plan.upgrades && upgrading);
    report("the faults stop");
    assert.deepEqual(checker.violations, []);
    await faults.stop();
    await faults.startWatcher();
    for (const load of loads) await load.windDown?.();
    for (let sweeps = 0; plan.sweeps && sweeps < 2; sweeps++) {
      // Drains and unknown instances are looked at on timers, which on busy cores leave no quiet moment. So rest is
      // demanded only after the clean-up.
      await deployed.stack.idle(400, BEFORE_SWEEP_MS);
      deployed.tick();
    }
    await eventually(async () => {
      await assertConverged(deployed.table, "prod", clusters);
      for (const load of loads) await load.check?.();
    }, CONVERGING);
    for (const load of loads) await load.cleanUp?.();
    await deployed.idle();
    checker.stop();
    assert.deepEqual([...checker.violations, ...deployed.problems, ...overlapAlarms(deployed)], []);
    if (!plan.sweeps) checker.chance("Converges with no sweep: allocations in such seeds", checker.allocations);
    return { allocations: checker.allocations, faults: faults.counts, chances: checker.chances };
  } catch (error) {
    const withheld = plan.sweeps ? "" : `\nSweeps asked for and withheld: ${faults.counts["sweep withheld"] ?? 0}`;
    throw new Error(
      `seed ${seed} failed (npm run soak -- --seed ${seed} --allocations ${allocations}): ${checker.violations}\n${error.message}${withheld}`,
      { cause: error },
    );
  } finally {
    checker.stop();
    puppeteer.close();
    await upgrade.stop();
    for (const load of loads) await load.stop?.();
  }
}

/** Where the checker saw no overlap, the product may only have suspected one in a cluster that was down. */
const overlapAlarms = ({ logs }) =>
  logs.filter(({ message, error }) => message === "CIDRs overlap" && !error.includes("cannot be asked"));

/** The sweeps that a start asks for are over, and every cluster is adopted. */
async function comeToRest(deployed) {
  const isAdopted = async () =>
    Object.values((await deployed.table.get({ pk: "networks", sk: "prod" }))?.members ?? {}).filter(
      ({ state }) => state === "adopted",
    ).length === CLUSTERS.length;
  await until("every cluster is adopted", isAdopted);
  await deployed.idle(2500);
}
