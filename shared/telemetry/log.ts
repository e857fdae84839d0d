import { format, inspect } from "node:util";
import { Logger } from "@aws-lambda-powertools/logger";
import { holdsSecrets, withoutSecrets } from "../concealed.ts";
import { running } from "../running.ts";

export const logger = new Logger();

type Level = "debug" | "info" | "warn" | "error";

/**
 * Messages are constant and variables go in fields, so that log queries can rely on both. An object is named
 * in the field `object`, as `name` or `namespace/name`.
 */
export type Log = Record<Level, (message: string, fields?: Record<string, unknown>) => void>;

export function logWith(common: Record<string, string>): Log {
  const at =
    (level: Level): Log[Level] =>
    (message, fields) =>
      logger[level](withoutSecrets(String(message)), { ...running.getStore()?.about, ...common, ...scrubbed(fields) });
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

function scrubbed(fields: Record<string, unknown> = {}): Record<string, unknown> {
  if (!holdsSecrets()) return fields;
  const scrub = (value: unknown) => {
    const text = typeof value === "string" ? value : inspect(value, { depth: 8, maxStringLength: null });
    const clean = withoutSecrets(text);
    return clean === text ? value : clean;
  };
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, scrub(value)]));
}

/** Makes what a controller prints with `console` into log lines like any other. */
export function captureConsole(): void {
  const log = logWith({});
  const levels = { debug: "debug", log: "info", info: "info", warn: "warn", error: "error" } as const;
  for (const [method, level] of Object.entries(levels))
    Reflect.set(console, method, (...values: unknown[]) => log[level](format(...values)));
}
