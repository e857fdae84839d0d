// Turns a zod schema into the structural schema of a CRD, and refuses what a CRD could not enforce. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";

export interface Schema {
  type?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  required?: string[];
  enum?: unknown[];
  pattern?: string;
  format?: string;
  allOf?: Schema[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  [keyword: string]: unknown;
}

const KEEPS_ALL = { "x-kubernetes-preserve-unknown-fields": true };
const REFUSED = "x-refused";
const KEPT =
  /^(type|description|title|default|example|enum|format|pattern|nullable|required|multipleOf|(exclusiveM|m)(in|ax)imum|(min|max)(Length|Items|Properties)|x-kubernetes-.+)$/;
const EXPRESSIBLE =
  /^(string|number|boolean|literal|enum|object|record|array|union|optional|nullable|default|prefault|nonoptional|readonly|any|unknown|template_literal|null|lazy)$/;
/** The API server checks these formats itself, and zod's patterns for some of them are beyond Go's. */
const FORMATS = /^(email|hostname|uuid|ipv4|ipv6|date|date-time|uri)$/;
const USE_CEL = 'use a CEL rule, as in .meta({ "x-kubernetes-validations": [{ rule: "self.size() > 0" }] })';

/** `path` names the schema in errors, such as `spec`. */
export function structuralSchemaOf(schema: unknown, path: string): Schema {
  if ((schema as Partial<z.core.$ZodType> | undefined)?._zod?.def.type !== "object")
    throw new Error(`${path} must be a z.object(...) of zod 4`);
  const json = z.toJSONSchema(schema as z.core.$ZodType, {
    target: "openapi-3.0",
    io: "input",
    unrepresentable: "any",
    override({ zodSchema, jsonSchema }) {
      const why = whyInexpressible(zodSchema._zod.def);
      if (why) jsonSchema[REFUSED] = why;
    },
  });
  return structural(json as Schema, path);
}

interface Definition {
  type: string;
  coerce?: boolean;
  format?: string;
  pattern?: RegExp;
  checks?: { _zod: { def: { check: string; format?: string; pattern?: RegExp } } }[];
  keyType?: { _zod: { def: Definition } };
}

function whyInexpressible({ type, coerce, checks = [], keyType, ...own }: Definition): string | undefined {
  if (type === "pipe" || type === "transform" || coerce) return "changes its value, which the API server cannot do";
  if (type === "date") return "is a Date; use z.iso.datetime()";
  if (type === "intersection") return "is an intersection; use .extend()";
  if (!EXPRESSIBLE.test(type)) return `is a ${type}, which a CRD cannot express`;
  const all = [{ check: "", ...own }, ...checks.map(({ _zod }) => _zod.def)];
  if (all.some(({ check }) => check === "custom")) return `has a refine, which a CRD cannot express; ${USE_CEL}`;
  if (all.some(({ check }) => check === "overwrite")) return "changes its value, which the API server cannot do";
  if (all.some(({ format, pattern }) => format === "regex" && /[ims]/.test(pattern?.flags ?? "")))
    return "has a regular expression with flags, which a CRD cannot express";
  const key = keyType?._zod.def;
  if (key && (key.type !== "string" || key.format || key.checks?.length))
    return `limits a record's keys, which a CRD cannot express; ${USE_CEL}`;
  return undefined;
}

function structural(given: Schema, path: string): Schema {
  const refuse = (why: unknown) => new Error(`${path} ${why}`);
  if (given[REFUSED]) throw refuse(given[REFUSED]);
  if (given.$ref) throw refuse("refers to itself, or has an id, which a CRD cannot express");
  const own: Schema = Object.fromEntries(Object.entries(given).filter(([keyword]) => KEPT.test(keyword)));
  const variants = (given.anyOf ?? given.oneOf)?.map((each) => structural(each, path));
  if (variants) return { ...merged(variants, refuse), ...own };

  // zod states the bounds of JavaScript's integers, which only clutter a CRD.
  if (own.minimum === Number.MIN_SAFE_INTEGER) delete own.minimum;
  if (own.maximum === Number.MAX_SAFE_INTEGER) delete own.maximum;
  const patterns = [given, ...(given.allOf ?? [])].flatMap(({ pattern }) => pattern ?? []);
  const usable = patterns.filter((pattern) => !/\(\?<?[=!]|\\[1-9k]/.test(pattern));
  if (usable.length < patterns.length && !FORMATS.test(own.format ?? ""))
    throw refuse("has a pattern with a lookaround or a backreference, which the API server cannot run");
  if (own.format && !FORMATS.test(own.format)) {
    if (patterns.length === 0) throw refuse(`has the format ${own.format}, which the API server cannot check`);
    delete own.format;
  }
  delete own.pattern;
  if (usable.length > 1) own.allOf = usable.map((pattern) => ({ pattern }));
  else if (usable[0]) own.pattern = usable[0];

  if (own.type === "array") return { ...own, items: structural(given.items ?? {}, `${path}[]`) };
  if (own.type !== "object") return own.type ? own : { ...own, ...KEEPS_ALL };
  const { additionalProperties: rest } = given;
  const others = typeof rest === "object" ? structural(rest, `${path}.*`) : undefined;
  if (others && !given.properties)
    return { ...own, ...(isDeepStrictEqual(others, KEEPS_ALL) ? others : { additionalProperties: others }) };
  if (others?.type) throw refuse("has both named fields and a catchall, which a CRD cannot express");
  const fields = Object.entries(given.properties ?? {}).map(([key, each]) => [key, structural(each, `${path}.${key}`)]);
  return { ...own, ...others, properties: Object.fromEntries(fields) };
}

/** A structural schema gives each field one type, so only a few kinds of union fit. */
function merged(variants: Schema[], refuse: (why: string) => Error): Schema {
  const [first = {}] = variants;
  const types = [...new Set(variants.map(({ type }) => type))].sort().join();
  if (variants.length === 1) return first;
  if (variants.every((each) => each.enum && each.type === first.type))
    return { type: first.type, enum: variants.flatMap((each) => each.enum) };
  if (types === "integer,string" && variants.length === 2) {
    const limits = variants.map(({ type: _, ...limit }) => limit);
    if (!variants.some((each) => each.enum)) return Object.assign({ "x-kubernetes-int-or-string": true }, ...limits);
  }
  const valuesOf = (key: string) => variants.flatMap(({ properties }) => properties?.[key]?.enum ?? []);
  const isTag = (key: string) =>
    variants.every(({ required, properties }) => required?.includes(key) && properties?.[key]?.enum) &&
    new Set(valuesOf(key)).size === valuesOf(key).length;
  const tag = types === "object" ? Object.keys(first.properties ?? {}).find(isTag) : undefined;
  if (!tag) throw refuse("is an untagged union, which a CRD cannot express; use z.discriminatedUnion");

  const properties: Record<string, Schema> = { [tag]: { ...first.properties?.[tag], enum: valuesOf(tag) } };
  for (const [key, field] of variants.flatMap((each) => Object.entries(each.properties ?? {}))) {
    properties[key] ??= field;
    if (key !== tag && !isDeepStrictEqual(properties[key], field))
      throw refuse(`has variants that give the field ${key} different types; name the fields differently`);
  }
  if (variants.some((each) => Object.keys(each).some((keyword) => keyword.startsWith("x-kubernetes-"))))
    throw refuse("has a variant that is loose or has rules of its own; put those on the union");
  const oneOf = variants.map(({ required, properties }) => ({
    required,
    properties: { [tag]: { enum: properties?.[tag]?.enum } },
  }));
  return { type: "object", properties, required: [tag], oneOf };
}
