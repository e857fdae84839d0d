// Runs a custom controller's watches in a thread, so that code which throws, spins or leaks costs only its own hints.
import { Worker } from "node:worker_threads";
import { deployedPath } from "../config/deployed.ts";
import { messageOf } from "../errors.ts";
import { logger } from "../telemetry/log.ts";
import { backoff, clock, pause } from "../time.ts";
import type { Assignment, Progress } from "./fleet-watch.ts";

const STUCK_MS = 15_000;
/** What the thread gets to publish its last hints. */
const STOP_MS = 3000;
/** A thread that has lasted this long is taken to be well again. */
const HEALTHY_MS = 60_000;

export class CustomWatch {
  readonly name: string;
  /** Why its thread last ended, until another has lasted. */
  failure: string | undefined;
  /** Undefined until it has reported or failed. */
  clusters: Progress["clusters"] | undefined;
  readonly #shard: number;
  readonly #file: string;
  readonly #heapMb: number;
  #checkpoints: Progress["checkpoints"];

  constructor({ name, file }: { name: string; file: string }, { shard, checkpoints }: Assignment, heapMb: number) {
    this.#shard = shard;
    this.name = name;
    this.#file = deployedPath(file);
    this.#heapMb = heapMb;
    const own = Object.entries(checkpoints).filter(([id]) => id.startsWith(`${name} `));
    this.#checkpoints = Object.fromEntries(own.map(([id, position]) => [id.slice(name.length + 1), position]));
  }

  get checkpoints(): [string, string][] {
    return Object.entries(this.#checkpoints).map(([id, position]) => [`${this.name} ${id}`, position]);
  }

  async run(signal: AbortSignal, stateChanged: () => void): Promise<void> {
    for (let failures = 0; !signal.aborted; failures = this.failure ? failures + 1 : 0) {
      const cause = await this.#runThread(signal, stateChanged);
      if (signal.aborted) return;
      logger.error("a controller's watches have stopped; its sweeps carry on", { controller: this.name, error: cause });
      // A replay would meet the same change again. Without checkpoints the next thread lists, and asks for a sweep.
      [this.failure, this.clusters, this.#checkpoints] = [cause.slice(0, 300), {}, {}];
      stateChanged();
      await pause(backoff(failures, 2000, 300_000), signal);
    }
  }

  /** Resolves to why it ended. */
  #runThread(signal: AbortSignal, stateChanged: () => void): Promise<string> {
    const main = `const { controller, watchInThread } = require(${JSON.stringify(this.#file)}); watchInThread(controller);`;
    const workerData: Assignment = { shard: this.#shard, checkpoints: this.#checkpoints };
    const worker = new Worker(main, {
      eval: true,
      workerData,
      resourceLimits: { maxOldGenerationSizeMb: this.#heapMb },
    });
    const started = clock.now();
    let cause = "it exited";
    const end = (why: string) => {
      cause = why;
      void worker.terminate();
    };
    let timer = setTimeout(end, STUCK_MS, `a view or keys function has not returned for ${STUCK_MS / 1000} s`);
    const stop = () => {
      worker.postMessage("stop");
      clearTimeout(timer);
      timer = setTimeout(end, STOP_MS, "it was stopped");
    };
    signal.addEventListener("abort", stop);
    worker.on("error", (error) => end(messageOf(error)));
    worker.on("message", ({ checkpoints, clusters }: Progress) => {
      if (!signal.aborted) timer.refresh();
      if (clock.now() - started > HEALTHY_MS) this.failure = undefined;
      const isNews = JSON.stringify(clusters) !== JSON.stringify(this.clusters);
      [this.#checkpoints, this.clusters] = [checkpoints, clusters];
      if (isNews) stateChanged();
    });
    return new Promise((resolve) => {
      worker.on("exit", () => {
        clearTimeout(timer);
        signal.removeEventListener("abort", stop);
        resolve(cause);
      });
    });
  }
}
