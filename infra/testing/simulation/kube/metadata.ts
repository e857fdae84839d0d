// The rules for metadata, which hold for every kind.
import { InvalidSelector, labelRequirements } from "../../../../shared/kube/selector.ts";
import type { ApiObject } from "./json.ts";
import type { Kind } from "./kind.ts";
import { type Cause, forbiddenValue, invalidValue, requiredValue } from "./status.ts";

type Metadata = ApiObject["metadata"];

const DNS_SUBDOMAIN = /^(?=.{1,253}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/;
const MAX_ANNOTATION_BYTES = 256 * 1024;
const NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789";

export function generatedName(prefix: string, randomId: string): string {
  const seed = [...randomId].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 2 ** 32, 0);
  const letter = (place: number) => NAME_LETTERS[Math.floor(seed / 27 ** place) % 27];
  return prefix.slice(0, 58) + [0, 1, 2, 3, 4].map(letter).join("");
}

export function metadataProblems(kind: Kind, metadata: Metadata, before: Metadata | undefined): Cause[] {
  const { labels, annotations = {}, ownerReferences = [] } = metadata;
  const causes = before ? changeProblems(metadata, before) : nameProblems(kind, metadata);
  try {
    if (labels !== before?.labels) labelRequirements({ matchLabels: labels });
  } catch (error) {
    if (!(error instanceof InvalidSelector)) throw error;
    causes.push(invalidValue("metadata.labels", labels, error.message));
  }
  let bytes = 0;
  for (const key in annotations) bytes += key.length + Buffer.byteLength(annotations[key] ?? "");
  if (bytes > MAX_ANNOTATION_BYTES) {
    const message = `Too long: may not be more than ${MAX_ANNOTATION_BYTES} bytes`;
    causes.push({ reason: "FieldValueTooLong", message, field: "metadata.annotations" });
  }
  if (ownerReferences.filter(({ controller }) => controller).length > 1) {
    const why = "Only one reference can have Controller set to true";
    causes.push(invalidValue("metadata.ownerReferences", ownerReferences, why));
  }
  return causes;
}

function nameProblems({ namePattern = DNS_SUBDOMAIN }: Kind, { name }: Metadata): Cause[] {
  if (!name) return [requiredValue("metadata.name")];
  return namePattern.test(name) ? [] : [invalidValue("metadata.name", name, `must match ${namePattern.source}`)];
}

function changeProblems(metadata: Metadata, before: Metadata): Cause[] {
  const causes = (["uid", "deletionTimestamp"] as const)
    .filter((field) => metadata[field] !== before[field])
    .map((field) => invalidValue(`metadata.${field}`, metadata[field], "field is immutable"));
  if (before.deletionTimestamp && metadata.finalizers?.some((each) => !before.finalizers?.includes(each))) {
    causes.push(forbiddenValue("metadata.finalizers", "no new finalizers can be added if the object is being deleted"));
  }
  return causes;
}
