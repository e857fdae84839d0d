// Virtual time. One event runs at a time, and whatever it sets off runs to its end before the next.
import { createHash } from "node:crypto";
import { type Random, seeded } from "./random.ts";

export const START = Date.UTC(2030, 0, 1);
/** More events than this in one millisecond are a loop that lets no time pass. */
const MAX_AT_ONCE = 1_000_000;

interface Entry {
  at: number;
  order: number;
  run: (() => void) | undefined;
}

const isBefore = (a: Entry, b: Entry) => a.at < b.at || (a.at === b.at && a.order < b.order);

export class Scheduler {
  now = START;
  /** If set, it takes each failure, and the run goes on. */
  onFailure: ((error: unknown) => void) | undefined;
  readonly random: Random;
  readonly #heap: Entry[] = [];
  readonly #trace = createHash("sha256");
  readonly #drivers = new Set<(error: unknown) => void>();
  #order = 0;
  #atOnce = 0;
  #isLooping = false;
  #outside = 0;
  #failure: { error: unknown } | undefined;

  constructor(seed: number) {
    this.random = seeded(seed);
  }

  /** Gives the function that cancels the event. */
  after(ms: number, run: () => void): () => void {
    const heap = this.#heap;
    const entry: Entry = { at: this.now + (Math.max(0, Math.ceil(ms)) || 0), order: this.#order++, run };
    let i = heap.length;
    for (let parent = heap[(i - 1) >> 1]; parent && isBefore(entry, parent); parent = heap[(i - 1) >> 1]) {
      heap[i] = parent;
      i = (i - 1) >> 1;
    }
    heap[i] = entry;
    return () => {
      entry.run = undefined;
    };
  }

  every(ms: number, run: () => void, firstMs = ms): () => void {
    const tick = () => {
      cancel = this.after(ms, tick);
      run();
    };
    let cancel = this.after(firstMs, tick);
    return () => cancel();
  }

  /** Moves the clock, and every pending event with it. */
  skip(ms: number): void {
    this.now += ms;
    for (const entry of this.#heap) entry.at += ms;
  }

  /** One way across a network: mostly about that long, and now and then several times as long. */
  latency(usualMs: number): number {
    return Math.ceil(usualMs * (0.5 - Math.log(1 - this.random.next()) / 2));
  }

  /** Adds something that happened to the trace. */
  note(text: string): void {
    this.#trace.update(`${this.now} ${text}\n`);
  }

  get trace(): string {
    return this.#trace.copy().digest("hex").slice(0, 32);
  }

  /** Ends the run. An error that was only thrown at the product would be retried, and never be seen. */
  fail(error: unknown): void {
    if (this.onFailure) return void this.onFailure(error);
    this.#failure ??= { error };
    for (const reject of this.#drivers) reject(error);
  }

  /** Lets time pass until the promise settles. */
  drive<T>(work: Promise<T>): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    work.then(resolve, reject);
    this.#drivers.add(reject);
    if (this.#failure) reject(this.#failure.error);
    if (!this.#isLooping) setImmediate(this.#step);
    this.#isLooping = true;
    return promise.finally(() => this.#drivers.delete(reject));
  }

  /** Holds time still during real work, whose duration would otherwise decide the order of events. */
  async outside<T>(work: Promise<T>): Promise<T> {
    this.#outside++;
    return work.finally(() => this.#outside--);
  }

  /** Node runs every pending promise callback between two immediates. */
  readonly #step = (): void => {
    this.#isLooping = this.#drivers.size > 0;
    if (!this.#isLooping) return;
    if (this.#outside > 0) return void setTimeout(this.#step, 1);
    setImmediate(this.#step);
    let entry = this.#take();
    while (entry && !entry.run) entry = this.#take();
    try {
      if (!entry) throw new Error("the simulation waits, and nothing is left to happen");
      this.#atOnce = entry.at === this.now ? this.#atOnce + 1 : 0;
      if (this.#atOnce > MAX_AT_ONCE) throw new Error("something keeps running without letting time pass");
      this.now = entry.at;
      entry.run?.();
    } catch (error) {
      this.fail(error);
    }
  };

  #take(): Entry | undefined {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (!last || last === first) return first;
    for (let i = 0; ; ) {
      const left = heap[2 * i + 1];
      const right = heap[2 * i + 2];
      const child = left && right && isBefore(right, left) ? right : left;
      if (!child || isBefore(last, child)) {
        heap[i] = last;
        return first;
      }
      heap[i] = child;
      i = 2 * i + (child === left ? 1 : 2);
    }
  }
}
