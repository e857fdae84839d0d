// A hint names objects that are worth a look. It may be lost, repeated, delayed or reordered.
import type { AwsEvent } from "../aws/events.ts";
import { EVENT_SOURCE } from "../aws/events.ts";
import { chunks } from "../collections.ts";
import type { Key, RoutedKey } from "../sdk/key.ts";

export const HINT = "Hint";
/** Sent by the schedule: sweep every cluster. */
export const TICK = "Tick";
export const MESSAGE_FORMAT = 1;
const MAX_KEYS = 50;

/** What travels with a key in a message, for the engine alone. */
export interface Routing {
  /** Names the key's pending retry, in the message that is that retry. */
  retry?: string | undefined;
  /** The writes that woke the key, as `causeOf` names them. A key that no change woke has none. */
  causes?: string[] | undefined;
  /** The message stands for all the hints that were put off until it arrives. */
  rerun?: boolean | undefined;
  /** For a key of the kind `EVENT`. */
  event?: AwsEvent | undefined;
  /** How the controller's canary has failed on the key. The stable version is to run it, for comparison. */
  doubt?: string | undefined;
}

export type QueuedKey = Key & Routing;

/** The kind of key that stands for one of AWS's events. */
export const EVENT = "AwsEvent";
/** The kind of key that names a cluster whose token may be due for renewal. */
export const TOKEN = "~token";
/** The cause of a key that its own reconcile has enqueued. */
export const SELF = "self";
const MAX_CAUSES = 20;

/**
 * Names a write so that whoever sent it can recognise it: by the version that it made, or for a deletion by the UID.
 * The webhook sees a write before it has a version, and names it by the version that it replaces.
 */
export function causeOf({ uid, made, replaced }: { uid: string; made?: string; replaced?: string }): string {
  return made ?? (replaced ? `<${replaced}` : uid.slice(0, 13));
}

/** A key that is also wanted for another reason than a change has no causes, so that nothing delays it. */
export function mergeCauses(a: string[] | undefined, b: string[] | undefined): string[] | undefined {
  return a && b && [...new Set([...a, ...b])].slice(0, MAX_CAUSES);
}

export interface UnmappedChange {
  /** The watch, by its position among the controller's and its plural. */
  watch: number;
  plural: string;
  name: string;
  namespace?: string | undefined;
  uid: string;
  cause?: string | undefined;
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
  /** Set on everything in a canary's queue. In the stable version's queue, it marks what the canary's has given up on. */
  forCanary?: boolean | undefined;
  /** Set on receipt, for a message that has been in several invocations that died. */
  isSuspect?: boolean;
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
    const bare = members.map(({ name, namespace, uid, version, tombstone, retry, causes, rerun, event, doubt }) => {
      // An empty string would make the whole hint malformed.
      return { name, namespace: namespace || undefined, uid, version, tombstone, retry, causes, rerun, event, doubt };
    });
    return chunks(bare, kind === EVENT ? 1 : MAX_KEYS).map((keys) => ({
      format: MESSAGE_FORMAT,
      controller,
      cluster,
      kind,
      keys,
    }));
  });
}

/** A message that skips the bus looks like one that came over it. */
export function envelope(detailType: string, detail: object) {
  return { source: EVENT_SOURCE, "detail-type": detailType, detail };
}
