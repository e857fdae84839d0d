// What Lambda's Node runtime does: loads a bundle, and runs one invocation at a time.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import { Script } from "node:vm";
import { parentPort, workerData } from "node:worker_threads";

const { filename, exported, gateway, cachedData } = workerData;

// A client may have an endpoint of its own. Its calls go through the gateway too, which holds them against the policy.
const plainRequest = http.request;
for (const [protocol, module] of Object.entries({ http, https })) {
  const direct = module.request;
  /** @param {import("node:http").RequestOptions} options @param {() => void} callback @param {unknown[]} rest */
  const request = (options, callback, ...rest) => {
    const { host, port, method, path, headers = {} } = options;
    const origin = `${protocol}://${host}${port ? `:${port}` : ""}`;
    const isSigned = String(Reflect.get(headers, "authorization")).startsWith("AWS4-");
    if (!isSigned || gateway.startsWith(`${origin}/`) || gateway === origin)
      return Reflect.apply(direct, module, [options, callback, ...rest]);
    return plainRequest(gateway + path, { method, headers: { ...headers, "x-outboard-origin": origin } }, callback);
  };
  Reflect.set(module, "request", request);
}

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
