// What the keys of one batch share, so that a burst costs fewer reads and messages.
import { Cached, type Context, pause, type RoutedKey } from "../../shared/sdk.ts";
import { type FleetHealth, isDown } from "./health.ts";
import { settingsOf } from "./members.ts";
import { type ListSlices, sharedLists } from "./slice-lists.ts";
import { readHealth, Store } from "./store.ts";

const LINGER_MS = 25;

export interface Batch extends Context {
  store: Store;
  health: Cached<FleetHealth>;
  listSlices: ListSlices;
}

export function batchOf(context: Context, services: number): Batch {
  return {
    ...context,
    store: new Store(context),
    health: new Cached(() => readHealth(context.table)),
    listSlices: sharedLists(context.kube),
    enqueue: services > 1 ? coalesced(context.enqueue) : context.enqueue,
  };
}

/** A member acts on health only to skip a cluster or withdraw endpoints, so only then must its second look be fresh. */
export async function healthForMember(batch: Batch, first: boolean): Promise<FleetHealth> {
  const known = await batch.health.get(Number.POSITIVE_INFINITY);
  const matters = isDown(known.get(batch.cluster.name)) || settingsOf(batch.config).endpointExpiry !== undefined;
  return first || !matters ? known : batch.health.get(0);
}

/** Keys that are sent within a moment of each other travel together. Each caller still waits for the queue. */
function coalesced(enqueue: Context["enqueue"]): Context["enqueue"] {
  let open: { keys: RoutedKey[]; sent: Promise<void> } | undefined;
  async function send(keys: RoutedKey[]) {
    await pause(LINGER_MS);
    open = undefined;
    await enqueue(keys);
  }
  return (keys, delaySeconds) => {
    if (delaySeconds || keys.length === 0) return enqueue(keys, delaySeconds);
    if (!open) {
      const held: RoutedKey[] = [];
      open = { keys: held, sent: send(held) };
    }
    open.keys.push(...keys);
    return open.sent;
  };
}
