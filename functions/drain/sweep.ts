// Rebuilds the way from instances to Nodes, and finds the hooks and maintenance whose events were lost.

import { isDeepStrictEqual } from "node:util";
import pMap from "p-map";
import { locate } from "../../shared/ec2/provider-id.ts";
import { statusesWithEvents } from "../../shared/ec2/status.ts";
import { listNodes, taintOf, UNINITIALIZED_TAINT, UNMANAGED } from "../../shared/kube/nodes.ts";
import { type Context, ec2For, instanceIdOf, NODES, type Node, put, remove, type Stored } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { AutoScaling, isWaiting, LAUNCHING, type Member } from "./auto-scaling.ts";
import { eventsIn } from "./facts.ts";
import { isMarked, isOurs, trackedInstanceOf } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { launchesIn } from "./signals.ts";
import {
  addSignal,
  DRAIN,
  ENTRY,
  type Entry,
  entryKey,
  keyOf,
  launchKeyOf,
  partitionOf,
  type Signals,
  type Slots,
  signalsKey,
} from "./store.ts";

/** Some tools delete a Node before they terminate its instance, and its hook is still ours to complete. */
const ENTRY_OUTLIVES_MS = 3600_000;
/** A signal may have come before its entry, and whoever wrote that may have died before looking. */
const YOUNG_ENTRY_MS = 15 * 60_000;

export async function sweep(context: Context<Settings>): Promise<void> {
  // Read before the list, so that the Node of every entry is either in the list or gone.
  const items = await context.table.query<Partial<Slots>>(partitionOf(context.cluster.name));
  const nodes = await listNodes(context.kube);
  const under = (prefix: string) =>
    new Map(items.filter(({ sk }) => sk.startsWith(prefix)).map((item) => [item.sk.slice(prefix.length), item]));
  for (const node of nodes) warnIfNameless(context, node);

  const entries = await repairEntries(context, under(ENTRY) as Map<string, Stored<Entry>>, nodes);
  const young = [...entries].filter(([, { since }]) => clock.now() - since < YOUNG_ENTRY_MS).map(([id]) => id);
  const signals = await context.table.getMany(young.map(signalsKey));
  const [found, errors] = await askAwsForAll(context, [...entries.keys()], nodes);
  const asking = new Set([...found, ...under(DRAIN).keys()]);
  await pMap(asking, (id) => addSignal(context, id, { kind: "change", time: clock.now() }), { concurrency: 16 });

  const others = [
    ...young.filter((_, i) => signals[i]),
    ...nodes.filter(isMarked).flatMap((node) => instanceIdOf(node) ?? []),
    ...items.flatMap(({ holders = [], cordoned = [] }) => [...holders, ...cordoned]),
  ];
  await context.enqueue([...new Set([...asking, ...others])].map(keyOf));
  if (errors.length > 0) throw errors[0];
}

/** Gives the entries as they now are. One that someone else writes meanwhile is newer than the list, and stands. */
async function repairEntries(context: Context<Settings>, stored: Map<string, Stored<Entry>>, nodes: Node[]) {
  const { table, cluster, settings, signal } = context;
  const tracked = Map.groupBy(nodes, (node) => trackedInstanceOf(node, settings));
  const entries = new Map<string, Entry>();
  const now = clock.now();
  async function repair(instance: string | undefined) {
    if (instance === undefined) return;
    const [entry, key] = [stored.get(instance), entryKey(cluster.name, instance)];
    const names = tracked.get(instance)?.map(({ metadata }) => metadata.name);
    const missingSince = names ? undefined : (entry?.missingSince ?? now);
    if (entry && now - (missingSince ?? now) > ENTRY_OUTLIVES_MS) return void (await table.tryWrite(remove(entry)));
    const wanted: Entry = { nodes: names ?? entry?.nodes ?? [], since: entry?.since ?? now, missingSince };
    entries.set(instance, wanted);
    const isRight = isDeepStrictEqual(entry?.nodes, wanted.nodes) && entry?.missingSince === missingSince;
    if (!isRight) await table.tryWrite(put(key, wanted, entry));
  }
  await pMap(new Set([...tracked.keys(), ...stored.keys()]), repair, { concurrency: 16, signal });
  return entries;
}

/** The instances that wait on a hook or have maintenance ahead. If one service fails, the other's findings count. */
async function askAwsForAll(
  context: Context<Settings>,
  ids: string[],
  nodes: Node[],
): Promise<[found: string[], errors: unknown[]]> {
  // A launch hook is ours to complete even for a Node that is not ours to drain.
  const joined = context.settings.lifecycleHooks.length > 0 ? nodes.flatMap((node) => instanceIdOf(node) ?? []) : [];
  if (ids.length + joined.length === 0) return [[], []];
  const members = new AutoScaling(context).members([...ids, ...joined]);
  const answers = await Promise.allSettled([
    members.then((found) => ids.filter((id) => isWaiting(found.get(id)))),
    members.then((found) => resumeLaunches(context, found)).then((): string[] => []),
    statusesWithEvents(ec2For(context.cluster), context.signal).then((statuses) =>
      ids.filter((id) => eventsIn(statuses.get(id)).some(({ over }) => !over)),
    ),
  ]);
  return [
    answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : [])),
    answers.flatMap((answer) => (answer.status === "rejected" ? [answer.reason] : [])),
  ];
}

/** A launch whose event was lost is taken to have begun now. */
async function resumeLaunches(context: Context<Settings>, members: Map<string, Member>): Promise<void> {
  const { table, settings, once, enqueue } = context;
  const pending = [...members].filter(([, { state }]) => state === "Pending:Wait");
  async function resume([instance, { group }]: [string, Member]) {
    const hooks = await once(`launch hooks of ${group}`, () => new AutoScaling(context).hooks(group, LAUNCHING));
    const ours = hooks.filter(({ name }) => settings.lifecycleHooks.includes(name));
    if (ours.length === 0) return;
    const heard = launchesIn((await table.get<Signals>(signalsKey(instance)))?.signals ?? []);
    for (const { name } of ours)
      if (!heard.some((each) => each.name === name && !each.warm))
        await addSignal(context, instance, { kind: "launch", time: clock.now(), group, name, warm: false });
    await enqueue([launchKeyOf(instance)]);
  }
  await pMap(pending, resume, { concurrency: 16 });
}

/** A Node that seems to be on EC2 but does not say on which instance would be lost without a word. */
function warnIfNameless({ settings, warn }: Context<Settings>, node: Node): void {
  const { metadata } = node;
  const locator = locate(node);
  const isNameless =
    locator.by === "name"
      ? /^ip(-\d+){4}(\.|$)/.test(metadata.name)
      : "why" in locator && locator.why === "invalid provider id";
  if (!isNameless || !isOurs(node, settings) || taintOf(node, UNINITIALIZED_TAINT)) return;
  warn(NODES, metadata, {
    reason: "InstanceUnknown",
    message: `Node ${metadata.name} has no provider id that names an instance, so it is never drained`,
    fix: `give the kubelet --provider-id=aws:///<zone>/<instance id>, or annotate the Node ${UNMANAGED}=true`,
  });
}
