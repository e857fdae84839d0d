// What Lambda's Node runtime does: loads a bundle, and runs one invocation at a time.
import { createRequire } from "node:module";
import { join } from "node:path";
import { parentPort, workerData } from "node:worker_threads";

const [file, name] = workerData.handler.split(".");
const handler = createRequire(import.meta.url)(join(workerData.dir, `${file}.cjs`))[name];

parentPort?.on("message", async ({ event, context, deadline }) => {
  let outcome;
  try {
    outcome = { result: await handler(event, { ...context, getRemainingTimeInMillis: () => deadline - Date.now() }) };
  } catch (error) {
    outcome = { error: error instanceof Error ? error.message : String(error) };
  }
  // Whoever awaits the invocation should find its log complete.
  process.stdout.write("", () => parentPort?.postMessage(outcome));
});
