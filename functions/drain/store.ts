// This controller's items in the table. Only a signal cannot be found again from the cluster and from AWS.
import { type Context, type FleetContext, type Key, put, type Stored } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import type { Hold } from "./causes.ts";
import type { Facts } from "./facts.ts";
import type { Progress } from "./schedule.ts";
import { expiryOf, type Signal, withSignal } from "./signals.ts";

/** The kind of key whose name is an instance's id. A drain belongs to the instance, whatever becomes of its Node. */
export const INSTANCE = "Instance";
export const keyOf = (instance: string): Key => ({ kind: INSTANCE, name: instance });
/** The same for its launch hooks, which are served before any cluster knows the instance. */
export const LAUNCH = "Launch";
export const launchKeyOf = (instance: string): Key => ({ kind: LAUNCH, name: instance });

export const PARTITIONS = "drain#*";
export const [ENTRY, DRAIN] = ["instance#", "drain#"];
export const partitionOf = (cluster: string) => `drain#cluster#${cluster}`;

export const signalsKey = (instance: string) => ({ pk: "drain#signals", sk: instance });
export const entryKey = (cluster: string, instance: string) => ({ pk: partitionOf(cluster), sk: ENTRY + instance });
export const drainKey = (cluster: string, instance: string) => ({ pk: partitionOf(cluster), sk: DRAIN + instance });
export const slotsKey = (cluster: string) => ({ pk: partitionOf(cluster), sk: "slots" });

/** Kept for any instance of the account, since its Node may be about to join. */
export interface Signals {
  signals: Signal[];
  /** In epoch seconds, when DynamoDB may drop the item. */
  ttl: number;
}

/** Leads from an instance to its Node, since an event names neither Node nor cluster. */
export interface Entry {
  /** There are two while a Node that has registered under another name has left its old object behind. */
  nodes: string[];
  since: number;
  /** When a sweep first found no Node of ours for it. */
  missingSince?: number | undefined;
}

/** The instances whose Nodes we have taken out of service by choice. One item, so that such choices take turns. */
export interface Slots {
  /** Those that count against `maxConcurrent`. */
  holders: string[];
  /** Those that are only cordoned, on a recommendation. */
  cordoned?: string[] | undefined;
}

/** Exists while an instance has a cause or a turn, or its Node has our marks. */
export interface Drain {
  nodes: string[];
  facts: Facts;
  /** When AWS was last asked, at which version of the signals, and when to ask again if it did not answer in full. */
  asked?: { at: number; signals: string | undefined; retryAt?: number | undefined } | undefined;
  /** By the cause's id. */
  progress: Record<string, Progress>;
  /** When the Node was cordoned, or later taken out of load balancers. */
  marked?: number | undefined;
  /** When the running drain ends at the latest. */
  end?: number | undefined;
  /** The hooks that get heartbeats. `lapsed` says that Auto Scaling has refused the last. */
  holding?: (Hold & { beat: number; lapsed?: boolean }) | undefined;
  /** Each hook that has been completed, after its cause's id. */
  completed: string[];
  /** Whether the Node has been counted as lost with pods. */
  lost?: boolean | undefined;
  /** How many looks in a row have met an error. */
  failures: number;
}

export async function readItems({ table, cluster: { name } }: Context, instance: string) {
  const keys = [signalsKey(instance), entryKey(name, instance), drainKey(name, instance), slotsKey(name)];
  const [signals, entry, drain, slots] = await table.getMany<unknown>(keys);
  return { signals, entry, drain, slots } as {
    signals?: Stored<Signals>;
    entry?: Stored<Entry>;
    drain?: Stored<{ value: Drain }>;
    slots?: Stored<Slots>;
  };
}

export async function addSignal({ table }: FleetContext, instance: string, signal: Signal): Promise<void> {
  const itemOf = (signals: Signal[]) => ({ signals, ttl: Math.ceil(Math.max(...signals.map(expiryOf)) / 1000) });
  // A Spot warning is mostly the first that is heard of its instance, and then needs no read.
  if (signal.kind === "spot" && (await table.tryWrite(put(signalsKey(instance), itemOf([signal]), undefined)))) return;
  await table.update<Signals>(signalsKey(instance), (item) => {
    const signals = withSignal(item?.signals ?? [], signal, clock.now());
    return signals && itemOf(signals);
  });
}

export async function addNode({ table, cluster }: Context, instance: string, node: string): Promise<void> {
  await table.update<Entry>(entryKey(cluster.name, instance), (entry) => {
    if (entry?.nodes.includes(node) && entry.missingSince === undefined) return undefined;
    return { nodes: [...new Set([...(entry?.nodes ?? []), node])], since: clock.now() };
  });
}
