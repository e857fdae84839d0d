// Whether an object still is as a server-side apply left it. All of this is pure.
//
// Comparing values cannot tell, since the API server normalises, defaults and drops them: `0.5` CPUs come back as `500m`.
// But whoever changes or removes a field takes it from its manager, so a field that is still ours has not drifted.
import type { KubeObject } from "./resources.ts";

/** A node of `managedFields`. Its keys are `f:<field>`, `k:<a list item's keys>` and `v:<a set's value>`. */
export type FieldSet = { [key: string]: FieldSet | undefined };
type Json = Record<string, unknown>;

export function fieldsAppliedBy({ metadata }: KubeObject, manager: string): FieldSet | undefined {
  const entry = metadata.managedFields?.find((each) => each.manager === manager && !each.subresource);
  return entry?.fieldsV1 as FieldSet | undefined;
}

/** The paths of the desired fields that someone else has changed or removed. */
export function driftOf(desired: object, stored: KubeObject, manager: string): string[][] {
  const { apiVersion, kind, status, ...fields } = desired as Json;
  return walk(fields, stored, fieldsAppliedBy(stored, manager), []);
}

const isMap = (value: unknown): value is Json => typeof value === "object" && value !== null && !Array.isArray(value);
const isEmpty = (value: unknown) => Object.keys(value ?? {}).length === 0;

function walk(desired: unknown, actual: unknown, owned: FieldSet | undefined, path: string[]): string[][] {
  if (isSubset(desired, actual)) return [];
  // A scalar, or a list or map that is owned as a whole.
  if (owned && isEmpty(owned) && !(isMap(desired) && isEmpty(actual))) return [];
  if (isMap(desired)) {
    const fields = isMap(actual) ? actual : {};
    return Object.keys(desired).flatMap((key) => walk(desired[key], fields[key], owned?.[`f:${key}`], [...path, key]));
  }
  if (!Array.isArray(desired) || !owned) return [path];
  return desired.flatMap((item) => {
    if (!isMap(item)) return owned[`v:${JSON.stringify(item)}`] ? [] : [path];
    const entries = Object.keys(owned).flatMap((key) =>
      key.startsWith("k:") ? [[key, JSON.parse(key.slice(2))]] : [],
    );
    // The server fills in a key that has a default, such as a port's protocol.
    const has = (candidate: Json, id: Json) => Object.keys(id).every((key) => (candidate[key] ?? id[key]) === id[key]);
    const [key, id] = entries.find(([, each]) => has(item, each)) ?? [];
    const twin = key && Array.isArray(actual) && actual.find((each) => isMap(each) && has(each, id));
    return twin ? walk(item, twin, owned[key], path) : [path];
  });
}

/** Whether everything that is desired is so. The server adds defaults, and leaves out most fields that are empty. */
function isSubset(desired: unknown, actual: unknown): boolean {
  if (isMap(desired)) return Object.entries(desired).every(([key, value]) => isSubset(value, (actual as Json)?.[key]));
  if (!Array.isArray(desired)) return desired === (actual ?? null);
  const items = actual ?? [];
  return (
    Array.isArray(items) && items.length === desired.length && desired.every((item, i) => isSubset(item, items[i]))
  );
}
