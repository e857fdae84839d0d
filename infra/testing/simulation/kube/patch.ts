// Merge patches and strategic merge patches. Neither changes its target.
import { type Fields, isFields } from "./json.ts";
import { partsOf, type Schema, schemaOf } from "./schema.ts";
import { NotModelled } from "./status.ts";

/** RFC 7386. */
export function mergePatch(target: unknown, patch: unknown): unknown {
  return isFields(patch) ? mergeFields(target, patch, (old, value) => mergePatch(old, value)) : patch;
}

/** Like a merge patch, but the items of sets and keyed lists are merged one by one. */
export function strategicPatch(target: unknown, patch: unknown, schema: Schema | undefined): unknown {
  if (isFields(patch)) {
    return mergeFields(target, patch, (old, value, key) => {
      if (key.startsWith("$")) throw new NotModelled(`the directive ${key} in a strategic merge patch`);
      return strategicPatch(old, value, schemaOf(schema, key));
    });
  }
  const given = partsOf(patch, schema);
  if (!given) return patch;
  const items = partsOf(target, schema) ?? new Map<string, unknown>();
  const added: unknown[] = [];
  for (const [id, item] of given) {
    if (isFields(item) && item.$patch === "delete") items.delete(id);
    else if (items.has(id)) items.set(id, strategicPatch(items.get(id), item, schema?.items));
    else added.push(strategicPatch(undefined, item, schema?.items));
  }
  return [...added, ...items.values()];
}

function mergeFields(target: unknown, patch: Fields, merge: (old: unknown, value: unknown, key: string) => unknown) {
  const result: Fields = isFields(target) ? { ...target } : {};
  for (const key in patch) {
    if (patch[key] === null) delete result[key];
    else result[key] = merge(result[key], patch[key], key);
  }
  return result;
}
