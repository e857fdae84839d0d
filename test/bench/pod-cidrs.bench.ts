// Nodes join, and the clock stops when an independent watch has seen every CIDR. Upstream runs on the same machine.
import { join } from "node:path";
import { follow, World } from "../../infra/testing/index.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, addNodes, converged, names } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { cpuSeconds, tracked } from "./lambda-process.ts";
import { addLargeNodes } from "./large-nodes.ts";
import { meter } from "./meter.ts";
import { bothSides } from "./sides.ts";
import { type Figure, median } from "./stats.ts";

const [BURST, REPEATS, SINGLES, RANGE] = [1000, 5, 100, "10.0.0.0/8"];
let rounds = 0;

/** Returns the milliseconds from the start of `create` until `count` Nodes have a CIDR. */
async function stopwatch(clusters) {
  const served = new Set();
  let awaited;
  const see = (_, { metadata, spec }) => {
    if (spec.podCIDR && served.add(metadata.uid).size === awaited?.total) awaited.resolve(performance.now());
  };
  const stops = await Promise.all(clusters.map((cluster) => follow(cluster, NODES, see)));
  const time = async (count: number, create) => {
    awaited = { total: served.size + count, ...Promise.withResolvers() };
    const timer = setTimeout(() => awaited.reject(new Error("not every Node got a CIDR")), 300_000);
    const started = performance.now();
    const [, ended] = await Promise.all([create(), awaited.promise]).finally(() => clearTimeout(timer));
    return ended - started;
  };
  return Object.assign(time, { [Symbol.dispose]: () => stops.map((stop) => stop()) });
}

/** The CPU seconds that these processes use are measured too. */
async function burst(clusters, { large = false, pids = {} } = {}) {
  using time = await stopwatch(clusters);
  const each = Math.ceil(BURST / clusters.length);
  const round = rounds++;
  const add = (cluster) =>
    large
      ? addLargeNodes(cluster, round * BURST, (round + 1) * BURST)
      : addNodes(cluster, names(`burst-${round}`, each));
  const before = Object.values(pids).map(cpuSeconds);
  const seconds = (await time(each * clusters.length, () => Promise.all(clusters.map(add)))) / 1000;
  return {
    seconds,
    ...Object.fromEntries(Object.entries(pids).map(([name, pid], i) => [name, cpuSeconds(pid) - before[i]])),
  };
}

/** The median time of a Node that comes alone, for each cluster. The clusters take turns. */
async function singles(clusters, count = SINGLES) {
  const watches = await Promise.all(clusters.map((cluster) => stopwatch([cluster])));
  const times = clusters.map(() => []);
  for (const name of names(`single-${rounds++}`, count)) {
    for (const [i, cluster] of clusters.entries()) {
      times[i].push(await watches[i](1, () => addNode(cluster, name)));
      await pause(50);
    }
  }
  for (const watch of watches) watch[Symbol.dispose]();
  return times.map(median);
}

const medians = (runs) =>
  Object.fromEntries(Object.keys(runs[0]).map((key) => [key, median(runs.map((run) => run[key]))]));

/**
 * The first burst after the allocator's start, then warm ones, single Nodes and large Nodes. The sides take turns,
 * since a virtual machine's speed can double or halve within a minute.
 */
async function series(sides) {
  async function inTurn(options = {}) {
    const results = [];
    for (const { cluster, pids } of sides) {
      results.push(await burst([cluster], { ...options, pids }));
      await pause(1000);
    }
    return results;
  }
  const runs = [];
  for (let i = 0; i < 2 + REPEATS; i++) runs.push(await inTurn());
  const clusters = sides.map(({ cluster }) => cluster);
  await singles(clusters);
  const [latencies, large] = [await singles(clusters), await inTurn({ large: true })];
  return sides.map(({ side }, i) => ({
    side,
    first: runs[0][i],
    warm: medians(runs.slice(2).map((run) => run[i])),
    latency: latencies[i],
    large: large[i],
  }));
}

async function startUpstream(cluster, flags = {}) {
  const settings = { "allocate-node-cidrs": true, "cluster-cidr": RANGE, ...flags };
  const manager = cluster.runControllerManager(["node-ipam-controller"], settings);
  await singles([cluster], 1);
  return manager;
}

const configOf = (clusterNames) => ({
  clusters: clusterNames.map((name) => ({ name, podCidrs: { network: "prod", clusterCidrs: RANGE } })),
});

/** Each side gets an API server of its own, warmed alike, since one grows slower with all that it has stored. */
async function freshServer(running: AsyncDisposableStack) {
  const [world, pidOf] = await tracked(() => new World().start(["east"]));
  running.defer(() => world.stop());
  await addNodes(world.clusters.east, names("warm", 2 * BURST));
  await world.clusters.east.reset();
  return { world, cluster: world.clusters.east, server: pidOf("kube-apiserver") };
}

async function asUsersRunIt(): Promise<Figure[]> {
  await using running = new AsyncDisposableStack();
  const upstream = await freshServer(running);
  const lift = { "kube-api-qps": 5000, "kube-api-burst": 5000 };
  const [manager, pidOf] = await tracked(() => startUpstream(upstream.cluster, lift));
  const pids = { allocator: pidOf("kube-controller"), server: upstream.server };
  const sides = [{ side: "kube-controller-manager, limits lifted", cluster: upstream.cluster, pids }];
  for (const { side, root } of await bothSides()) {
    const { world, cluster, server } = await freshServer(running);
    const file = world.configure(configOf(["east"]), { direct: true });
    const [local, pidOf] = await tracked(() => startLocal(file, ["--install"], join(root, "cli/main.ts")));
    const pids = { allocator: running.use(local).pid, server, table: pidOf("java") };
    sides.push({ side: `Outboard (${side})`, cluster, pids, table: local.table });
  }
  const results = await series(sides);
  for (const { table, cluster } of sides.slice(1)) await converged(table, "prod", [cluster]);
  await manager.stop();
  await upstream.cluster.reset();
  await startUpstream(upstream.cluster);
  const limited = await burst([upstream.cluster]);

  const [lifted, released, ours] = results;
  const cpu = (side, kind, { allocator, table = 0, server }) =>
    Object.entries({ allocator, "DynamoDB Local": table, "API server": server }).flatMap(([part, value]) =>
      value ? [{ measure: `CPU, ${kind}: ${side}: ${part}`, value, unit: "s" }] : [],
    );
  return [
    { measure: "Burst: kube-controller-manager, defaults", value: limited.seconds, unit: "s" },
    ...results.flatMap(({ side, first, warm, large, latency }) => [
      { measure: `Burst: ${side}, first`, value: first.seconds, unit: "s" },
      { measure: `Burst: ${side}, warm`, value: warm.seconds, unit: "s" },
      { measure: `Nodes of 10 KB: ${side}`, value: large.seconds, unit: "s" },
      { measure: `One Node: ${side}`, value: latency, unit: "ms" },
      ...cpu(side, "first", first),
      ...cpu(side, "warm", warm),
    ]),
    ...["first", "warm", "large"].map((kind) => ({
      measure: `Time against lifted limits, ${kind}`,
      value: ours[kind].seconds / lifted[kind].seconds,
      unit: "x",
      atMost: 1.75,
    })),
    { measure: "One Node, time against upstream", value: ours.latency / lifted.latency, unit: "x", atMost: 4 },
    {
      measure: "Warm burst, time against 0.2",
      value: ours.warm.seconds / released.warm.seconds,
      unit: "x",
      atMost: 1,
    },
  ];
}

const DISTANT = {
  intercept: (call, forward) => pause(10).then(() => forward(call)),
  deliver: (_, send) => setTimeout(send, 100),
};

async function withLatency(): Promise<Figure[]> {
  const clusterNames = ["east", "west", "north"];
  const world = await new World().start(clusterNames);
  try {
    const clusters = Object.values(world.clusters);
    const deployed = await world.deploy(configOf(clusterNames), { direct: true, ...DISTANT });
    const runs = [];
    for (let i = 0; i < 4; i++) {
      let seconds;
      await deployed.idle();
      const { writeUnits } = await meter(deployed, async () => {
        ({ seconds } = await burst(clusters));
        await deployed.idle();
      });
      runs.push({ seconds, units: writeUnits / BURST });
    }
    const { seconds, units } = medians(runs.slice(1));
    const [latency] = await singles([clusters[0]], 20);
    await converged(deployed.table, "prod", clusters);
    return [
      { measure: "Simulated AWS latency, three clusters on one range: burst", value: seconds, unit: "s" },
      { measure: "Simulated AWS latency: one Node", value: latency, unit: "ms" },
      { measure: "Simulated AWS latency: write units for each allocation", value: units, unit: "", atMost: 4 },
    ];
  } finally {
    await world.stop();
  }
}

export default async function (): Promise<Figure[]> {
  return [...(await asUsersRunIt()), ...(await withLatency())];
}
