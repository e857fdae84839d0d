// Nodes join, and the clock stops when an independent watch has seen every CIDR. Upstream runs on the same API server.

import { follow } from "../../infra/testing/follow.ts";
import { World } from "../../infra/testing/world.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { addNode, addNodes, converged, names } from "../support/ipam.ts";
import { meter } from "./meter.ts";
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

async function burst(clusters) {
  using time = await stopwatch(clusters);
  const each = Math.ceil(BURST / clusters.length);
  const list = names(`burst-${rounds++}`, each);
  return (
    (await time(each * clusters.length, () => Promise.all(clusters.map((cluster) => addNodes(cluster, list))))) / 1000
  );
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

const clear = ({ kube }) => kube.request({ method: "DELETE", path: "/api/v1/nodes", timeoutMs: 120_000 });

/** The first round warms the API server. */
async function creationAlone(cluster) {
  await addNodes(cluster, names("warm", BURST));
  const started = performance.now();
  await addNodes(cluster, names("alone", BURST));
  const seconds = (performance.now() - started) / 1000;
  await clear(cluster);
  return seconds;
}

async function upstream(cluster, repeats: number, flags = {}) {
  const manager = cluster.runControllerManager(["node-ipam-controller"], {
    "allocate-node-cidrs": true,
    "cluster-cidr": RANGE,
    ...flags,
  });
  await single(cluster, 5);
  const latency = repeats > 1 && (await single(cluster));
  const times = [];
  for (let i = 0; i < repeats; i++) {
    await pause(1000);
    times.push(await burst([cluster]));
  }
  await manager.stop();
  return { seconds: median(times), latency };
}

async function ours(deployed, clusters, repeats: number) {
  const runs = [];
  for (let i = 0; i < repeats; i++) {
    let seconds;
    const { writeUnits } = await meter(deployed, async () => {
      seconds = await burst(clusters);
      await deployed.idle();
    });
    runs.push({ seconds, units: writeUnits / BURST });
    [deployed.calls, deployed.logs, deployed.samples, deployed.published] = [[], [], [], []];
  }
  return { seconds: median(runs.map(({ seconds }) => seconds)), units: median(runs.map(({ units }) => units)) };
}

const DISTANT = {
  intercept: (call, forward) => pause(10).then(() => forward(call)),
  deliver: (_, send) => setTimeout(send, 100),
};

async function inWorld(clusterNames: string[], measure) {
  const world = await new World().start(clusterNames);
  const config = {
    clusters: clusterNames.map((name) => ({ name, podCidrs: { network: "prod", clusterCidrs: RANGE } })),
  };
  const clusters = Object.values(world.clusters);
  // Two bursts warm the workers and the JVM.
  const deploy = async () => {
    const deployed = await world.deploy(config, { direct: true });
    await deployed.idle();
    const first = await ours(deployed, clusters, 1);
    await ours(deployed, clusters, 1);
    return { deployed, first };
  };
  return measure(clusters, deploy).finally(() => world.stop());
}

export default async function (): Promise<Figure[]> {
  const alone = await inWorld(["east"], async ([east], deploy) => {
    const creating = await creationAlone(east);
    const lifted = await upstream(east, REPEATS, { "kube-api-qps": 5000, "kube-api-burst": 5000 });
    const limited = await upstream(east, 1);
    await clear(east);
    const { deployed, first } = await deploy();
    const near = await ours(deployed, [east], REPEATS);
    await single(east, 150);
    const latency = await single(east);
    Object.assign(deployed, DISTANT);
    const farLatency = await single(east, 20);
    const far = await ours(deployed, [east], REPEATS);
    await converged(deployed.table, "prod", [east]);
    return [
      { measure: "Creating the Nodes alone", value: creating, unit: "s" },
      { measure: "Burst: kube-controller-manager, defaults", value: limited.seconds, unit: "s" },
      { measure: "Burst: kube-controller-manager, limits lifted", value: lifted.seconds, unit: "s" },
      { measure: "Burst: Outboard", value: near.seconds, unit: "s" },
      { measure: "Burst: Outboard, the first after a start", value: first.seconds, unit: "s" },
      { measure: "Burst: Outboard, simulated AWS latency", value: far.seconds, unit: "s" },
      { measure: "Speed against the defaults", value: limited.seconds / near.seconds, unit: "x", atLeast: 15 },
      { measure: "Time against lifted limits", value: near.seconds / lifted.seconds, unit: "x", atMost: 1.75 },
      { measure: "One Node: kube-controller-manager", value: lifted.latency, unit: "ms" },
      { measure: "One Node: Outboard", value: latency, unit: "ms" },
      { measure: "One Node: Outboard, simulated AWS latency", value: farLatency, unit: "ms" },
      { measure: "One Node, time against upstream", value: latency / lifted.latency, unit: "x", atMost: 5 },
      { measure: "Write units per allocation", value: near.units, unit: "", atMost: 4 },
      { measure: "Write units per allocation, simulated AWS latency", value: far.units, unit: "", atMost: 4 },
    ];
  });
  const shared = await inWorld(["east", "west", "north"], async (clusters, deploy) =>
    ours(Object.assign((await deploy()).deployed, DISTANT), clusters, REPEATS),
  );
  return [
    ...alone,
    { measure: "Burst: Outboard, simulated, three clusters on one range", value: shared.seconds, unit: "s" },
    { measure: "Write units per allocation, simulated, three clusters", value: shared.units, unit: "", atMost: 4 },
  ];
}
