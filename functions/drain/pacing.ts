// What a voluntary drain waits for: a replacement, its turn, and another Node that takes pods.

import { listNodes } from "../../shared/kube/nodes.ts";
import { type Context, instanceIdOf, type Node } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import { AutoScaling, type Capacity } from "./auto-scaling.ts";
import { briefly } from "./facts.ts";
import { createdAt } from "./pods.ts";
import { limitOf } from "./schedule.ts";
import { takesPods } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { DRAIN, type Drain, ENTRY, type Entry, entryKey, keyOf, partitionOf, type Slots, slotsKey } from "./store.ts";
import { isLastNode, type List } from "./turns.ts";

/** When a slot comes free, this many drains are asked to try for it. The others look by themselves in a while. */
const WOKEN = 3;

export interface Obstacle {
  is: "replacement" | "turn" | "another Node";
  text: string;
}

export interface Claim {
  list: List;
  /** Whether `maxConcurrent` applies. */
  isPaced: boolean;
  /** Whether the cluster's last schedulable Node is refused. */
  sparesLast: boolean;
}

export const listsIn = (slots: Slots | undefined, instance: string): List[] =>
  (["holders", "cordoned"] as const).filter((list) => slots?.[list]?.includes(instance));

/** Adds the instance to a list of the slots item, or says what it has to wait for. */
export function claim(context: Context<Settings>, instance: string, wanted: Claim): Promise<Obstacle | undefined> {
  // An invocation's claims would all conflict with each other, and list the Nodes again each time.
  const queue = context.once(claim, (): { last: Promise<unknown> } => ({ last: Promise.resolve() }));
  const result = queue.last.then(() => claimNow(context, instance, wanted));
  queue.last = result.catch(() => {});
  return result;
}

async function claimNow(context: Context<Settings>, instance: string, { list, isPaced, sparesLast }: Claim) {
  let obstacle: Obstacle | undefined;
  await context.table.update<Slots>(slotsKey(context.cluster.name), async (item) => {
    const slots = { holders: item?.holders ?? [], cordoned: item?.cordoned ?? [] };
    const isListed = slots[list].includes(instance);
    obstacle = isPaced && !isListed ? await waitForTurn(context, slots.holders) : undefined;
    // Listed after the slots were read, so each Node that we have taken is either in the slots or seen cordoned.
    const taken = [...slots.holders, ...slots.cordoned];
    if (!obstacle && sparesLast && isLastNode(instance, await listNodes(context.kube), taken))
      obstacle = { is: "another Node", text: "another schedulable Node, since this is the last" };
    return obstacle || isListed ? undefined : { ...slots, [list]: [...slots[list], instance] };
  });
  return obstacle;
}

async function waitForTurn(context: Context<Settings>, holders: string[]): Promise<Obstacle | undefined> {
  const { table, cluster, settings, once } = context;
  const nodes = holders.length > 0 && settings.maxConcurrent.endsWith("%") ? await countNodes(context) : 0;
  if (holders.length < limitOf(settings.maxConcurrent, nodes)) return undefined;
  const entries = await once(`entries of ${holders}`, () =>
    table.getMany<Entry>(holders.map((id) => entryKey(cluster.name, id))),
  );
  const names = holders.map((id, i) => entries[i]?.nodes.at(-1) ?? id);
  return { is: "turn", text: `its turn under maxConcurrent (${settings.maxConcurrent}), after ${some(names)}` };
}

function countNodes({ table, cluster, once }: Context): Promise<number> {
  return once(countNodes, async () => {
    const entries = await table.query<Entry>(partitionOf(cluster.name), ENTRY);
    return entries.filter(({ missingSince }) => missingSince === undefined).length;
  });
}

/** Moves the instance from the lists `before` to the lists `after`, whatever the limit. */
export async function settle(context: Context, instance: string, before: readonly List[], after: readonly List[]) {
  if (before.length === after.length && before.every((list) => after.includes(list))) return;
  await context.table.update<Slots>(slotsKey(context.cluster.name), (slots) => {
    const updated = (list: List) => [
      ...(slots?.[list] ?? []).filter((each) => each !== instance),
      ...(after.includes(list) ? [instance] : []),
    ];
    return { holders: updated("holders"), cordoned: updated("cordoned") };
  });
  if (before.some((list) => !after.includes(list))) await wakeWaiting(context);
}

async function wakeWaiting({ table, cluster, enqueue }: Context): Promise<void> {
  const drains = await table.query<{ value: Drain }>(partitionOf(cluster.name), DRAIN);
  const waiting = drains.flatMap(({ sk, value }) =>
    Object.values(value.progress)
      .filter(({ began, told }) => began === undefined && told.some((each) => each.startsWith("DrainWaiting")))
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
