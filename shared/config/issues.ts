// How a schema's complaints read.
import { closest, distance } from "fastest-levenshtein";
import type * as z from "zod/mini";
import { KNOWN_KEYS, type Path } from "./fields.ts";

const REMOVED: Record<string, string> = { sharedCredentials: "this key no longer exists; delete the line" };
/** Finding the nearest key is slow, and only the first few problems are shown. */
const MAX_SUGGESTED = 20;

export function describeIssue(issue: z.core.$ZodIssue): string[] {
  if (issue.code !== "unrecognized_keys") return [`${formatPath(issue.path)}: ${issue.message}`];
  const known = issue.message.slice(KNOWN_KEYS.length).split(", ");
  return issue.keys.map((key, i) => {
    if (Object.hasOwn(REMOVED, key)) return `${formatPath([...issue.path, key])}: ${REMOVED[key]}`;
    if (i >= MAX_SUGGESTED) return `${formatPath([...issue.path, key])}: unknown key`;
    const nearest = known.find((each) => each.toLowerCase() === key.toLowerCase()) ?? closest(key.slice(0, 80), known);
    const close = distance(key.slice(0, 80).toLowerCase(), nearest.toLowerCase()) <= Math.max(2, nearest.length / 2);
    return `${formatPath([...issue.path, key])}: unknown key; ${close ? `did you mean "${nearest}"?` : issue.message}`;
  });
}

export function formatPath(path: Path): string {
  const part = (key: PropertyKey) =>
    typeof key === "string" && /^[\w-]{1,80}$/.test(key) ? `.${key}` : `[${JSON.stringify(key).slice(0, 80)}]`;
  return path.map(part).join("").replace(/^\./, "") || "the top level";
}
