// A runaway is a key whose reconcile keeps changing a field, and is woken again by that very change. All of this is pure.
import { ReconcileError } from "../sdk/outcome.ts";
import { some } from "../text.ts";
import { SELF } from "./hint.ts";

/** A controller may well take a few steps by waking itself. */
const RUNAWAY_FROM = 8;
export const RUNAWAY_INTERVAL_MS = 20_000;
const REMEMBERED = { writes: 200, fields: 40, ms: 5 * 60_000 };

/** What one reconcile did. */
export interface Effects {
  /** Its writes, as the hints that they cause will name them. */
  wrote: string[];
  /** What those changed, such as `data.time of the ConfigMap shop/clock`. */
  fields: string[];
  /** The versions of the objects that it went by. */
  inputs: string[];
}

/** The effects of a key's latest reconciles. */
export interface Loop extends Effects {
  /** How many times its own write has made it change a field again. */
  streak: number;
  /** The fields that the last reconcile changed again. */
  repeated: string[];
  /** When that reconcile ended, in epoch milliseconds. */
  at: number;
}

export const isOwn = (cause: string, loop: Loop | undefined) =>
  cause === SELF || (loop?.wrote.includes(cause) ?? false);

export const isRunaway = (loop: Loop | undefined): loop is Loop => (loop?.streak ?? 0) >= RUNAWAY_FROM;

/** Undefined once a reconcile has written nothing. */
export function nextLoop(stored: Loop | undefined, causes: string[] | undefined, effects: Effects, now: number) {
  if (effects.wrote.length === 0) return undefined;
  const before = stored && now - stored.at < REMEMBERED.ms ? stored : undefined;
  const repeated = effects.fields.filter((field) => before?.fields.includes(field));
  const isEcho = causes?.every((cause) => isOwn(cause, before)) ?? false;
  // A reconcile may see an outside change before the hint of that change arrives.
  const hasNews = effects.inputs.some((version) => !before?.inputs.includes(version) && !isOwn(version, before));
  const goesOn = before && repeated.length > 0 && (!hasNews || isRunaway(stored));
  return {
    wrote: [...(before?.wrote ?? []), ...effects.wrote].slice(-REMEMBERED.writes),
    fields: [...new Set([...effects.fields, ...(before?.fields ?? [])])].slice(0, REMEMBERED.fields),
    inputs: effects.inputs,
    streak: goesOn ? Math.min(RUNAWAY_FROM, before.streak + Number(isEcho)) : 0,
    repeated: repeated.slice(0, REMEMBERED.fields),
    at: now,
  } satisfies Loop;
}

export function runawayError(loop: Loop | undefined): ReconcileError | undefined {
  if (!isRunaway(loop)) return undefined;
  const message = `every reconcile changes ${some(loop.repeated)}, and that wakes it again, so it is slowed down`;
  const fix = "make the controller write the same value each time, with no timestamp, counter or random value";
  return new ReconcileError(message, { reason: "Runaway", fix });
}
