// 100 Nodes of 30 pods get a Spot warning at once, with the default settings and no warm function.
import pMap from "p-map";
import { ENTRY, partitionOf } from "../../functions/drain/store.ts";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { ec2Events } from "../support/ec2.ts";
import { nodesOf } from "../support/ec2-nodes.ts";
import { PODS, podsIn } from "../support/ec2-pods.ts";
import type { Figure } from "./stats.ts";

const [NODE_COUNT, PODS_EACH] = [100, 30];
const POD_COUNT = NODE_COUNT * PODS_EACH;
/** aws-node-termination-handler's default limit on requests a second, and its burst. */
const HANDLER = { rate: 5, burst: 10 };

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["east"]);
  try {
    const cluster = world.clusters.east;
    const deployed = await world.deploy({ clusters: [{ name: "east", drain: {} }] }, { direct: true });
    await deployed.idle();
    const ids = Array.from({ length: NODE_COUNT }, (_, i) => `i-${String(i).padStart(17, "0")}`);
    const pods = await podsIn(cluster, "shop");
    const fill = async (id) => {
      await nodesOf(cluster).create(id, { providerID: `aws:///us-east-1a/${id}` });
      for (let i = 0; i < PODS_EACH; i++) await pods.add(`app-${i}-${id}`, id, { labels: { app: `app-${i}` } });
    };
    await pMap(ids, fill, { concurrency: 16 });
    const known = async () => (await deployed.table.query(partitionOf("east"), ENTRY)).length;
    await until("every Node is known", async () => (await known()) === NODE_COUNT);
    await deployed.idle();
    await deployed.stack.functions.get("drain").kill();

    const [cordoned, evicted] = [new Map(), new Map()];
    const note = (seen, { uid }) => seen.has(uid) || seen.set(uid, performance.now());
    const stops = await Promise.all([
      follow(cluster, NODES, (_, { metadata, spec }) => spec.unschedulable && note(cordoned, metadata)),
      follow(cluster, PODS, (_, { metadata }) => metadata.deletionTimestamp && note(evicted, metadata)),
    ]);
    const started = performance.now();
    for (const id of ids) deployed.stack.events.put("default", ec2Events.spotInterruption(id));
    await until("every pod is evicted", () => evicted.size === POD_COUNT && cordoned.size === NODE_COUNT);
    for (const stop of stops) stop();

    const last = (seen) => (Math.max(...seen.values()) - started) / 1000;
    return [
      { measure: "Cordon 100 Nodes", value: last(cordoned), unit: "s", atMost: 5 },
      { measure: "Evict their 3,000 pods, loadBalancerDelay included", value: last(evicted), unit: "s", atMost: 30 },
      {
        measure: "Calculated: 3,000 evictions at aws-node-termination-handler's default rate",
        value: (POD_COUNT - HANDLER.burst) / HANDLER.rate,
        unit: "s",
      },
    ];
  } finally {
    await world.stop();
  }
}
