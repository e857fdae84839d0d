// OpenAPI schemas say what to prune and default, and how lists merge. The model validates nothing against them.
import { clone, type Fields, isFields } from "./json.ts";

export interface Schema {
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  default?: unknown;
  nullable?: boolean;
  "x-kubernetes-preserve-unknown-fields"?: boolean;
  "x-kubernetes-list-type"?: string;
  "x-kubernetes-list-map-keys"?: string[];
  "x-kubernetes-map-type"?: string;
}

export const ATOMIC: Schema = { "x-kubernetes-map-type": "atomic" };
export const SET: Schema = { "x-kubernetes-list-type": "set" };

export const struct = (properties: Record<string, Schema>): Schema => ({ properties });

export function keyedBy(keys: string[], items?: Schema): Schema {
  return { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys, items };
}

export const METADATA: Schema = {
  ...struct({ finalizers: SET, ownerReferences: keyedBy(["uid"], ATOMIC) }),
  "x-kubernetes-preserve-unknown-fields": true,
};

export function schemaOf(parent: Schema | undefined, field: string): Schema | undefined {
  if (parent?.properties && Object.hasOwn(parent.properties, field)) return parent.properties[field];
  return typeof parent?.additionalProperties === "object" ? parent.additionalProperties : undefined;
}

/** How an item of a set or a keyed list is named in `managedFields`. */
function idOf(item: unknown, { items, "x-kubernetes-list-map-keys": keys }: Schema): string {
  if (!keys) return `v:${JSON.stringify(item)}`;
  const key = keys.toSorted().map((name) => [name, (item as Fields)[name] ?? schemaOf(items, name)?.default]);
  return `k:${JSON.stringify(Object.fromEntries(key))}`;
}

/** The parts of a value that are merged and owned one by one, by their names in `managedFields`. None if it is atomic. */
export function partsOf(value: unknown, schema: Schema | undefined): Map<string, unknown> | undefined {
  if (Array.isArray(value)) {
    if (!schema || (schema["x-kubernetes-list-type"] ?? "atomic") === "atomic") return undefined;
    return new Map(value.map((item) => [idOf(item, schema), item]));
  }
  if (!isFields(value) || schema?.["x-kubernetes-map-type"] === "atomic") return undefined;
  const parts = new Map<string, unknown>();
  for (const key in value) if (value[key] !== undefined) parts.set(`f:${key}`, value[key]);
  return parts;
}

export function schemaOfPart(parent: Schema | undefined, id: string): Schema | undefined {
  return id.startsWith("f:") ? schemaOf(parent, id.slice(2)) : parent?.items;
}

/** The reverse of `partsOf`, for a value of the same type as `like`. */
export function fromParts(parts: Map<string, unknown>, like: unknown): unknown {
  if (Array.isArray(like)) return [...parts.values()];
  return Object.fromEntries([...parts].map(([id, value]) => [id.slice(2), value]));
}

/** Without the fields that the schema does not know, and with its defaults. */
export function conformed(value: unknown, schema: Schema): unknown {
  const { items, properties = {}, additionalProperties } = schema;
  if (Array.isArray(value)) return items ? value.map((item) => conformed(item, items)) : value;
  if (!isFields(value)) return value;
  const keepsUnknown = schema["x-kubernetes-preserve-unknown-fields"] || additionalProperties === true;
  const result: Fields = {};
  for (const [key, field] of Object.entries(value)) {
    const known = schemaOf(schema, key);
    if (known === METADATA || (!known && keepsUnknown)) result[key] = field;
    else if (known && (field !== null || known.nullable)) result[key] = conformed(field, known);
  }
  for (const [key, known] of Object.entries(properties)) {
    if (result[key] === undefined && known.default !== undefined) result[key] = conformed(clone(known.default), known);
  }
  return result;
}
