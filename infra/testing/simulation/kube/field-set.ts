// Sets of fields in the FieldsV1 format: a tree in which a member is a leaf, or has the child ".".
import { equal, isEmpty } from "./json.ts";
import { partsOf, type Schema, schemaOfPart } from "./schema.ts";

export interface FieldSet {
  [id: string]: FieldSet;
}

export type Path = readonly string[];

const LEAF: FieldSet = Object.freeze({});

export const isMember = (node: FieldSet | undefined) => node !== undefined && ("." in node || isEmpty(node));

export function has(set: FieldSet | undefined, path: Path): boolean {
  return isMember(path.reduce((node, id) => node?.[id], set));
}

/** Changes the nodes that are not frozen in place. */
export function add(set: FieldSet | undefined, path: Path, depth = 0): FieldSet {
  const id = path[depth];
  if (id === undefined) return set && !isEmpty(set) ? { ".": LEAF, ...set } : LEAF;
  const node: FieldSet = !set ? {} : isEmpty(set) ? { ".": LEAF } : Object.isFrozen(set) ? { ...set } : set;
  node[id] = add(node[id], path, depth + 1);
  return node;
}

export function remove(set: FieldSet | undefined, path: Path, depth = 0): FieldSet | undefined {
  if (depth === 0 && !has(set, path)) return set;
  const id = path[depth] ?? ".";
  const { [id]: child, ...rest } = set ?? {};
  const left = id === "." ? undefined : remove(child, path, depth + 1);
  const ids = Object.keys(rest);
  if (left) return { ...set, [id]: left };
  return ids.length === 0 ? undefined : ids.join() === "." ? LEAF : rest;
}

export interface Difference {
  /** Added, or given another value. */
  changed: Path[];
  removed: Path[];
}

export function difference(before: unknown, after: unknown, schema: Schema): Difference {
  const result: Difference = { changed: [], removed: [] };
  function walk(old: unknown, next: unknown, within: Schema | undefined, path: Path) {
    const [oldParts, nextParts] = [partsOf(old, within), partsOf(next, within)];
    if (next === undefined) result.removed.push(path);
    else if (!(oldParts && nextParts) && !equal(old, next)) result.changed.push(path);
    for (const [id, part] of nextParts ?? []) {
      if (part !== oldParts?.get(id)) walk(oldParts?.get(id), part, schemaOfPart(within, id), [...path, id]);
    }
    for (const [id, part] of oldParts ?? []) {
      if (!nextParts?.has(id)) walk(part, undefined, schemaOfPart(within, id), [...path, id]);
    }
  }
  walk(before, after, schema, []);
  return result;
}

/** The fields that an applied configuration claims: its leaves, and the items of its lists. */
export function claimsOf(value: unknown, schema: Schema | undefined, path: Path = []): Path[] {
  const parts = partsOf(value, schema);
  if (!parts) return [path];
  const isClaimed = parts.size === 0 ? !Array.isArray(value) : path.at(-1)?.startsWith("k:");
  const inner = [...parts].flatMap(([id, part]) => claimsOf(part, schemaOfPart(schema, id), [...path, id]));
  return isClaimed ? [path, ...inner] : inner;
}
