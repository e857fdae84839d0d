// How long a healthy cluster's Node waits for its CIDR while two of ten clusters are in trouble.
import { until } from "../../infra/testing/index.ts";
import { pause } from "../../shared/time.ts";
import { names } from "../support/ipam.ts";
import { bothSides } from "./sides.ts";
import { StandInApi } from "./stand-in-api.ts";
import type { Figure } from "./stats.ts";

const CLUSTERS = names("c", 10);
const [TROUBLED, HEALTHY] = [CLUSTERS.slice(0, 2), CLUSTERS.slice(2)];
const [STEPS, STEP_MS] = [60, 200];

/** What each troubled cluster does to a request, and how many Nodes it gains at each step. */
const TROUBLES = {
  "none in trouble": { nodes: 1 },
  "3 s for each call": { nodes: 1, delay: () => pause(3000) },
  "Node patches hang": { nodes: 1, delay: (method, plural, over) => method === "PATCH" && plural === "nodes" && over },
  "200 new Nodes a second": { nodes: 40 },
};

async function measure(World) {
  const world = await new World().start(["real"]);
  const api = await new StandInApi().start(world.clusters.real);
  await world.clusters.real.stop();
  const [created, waits] = [new Map(), new Map()];
  api.onChange = (_, plural, { metadata: { name }, spec }) => {
    if (plural === "nodes" && spec.podCIDR && !waits.has(name)) waits.set(name, performance.now() - created.get(name));
  };
  const add = (cluster) => {
    const name = `n-${created.size}`;
    created.set(name, performance.now());
    api.put(cluster, "nodes", { metadata: { name }, spec: {} });
    return name;
  };
  async function run({ nodes, delay }) {
    const over = Promise.withResolvers();
    api.delay = (cluster, method, plural) => TROUBLED.includes(cluster) && delay?.(method, plural, over.promise);
    const probes = [];
    for (let step = 0; step < STEPS; step++, await pause(STEP_MS)) {
      for (const cluster of TROUBLED) for (let i = 0; i < nodes; i++) add(cluster);
      probes.push(add(HEALTHY[step % HEALTHY.length]));
    }
    await until("the healthy clusters are served", () => probes.every((name) => waits.has(name)));
    api.delay = () => {};
    over.resolve();
    await until("every Node is served", () => waits.size === created.size, { timeoutMs: 300_000 });
    return Math.max(...probes.map((name) => waits.get(name))) / 1000;
  }
  try {
    const clusters = CLUSTERS.map((name) => ({
      ...api.add(name, world.dir),
      podCidrs: { clusterCidrs: "10.0.0.0/8" },
    }));
    const deployed = await world.deploy({ clusters });
    await deployed.idle();
    // Starting an environment takes a second of these two cores, and none of another's on Lambda.
    const sweepless = { Records: [] };
    await Promise.all(Array.from({ length: 12 }, () => deployed.stack.invoke("pod-cidrs", sweepless)));
    await run({ nodes: 5 });
    const worst = {};
    for (const [name, trouble] of Object.entries(TROUBLES)) {
      await deployed.idle();
      worst[name] = await run(trouble);
    }
    return worst;
  } finally {
    await world.stop();
    api.stop();
  }
}

export default async function (): Promise<Figure[]> {
  const figures = [];
  for (const { side, World, isOurs } of await bothSides()) {
    const worst = Object.entries(await measure(World));
    const atMost = isOurs ? Number((worst[0][1] + 1).toFixed(2)) : undefined;
    figures.push(
      ...worst.map(([name, value]) => ({ measure: `Worst wait, ${name} (${side})`, value, unit: "s", atMost })),
    );
  }
  return figures;
}
