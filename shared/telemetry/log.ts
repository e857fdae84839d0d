import { Logger } from "@aws-lambda-powertools/logger";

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
      logger[level](message, { ...common, ...fields });
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}
