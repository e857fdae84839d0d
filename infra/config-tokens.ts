// Where in a configuration a CDK token cannot work. All of this is pure, and none of it loads the CDK.
import type { Path } from "../shared/config/fields.ts";
import { formatPath } from "../shared/config/issues.ts";
import { holdsToken } from "../shared/config/tokens.ts";

export const NEEDED_NOW = "is a CDK token, but has to be known at synthesis; give the value itself";

/** These name resources or files, or decide which resources there are. */
const READ_AT_SYNTHESIS =
  /^(name$|controllers\b|vpc\.endpoints|clusters\[\d+\]\.(name|kubeconfig|context|serverCa|labels\b.*)$|groups\[\d+\]\.(name|selector)$)/;

/** The CDK encodes a number as one of this size. */
const isNumberToken = (value: unknown) => typeof value === "number" && value < -1.8e289 && value > -1.9e289;

/** With `inFile`, whatever looks like a token is the text of one that some other app has printed. */
export function tokenProblems(value: unknown, inFile: boolean, path: Path = []): string[] {
  if (typeof value === "object" && value !== null) {
    if ("resolve" in value && typeof value.resolve === "function") return [`${formatPath(path)}: ${NEEDED_NOW}`];
    return Object.entries(value).flatMap(([key, each]) =>
      holdsToken(key)
        ? `${formatPath(path)}: one of its keys ${NEEDED_NOW}`
        : tokenProblems(each, inFile, [...path, Array.isArray(value) ? Number(key) : key]),
    );
  }
  if (!holdsToken(value) && !isNumberToken(value)) return [];
  const at = formatPath(path);
  if (inFile) return [`${at}: is the text of a CDK token, which means nothing in a file; use defineConfig in the app`];
  if (!holdsToken(value) || READ_AT_SYNTHESIS.test(at)) return [`${at}: ${NEEDED_NOW}`];
  return value.includes("#{Token[") && path[0] !== "vpc"
    ? [`${at}: is a CDK token for a whole list, whose length is not known; pick its items with Fn.select`]
    : [];
}

export function valueAt(data: unknown, path: Path): unknown {
  return path.reduce((value, key) => (value as Record<PropertyKey, unknown> | null | undefined)?.[key], data);
}
