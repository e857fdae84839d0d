// What a function knows about its deployment.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "./schema.ts";
import { withValues } from "./tokens.ts";

/** The configuration travels in each bundle, because a fleet's does not fit in Lambda's 4 KB of environment. */
export const CONFIG_FILE = "config.json";

export function deployedConfig(): Config {
  return readDeployedFile(CONFIG_FILE);
}

export const deployedPath = (name: string) => join(requireEnv("LAMBDA_TASK_ROOT"), name);

export function readDeployedFile<T>(name: string): T {
  return JSON.parse(withValues(readFileSync(deployedPath(name), "utf8"), process.env));
}

export function requireEnv(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`the environment variable ${name} is not set`);
  return value;
}

export const isCanaryFunction = () => Boolean(process.env.OUTBOARD_CANARY);
