import { entropy } from "./ids.ts";

/** The port for time. The simulation replaces it, so nothing else reads the system clock or sets a timer. */
export const clock = {
  /** In epoch milliseconds. */
  now: (): number => Date.now(),
  /** Gives the function that cancels the timer. */
  after(ms: number, run: () => void): () => void {
    const timer = setTimeout(run, Math.max(0, ms));
    return () => clearTimeout(timer);
  },
  /** Runs once the input that has already arrived has been handled. */
  nextTurn: (run: () => void): void => void setImmediate(run),
};

export const nextTurn = () => new Promise<void>((resolve) => clock.nextTurn(resolve));

/** Resolves after the delay, or as soon as the signal aborts. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return;
  const { promise, resolve } = Promise.withResolvers<void>();
  const wake = () => resolve();
  const cancel = clock.after(ms, wake);
  signal?.addEventListener("abort", wake);
  await promise;
  cancel();
  signal?.removeEventListener("abort", wake);
}

/** Like `AbortSignal.timeout`, on the clock. */
export function abortAfter(ms: number): AbortSignal {
  const timeout = new AbortController();
  clock.after(ms, () => timeout.abort(new DOMException(`no answer in ${ms / 1000} s`, "TimeoutError")));
  return timeout.signal;
}

/** The promise's value, or undefined if it takes longer than that. */
export function within<T>(ms: number, promise: Promise<T>): Promise<T | undefined> {
  const late = Promise.withResolvers<undefined>();
  const cancel = clock.after(ms, () => late.resolve(undefined));
  return Promise.race([promise, late.promise]).finally(cancel);
}

/** The promise's result, or the signal's reason as soon as it aborts. The work itself goes on. */
export function unlessAborted<T>(signal: AbortSignal, promise: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** An exponential delay, jittered over its upper half. The first attempt is 0. */
export function backoff(attempt: number, base: number, cap: number, jitter = entropy.random()): number {
  return Math.min(cap, base * 2 ** attempt) * (0.5 + jitter / 2);
}

/** Kubernetes timestamps have whole seconds. */
export function timestamp(ms = clock.now()): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, "Z");
}

export function secondsSince(time: string | undefined): number {
  return time ? (clock.now() - Date.parse(time)) / 1000 : 0;
}

/** Gathers the calls of one turn of the event loop, or of `windowMs`, into one that begins after all of them. */
export function batched<Item, Result>(
  run: (items: Item[]) => Promise<Result>,
  windowMs = 0,
): (item: Item) => Promise<Result> {
  let open: { items: Item[]; result: Promise<Result> } | undefined;
  return (item) => {
    if (!open) {
      const items: Item[] = [];
      const result = (windowMs > 0 ? pause(windowMs) : nextTurn()).then(() => {
        open = undefined;
        return run(items);
      });
      open = { items, result };
    }
    open.items.push(item);
    return open.result;
  };
}

/** Runs one call at a time. Callers that come meanwhile share the next call, which begins after all of them. */
export function coalesced<Result>(run: () => Promise<Result>): () => Promise<Result> {
  let last: Promise<unknown> = Promise.resolve();
  let next: Promise<Result> | undefined;
  return () => {
    next ??= last.then(nextTurn).then(() => {
      next = undefined;
      return run();
    });
    last = next.catch(() => {});
    return next;
  };
}

let thaws = 0;

/** Lambda freezes the process between invocations, so each invocation begins with this. */
export const noteThaw = () => void thaws++;

/** Gives a function that says whether the process has been frozen since. Calls that span a freeze time out unfairly. */
export function watchForFreeze(): () => boolean {
  const before = thaws;
  return () => thaws !== before;
}

/** Shares one load between callers and keeps its result for a while. A failure is not kept. */
export class Cached<T> {
  readonly #load: () => Promise<T>;
  #entry: { value: Promise<T>; at: number; isInterrupted(): boolean } | undefined;

  constructor(load: () => Promise<T>) {
    this.#load = load;
  }

  /** With a `maxAgeMs` of 0 the load begins after this call. */
  get(maxAgeMs: number): Promise<T> {
    const known = this.#entry;
    if (known && clock.now() - known.at < maxAgeMs && !known.isInterrupted()) return known.value;
    const entry = { at: clock.now(), isInterrupted: watchForFreeze(), value: this.#load() };
    this.#entry = entry;
    entry.value.then(
      () => {
        entry.isInterrupted = () => false;
      },
      () => this.#entry === entry && this.clear(),
    );
    return entry.value;
  }

  clear(): void {
    this.#entry = undefined;
  }
}
