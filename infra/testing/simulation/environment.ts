// One of Lambda's execution environments, as a process: it has timers and input, and can be frozen or killed.
import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { EventEmitter } from "node:events";
import { messageOf } from "../../../shared/errors.ts";
import type { Scheduler } from "./scheduler.ts";

/** The environment whose code is running, if any. */
export const running = new AsyncLocalStorage<Environment>();

export class Environment {
  /** Of its function: a controller's name, or `watcher`. */
  readonly name: string;
  /** Has what its code registers with `process.on`. */
  readonly listeners = new EventEmitter();
  /** Called once, with the error if it crashed. */
  readonly onEnd = new Set<(crash: string | undefined) => void>();
  isDead = false;
  readonly #scheduler: Scheduler;
  #freezes = 0;
  /** After a thaw, Node runs the timers that are overdue before it reads its sockets. */
  readonly #held = { timers: [] as (() => void)[], input: [] as (() => void)[] };

  constructor(scheduler: Scheduler, name: string) {
    this.#scheduler = scheduler;
    this.name = name;
  }

  /** A timer. It keeps the asynchronous context in which it was set. */
  after(ms: number, run: () => void): () => void {
    const context = new AsyncResource("Timeout");
    let isSet = true;
    const fire = () => isSet && context.runInAsyncScope(run);
    const cancel = this.#scheduler.after(ms, () => this.whenAwake(fire, "timers"));
    return () => {
      isSet = false;
      cancel();
    };
  }

  /** Something that reaches it from outside, after that long. */
  receive(ms: number, run: () => void): void {
    this.#scheduler.after(ms, () => this.whenAwake(run));
  }

  whenAwake(run: () => void, kind: "timers" | "input" = "input"): void {
    if (this.isDead) return;
    if (this.#freezes > 0) return void this.#held[kind].push(run);
    try {
      running.run(this, run);
    } catch (error) {
      this.raise("uncaughtException", error);
    }
  }

  /** Stops its code for that long, or until the returned function is called. Its invocation can still time out. */
  freeze(ms?: number): () => void {
    let isFrozen = true;
    const thaw = () => {
      if (isFrozen && --this.#freezes === 0) this.#release();
      isFrozen = false;
    };
    this.#freezes++;
    if (ms !== undefined) this.#scheduler.after(ms, thaw);
    return thaw;
  }

  /** Requests that it has already sent still land. */
  kill(crash?: string): void {
    if (this.isDead) return;
    this.isDead = true;
    for (const listener of [...this.onEnd]) listener(crash);
  }

  /** As in Node, an error that nobody listens for ends the process. */
  raise(event: "unhandledRejection" | "uncaughtException", error: unknown, promise?: Promise<unknown>): void {
    if (!this.isDead && !this.listeners.emit(event, error, promise)) this.kill(`${event}: ${messageOf(error)}`);
  }

  #release(): void {
    for (const kind of ["timers", "input"] as const) {
      for (const run of this.#held[kind].splice(0)) this.#scheduler.after(0, () => this.whenAwake(run, kind));
    }
  }
}

/** Gives an environment's unhandled rejections to it, and any other to `otherwise`. Gives the function that ends this. */
export function forwardRejections(otherwise: (error: unknown) => void): () => void {
  function forward(error: unknown, promise: Promise<unknown>) {
    const environment = running.getStore();
    if (environment) environment.raise("unhandledRejection", error, promise);
    else otherwise(error);
  }
  const ignore = () => {};
  process.on("unhandledRejection", forward).on("rejectionHandled", ignore);
  return () => void process.off("unhandledRejection", forward).off("rejectionHandled", ignore);
}

/**
 * A request from an environment. `serve` runs outside it, whatever becomes of the caller. The answer is lost if the
 * signal aborts or the time is up first.
 */
export function exchange<T>(
  scheduler: Scheduler,
  environment: Environment,
  limits: { latencyMs: number; timeoutMs: number; timedOut(): unknown; signal?: AbortSignal | undefined },
  serve: () => T | Promise<T>,
): Promise<T> {
  const { latencyMs, timeoutMs, timedOut, signal } = limits;
  return new Promise<T>((resolve, reject) => {
    signal?.throwIfAborted();
    const end = (settle: () => void) => {
      cancel();
      signal?.removeEventListener("abort", abort);
      settle();
    };
    const abort = () => end(() => reject(signal?.reason));
    const cancel = scheduler.after(timeoutMs, () =>
      environment.whenAwake(() => end(() => reject(timedOut())), "timers"),
    );
    signal?.addEventListener("abort", abort);
    const answer = (settle: () => void) => environment.receive(scheduler.latency(latencyMs), () => end(settle));
    async function arrive() {
      try {
        const value = await serve();
        answer(() => resolve(value));
      } catch (error) {
        answer(() => reject(error));
      }
    }
    environment.whenAwake(() => scheduler.after(scheduler.latency(latencyMs), arrive));
  });
}
