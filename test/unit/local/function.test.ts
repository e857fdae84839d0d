import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { LocalFunction } from "../../../infra/local/function.ts";

/** Keeps this thread from its events, as busy cores do. */
const stall = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

test("a worker that is killed with its reply on the way is not invoked again", async () => {
  const dir = mkdtempSync(join(tmpdir(), "outboard-function-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  // A reply would otherwise wait for this thread to take the worker's log.
  const code = "process.stdout.write = (_, done) => done(); exports.handler = async (event) => event;";
  writeFileSync(join(dir, "index.cjs"), code);
  const spec = { name: "echo", dir, handler: "index.handler", timeoutSeconds: 60, memorySize: 128, environment: {} };
  const echo = new LocalFunction(spec, () => {});
  onTestFinished(() => echo.kill());
  await echo.invoke("warm");
  // Inside the port's own callback, the next reply would be read before the exit.
  await new Promise(setImmediate);

  const reply = echo.invoke("last").catch(() => {});
  stall(200);
  const killed = echo.kill();
  stall(200);
  await Promise.all([reply, killed]);

  expect(echo.hasWarmWorker).toBe(false);
  expect(await echo.invoke("next")).toBe("next");
});
