// A hint names objects that are worth a look. It may be lost, repeated, delayed or reordered.
import { EVENT_SOURCE } from "../aws/events.ts";
import { chunks } from "../collections.ts";
import type { Key, RoutedKey } from "../sdk/key.ts";

export const HINT = "Hint";
/** Sent by the schedule: sweep every cluster. */
export const TICK = "Tick";
export const MESSAGE_FORMAT = 1;
const MAX_KEYS = 50;

/** `retry` names the key's pending retry, in the message that is that retry. */
export type QueuedKey = Key & { retry?: string | undefined };

export interface UnmappedChange {
  /** The watch, by its position among the controller's and its plural. */
  watch: number;
  plural: string;
  name: string;
  namespace?: string | undefined;
  uid: string;
  /** Views. Without either, the object is read. */
  before?: unknown;
  after?: unknown;
}

export interface Hint {
  format: number;
  controller: string;
  cluster: string;
  kind: string;
  keys: Omit<QueuedKey, "kind">[];
  /** How often these keys have failed. */
  attempt?: number | undefined;
  /** How often they have been put off without failing. */
  waits?: number | undefined;
  /** The change had not been stored yet, so a look right now could miss it. */
  early?: boolean | undefined;
  /** In epoch milliseconds, for a delay that is longer than SQS's. Until then the hint is only sent round again. */
  notBefore?: number | undefined;
  /** Changes that the webhook, which can read no cluster, could not map to keys. */
  changes?: UnmappedChange[] | undefined;
}

export function keyId({ kind, namespace = "", name, uid = "" }: Key): string {
  return JSON.stringify([kind, namespace, name, uid]);
}

export function toHints(controller: string, cluster: string, keys: readonly (RoutedKey & QueuedKey)[]): Hint[] {
  const groups = Map.groupBy(keys, (key) => JSON.stringify([key.cluster ?? cluster, key.kind]));
  return [...groups].flatMap(([group, members]) => {
    const [cluster, kind] = JSON.parse(group) as [string, string];
    const bare = members.map(({ name, namespace, uid, version, tombstone, retry }) => {
      // An empty string would make the whole hint malformed.
      return { name, namespace: namespace || undefined, uid, version, tombstone, retry };
    });
    return chunks(bare, MAX_KEYS).map((keys) => ({ format: MESSAGE_FORMAT, controller, cluster, kind, keys }));
  });
}

/** A message that skips the bus looks like one that came over it. */
export function envelope(detailType: string, detail: object) {
  return { source: EVENT_SOURCE, "detail-type": detailType, detail };
}
