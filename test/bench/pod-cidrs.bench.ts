// Nodes join, and the clock stops when an independent watch has seen every CIDR. Upstream runs on the same machine.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { follow, World } from "../../infra/testing/index.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, addNodes, converged, names } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { cpuSeconds, descendantsOf } from "./lambda-process.ts";
import { addLargeNodes } from "./large-nodes.ts";
import { meter } from "./meter.ts";
import { bothSides } from "./sides.ts";
import { type Figure, median } from "./stats.ts";

const [BURST, REPEATS, SINGLES, RANGE] = [1000, 3, 100, "10.0.0.0/8"];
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

async function single(cluster, count = SINGLES) {
  using time = await stopwatch([cluster]);
  const times = [];
  for (const name of names(`single-${rounds++}`, count)) {
    times.push(await time(1, () => addNode(cluster, name)));
    await pause(50);
  }
  return median(times);
}

const medians = (runs) =>
  Object.fromEntries(Object.keys(runs[0]).map((key) => [key, median(runs.map((run) => run[key]))]));
const processNamed = (pattern, root = process.pid) =>
  descendantsOf(root).find((pid) => pattern.test(readFileSync(`/proc/${pid}/comm`, "utf8")));

/** The first burst after the allocator's start, then warm ones, large Nodes, and single Nodes. */
async function series(cluster, pids) {
  const runs = [];
  for (let i = 0; i < 2 + REPEATS; i++, await pause(1000)) runs.push(await burst([cluster], { pids }));
  await single(cluster, 100);
  const latency = await single(cluster);
  return {
    first: runs[0],
    warm: medians(runs.slice(2)),
    latency,
    large: await burst([cluster], { large: true, pids }),
  };
}

async function upstream(cluster, flags, measure) {
  await cluster.reset();
  const manager = cluster.runControllerManager(["node-ipam-controller"], {
    "allocate-node-cidrs": true,
    "cluster-cidr": RANGE,
    ...flags,
  });
  await single(cluster, 1);
  return measure({ allocator: processNamed(/^kube-controller/) }).finally(() => manager.stop());
}

const configOf = (clusterNames) => ({
  clusters: clusterNames.map((name) => ({ name, podCidrs: { network: "prod", clusterCidrs: RANGE } })),
});

/** Each side gets an API server of its own, warmed alike, since one grows slower with all that it has stored. */
async function onFreshServer(measure) {
  const world = await new World().start(["east"]);
  try {
    await addNodes(world.clusters.east, names("warm", 2 * BURST));
    await world.clusters.east.reset();
    return await measure(world, world.clusters.east, processNamed(/^kube-apiserver/));
  } finally {
    await world.stop();
  }
}

async function asUsersRunIt(): Promise<Figure[]> {
  const { lifted, limited } = await onFreshServer(async (_, east, server) => ({
    lifted: await upstream(east, { "kube-api-qps": 5000, "kube-api-burst": 5000 }, (pids) =>
      series(east, { ...pids, server }),
    ),
    limited: await upstream(east, {}, () => burst([east])),
  }));
  const results = [{ side: "kube-controller-manager, limits lifted", ...lifted }];
  for (const { side, root } of await bothSides()) {
    await onFreshServer(async (world, east, server) => {
      const file = world.configure(configOf(["east"]), { direct: true });
      await using local = await startLocal(file, ["--install"], join(root, "cli/main.ts"));
      const pids = { allocator: local.pid, server, table: processNamed(/^java/, local.pid) };
      results.push({ side: `Outboard (${side})`, ...(await series(east, pids)) });
      await converged(local.table, "prod", [east]);
    });
  }
  const [, released, ours] = results;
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
    for (let i = 0; i < 1 + REPEATS; i++) {
      let seconds;
      await deployed.idle();
      const { writeUnits } = await meter(deployed, async () => {
        ({ seconds } = await burst(clusters));
        await deployed.idle();
      });
      runs.push({ seconds, units: writeUnits / BURST });
    }
    const { seconds, units } = medians(runs.slice(1));
    const latency = await single(clusters[0], 20);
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
