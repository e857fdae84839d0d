import pMap from "p-map";
import { BALANCERS } from "../../functions/balancer/api.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { pause } from "../../shared/time.ts";
import { kind, priority, Shop, target } from "../support/balancer.ts";
import { type Figure, median, percentile } from "./stats.ts";

const WARM_UP = 10;
const EDITS = 20;
/** The engine reconciles a key that is woken five times in two seconds only once a second. */
const APART_MS = { alone: 2100, rapid: 150 };
const FALLBACKS = 20;
const TIMEOUT_SECONDS = 3;
const IDLE_BALANCERS = 100;
const IDLE_SECONDS = 30;

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["east"]);
  const { east } = world.clusters;
  const config = { clusters: [{ name: "east", balancer: {} }] };
  const sizes = new Map();
  const stop = await follow(east, kind("Deployment"), (_, { metadata, spec }) => {
    const id = `${metadata.namespace}/${metadata.name}`;
    if (sizes.get(id)?.replicas !== spec.replicas) sizes.set(id, { replicas: spec.replicas, at: Date.now() });
  });
  /** When a watch showed the Deployment at that size. */
  const reaches = async (shop, name, replicas) => {
    const id = `${shop.namespace}/${name}`;
    await until(`${id} has ${replicas} replicas`, () => sizes.get(id)?.replicas === replicas, { everyMs: 10 });
    return sizes.get(id).at;
  };
  try {
    await world.deploy(config, { direct: true });
    const [edits, rapid] = [await specChanges(east, reaches, "alone"), await specChanges(east, reaches, "rapid")];
    const fallbacks = await deadlines(east, reaches);
    return [
      { measure: "Spec change to both targets scaled, median", value: median(edits), unit: "ms" },
      { measure: "Spec change to both targets scaled, p95", value: percentile(edits, 0.95), unit: "ms" },
      { measure: "The same in quick succession, median", value: median(rapid), unit: "ms" },
      { measure: "Deadline to fallback, median", value: median(fallbacks), unit: "ms" },
      {
        measure: `Deadline to fallback, slowest of ${FALLBACKS}`,
        value: Math.max(...fallbacks),
        unit: "ms",
        atMost: 2000,
      },
      {
        measure: "Fallbacks before their deadline",
        value: fallbacks.filter((ms) => ms < 0).length,
        unit: "",
        atMost: 0,
      },
      // Counting writes takes the recording proxy, which the timings above do without.
      ...(await atRest(east, await world.deploy(config))),
    ];
  } finally {
    stop();
    await world.stop();
  }
}

async function specChanges(cluster, reaches, pace) {
  const shop = await Shop.open(cluster, pace, "a", "b");
  await shop.balancer();
  const times = [];
  for (let each = 2; each < 2 + WARM_UP + EDITS; each++) {
    await pause(APART_MS[pace]);
    const start = Date.now();
    await shop.edit({ replicas: 2 * each });
    times.push(Math.max(await reaches(shop, "a", each), await reaches(shop, "b", each)) - start);
  }
  await cluster.kube.delete(BALANCERS, shop.ref("web"));
  return times.slice(WARM_UP);
}

/** The pods are made at every point within a second, because the queue's delays are whole seconds. */
function deadlines(cluster, reaches) {
  const policy = { ...priority("a", "b"), fallback: { startupTimeoutSeconds: TIMEOUT_SECONDS } };
  return pMap(Array(FALLBACKS).keys(), async (i) => {
    await pause(i * 350);
    const shop = await Shop.open(cluster, `deadline-${i}`, "a", "b");
    await shop.balancer({ replicas: 1, policy });
    await reaches(shop, "a", 1);
    const { metadata } = await shop.pod("stuck", { app: "web", part: "a" });
    const late = (await reaches(shop, "b", 1)) - Date.parse(metadata.creationTimestamp) - TIMEOUT_SECONDS * 1000;
    await cluster.kube.delete(BALANCERS, shop.ref("web"));
    return late;
  });
}

async function atRest(cluster, deployed): Promise<Figure[]> {
  const fill = async (i) => {
    const shop = await Shop.open(cluster, `idle-${i}`, "a", "b");
    for (const part of ["a", "b"]) await shop.start((await shop.pod(part, { app: "web", part })).metadata.name);
    await shop.balancer({
      policy: { ...priority("a", "b"), fallback: { startupTimeoutSeconds: 60 } },
      targets: [target("a", "Deployment", { maxReplicas: 1 }), target("b")],
    });
    await until("the Balancer has a status", () => shop.status(), { everyMs: 200 });
  };
  await pMap(Array(IDLE_BALANCERS).keys(), fill, { concurrency: 16 });
  await deployed.idle(3000);

  const [invocations, writes] = [deployed.invocations("balancer"), cluster.proxy.writes.length];
  await pause(IDLE_SECONDS * 1000);
  const between = deployed.invocations("balancer") - invocations;
  const calls = cluster.proxy.calls.length;
  await deployed.sweep();
  const reads = cluster.proxy.calls.slice(calls).filter(({ query }) => !query.has("watch")).length;
  const subject = `${IDLE_BALANCERS} idle Balancers`;
  return [
    { measure: `${subject}: invocations in ${IDLE_SECONDS} s between sweeps`, value: between, unit: "", atMost: 0 },
    {
      measure: `${subject}: writes in that time and one sweep`,
      value: cluster.proxy.writes.length - writes,
      unit: "",
      atMost: 0,
    },
    { measure: `${subject}: API requests in one sweep`, value: reads, unit: "", atMost: 20 },
  ];
}
