// A user's controller beside a Go one that does the same job: one ConfigMap in each Namespace.
import pMap from "p-map";
import { follow, World } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, NAMESPACES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { names } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { cpuSeconds, descendantsOf } from "./lambda-process.ts";
import { meter } from "./meter.ts";
import { type Figure, median, percentile } from "./stats.ts";

const [OBJECTS, REPEATS, EDITS, LARGE] = [500, 3, 100, 5000];
const CONFIG = {
  controllers: [new URL("../fixtures/controllers/publisher.ts", import.meta.url)],
  clusters: [{ name: "east", publisher: {} }],
};
let rounds = 0;

/** Each side gets an API server of its own, and an independent watch that stops the clock. */
async function onFreshServer(measure) {
  const world = await new World().start(["east"]);
  const { east } = world.clusters;
  const awaited = new Map();
  const stop = await follow(east, CONFIG_MAPS, (_, { metadata, data }) =>
    awaited.get(data?.text || metadata.namespace)?.(performance.now()),
  );
  const seen = (id) => new Promise((resolve) => awaited.set(id, resolve));
  async function burst(count = OBJECTS) {
    const all = names(`round-${rounds++}`, count);
    const [served, start] = [Promise.all(all.map(seen)), performance.now()];
    await pMap(all, (name) => east.kube.create(NAMESPACES, { metadata: { name } }), { concurrency: 16 });
    return (Math.max(...(await served)) - start) / 1000;
  }
  async function bursts(pid) {
    const runs = [];
    for (let i = 0; i < 2 + REPEATS; i++, await pause(1000)) {
      const before = cpuSeconds(pid);
      runs.push({ seconds: await burst(), cpu: cpuSeconds(pid) - before });
    }
    const warm = (field) => median(runs.slice(2).map((run) => run[field]));
    return { first: runs[0].seconds, warm: warm("seconds"), cpu: warm("cpu") };
  }
  try {
    return await measure({ world, east, seen, burst, bursts });
  } finally {
    stop();
    await world.stop();
  }
}

async function inGo({ east, burst, bursts }) {
  const before = descendantsOf(process.pid);
  const limits = { "kube-api-qps": 5000, "kube-api-burst": 5000 };
  const manager = east.runControllerManager(["root-ca-certificate-publisher-controller"], limits);
  await burst(1);
  return bursts(descendantsOf(process.pid).findLast((pid) => !before.includes(pid))).finally(() => manager.stop());
}

async function asUsersRunIt({ world, east, seen, bursts }) {
  await using local = await startLocal(world.configure(CONFIG, { direct: true }), ["--install"]);
  const result = await bursts(local.pid);
  const times = [];
  for (const text of names("text", EDITS)) {
    await pause(100);
    const [changed, start] = [seen(text), performance.now()];
    const name = names(`round-${rounds - 1}`, EDITS)[times.length];
    await east.kube.patch(NAMESPACES, { name }, { metadata: { labels: { text } } });
    times.push((await changed) - start);
  }
  return { ...result, times };
}

/** Behind a proxy and a meter, which would distort the times. */
async function counted({ world, east, burst }) {
  const deployed = await world.deploy(CONFIG);
  async function usedBy(work) {
    await deployed.idle();
    east.proxy.calls = [];
    const { writeUnits } = await meter(deployed, () => work().then(() => deployed.idle()));
    return { writeUnits, requests: east.proxy.calls.filter(({ query }) => !query.has("watch")).length };
  }
  const created = await usedBy(burst);
  const [smallSweep, seconds] = [await timed(() => deployed.sweep()), await burst(LARGE - OBJECTS)];
  let largeSweep;
  const swept = await usedBy(async () => {
    largeSweep = await timed(() => deployed.sweep());
  });
  return { created, swept, seconds, smallSweep, largeSweep };
}

async function timed(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

export default async function (): Promise<Figure[]> {
  const [go, ours] = [await onFreshServer(inGo), await onFreshServer(asUsersRunIt)];
  const { created, swept, seconds, smallSweep, largeSweep } = await onFreshServer(counted);
  return [
    ...Object.entries({ Go: go, Outboard: ours }).flatMap(([side, { first, warm, cpu }]) => [
      { measure: `${OBJECTS} new objects: ${side}, first`, value: first, unit: "s" },
      { measure: `${OBJECTS} new objects: ${side}, warm`, value: warm, unit: "s" },
      { measure: `CPU, warm: ${side}`, value: cpu, unit: "s" },
    ]),
    { measure: "Time against Go, first", value: ours.first / go.first, unit: "x", atMost: 2.5 },
    { measure: "Time against Go, warm", value: ours.warm / go.warm, unit: "x", atMost: 2.5 },
    { measure: "Change to child, median", value: median(ours.times), unit: "ms", atMost: 60 },
    { measure: "Change to child, p95", value: percentile(ours.times, 0.95), unit: "ms" },
    { measure: "API requests for each new object", value: created.requests / OBJECTS, unit: "", atMost: 3 },
    { measure: "Table write units for each", value: created.writeUnits / OBJECTS, unit: "", atMost: 1 },
    { measure: `${LARGE - OBJECTS} more new objects, behind the meter`, value: seconds, unit: "s" },
    { measure: `A sweep of ${OBJECTS} unchanged objects, with the wait for rest`, value: smallSweep, unit: "s" },
    { measure: `A sweep of ${LARGE} unchanged objects, with the wait for rest`, value: largeSweep, unit: "s" },
    { measure: `API requests in the sweep of ${LARGE}`, value: swept.requests, unit: "" },
  ];
}
