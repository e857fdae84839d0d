// What a voluntary drain waits for: a replacement, and then one of the cluster's slots.
import { type Context, instanceIdOf, listNodes, type Node } from "../../shared/sdk.ts";
import { AutoScaling, type Capacity } from "./auto-scaling.ts";
import { briefly } from "./facts.ts";
import { createdAt } from "./pods.ts";
import { limitOf } from "./schedule.ts";
import type { Settings } from "./settings.ts";
import { DRAIN, type Drain, ENTRY, type Entry, keyOf, partitionOf, type Slots, slotsKey } from "./store.ts";

/** When a slot comes free, this many drains are asked to try for it. The others look by themselves in a while. */
const WOKEN = 3;

export async function takeSlot(context: Context<Settings>, instance: string): Promise<boolean> {
  const { table, cluster, settings } = context;
  const slots = await table.update<Slots>(slotsKey(cluster.name), async (item) => {
    const holders = item?.holders ?? [];
    if (holders.includes(instance)) return undefined;
    const nodes = holders.length > 0 && settings.maxConcurrent.endsWith("%") ? await countNodes(context) : 0;
    return holders.length < limitOf(settings.maxConcurrent, nodes) ? { holders: [...holders, instance] } : undefined;
  });
  return slots?.holders.includes(instance) ?? false;
}

function countNodes({ table, cluster, once }: Context): Promise<number> {
  return once(countNodes, async () => {
    const entries = await table.query<Entry>(partitionOf(cluster.name), ENTRY);
    return entries.filter(({ missingSince }) => missingSince === undefined).length;
  });
}

export async function releaseSlot({ table, cluster, enqueue }: Context, instance: string): Promise<void> {
  await table.update<Slots>(slotsKey(cluster.name), (slots) =>
    slots?.holders.includes(instance) ? { holders: slots.holders.filter((each) => each !== instance) } : undefined,
  );
  const drains = await table.query<{ value: Drain }>(partitionOf(cluster.name), DRAIN);
  const waiting = drains.flatMap(({ sk, value }) =>
    Object.values(value.progress)
      .filter(({ began, told }) => began === undefined && told.includes("DrainWaiting"))
      .map(({ since }) => ({ since, key: keyOf(sk.slice(DRAIN.length)) })),
  );
  const first = waiting.sort((a, b) => a.since - b.since).slice(0, WOKEN);
  await enqueue(first.map(({ key }) => key));
}

export async function findReplacement(context: Context, instance: string, group: string | undefined, since: number) {
  const [nodes, capacity] = await Promise.all([
    context.once(findReplacement, () => listNodes(context.kube)),
    group === undefined
      ? undefined
      : context.once(`capacity of ${group}`, () => new AutoScaling(context, briefly(context)).capacity(group)),
  ]);
  return isReplaced(instance, nodes, capacity, since);
}

/**
 * A group has replaced an instance once its other Ready Nodes make up its desired capacity. That holds at once for a
 * scale-in, and for a replacement that was launched first. Without a group, any Node that has joined since will do.
 */
export function isReplaced(instance: string, nodes: readonly Node[], capacity: Capacity | undefined, since: number) {
  const usable = nodes.filter((node) => instanceIdOf(node) !== instance && takesPods(node));
  if (!capacity) return usable.some((node) => createdAt(node) > since - 1000);
  const ids = new Set(usable.map(instanceIdOf));
  const ready = capacity.inService.filter((each) => ids.has(each.instance));
  return ready.reduce((sum, { weight }) => sum + weight, 0) >= capacity.desired;
}

function takesPods({ spec, status }: Node): boolean {
  const isReady = status?.conditions?.some((each) => each.type === "Ready" && each.status === "True") ?? false;
  return isReady && !spec?.unschedulable;
}
