import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import type { Command } from "commander";
import { execute } from "../../infra/toolchain/node24.mjs";
import { UsageError } from "../../shared/errors.ts";

/** API servers take a while to start, and the first run downloads them. */
const TIMEOUTS = ["--testTimeout=180000", "--hookTimeout=600000", "--expect.poll.timeout=60000"];

export function test(program: Command): void {
  program
    .command("test")
    .description("run this project's vitest files, under the version of Node that the test kit needs")
    .argument("[arguments...]", "passed on to vitest")
    .allowUnknownOption()
    .action(async (args: string[]) => {
      process.exitCode = await execute(process.execPath, [findVitest(), "run", ...TIMEOUTS, ...args]);
    });
}

function findVitest(): string {
  try {
    return join(dirname(createRequire(resolve("package.json")).resolve("vitest/package.json")), "vitest.mjs");
  } catch {
    throw new UsageError("vitest is not installed here; run npm install --save-dev vitest");
  }
}
