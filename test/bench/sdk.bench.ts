// A user's controller beside a Go one that does the same job: one ConfigMap in each Namespace.
import pMap from "p-map";
import { follow, World } from "../../infra/testing/index.ts";
import { CONFIG_MAPS, NAMESPACES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { names } from "../support/ipam.ts";
import { startLocal } from "../support/outboard-local.ts";
import { cpuSeconds, tracked } from "./lambda-process.ts";
import { meter } from "./meter.ts";
import { type Figure, median, percentile } from "./stats.ts";

const [OBJECTS, REPEATS, EDITS, LARGE] = [500, 5, 100, 5000];
const CONFIG = {
  controllers: [new URL("../fixtures/controllers/publisher.ts", import.meta.url)],
  clusters: [{ name: "east", publisher: {} }],
};
let rounds = 0;

/** Each side gets an API server of its own, and an independent watch that stops the clock. */
async function freshServer(running: AsyncDisposableStack) {
  const world = running.adopt(await new World().start(["east"]), (world) => world.stop());
  const { east } = world.clusters;
  const awaited = new Map();
  const note = (_, { metadata, data }) => awaited.get(data?.text || metadata.namespace)?.(performance.now());
  running.defer(await follow(east, CONFIG_MAPS, note));
  const seen = (id) => new Promise((resolve) => awaited.set(id, resolve));
  async function burst(count = OBJECTS) {
    const all = names(`round-${rounds++}`, count);
    const [served, start] = [Promise.all(all.map(seen)), performance.now()];
    await pMap(all, (name) => east.kube.create(NAMESPACES, { metadata: { name } }), { concurrency: 16 });
    return (Math.max(...(await served)) - start) / 1000;
  }
  return { world, east, seen, burst };
}

/** The sides take turns, since a virtual machine's speed can double or halve within a minute. */
async function bursts(sides) {
  const runs = sides.map(() => []);
  for (let round = 0; round < 2 + REPEATS; round++) {
    for (const [i, { burst, pid }] of sides.entries()) {
      const before = cpuSeconds(pid);
      runs[i].push({ seconds: await burst(), cpu: cpuSeconds(pid) - before });
      await pause(1000);
    }
  }
  return runs.map(([first, , ...later]) => ({
    first: first.seconds,
    warm: median(later.map(({ seconds }) => seconds)),
    cpu: median(later.map(({ cpu }) => cpu)),
  }));
}

async function sideBySide() {
  await using running = new AsyncDisposableStack();
  const [theirs, own] = [await freshServer(running), await freshServer(running)];
  const [, pidOf] = await tracked(() => {
    const limits = { "kube-api-qps": 5000, "kube-api-burst": 5000 };
    theirs.east.runControllerManager(["root-ca-certificate-publisher-controller"], limits);
    return theirs.burst(1);
  });
  const local = running.use(await startLocal(own.world.configure(CONFIG, { direct: true }), ["--install"]));
  const [go, ours] = await bursts([
    { ...theirs, pid: pidOf("kube-controller") },
    { ...own, pid: local.pid },
  ]);
  const times = [];
  for (const text of names("text", EDITS)) {
    await pause(100);
    const [changed, start] = [own.seen(text), performance.now()];
    const name = names(`round-${rounds - 1}`, EDITS)[times.length];
    await own.east.kube.patch(NAMESPACES, { name }, { metadata: { labels: { text } } });
    times.push((await changed) - start);
  }
  return { go, ours: { ...ours, times } };
}

/** Behind a proxy and a meter, which would distort the times. */
async function counted() {
  await using running = new AsyncDisposableStack();
  const { world, east, burst } = await freshServer(running);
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
  const { go, ours } = await sideBySide();
  const { created, swept, seconds, smallSweep, largeSweep } = await counted();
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
