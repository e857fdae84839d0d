// The one rate limit: when a key that was woken may be reconciled. The decisions are pure.
import { getOrCreate } from "../collections.ts";
import type { KeyState } from "./keys.ts";
import type { Task } from "./retry.ts";
import { isOwn, isRunaway, RUNAWAY_INTERVAL_MS } from "./runaway.ts";

/** A key that is woken this often is reconciled once a second. */
const BURST = { hints: 5, withinMs: 2000, delayMs: 1000 };
/** A key that writes this often has its effects stored, so that a runaway can be recognised. */
const BUSY = { writes: 3, withinMs: 60_000 };
const MAX_KEYS = 5000;

/** What one process has lately seen of a key. It only picks out the keys that are worth a look at the table. */
export interface Activity {
  /** The times of the latest hints of changes, and of the latest reconciles that wrote. */
  hints: number[];
  writes: number[];
  /** The `rerun` that was last seen in the table. */
  rerun?: number | undefined;
}

const isFrequent = (times: number[], count: number, withinMs: number, now: number) =>
  (times.at(-count) ?? Number.NEGATIVE_INFINITY) > now - withinMs;

export const isBursting = ({ hints }: Activity, now: number) => isFrequent(hints, BURST.hints, BURST.withinMs, now);
export const isBusy = ({ writes }: Activity, now: number) => isFrequent(writes, BUSY.writes, BUSY.withinMs, now);

export function note(times: number[], now: number): void {
  if (times.push(now) > BURST.hints) times.shift();
}

/** Only a change can be put off. A retry, a timer, an event and a key that was enqueued never are. */
const isChange = ({ causes, tokens }: Task) => causes !== undefined && tokens.length === 0;

/** For how many milliseconds the task has to be put off. */
export function delayFor(task: Task, state: KeyState | undefined, activity: Activity, now: number): number {
  if (!isChange(task)) return 0;
  const loop = state?.loop;
  if (isRunaway(loop) && task.causes?.some((cause) => isOwn(cause, loop)))
    return Math.max(0, loop.at + RUNAWAY_INTERVAL_MS - now);
  // Another process may be the one that has seen the burst.
  const untilRerun = isRunaway(loop) ? 0 : (state?.rerun ?? 0) - now;
  const isInBurst = isBursting(activity, now) || (untilRerun > 0 && untilRerun <= BURST.delayMs);
  return !task.rerun && isInBurst ? BURST.delayMs : 0;
}

/** A holder that has been at work for long is unlikely to finish within the next second. */
export const delayBehind = (holderSince: number, now: number) =>
  Math.min(5000, Math.max(1000, (now - holderSince) / 4));

/** Whether a message that is on its way does the task's job, if the task has to wait for `delayMs` anyway. */
export function isCovered(task: Task, rerun: number | undefined, delayMs: number, now: number): boolean {
  // With clocks that differ, a rerun could take itself for the message that is on its way.
  const carriesMore = task.key.tombstone !== undefined || task.tokens.length > 0 || task.rerun;
  return !carriesMore && rerun !== undefined && rerun > now && rerun <= now + Math.max(delayMs, BURST.delayMs) + 1000;
}

/** The activity of the keys that were seen last. */
export class Activities {
  #recent = new Map<string, Activity>();
  #older = new Map<string, Activity>();

  of(id: string): Activity {
    if (this.#recent.size >= MAX_KEYS) [this.#recent, this.#older] = [new Map(), this.#recent];
    return getOrCreate(this.#recent, id, () => this.#older.get(id) ?? { hints: [], writes: [] });
  }
}
