// A sweep is a key like any other. A long one takes several steps, and each step frees its invocation for changes.
import { MAX_DELAY_SECONDS } from "../aws/queue.ts";
import type { PageStart } from "../kube/client.ts";
import { hasCode } from "../kube/errors.ts";
import type { KubeObject } from "../kube/resources.ts";
import { matches, parseSelector } from "../kube/selector.ts";
import type { Context } from "../sdk/context.ts";
import { type Controller, usesFinalizer } from "../sdk/definition.ts";
import type { Primary } from "../sdk/kinds.ts";
import { finalizerOf } from "../sdk/marks.ts";
import { clock } from "../time.ts";
import { listChildren } from "./child-lists.ts";
import type { Listed } from "./object.ts";
import { ownerOf } from "./ownership.ts";
import type { Task } from "./retry.ts";

/** Sweeps that are sent this many to a second seldom meet in one batch. */
const SWEEPS_PER_SECOND = 3;
/** A fleet of up to this many clusters is swept within seconds. */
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
  // A second apart, scheduled sweeps share one warm environment, and so one decryption of each credential.
  const brief = intervalSeconds && clusters > SWEEPS_PER_SECOND ? clusters : 0;
  const window = isSmall ? brief : Math.min(MAX_DELAY_SECONDS, intervalSeconds ? 0.9 * intervalSeconds : clusters);
  return Array.from({ length: clusters }, (_, i) =>
    Math.floor(Math.max(i / SWEEPS_PER_SECOND, (i * window) / clusters)),
  );
}

/**
 * In seconds, for a sweep that has `ahead` others put back before it from the same batch. A batch full of sweeps means
 * that the whole fleet's were asked for at once, as by a new watcher, so they are spread as a tick's would be.
 */
export function crowdedDelay(ahead: number, clusters: number, random: number): number {
  const window = clusters > SMALL_FLEET && ahead > 0 ? Math.min(MAX_DELAY_SECONDS - 60, clusters) : 0;
  return Math.floor(Math.min(60, ahead / SWEEPS_PER_SECOND) + random * window);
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

/** Reconciles the tasks that it can start before that time, in order, and says how many those were. */
export type ReconcileInPlace = (tasks: Task[], lastStart: number) => Promise<number>;

interface Cursor {
  from: PageStart;
  /** The API server lists in the order of `idOf`, so the last object that was started says where to go on. */
  after: string;
  /** Set in the second pass, which looks for objects that have our finalizer and no longer match. */
  strays?: boolean;
}

const idOf = ({ metadata: { namespace, name } }: KubeObject) => (namespace ? `${namespace}/${name}` : name);

/** One step of the default sweep, which reconciles every object of the controller's kind. */
export async function sweepObjects(
  controller: Controller,
  kind: Primary,
  context: Context,
  cursor: string | undefined,
  run: ReconcileInPlace,
) {
  const lastStart = clock.now() + STEP_MS;
  const { namespace, labelSelector, fieldSelector } = kind;
  // `children` only computes, so it can begin from a list. Other code acts, and must see the object as it is.
  const handsOver = controller.children !== undefined && !controller.reconcile;
  const isStray = ({ metadata }: KubeObject) =>
    metadata.finalizers?.includes(finalizerOf(controller)) &&
    (fieldSelector || !matches(parseSelector(labelSelector ?? ""), metadata.labels));
  for (let at: Cursor = cursor ? JSON.parse(cursor) : { from: {}, after: "" }; ; ) {
    const options = at.strays ? { metadataOnly: true } : { labelSelector, fieldSelector, metadataOnly: !handsOver };
    const page = await context.kube.page(kind, { namespace, ...options }, at.from).catch((error: unknown) => {
      if (hasCode(error, 410) && at.from.token) return { items: [], next: {} };
      throw error;
    });
    const objects = page.items.filter((object) => idOf(object) > at.after && (!at.strays || isStray(object)));
    const listed = handsOver && !at.strays ? await withChildren(controller, kind, context, objects) : [];
    const tasks = objects.map(({ metadata: { namespace, name } }, i) => {
      return { key: { kind: kind.kind, namespace, name }, attempt: 0, waits: 0, tokens: [], listed: listed[i] };
    });
    const started = await run(tasks, lastStart);
    const last = objects[started - 1];
    if (last) at = { ...at, after: idOf(last) };
    if (started < objects.length) return { cursor: JSON.stringify(at) };
    if (page.next) at = { ...at, from: page.next };
    else if (!at.strays && (labelSelector ?? fieldSelector) && usesFinalizer(controller))
      at = { from: {}, after: "", strays: true };
    else return undefined;
  }
}

async function withChildren(
  controller: Controller,
  kind: Primary,
  context: Context,
  objects: KubeObject[],
): Promise<Listed[]> {
  const where = { deployment: context.config.name, controller: controller.name, cluster: context.cluster.name };
  const ids = objects.map((object) => ownerOf(where, kind, object).id);
  const lists = await Promise.all(
    (controller.owns ?? []).map(async (owned) => [owned, await listChildren(context, kind, owned, ids, true)] as const),
  );
  return objects.map((object, i) => ({
    object: { apiVersion: kind.apiVersion, kind: kind.kind, ...object },
    children: new Map(lists.map(([owned, byOwner]) => [owned, byOwner.get(ids[i]) ?? []])),
  }));
}
