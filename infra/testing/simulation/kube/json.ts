// Stored objects are frozen, so one version shares its unchanged parts with the next.
import type { Metadata } from "../../../../shared/kube/resources.ts";

export type Fields = Record<string, unknown>;

export interface ApiObject extends Fields {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
}

export function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isEmpty(fields: object): boolean {
  for (const _ in fields) return false;
  return true;
}

/** Several times faster than `structuredClone`. Like JSON, it leaves out what is undefined. */
export function clone<T>(value: T): T {
  if (Array.isArray(value)) return value.map(clone) as T;
  if (!isFields(value)) return value;
  const copy: Fields = {};
  for (const key in value) if (value[key] !== undefined) copy[key] = clone(value[key]);
  return copy as T;
}

/** Also removes the fields that are undefined. */
export function freeze<T>(value: T): T {
  if (typeof value !== "object" || value === null || Object.isFrozen(value)) return value;
  if (Array.isArray(value)) value.forEach(freeze);
  else for (const key in value) if (freeze(value[key]) === undefined) delete value[key];
  return Object.freeze(value);
}

export function equal(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, i) => equal(item, b[i]));
  if (!isFields(a) || !isFields(b)) return false;
  for (const key in a) if (!equal(a[key], b[key])) return false;
  for (const key in b) if (a[key] === undefined && b[key] !== undefined) return false;
  return true;
}

/** The value at a path such as `spec.nodeName`. */
export function valueAt(object: unknown, path: string): unknown {
  return path.split(".").reduce((value, key) => (isFields(value) ? value[key] : undefined), object);
}

/** Kubernetes keeps whole seconds. */
export function timeOf(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 19)}Z`;
}

export function compare(a = "", b = ""): number {
  return a < b ? -1 : Number(a > b);
}
