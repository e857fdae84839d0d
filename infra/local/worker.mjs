// What Lambda's Node runtime does: loads a bundle, and runs one invocation at a time.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import { Script } from "node:vm";
import { parentPort, workerData } from "node:worker_threads";

const { filename, exported, cachedData } = workerData;
// Loaded by hand, so that workers can share V8's compiled code. That halves a cold start.
const script = new Script(
  `(module, exports, require, __filename, __dirname) => {${readFileSync(filename, "utf8")}\n}`,
  {
    filename,
    cachedData,
  },
);
const bundle = { exports: /** @type {Record<string, Function>} */ ({}) };
script.runInThisContext()(bundle, bundle.exports, createRequire(filename), filename, dirname(filename));
let shared = cachedData !== undefined;

parentPort?.on("message", async ({ event, context, deadline }) => {
  const lambda = { ...context, getRemainingTimeInMillis: () => deadline - Date.now() };
  const outcome = await bundle.exports[exported]?.(event, lambda).then(
    (/** @type {unknown} */ result) => ({ result }),
    (/** @type {unknown} */ error) => ({ error: error instanceof Error ? error.message : String(error) }),
  );
  const compiled = shared ? undefined : script.createCachedData();
  shared = true;
  // Whoever awaits the invocation should find its log complete.
  process.stdout.write("", () => parentPort?.postMessage({ ...outcome, compiled }));
});
