// What a cluster's CRD keeps of an object. One that someone else installed may silently drop fields that we write.
import { isDeepStrictEqual } from "node:util";
import { clock } from "../time.ts";
import type { KubeClient } from "./client.ts";
import { groupOf, type Resource } from "./resources.ts";

const KEPT_FOR_MS = 2 * 60_000;
/** The API server keeps these on an object, and on one that is embedded in it, whatever the schema says. */
const IMPLICIT = ["apiVersion", "kind", "metadata"];

/** The part of an OpenAPI schema that decides what is stored. */
export interface Schema {
  type?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  items?: Schema;
  maxItems?: number;
  nullable?: boolean;
  "x-kubernetes-preserve-unknown-fields"?: boolean;
  "x-kubernetes-embedded-resource"?: boolean;
  "x-kubernetes-group-version-kind"?: { kind: string; group: string }[];
}

/** A controller's context is one. */
interface InCluster {
  cluster: { name: string };
  kube: Pick<KubeClient, "request">;
  once<T>(id: unknown, load: () => T): T;
}

const known = new Map<string, { schema: Schema | undefined; until: number }>();

/** A custom kind's schema, which every authenticated user may read. Undefined if the cluster does not give it. */
export async function schemaOf({ cluster, kube, once }: InCluster, resource: Resource): Promise<Schema | undefined> {
  const group = groupOf(resource);
  // A CRD's group has a dot, and the documents of the others are large.
  if (!group.includes(".")) return undefined;
  const id = `schema of ${resource.apiVersion} ${resource.kind} in ${cluster.name}`;
  const last = known.get(id);
  if (last && last.until > clock.now()) return last.schema;

  async function load() {
    const path = `/openapi/v3/apis/${resource.apiVersion}`;
    type Document = { components?: { schemas?: Record<string, Schema> } };
    const { components } = await kube.request<Document>({ method: "GET", path, compressed: true });
    const schema = Object.values(components?.schemas ?? {}).find((each) =>
      each["x-kubernetes-group-version-kind"]?.some((named) => named.kind === resource.kind && named.group === group),
    );
    known.set(id, { schema, until: clock.now() + KEPT_FOR_MS });
    return schema;
  }
  // Without the schema the caller writes, and that write reports whatever is wrong with the cluster.
  return once(id, () => load().catch(() => undefined));
}

/** The value without the fields that the API server would drop. */
export function pruned<T>(schema: Schema | undefined, value: T): T {
  // A schema without a type refers to a built-in one, or allows anything.
  if (!schema?.type || !isComposite(value)) return value;
  if (Array.isArray(value)) {
    return schema["x-kubernetes-preserve-unknown-fields"]
      ? value
      : (value.map((item) => pruned(schema.items, item)) as T);
  }
  const { properties = {}, additionalProperties: others } = schema;
  const isResource = schema["x-kubernetes-group-version-kind"] || schema["x-kubernetes-embedded-resource"];
  const entries = Object.entries(value).flatMap(([key, inner]) => {
    if (isResource && IMPLICIT.includes(key)) return [[key, inner]];
    const field = Object.hasOwn(properties, key) ? properties[key] : others;
    if (typeof field !== "object") return field || schema["x-kubernetes-preserve-unknown-fields"] ? [[key, inner]] : [];
    return inner === null && !field.nullable ? [] : [[key, pruned(field, inner)]];
  });
  return Object.fromEntries(entries);
}

/**
 * Whether writing `desired` would leave the object as it is. Both are plain JSON, from the object's top level down. The
 * schema is asked for only if all that sets them apart is fields which `stored` lacks.
 */
export async function isStoredAlready(
  desired: object,
  stored: object,
  schema: () => Promise<Schema | undefined>,
): Promise<boolean> {
  if (isDeepStrictEqual(desired, stored)) return true;
  return isPartOf(stored, desired) && isDeepStrictEqual(pruned(await schema(), desired), stored);
}

const isComposite = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;

function isPartOf(part: unknown, whole: unknown): boolean {
  if (!isComposite(part) || !isComposite(whole)) return part === whole;
  if (Array.isArray(part) && part.length !== whole.length) return false;
  return Object.entries(part).every(([key, value]) => isPartOf(value, whole[key]));
}
