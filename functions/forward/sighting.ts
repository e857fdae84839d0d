// Reduces an object to what its rules ask for. All of this is pure.
import { digest, type KubeObject } from "../../shared/sdk.ts";
import type { EventDetail } from "./detail.ts";
import { COPIES, isMapping, mapValues, redact } from "./redact.ts";
import { isEvent, isSecret } from "./rules.ts";
import type { Rule } from "./settings.ts";

/** An event holds the fields twice, and has to fit in 256 KB. A table item holds them three times, in 400 KB. */
const MAX_FIELDS_BYTES = 100_000;
const MAX_LABELS_BYTES = 16_000;
const MAX_MESSAGE = 4000;
const BOOKKEEPING = [...COPIES, "deployment.kubernetes.io/revision", "control-plane.alpha.kubernetes.io/leader"];

type Mapping = Record<string, unknown>;
export type Rules = [Rule, ...Rule[]];

export interface Sighting {
  apiVersion: string;
  kind: string;
  namespace?: string | undefined;
  name: string;
  uid: string;
  createdAt: string;
  labels: Record<string, string>;
  /** Those that the API server found it by. */
  fieldSelectors: string[];
  /** A digest of each named field, taken before redaction so that a hidden change still counts. */
  named: Record<string, string>;
  /** For a rule without `fields`: a digest of each part of the object that is neither status nor bookkeeping. */
  parts?: Record<string, string> | undefined;
  /** The named fields, redacted. Undefined if they are too large. */
  fields?: Mapping | undefined;
  isTruncated: boolean;
  event?: EventFacts | undefined;
}

type EventFacts = Pick<EventDetail, "type" | "reason" | "message" | "count" | "reportedBy" | "object">;

/** `rules` are those that select the object. */
export function sightingOf(object: KubeObject, rules: Rules): Sighting {
  const [{ apiVersion, kind }] = rules;
  const { managedFields: _, ...metadata } = object.metadata;
  const { namespace, name, uid, creationTimestamp: createdAt = "", labels = {} } = metadata;
  // The items of a list have no kind.
  const whole = { ...object, apiVersion, kind, metadata };
  const paths = [...new Set(rules.flatMap(({ fields = [] }) => fields))];
  const hash = (value: unknown) => digest([uid, sorted(value)]);
  const fields = paths.length > 0 ? pickFields(redact(whole), paths) : {};
  const [fieldsFit, labelsFit] = [bytesOf(fields) <= MAX_FIELDS_BYTES, bytesOf(labels) <= MAX_LABELS_BYTES];
  const wantsAll = !isEvent(rules[0]) && rules.some((rule) => !rule.fields);
  return {
    ...{ apiVersion, kind, namespace, name, uid, createdAt },
    labels: labelsFit ? labels : selectedLabels(labels, rules),
    fieldSelectors: rules.flatMap(({ fieldSelector }) => fieldSelector ?? []),
    named: Object.fromEntries(paths.map((path) => [path, hash(pick(whole, [path]))])),
    parts: wantsAll ? mapValues(partsOf(whole, rules[0]), hash) : undefined,
    fields: fieldsFit ? fields : undefined,
    isTruncated: !fieldsFit || !labelsFit,
    event: isEvent(rules[0]) ? factsOf(whole) : undefined,
  };
}

/** The object with nothing but those paths. */
export const pickFields = (object: unknown, paths: string[]) => (pick(object, paths) ?? {}) as Mapping;

/** As in an EventBridge pattern, a path passes through lists, and a key may itself have dots. */
function pick(value: unknown, paths: string[]): unknown {
  if (Array.isArray(value)) return value.map((item) => pick(item, paths) ?? {});
  if (!isMapping(value)) return undefined;
  const entries = Object.entries(value).flatMap(([key, inner]) => {
    if (paths.includes(key)) return [[key, inner]];
    const below = paths.flatMap((path) => (path.startsWith(`${key}.`) ? path.slice(key.length + 1) : []));
    const picked = below.length > 0 ? pick(inner, below) : undefined;
    return picked === undefined ? [] : [[key, picked]];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function partsOf({ metadata, status: _, ...content }: KubeObject & Mapping, rule: Rule): Mapping {
  const annotations = Object.entries(metadata.annotations ?? {}).filter(([name]) => !BOOKKEEPING.includes(name));
  return {
    // Even a digest of a Secret's data would let someone test guesses at it.
    ...(isSecret(rule) ? { "metadata.resourceVersion": metadata.resourceVersion } : content),
    "metadata.labels": metadata.labels ?? {},
    "metadata.annotations": isSecret(rule) ? undefined : Object.fromEntries(annotations),
    "metadata.ownerReferences": metadata.ownerReferences,
    "metadata.deletionTimestamp": metadata.deletionTimestamp,
  };
}

/** Whoever may create an Event chooses all of this text, and the API server limits little of it. */
function factsOf(event: Mapping): EventFacts {
  const inner = (key: string) => (isMapping(event[key]) ? event[key] : {});
  const text = (value: unknown, max = 256) => (typeof value === "string" ? value.slice(0, max).toWellFormed() : "");
  const { apiVersion, kind, namespace, name, uid } = inner("involvedObject");
  return {
    type: text(event.type),
    reason: text(event.reason),
    message: text(event.message, MAX_MESSAGE),
    count: Math.max(1, Number(inner("series").count ?? event.count ?? 1)),
    reportedBy: text(event.reportingComponent || inner("source").component),
    object: {
      ...{ apiVersion: text(apiVersion), kind: text(kind), name: text(name), uid: text(uid) },
      ...(text(namespace) && { namespace: text(namespace) }),
    },
  };
}

/** The labels that a selector may name, which are needed to tell later whether the rule selected the object. */
function selectedLabels(labels: Record<string, string>, rules: Rule[]): Record<string, string> {
  const words = new Set(rules.flatMap(({ labelSelector = "" }) => labelSelector.split(/[\s!=(),]+/)));
  return Object.fromEntries(Object.entries(labels).filter(([key]) => words.has(key)));
}

/** An upgrade of the API server may reorder keys. */
function sorted(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sorted);
  if (!isMapping(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, sorted(value[key])]));
}

const bytesOf = (value: object) => Buffer.byteLength(JSON.stringify(value));
