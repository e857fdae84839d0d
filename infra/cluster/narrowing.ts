// Where a CRD would drop or refuse what an earlier version of it keeps. In doubt, a change counts. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import { own } from "../../shared/config/groups.ts";
import type { Crd } from "./crds.ts";

interface Schema {
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  [keyword: string]: unknown;
}

const KEEPS_UNKNOWN = "x-kubernetes-preserve-unknown-fields";
/** These constrain nothing, or are compared field by field. */
const SKIPPED = [
  "description",
  "title",
  "example",
  "externalDocs",
  "default",
  "properties",
  "additionalProperties",
  "items",
];
/** These widen a schema, so it is their absence that narrows it. */
const PERMISSIONS = ["nullable", "x-kubernetes-int-or-string", KEEPS_UNKNOWN];

export function narrowingsIn(before: Crd[], after: Crd[]): string[] {
  return before.flatMap(({ metadata: { name }, spec }) => {
    const next = after.find(({ metadata }) => metadata.name === name)?.spec;
    if (!next) return `${name} is dropped`;
    if (next.scope !== spec.scope || next.names.kind !== spec.names.kind) return `${name} has another scope or kind`;
    return spec.versions.flatMap((version) => {
      const where = `${spec.names.kind} ${version.name}`;
      const twin = next.versions.find((each) => each.name === version.name);
      if (!twin || (version.served && !twin.served)) return `${where} is no longer served`;
      if (version.storage && !twin.storage) return `${where} is no longer the stored version`;
      const lost = Object.keys(version.subresources ?? {}).filter((each) => !(each in (twin.subresources ?? {})));
      const [a = {}, b = {}] = [version, twin].map((each) => each.schema?.openAPIV3Schema as Schema | undefined);
      return [...lost.map((each) => `the subresource ${each} is dropped`), ...compare("", a, b)].map(
        (text) => `${where}: ${text}`,
      );
    });
  });
}

function compare(path: string, before: Schema, after: Schema): string[] {
  const here = path || "the object";
  const inside = (field: string) => (path ? `${path}.${field}` : field);
  const narrowed = [
    ...Object.keys(after).filter((keyword) => !isAsWide(keyword, before[keyword], after[keyword])),
    ...PERMISSIONS.filter((keyword) => before[keyword] && !after[keyword]),
  ];
  const [others, nextOthers] = [othersIn(before), othersIn(after)];
  const fields = Object.keys({ ...before.properties, ...after.properties }).flatMap((field) => {
    const [was, is] = [own(before.properties, field) ?? others, own(after.properties, field) ?? nextOthers];
    if (!was) return [];
    return is ? compare(inside(field), was, is) : `${inside(field)} is dropped`;
  });
  const values =
    before.additionalProperties &&
    others &&
    (nextOthers ? compare(inside("*"), others, nextOthers) : [`${inside("*")} is dropped`]);
  const items = before.items && after.items && compare(`${here}[]`, before.items, after.items);
  return [
    ...narrowed.map((keyword) => `${here} is narrowed by ${keyword}`),
    ...fields,
    ...(values || []),
    ...(items ?? []),
  ];
}

/** The schema of the fields that `properties` does not name, if such fields are kept. */
function othersIn({ additionalProperties: others, [KEEPS_UNKNOWN]: keepsUnknown }: Schema): Schema | undefined {
  if (typeof others === "object") return others;
  return others || keepsUnknown ? { [KEEPS_UNKNOWN]: true } : undefined;
}

function isAsWide(keyword: string, before: unknown, after: unknown): boolean {
  if (SKIPPED.includes(keyword) || PERMISSIONS.includes(keyword) || isDeepStrictEqual(before, after)) return true;
  const hasAll = (whole: unknown, part: unknown) =>
    Array.isArray(part) &&
    part.every((item) => Array.isArray(whole) && whole.some((each) => isDeepStrictEqual(each, item)));
  if (keyword === "enum") return hasAll(after, before);
  if (keyword === "required" || keyword === "x-kubernetes-validations") return hasAll(before, after);
  if (keyword === "type") return before === "integer" && after === "number";
  if (typeof before !== "number" || typeof after !== "number") return false;
  return keyword.startsWith("max") ? after >= before : keyword.startsWith("min") && after <= before;
}
