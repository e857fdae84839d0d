// The three kinds of patch. None changes its target.

import { existsIn, immutableJSONPatch, type JSONPatchDocument, parseJSONPointer } from "immutable-json-patch";
import { type Fields, isFields } from "./json.ts";
import type { Kind } from "./kind.ts";
import { partsOf, type Schema, schemaOf } from "./schema.ts";
import { badRequest, failure, NotModelled } from "./status.ts";

export function patched(kind: Kind, target: Fields, patch: unknown, contentType: string | undefined): unknown {
  if (contentType === "application/merge-patch+json") return mergePatch(target, patch);
  if (contentType === "application/json-patch+json") return jsonPatch(target, patch);
  if (contentType === "application/strategic-merge-patch+json" && !kind.published) {
    return strategicPatch(target, patch, kind.schema);
  }
  throw failure(415, "UnsupportedMediaType", "the body of the request was in an unknown format");
}

/** RFC 6902. */
function jsonPatch(target: unknown, patch: unknown): unknown {
  if (!Array.isArray(patch)) throw badRequest("error decoding patch: a JSON patch is a list of operations");
  try {
    return immutableJSONPatch(target, patch as JSONPatchDocument, {
      // The library passes over a path that is missing.
      before(document, { op, path }) {
        if (op === "remove" && !existsIn(document, parseJSONPointer(path))) throw new Error(`${path} is missing`);
        return {};
      },
    });
  } catch {
    throw failure(422, "Invalid", "the server rejected our request due to an error in our request", {});
  }
}

/** RFC 7386. */
export function mergePatch(target: unknown, patch: unknown): unknown {
  return isFields(patch) ? mergeFields(target, patch, (old, value) => mergePatch(old, value)) : patch;
}

/** Like a merge patch, but the items of sets and keyed lists are merged one by one. */
function strategicPatch(target: unknown, patch: unknown, schema: Schema | undefined): unknown {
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
