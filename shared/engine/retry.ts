// What follows from an outcome, given what the table remembers of the key. All of this is pure.
import { type Key, SWEEP } from "../sdk/key.ts";
import type { Outcome } from "../sdk/outcome.ts";
import { backoff } from "../time.ts";
import { type Hint, keyId, mergeCauses, type Routing } from "./hint.ts";
import type { Listed } from "./object.ts";

export const MAX_ATTEMPTS = 10;
/** Lambda's loop detection is off for controllers, so this is what ends a chain. The sweep takes over from there. */
export const MAX_WAITS = 200;
/** The next sweep is never far off. */
const MAX_SWEEP_WAITS = 6;
/** A loop this slow is a timer that the controller means, and may go on for good. */
const TIMER_SECONDS = 10;
export const DEAD_LETTER_EVERY_MS = 24 * 3600_000;

export interface Progress {
  /** How often the key has failed. */
  attempt: number;
  /** How often it has been put off without failing. */
  waits: number;
}

export interface Task extends Progress, Omit<Routing, "retry"> {
  key: Key;
  /** The pending retries that brought it here. */
  tokens: string[];
  /** Its message has been in several invocations that died. */
  isSuspect?: boolean | undefined;
  /** What a sweep already knows of it. */
  listed?: Listed | undefined;
}

export interface Result extends Task {
  outcome: Outcome;
}

/** The one message that will bring a key back. */
export interface PendingRetry extends Progress {
  token: string;
  /** In epoch milliseconds. The message is not delivered before this. */
  due: number;
  /** Set when the engine chose the delay, after an error. Another error of that kind then adds no sooner retry. */
  after?: Outcome["is"] | undefined;
}

export interface RetryState {
  pending?: PendingRetry | undefined;
  deadLettered?: number | undefined;
}

export interface Plan {
  do: "nothing" | "give up" | "dead-letter" | "requeue";
  /** What the table should remember from now on. After "requeue", its `pending` is the message to send. */
  state: RetryState;
}

export function mergeHints(hints: readonly Hint[]): Task[] {
  const tasks = new Map<string, Task>();
  for (const { kind, keys, attempt = 0, waits = 0, isSuspect } of hints) {
    for (const { retry, causes, rerun, event, doubt, ...fields } of keys) {
      const key = { ...fields, kind };
      const twin = tasks.get(keyId(key));
      // Versions cannot be ordered, so hints that disagree name none.
      if (twin && twin.key.version !== key.version) key.version = undefined;
      if (twin?.key.tombstone) key.tombstone ??= twin.key.tombstone;
      tasks.set(keyId(key), {
        key,
        event,
        doubt: doubt ?? twin?.doubt,
        isSuspect: isSuspect ?? twin?.isSuspect,
        causes: twin ? mergeCauses(twin.causes, causes) : causes,
        rerun: rerun ?? twin?.rerun,
        attempt: Math.max(attempt, twin?.attempt ?? 0),
        waits: Math.max(waits, twin?.waits ?? 0),
        tokens: [...(twin?.tokens ?? []), ...(retry ? [retry] : [])],
      });
    }
  }
  return [...tasks.values()];
}

/** `token` names a new retry, if one is needed. Keys that share a `jitter` back off together, and so stay one batch. */
export function planNext(result: Result, state: RetryState, now: number, token: string, jitter: number): Plan {
  const { outcome, key, tokens } = result;
  if (result.event && outcome.is === "terminal") return { do: "dead-letter", state: {} };
  if (outcome.is === "done" || outcome.is === "terminal") return { do: "nothing", state: {} };
  const { pending, deadLettered } = state;
  const explicit = outcome.is === "again" ? outcome.delaySeconds : undefined;
  const after = outcome.error === undefined || explicit !== undefined ? undefined : outcome.is;
  const other = pending && !tokens.includes(pending.token) ? pending : undefined;
  // One that is due may be running already, on older news, so it is replaced and not relied on.
  const isComing = other !== undefined && other.due > now;
  const { attempt, waits } = after && other?.after === after && !isComing ? other : result;

  const seconds = Math.max(0, Math.ceil(explicit ?? backoff(outcome.is === "retry" ? attempt : waits, 1, 120, jitter)));
  const due = now + seconds * 1000;
  // Rounding alone moves a deadline by up to a second.
  const isSoonEnough = isComing && other.due <= due + Math.min(1000, seconds * 250);
  if (isComing && (isSoonEnough || (after && other.after === after))) return { do: "nothing", state };

  const requeue = (progress: Progress): Plan => {
    return { do: "requeue", state: { deadLettered, pending: { ...progress, token, due, after } } };
  };
  if (outcome.is === "retry") {
    if (attempt + 1 < MAX_ATTEMPTS) return requeue({ attempt: attempt + 1, waits });
    if (deadLettered && now - deadLettered < DEAD_LETTER_EVERY_MS) return { do: "give up", state: { deadLettered } };
    return { do: "dead-letter", state: { deadLettered: now } };
  }
  if (explicit !== undefined && explicit >= TIMER_SECONDS) return requeue({ attempt: 0, waits: 0 });
  // No sweep brings an event back.
  if (waits >= (key.kind === SWEEP.kind ? MAX_SWEEP_WAITS : MAX_WAITS))
    return { do: result.event ? "dead-letter" : "give up", state: { deadLettered } };
  return requeue({ attempt, waits: waits + 1 });
}
