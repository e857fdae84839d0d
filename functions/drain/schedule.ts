// When a drain starts, when it ends, and when to look at it again. All of this is pure.
import type { Cause } from "./causes.ts";
import { DEFAULT_TIMEOUT, type Settings } from "./settings.ts";

const PROMPT_MS = 2000;
/** The runtime ends a long chain of delays that are shorter than this. */
export const STEADY_MS = 10_000;
/** A drain is looked at promptly for this long after its start, and before its end. */
const PROMPT_FOR_MS = 2 * 60_000;
/** How long AWS's answers are relied on. */
export const FACTS_FOR_MS = 60_000;
/** A voluntary drain stops waiting for its turn this long before AWS's deadline. */
const LAST_CALL_MS = 5 * 60_000;
/** A drain under our hook has stalled if evictions are still refused this long after its start. */
export const STALLED_AFTER_MS = 15 * 60_000;
/** How long our hook waits for the volumes of evicted pods. */
export const VOLUMES_FOR_MS = 2 * 60_000;

/** How far the drain for one cause has come. */
export interface Progress {
  since: number;
  began?: number | undefined;
  ended?: boolean | undefined;
  /** Under our hook: whether the drain has stalled, and so has given up its turn. */
  stalled?: boolean | undefined;
  /** Under our hook: set while the pods have gone and their volumes may not have, to the end of that wait. */
  volumesUntil?: number | undefined;
  /** The Events that have been recorded. */
  told: string[];
}

export type Task = Cause & { progress: Progress };

export const isOpen = ({ level, progress }: Task) =>
  level === "drain" && progress.began !== undefined && !progress.ended;

/** A recommendation may never be followed by anything, so it cuts no grace period and loses no Node. */
export const takesInstance = ({ kind }: Cause) => kind !== "RebalanceRecommendation";

/** Infinite under a hook of ours whose limit Auto Scaling has not told. */
export function endOf({ deadline, timed, hold, progress: { began } }: Task, { timeout }: Settings): number {
  const seconds = timeout ?? (hold ? Number.POSITIVE_INFINITY : DEFAULT_TIMEOUT);
  return timed && began !== undefined ? Math.min(deadline, began + seconds * 1000) : deadline;
}

export const waitsFrom = ({ due, progress }: Task) => Math.max(due, progress.since);

/** When a drain stops waiting for a replacement and for its turn. Without a deadline it never does. */
export function latestStartOf({ voluntary, deadline }: Task): number {
  return voluntary ? deadline - LAST_CALL_MS : 0;
}

/** Load balancers get their time to let go of the Node, but no more than a quarter of what there is. */
export function evictionsFrom(open: readonly Task[], marked: number, settings: Settings): number {
  const end = Math.min(...open.map((task) => endOf(task, settings)));
  return marked + Math.min(settings.loadBalancerDelay * 1000, Math.max(0, end - marked) / 4);
}

/** The time at which a cause needs the next look. */
export function nextLookAt(task: Task, settings: Settings, now: number): number {
  const { began, volumesUntil } = task.progress;
  if (task.due > now) return task.due;
  // The last schedulable Node goes on waiting after its latest start.
  if (began === undefined) return Math.min(...[now + STEADY_MS, latestStartOf(task)].filter((time) => time > now));
  if (volumesUntil !== undefined) return now + PROMPT_MS;
  if (!isOpen(task)) return now + FACTS_FOR_MS;
  const end = endOf(task, settings);
  const isPrompt = now < began + PROMPT_FOR_MS || now > end - PROMPT_FOR_MS;
  return Math.min(now + (isPrompt ? PROMPT_MS : STEADY_MS), end);
}

/** A share is rounded down, but one Node may always drain. */
export function limitOf(maxConcurrent: string, nodes: number): number {
  const number = Number.parseInt(maxConcurrent, 10);
  return maxConcurrent.endsWith("%") ? Math.max(1, Math.floor((nodes * number) / 100)) : number;
}
