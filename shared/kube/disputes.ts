// Two writers that each undo the other's change would go on for ever. A hold keeps us from repeating a write that
// something keeps undoing. All of this is pure.
import { some } from "../text.ts";
import { FIELD_MANAGER, managersOf } from "./ownership.ts";
import type { KubeObject } from "./resources.ts";

/** A person may well make the same edit twice. */
export const FREE_REPAIRS = 3;
export const FIRST_HOLD_MS = 30_000;
const LONGEST_HOLD_MS = 15 * 60_000;
/** A repair that has stood for this long after its hold is forgotten. */
const MEMORY_MS = 60_000;

export interface Repair {
  /** Its kind and name. */
  object: string;
  /** A digest of what we want of it. A write with another intent follows a change, and is no repair. */
  intent: string;
  /** What was wrong with it, and who did that. */
  fields: string;
  message: string;
}

export type Hold<R extends Repair = Repair> = R & {
  count: number;
  /** In epoch milliseconds. */
  until: number;
};

export const isActive = ({ count, until }: Hold, now: number) => count > FREE_REPAIRS && until > now;
export const isRemembered = ({ until }: Hold, now: number) => until + MEMORY_MS > now;

/** The hold that forbids this repair for now, if there is one. */
export function holdOn<H extends Hold>(holds: readonly H[], { object, intent, fields }: Repair, now: number) {
  return holds.find(
    (hold) => isActive(hold, now) && hold.object === object && hold.intent === intent && hold.fields === fields,
  );
}

/** The holds, once that write has been made. */
export function afterRepair<R extends Repair>(holds: readonly Hold<R>[], repair: R, now: number): Hold<R>[] {
  const { object, intent, fields } = repair;
  // A dispute outlasts a change of intent, or every such change would start the fight afresh.
  const kept = holds.flatMap((hold) => {
    if (hold.object !== object || hold.intent === intent) return [hold];
    return isActive(hold, now) ? [{ ...hold, intent }] : [];
  });
  const same = kept.find((hold) => hold.object === object && hold.fields === fields);
  if (same && isActive(same, now)) return kept;
  const count = (same && isRemembered(same, now) ? same.count : 0) + 1;
  const delay = count > FREE_REPAIRS ? Math.min(LONGEST_HOLD_MS, FIRST_HOLD_MS * 2 ** (count - FREE_REPAIRS - 1)) : 0;
  return [...kept.filter((hold) => hold !== same), { ...repair, count, until: now + delay }];
}

/** Says what a write of those paths would put right, and who it disagrees with. */
export function describeRepair(object: string, paths: string[][], existing: KubeObject | undefined) {
  if (!existing) return { fields: "", message: `something there keeps deleting the ${object}` };
  const rivals = new Set(paths.flatMap((path) => managersOf(existing, ...path)));
  const others = [...rivals].filter((name) => !name.startsWith(FIELD_MANAGER));
  const fields = some([...new Set(paths.map((path) => path.join(".")))]);
  const who = others.length > 0 ? some(others.map((name) => JSON.stringify(name))) : "something there";
  return { fields, message: `${who} keeps changing ${fields} of the ${object}` };
}
