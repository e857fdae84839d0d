// Checks what is under a controller's key with the controller's own schema, and adds `dryRun`.
import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { expecting, flag, KNOWN_KEYS, section, withDefault } from "../config/fields.ts";
import { messageOf } from "../errors.ts";

/** The part of [Standard Schema](https://standardschema.dev) that is used. zod, Valibot and ArkType all have it. */
export interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => unknown;
    readonly types?: { readonly output: Output } | undefined;
  };
}

interface Issue {
  message: string;
  path?: readonly (PropertyKey | { key: PropertyKey })[];
  /** Only zod gives these two. */
  code?: string;
  keys?: string[];
}

const dryRunSchema = withDefault(flag(), false);

export function settingsSchema({ settings = section({}) }: { settings?: StandardSchema }) {
  return z.transform((given: unknown, payload) => {
    const { value, issues } = check(settings, given ?? {});
    for (const { message, path = [], code, keys } of issues) {
      const at = path.map((part) => (typeof part === "object" ? part.key : part));
      const isOurs = code === "unrecognized_keys" && message.startsWith(KNOWN_KEYS);
      const known = at.length > 0 ? message : `${message}${message === KNOWN_KEYS ? "" : ", "}dryRun`;
      const issue = isOurs && keys ? ({ code, keys, message: known } as const) : ({ code: "custom", message } as const);
      payload.issues.push({ ...issue, path: at, input: {} });
    }
    return value;
  });
}

function check(schema: StandardSchema, given: unknown): { value?: object; issues: readonly Issue[] } {
  if (!isMapping(given)) return { issues: [{ message: expecting("a mapping").error({ input: given }) }] };
  const { dryRun: asked, ...own } = given;
  const dryRun = dryRunSchema.safeParse(asked);
  const issues: Issue[] = dryRun.error?.issues.map(({ message }) => ({ message, path: ["dryRun"] })) ?? [];
  const failing = (message: string) => ({ issues: [{ message: `the controller's settings schema ${message}` }] });
  try {
    const result = schema["~standard"].validate(own) as { value?: unknown; issues?: readonly Issue[] };
    if (result instanceof Promise) {
      // zod answers with a promise also when a check has thrown.
      result.catch(() => {});
      return failing("is asynchronous, or threw");
    }
    issues.push(...(result.issues ?? []), ...droppedKeys(schema, own, result.value));
    if (result.issues) return { issues };
    if (!isMapping(result.value) || !isJson(result.value)) return failing("must give a mapping of plain JSON values");
    return { value: { ...result.value, dryRun: dryRun.data }, issues };
  } catch (error) {
    return failing(`threw: ${messageOf(error)}`);
  }
}

/** `z.object` drops the keys that it does not know, which would hide a misspelt one. */
function droppedKeys(schema: StandardSchema, given: object, output: unknown): Issue[] {
  const { shape, def } = schema as { shape?: object; def?: { catchall?: unknown } };
  if (!shape || def?.catchall) return [];
  const keys = Object.keys(given).filter((key) => !Object.hasOwn(shape, key) && !Object.hasOwn(output ?? {}, key));
  return keys.length > 0
    ? [{ code: "unrecognized_keys", keys, message: KNOWN_KEYS + Object.keys(shape).join(", ") }]
    : [];
}

function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Settings reach the function as JSON, where a Date or a Set would arrive as something else. */
function isJson(value: unknown): boolean {
  if (Array.isArray(value)) return value.every(isJson);
  if (!isMapping(value))
    return (
      value === undefined ||
      (typeof value !== "bigint" && isDeepStrictEqual(value, JSON.parse(JSON.stringify(value) ?? "0")))
    );
  return [Object.prototype, null].includes(Object.getPrototypeOf(value)) && Object.values(value).every(isJson);
}
