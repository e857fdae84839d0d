import { type ApiObject, type Fields, freeze, isEmpty, isFields } from "./json.ts";
import { METADATA, type Schema, struct } from "./schema.ts";
import type { Cause } from "./status.ts";
import type { Store } from "./store.ts";

/** One version of one resource, and what is particular to it. */
export interface Kind {
  apiVersion: string;
  group: string;
  kind: string;
  plural: string;
  namespaced: boolean;
  schema: Schema;
  /** For a custom resource: the schema as its CRD gives it. */
  published?: Schema;
  /** What an object has before anything is set. */
  blank?: Fields;
  /** Present if there is a status subresource: the status of a new object, or `given` if its creator may set it. */
  status?: { initial: Fields | "given" | undefined };
  scale?: { specReplicasPath: string; statusReplicasPath: string; labelSelectorPath?: string };
  /** Present if objects have a generation: the part of an object whose change starts a new one. */
  generationOf?(object: ApiObject): unknown;
  /** The fields that a selector may name, besides the name and namespace. */
  selectable?: string[];
  namePattern?: RegExp;
  /** A PUT without a `resourceVersion` is refused. */
  needsVersion?: boolean;
  /** A PUT creates the object if it is missing. */
  createsOnUpdate?: boolean;
  /** A DELETE answers with the object, and not with a Status. */
  returnsDeleted?: boolean;
  /** Sets defaults, which count as the writer's own fields. Hooks replace the parts of a draft, as those may be frozen. */
  defaults?(draft: ApiObject): void;
  /** Sets what the server decides, which is nobody's field, and gives the reasons why the object is invalid. */
  admit?(draft: ApiObject, before: ApiObject | undefined, store: Store): Cause[];
}

type Traits = Partial<Omit<Kind, "schema">> & { fields?: Record<string, Schema> };

export function defineKind(apiVersion: string, kind: string, plural: string, { fields, ...traits }: Traits = {}): Kind {
  const group = apiVersion.slice(0, Math.max(0, apiVersion.indexOf("/")));
  const schema = struct({ ...fields, metadata: METADATA });
  return { apiVersion, group, kind, plural, namespaced: true, schema, ...traits };
}

export function blankOf({ apiVersion, kind, blank }: Kind): ApiObject {
  return { apiVersion, kind, metadata: {}, ...freeze(blank) } as ApiObject;
}

export const DNS_LABEL = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

const STRING_MAPS = new Set(["labels", "annotations", "data", "binaryData", "stringData", "selector", "matchLabels"]);
const PLAIN_BOOLEANS = new Set(["unschedulable", "publishNotReadyAddresses", "hostNetwork", "paused"]);

/** Go's types leave out most empty values. A frozen part has been through this already. */
export function omitEmpty<T>(value: T, isStringMap = false): T {
  if (typeof value !== "object" || value === null || Object.isFrozen(value)) return value;
  if (Array.isArray(value)) return value.map((item) => omitEmpty(item)) as T;
  const result: Fields = {};
  for (const key in value) {
    const field: unknown = value[key];
    if (field === null || field === undefined || (Array.isArray(field) && field.length === 0)) continue;
    if (!isStringMap && (field === "" || (field === false && PLAIN_BOOLEANS.has(key)))) continue;
    // An empty label selector selects everything, and so is kept.
    if (key !== "selector" && STRING_MAPS.has(key) && isFields(field) && isEmpty(field)) continue;
    result[key] = omitEmpty(field, STRING_MAPS.has(key));
  }
  return result as T;
}

/** The versions of a custom resource differ only in name. */
export function inVersion({ apiVersion }: Kind, object: ApiObject): ApiObject {
  return object.apiVersion === apiVersion ? object : Object.freeze({ ...object, apiVersion });
}
