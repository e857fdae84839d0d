// A hold keeps us from repeating a write that a member keeps undoing or refusing. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import { FIELD_MANAGER, type KubeObject, some } from "../../../shared/sdk.ts";
import type { Job } from "./api.ts";
import { managersOf } from "./metadata.ts";

/** A person may well make the same edit twice. */
const FREE_REPAIRS = 3;
const FIRST_HOLD_MS = 30_000;
const LONGEST_HOLD_MS = 15 * 60_000;
/** A repair that has stood for this long after its hold is forgotten. */
const MEMORY_MS = 60_000;

/** In place of an object, for a hold on creating any. */
export const NAMESPACE = "namespace";

export interface Repair {
  cluster: string;
  job: Job;
  /** Its kind and name. */
  object: string;
  /** A digest of what we want of it. A write with another intent follows a change, and is no repair. */
  intent: string;
  /** What was wrong with it, and who did that. */
  fields: string;
  message: string;
}

export interface Hold extends Repair {
  count: number;
  /** In epoch milliseconds. */
  until: number;
}

export const isActive = ({ count, until }: Hold, now: number) => count > FREE_REPAIRS && until > now;
export const isRemembered = ({ until }: Hold, now: number) => until + MEMORY_MS > now;

export function isHeld(holds: readonly Hold[], { object, intent, fields }: Repair, now: number): boolean {
  return holds.some(
    (hold) => isActive(hold, now) && hold.object === object && hold.intent === intent && hold.fields === fields,
  );
}

/** One cluster's holds, once that write has been made. */
export function afterRepair(holds: readonly Hold[], repair: Repair, now: number): Hold[] {
  const { object, intent, fields } = repair;
  // A dispute outlasts a change of intent, or every change of endpoints would start the fight afresh.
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

export function terminatingHold(cluster: string, job: Job, namespace: string, now: number): Hold {
  const message = `its namespace ${namespace} is terminating`;
  const until = now + FIRST_HOLD_MS;
  return { cluster, job, object: NAMESPACE, intent: "", fields: "", message, count: FREE_REPAIRS + 1, until };
}

/** Says what a write would put right, and who it disagrees with. */
export function describeRepair(object: string, desired: object, existing: KubeObject | undefined) {
  if (!existing) return { fields: "", message: `something there keeps deleting the ${object}` };
  const paths = differences(desired, existing);
  const rivals = new Set(paths.flatMap((path) => managersOf(existing, ...path)));
  rivals.delete(FIELD_MANAGER);
  const fields = some(paths.map((path) => path.join(".")));
  const who = rivals.size > 0 ? some([...rivals].map((name) => JSON.stringify(name))) : "something there";
  return { fields, message: `${who} keeps changing ${fields} of the ${object}` };
}

function differences(a: unknown, b: unknown, path: string[] = []): string[][] {
  if (isDeepStrictEqual(a, b)) return [];
  const isMap = (value: unknown) => value === undefined || (typeof value === "object" && !Array.isArray(value));
  if (!isMap(a) || !isMap(b) || path.length === 3) return [path];
  const [left, right] = [new Map(Object.entries(a ?? {})), new Map(Object.entries(b ?? {}))];
  const keys = [...new Set([...left.keys(), ...right.keys()])].sort();
  return keys.flatMap((key) => differences(left.get(key), right.get(key), [...path, key]));
}
