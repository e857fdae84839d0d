// A sweep is a key like any other. A long one takes several steps, and each step frees its invocation for changes.
import { MAX_DELAY_SECONDS } from "../aws/queue.ts";
import type { KubeClient, PageStart } from "../kube/client.ts";
import { hasCode } from "../kube/errors.ts";
import type { Resource } from "../kube/resources.ts";
import type { Key } from "../sdk/key.ts";
import { clock } from "../time.ts";

/** Sweeps that are sent this many to a second seldom meet in one batch. */
export const SWEEPS_PER_SECOND = 3;
/** A fleet of up to this many clusters is swept at once. */
const SMALL_FLEET = 10;
/** A step of the default sweep starts no further object after this. */
const STEP_MS = 10_000;

/** Where an unfinished sweep goes on. */
export interface SweepPosition {
  /** Undefined at the start. */
  cursor?: string | undefined;
  /** When its first step ran, in epoch milliseconds. */
  began: number;
  /** Another sweep was asked for meanwhile, perhaps for a change behind the cursor. */
  repeat?: boolean | undefined;
}

/**
 * In seconds, for each cluster. Spread over the interval, a fleet's sweeps stay within EC2's rate limits. At one a
 * second, every controller's cold functions together stay within Parameter Store's.
 */
export function sweepDelays(clusters: number, intervalSeconds: number): number[] {
  const isSmall = clusters <= SMALL_FLEET;
  const window = isSmall ? 0 : Math.min(MAX_DELAY_SECONDS, intervalSeconds ? 0.9 * intervalSeconds : clusters);
  return Array.from({ length: clusters }, (_, i) =>
    Math.floor(Math.max(i / SWEEPS_PER_SECOND, (i * window) / clusters)),
  );
}

/** The position after a step that began at `before` and gave that cursor. Undefined once nothing is left to do. */
export function nextPosition(
  before: SweepPosition,
  cursor: string | undefined,
  now: number,
): SweepPosition | undefined {
  if (cursor !== undefined) return { ...before, cursor };
  return before.repeat ? { began: now } : undefined;
}

/** Reconciles the keys that it can start before that time, in order, and says how many those were. */
type ReconcileInPlace = (keys: Key[], lastStart: number) => Promise<number>;

/** One step of the default sweep, which reconciles every object of a kind. */
export async function sweepObjects(
  kube: KubeClient,
  resource: Resource,
  cursor: string | undefined,
  run: ReconcileInPlace,
) {
  const lastStart = clock.now() + STEP_MS;
  // The API server lists in the order of these ids, so the last one started says where to go on.
  const idOf = ({ namespace, name }: Key) => (namespace ? `${namespace}/${name}` : name);
  let { from, after }: { from: PageStart; after: string } = cursor ? JSON.parse(cursor) : { from: {}, after: "" };
  for (;;) {
    const page = await kube.page(resource, { metadataOnly: true }, from).catch((error: unknown) => {
      if (hasCode(error, 410) && from.token) return { items: [], next: {} };
      throw error;
    });
    const all = page.items.map(({ metadata: { namespace, name } }) => ({ kind: resource.kind, namespace, name }));
    const keys = all.filter((key) => idOf(key) > after);
    const started = await run(keys, lastStart);
    const last = keys[started - 1];
    if (last) after = idOf(last);
    if (started < keys.length) return { cursor: JSON.stringify({ from, after }) };
    if (!page.next) return undefined;
    from = page.next;
  }
}
