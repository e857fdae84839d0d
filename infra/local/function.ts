import { hash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Worker } from "node:worker_threads";
import type { Statement } from "./iam.ts";

export interface FunctionSpec {
  name: string;
  dir: string;
  handler: string;
  timeoutSeconds: number;
  memorySize: number;
  environment: NodeJS.ProcessEnv;
  role: string;
  policy: Statement[];
  /** The URL that its AWS calls go through. */
  gateway: string;
}

/** V8's compiled code for each bundle, by the bundle's hash. */
const compiledCode = new Map<string, Uint8Array>();

/** One Lambda function: its bundle in as many workers as there are invocations at once. */
export class LocalFunction {
  readonly spec: FunctionSpec;
  /** Workers in the middle of an invocation. */
  readonly busy = new Set<Worker>();
  invocations = 0;
  busyMs = 0;
  readonly #warm: Worker[] = [];
  readonly #log: (line: string) => void;
  #digest = "";
  #version = 0;

  constructor(spec: FunctionSpec, log: (line: string) => void) {
    this.spec = spec;
    this.#log = log;
  }

  get hasWarmWorker(): boolean {
    return this.#warm.length > 0;
  }

  /** Rejects when the handler throws, times out or dies. */
  async invoke(event: unknown): Promise<unknown> {
    const { name, memorySize, timeoutSeconds } = this.spec;
    const worker = this.#warm.pop() ?? this.#spawn();
    const [settled, version] = [new AbortController(), this.#version];
    const timer = setTimeout(() => void worker.terminate(), timeoutSeconds * 1000);
    this.busy.add(worker);
    this.invocations++;
    const started = performance.now();
    try {
      const context = { functionName: name, memoryLimitInMB: String(memorySize), awsRequestId: randomUUID() };
      worker.postMessage({ event, context, deadline: Date.now() + timeoutSeconds * 1000 });
      const [{ result, error, compiled }] = await Promise.race([
        once(worker, "message", settled),
        once(worker, "exit", settled).then(() => Promise.reject(new Error("the invocation timed out or was killed"))),
      ]);
      // A worker that was killed with its reply on the way has exited already, and would never answer again.
      if (version !== this.#version) void worker.terminate();
      else if (worker.threadId !== -1) this.#warm.push(worker);
      if (compiled && version === this.#version) compiledCode.set(this.#digest, shareable(compiled));
      if (error !== undefined) throw new Error(error);
      return result;
    } finally {
      settled.abort();
      clearTimeout(timer);
      this.busy.delete(worker);
      this.busyMs += performance.now() - started;
    }
  }

  /** For new code in its folder. As on Lambda, an invocation that is under way finishes on the old. */
  retireWorkers(): void {
    this.#version++;
    this.#digest = "";
    for (const worker of this.#warm.splice(0)) void worker.terminate();
  }

  /** Ends every worker at once, as a crash would. */
  async kill(): Promise<void> {
    await Promise.all([...this.#warm.splice(0), ...this.busy].map((worker) => worker.terminate()));
  }

  #spawn(): Worker {
    const { dir, handler, environment, memorySize, gateway } = this.spec;
    const [file, exported] = handler.split(".");
    const filename = join(dir, `${file}.cjs`);
    this.#digest ||= hash("sha256", readFileSync(filename));
    const worker = new Worker(new URL("./worker.mjs", import.meta.url), {
      workerData: { filename, exported, gateway, cachedData: compiledCode.get(this.#digest) },
      env: { ...environment, LAMBDA_TASK_ROOT: dir },
      execArgv: [],
      resourceLimits: { maxOldGenerationSizeMb: memorySize },
      stdout: true,
      stderr: true,
    });
    for (const input of [worker.stdout, worker.stderr]) createInterface({ input }).on("line", this.#log);
    worker.on("error", (error: Error) => this.#log(`the runtime crashed: ${error.stack}`));
    worker.on("exit", () => {
      if (this.#warm.includes(worker)) this.#warm.splice(this.#warm.indexOf(worker), 1);
    });
    return worker;
  }
}

/** Otherwise each worker would get a copy of its own. */
function shareable(bytes: Uint8Array): Uint8Array {
  const shared = new Uint8Array(new SharedArrayBuffer(bytes.length));
  shared.set(bytes);
  return shared;
}
