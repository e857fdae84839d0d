// Field types that accept what people really write. Each message says how to put the mistake right.
import * as z from "zod/mini";
import { messageOf } from "../errors.ts";
import { parseSelector } from "../kube/selector.ts";
import { formatCidr, parseCidr, tryParseCidr } from "../net/cidr.ts";
import { holdsToken } from "./tokens.ts";

export const quote = (value: unknown) => String(JSON.stringify(value)).slice(0, 80);

/** An error message that tells a missing value from a wrong one. */
export function expecting(what: string) {
  return {
    error: ({ input }: { input?: unknown }) =>
      input === undefined || input === null ? `is missing; give ${what}` : `must be ${what}, not ${quote(input)}`,
  };
}

/** Begins the message for an unknown key. The loader suggests the nearest of those that follow. */
export const KNOWN_KEYS = "the keys here are ";

/** A mapping that refuses unknown keys. A bare `key:` means `{}`. */
export function section<Shape extends z.core.$ZodLooseShape>(shape: Shape) {
  const known = KNOWN_KEYS + Object.keys(shape).join(", ");
  const object = z.strictObject(shape, {
    error: (issue) => (issue.code === "unrecognized_keys" ? known : expecting("a mapping").error(issue)),
  });
  return preprocess((value) => (value === null ? {} : value), object);
}

function preprocess<Schema extends z.ZodMiniType>(adapt: (value: unknown) => unknown, schema: Schema) {
  return z.pipe(z.transform(adapt), schema);
}

/** Gives a key its line in the reference and in editors. `absent` says what a default that is no value would be. */
export function about<Schema extends z.ZodMiniType>(schema: Schema, description: string, absent?: string): Schema {
  z.globalRegistry.add(schema, { description, ...(absent && { absent }) });
  return schema;
}

export const optional = z.optional;
export const withDefault = z._default;

/** A CDK token passes unchecked, and the function gets its value. */
export function text(what: string, pattern = /^\S(.*\S)?$/) {
  const when = ({ value }: { value: unknown }) => typeof value === "string" && !holdsToken(value);
  return z.string(expecting(what)).check(z.regex(pattern, { ...expecting(what), when } as z.core.$ZodCheckRegexParams));
}

/** Text that is read at synthesis, and so cannot be a CDK token. */
function literal(what: string, pattern: RegExp) {
  return z.string(expecting(what)).check(z.regex(pattern, expecting(what)));
}

export function label(max: number) {
  return literal(
    `a name of up to ${max} lower-case letters, digits and inner hyphens`,
    new RegExp(`^[a-z0-9]([a-z0-9-]{0,${max - 2}}[a-z0-9])?$`),
  );
}

export function choice<const Values extends readonly [string, ...string[]]>(values: Values) {
  return z.enum(values, expecting(values.join(" or ")));
}

export function integer(min: number, max: number) {
  const what = expecting(`a whole number from ${min} to ${max}`);
  return preprocess(
    (value) => (typeof value === "string" && /^\d+$/.test(value) ? Number(value) : value),
    z.int(what).check(z.gte(min, what), z.lte(max, what)),
  );
}

export function flag() {
  return preprocess(
    (value) => (value === "true" || value === "false" ? value === "true" : value),
    z.boolean(expecting("true or false")),
  );
}

/** The property is never set. It tells `defineConfig`'s types that the number is written as a duration. */
export type Seconds = number & { readonly seconds?: never };

/** A duration such as `90s`, `1h30m` or `30d`, as seconds. */
export function duration(minSeconds: number, maxSeconds: number) {
  const what = `a duration such as 90s, 5m or 1h30m, from ${formatDuration(minSeconds)} to ${formatDuration(maxSeconds)}`;
  const toSeconds = z.transform((value: string, { issues }): Seconds => {
    const part = (unit: string) => Number(new RegExp(`(\\d+)${unit}`).exec(value)?.[1] ?? 0);
    const seconds = part("d") * DAY + part("h") * 3600 + part("m") * 60 + part("s");
    if (seconds < minSeconds || seconds > maxSeconds) {
      issues.push({ code: "custom", input: value, message: `must be ${what}, not ${quote(value)}` });
    }
    return seconds;
  });
  return z.pipe(literal(what, /^(?=\d)(\d{1,9}d)?(\d{1,9}h)?(\d{1,9}m)?(\d{1,9}s)?$/), toSeconds);
}

const DAY = 86_400;

export function formatDuration(seconds: number): string {
  if (seconds > DAY && seconds % DAY === 0) return `${seconds / DAY}d`;
  if (seconds >= 3600 && seconds % 3600 === 0) return `${seconds / 3600}h`;
  return seconds >= 60 && seconds % 60 === 0 ? `${seconds / 60}m` : `${seconds}s`;
}

/** A list, or the comma-joined string that a Kubernetes flag would take. */
export function list<Item extends z.ZodMiniType>(item: Item) {
  const split = (value: unknown) => (typeof value === "string" ? value.split(",").map((part) => part.trim()) : [value]);
  return preprocess(
    (value) => (typeof value === "string" ? split(value) : Array.isArray(value) ? value.flatMap(split) : value),
    z.array(item, expecting("a list")),
  );
}

/** A list, or a mapping in its place. Unlike a union, it reports the mistakes of the one that was meant. */
export function listOr<List extends z.ZodMiniType, Mapping extends z.ZodMiniType>(names: List, mapping: Mapping) {
  const either = z.union([names, mapping]);
  either._zod.run = (payload, context) => {
    const { value } = payload;
    return (typeof value === "object" && value && !Array.isArray(value) ? mapping : names)._zod.run(payload, context);
  };
  return either;
}

/** Checks for a list, as in `list(label(48)).check(notEmpty("name a cluster"))`. */
export const notEmpty = (advice: string) => z.refine<unknown[]>((items) => items.length > 0, `is empty; ${advice}`);
export const distinct = (item: string) =>
  z.refine<unknown[]>((items) => new Set(items).size === items.length, `names ${item} twice; keep one of each`);

/** A CIDR, in canonical form. */
export function cidr() {
  const what = expecting("a CIDR such as 10.244.0.0/16 or fd00:10::/56");
  const isCidr = (value: string) => tryParseCidr(value) !== undefined && !/(^|\.)0\d+[./]/.test(value);
  return z.pipe(
    z.string(what).check(z.refine(isCidr, what)),
    z.transform((value: string) => formatCidr(parseCidr(value))),
  );
}

export function url(protocols: RegExp, what: string) {
  const isUrl = (value: string) => {
    if (holdsToken(value)) return true;
    const parsed = URL.parse(value);
    return parsed !== null && protocols.test(parsed.protocol) && !parsed.username && !parsed.password;
  };
  // The value is not repeated, because it may hold a password.
  return z.string(expecting(what)).check(z.refine(isUrl, `must be ${what}, with no user name or password in it`));
}

export type Path = readonly PropertyKey[];

/** What a schema gives. */
export type Output<Schema> = z.output<Schema>;

/**
 * A check across fields. zod skips those once any field is wrong, but all mistakes should be reported at once, so
 * this one always runs, and reads through `valid`, which hides what did not parse.
 */
export function crossCheck<T>(
  check: (value: T, report: (path: Path, message: string) => void, valid: (...path: Path) => boolean) => void,
) {
  return z.superRefine<T>(
    (value, context) => {
      const wrong = context.issues.filter(({ code }) => code !== "unrecognized_keys").map(({ path }) => path ?? []);
      const valid = (...path: Path) => !wrong.some((bad) => bad.every((key, i) => i >= path.length || key === path[i]));
      if (wrong.some((path) => path.length === 0)) return;
      check(value, (path, message) => context.addIssue({ code: "custom", path: [...path], message }), valid);
    },
    { when: () => true },
  );
}

/** A label selector as for `kubectl -l`. */
export function labelSelector() {
  return z.string(expecting("a label selector such as pool=spot,!gpu")).check(
    z.superRefine((value, context) => {
      try {
        parseSelector(value);
      } catch (error) {
        context.addIssue({ code: "custom", message: `must be a label selector, but ${messageOf(error)}` });
      }
    }),
  );
}
