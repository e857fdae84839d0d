import { spawn } from "node:child_process";
import { constants } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { nodeBin, ToolError } from "./tools.mjs";

/** This Node if it is new enough, else one from the cache. */
export function node24() {
  return Number.parseInt(process.versions.node, 10) >= 24 ? process.execPath : join(nodeBin(), "node");
}

/** @param {string} node @param {string[]} args @param {string} [cwd] @returns {Promise<number>} */
export function execute(node, args, cwd) {
  const child = spawn(node, args, { cwd, stdio: "inherit" });
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
    process.on(signal, () => child.kill(signal));
  }
  return new Promise((resolve) => {
    child.on("exit", (code, signal) => resolve(code ?? 128 + constants.signals[signal ?? "SIGTERM"]));
  });
}

/** A missing tool is a message, not a stack trace. @param {() => Promise<unknown>} main */
export async function explainingTools(main) {
  try {
    await main();
  } catch (error) {
    if (!(error instanceof ToolError)) throw error;
    console.error(`outboard: ${error.message}`);
    process.exitCode = 1;
  }
}

/** Runs a compiled entry point of the installed package. @param {URL} script */
export function launch(script) {
  return explainingTools(async () => {
    const node = node24();
    if (node === process.execPath) await import(script.href);
    else process.exitCode = await execute(node, [fileURLToPath(script), ...process.argv.slice(2)]);
  });
}
