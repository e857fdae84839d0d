// Keeps a slow, hung or flooding cluster from occupying all of a controller's invocations.
//
// Work that ends within half a second is not counted. Work that takes longer needs one of its cluster's few slots in
// the table, and without one it yields: it is stopped as at a deadline, and its keys go back to the queue.

import { put, remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import type { Config } from "../config/schema.ts";
import { Waiting } from "../errors.ts";
import { clock, pause } from "../time.ts";
import { keysOf } from "./keys.ts";

const BRIEF_MS = 500;
/** A slot is renewed while it is used, so a dead holder's is soon free. */
const SLOT_MS = 6000;
const RENEW_MS = 4000;
/** For this long after finding a cluster's slots taken, a process asks for one before it begins. */
const CROWDED_MS = 60_000;

export class Yielded extends Waiting {}

/** The fleet is sized for a fifth of its clusters being slow at once. */
const slowAmong = (clusters: number) => Math.ceil(clusters / 5);

/** How many invocations of a controller may run at once. */
export function concurrencyOf(config: Config, controller: string, clusters: number): number {
  return config.concurrency[controller] ?? (clusters < 2 ? 4 : Math.min(200, 6 * slowAmong(clusters)));
}

/** How many of those one cluster may keep for long. Together the slow ones leave two fifths free. */
export function shareOf(concurrency: number, clusters: number): number {
  return clusters < 2 ? Infinity : Math.min(50, Math.max(1, Math.floor((0.6 * concurrency) / slowAmong(clusters))));
}

const crowdedUntil = new Map<string, number>();

export class Share {
  readonly #table: Table;
  readonly #pk: string;
  readonly #slots: number;
  #held: Stored<{ until: number }> | undefined;

  constructor(table: Table, controller: string, cluster: string, slots: number) {
    this.#table = table;
    this.#pk = keysOf(controller, cluster);
    this.#slots = slots;
  }

  /** Runs the work. `stop` is called, before it begins or while it runs, if the cluster has had its share. */
  async run(work: () => Promise<void>, stop: (reason: Yielded) => void): Promise<void> {
    if (this.#slots === Infinity) return work();
    const yields = () => stop(new Yielded("the cluster has its share of the controller's invocations"));
    if (clock.now() < (crowdedUntil.get(this.#pk) ?? 0) && !(await this.#take())) {
      yields();
      return work();
    }
    const ended = new AbortController();
    const holding = async () => {
      await pause(BRIEF_MS, ended.signal);
      if (ended.signal.aborted) return void crowdedUntil.delete(this.#pk);
      if (!this.#held && !(await this.#take())) return yields();
      for (await pause(RENEW_MS, ended.signal); !ended.signal.aborted; await pause(RENEW_MS, ended.signal)) {
        if (this.#held) await this.#write(this.#held, this.#held).catch(() => {});
      }
    };
    const held = holding();
    try {
      await work();
    } finally {
      ended.abort();
      await held;
      if (this.#held) await this.#table.tryWrite(remove(this.#held)).catch(() => {});
    }
  }

  /** Fairness is not worth failing the work for, so a table that fails gives a yes. */
  async #take(): Promise<boolean> {
    const keys = Array.from({ length: this.#slots }, (_, i) => ({ pk: this.#pk, sk: `~slot#${i}` }));
    try {
      const items = await this.#table.getMany<{ until: number }>(keys);
      for (const [i, key] of keys.entries()) {
        if ((items[i]?.until ?? 0) < clock.now() && (await this.#write(key, items[i]))) return true;
      }
    } catch {
      return true;
    }
    crowdedUntil.set(this.#pk, clock.now() + CROWDED_MS);
    return false;
  }

  async #write(key: { pk: string; sk: string }, previous: { version: string } | undefined): Promise<boolean> {
    const until = clock.now() + SLOT_MS;
    const write = put(key, { until, ttl: Math.ceil(until / 1000) + 3600 }, previous);
    const isOurs = await this.#table.tryWrite(write);
    this.#held = isOurs ? write.put : undefined;
    return isOurs;
  }
}
