import pMap from "p-map";
import { mayConcern } from "../../shared/ec2/events.ts";
import { type AwsEvent, batched, type Context, type FleetContext, type ItemKey, messageOf } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { SPOT_NOTICE_MS } from "./causes.ts";
import { GATHER_MS } from "./facts.ts";
import { mark } from "./marks.ts";
import { nodesOf } from "./nodes.ts";
import { isOurs } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { signalIn } from "./signals.ts";
import { addSignal, type Entry, entryKey, keyOf, launchKeyOf } from "./store.ts";

/** Most events are about instances that are no Node of ours. Those cost a few table calls, and nothing else. */
export async function onEvent(event: AwsEvent, fleet: FleetContext<Settings>): Promise<void> {
  const { instances, signal } = signalIn(event, clock.now());
  const contexts = fleet.clusters
    .filter((cluster) => mayConcern(cluster, signal))
    .map(({ name }) => fleet.in(name))
    .filter(({ settings }) => signal.kind !== "rebalance" || settings.rebalance !== "ignore");
  if (contexts.length === 0) return;
  const launchers = contexts.filter(
    ({ settings }) => signal.kind === "launch" && settings.lifecycleHooks.includes(signal.name),
  );

  async function find(instance: string) {
    const entries = await Promise.all(
      contexts.map(({ cluster }) => readEntry(fleet, entryKey(cluster.name, instance))),
    );
    return contexts.flatMap((context, i) => (entries[i] ? { context, names: entries[i].nodes } : []));
  }

  async function handle(instance: string) {
    // A launch that is no hook of ours only matters to an instance that comes back with its Node.
    const needsNode = signal.kind === "change" || (signal.kind === "launch" && launchers.length === 0);
    if (needsNode && (await find(instance)).length === 0) return;
    await addSignal(fleet, instance, signal);
    await Promise.all(launchers.map((context) => context.enqueue([launchKeyOf(instance)])));
    for (const { context, names } of await find(instance)) {
      await context.enqueue([keyOf(instance)]);
      if (signal.kind === "spot" && clock.now() < signal.time + SPOT_NOTICE_MS)
        await markAtOnce(context, instance, names, signal.time);
    }
  }
  await pMap(instances, handle, { concurrency: 16 });
}

/** A batch's events share one read, and so also one message to the queue. */
async function readEntry({ table, once }: FleetContext, key: ItemKey): Promise<Entry | undefined> {
  const readAll = async (keys: ItemKey[]) => {
    const entries = await table.getMany<Entry>(keys);
    return new Map(keys.map((each, i) => [each, entries[i]]));
  };
  return (await once(readEntry, () => batched(readAll, GATHER_MS))(key)).get(key);
}

/**
 * Spot warnings come in bursts. Marking here puts every cordon ahead of the evictions in the queue, so that no pod
 * moves to a Node that is about to go too. If it fails, the instance's key does the same.
 */
async function markAtOnce(context: Context<Settings>, instance: string, names: string[], time: number): Promise<void> {
  const { kube, settings, dryRun, log } = context;
  try {
    for (const node of dryRun ? [] : await nodesOf(context, instance, names)) {
      if (isOurs(node, settings))
        await mark(kube, node, (latest) => (isOurs(latest, settings) ? "drain" : "none"), time);
    }
  } catch (error) {
    log.debug("could not cordon at once", { object: instance, error: messageOf(error) });
  }
}
