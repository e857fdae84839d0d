// What a function knows about its deployment.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "./schema.ts";

/** The configuration travels in each bundle, because a fleet's does not fit in Lambda's 4 KB of environment. */
export const CONFIG_FILE = "config.json";

export function deployedConfig(): Config {
  return JSON.parse(readFileSync(join(requireEnv("LAMBDA_TASK_ROOT"), CONFIG_FILE), "utf8"));
}

export function requireEnv(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`the environment variable ${name} is not set`);
  return value;
}
