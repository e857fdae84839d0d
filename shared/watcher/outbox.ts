import { getOrCreate } from "../collections.ts";
import { type Hint, keyId, mergeCauses, type QueuedKey, toHints } from "../engine/hint.ts";
import { messageOf } from "../errors.ts";
import { SWEEP } from "../sdk/key.ts";
import { watcherMetrics } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { backoff, nextTurn, pause } from "../time.ts";

/** Beyond this many keys for one controller and cluster, one sweep is cheaper, and memory stays bounded. */
export const MAX_PENDING = 5000;
/** In a burst, waiting this long fills each hint, and so each transaction behind it. */
const LINGER_MS = 75;

interface Pending {
  controller: string;
  cluster: string;
  keys: Map<string, QueuedKey>;
  overflowed: boolean;
}

/** Publishes a lone change at once, and coalesces what arrives while a publish is under way. */
export class Outbox<Position> {
  readonly #publish: (hints: Hint[]) => Promise<void>;
  readonly #position: () => Position;
  readonly #signal: AbortSignal;
  #pending = new Map<string, Pending>();
  #accepted: Position;
  #draining: Promise<void> | undefined;

  /** `position` says how far the sources have been read. The signal ends the retries. */
  constructor(publish: (hints: Hint[]) => Promise<void>, position: () => Position, signal: AbortSignal) {
    this.#publish = publish;
    this.#position = position;
    this.#signal = signal;
    this.#accepted = position();
  }

  /** Call this before the source's position moves past the change. */
  add(controller: string, cluster: string, key: QueuedKey): void {
    if (this.#idle) this.#accepted = this.#position();
    this.#hold(controller, cluster, key);
    this.#draining ??= this.#drain();
  }

  /** The position up to which the bus has accepted everything. */
  get checkpoint(): Position {
    return this.#idle ? this.#position() : this.#accepted;
  }

  async drained(): Promise<void> {
    await this.#draining;
  }

  get #idle(): boolean {
    return !this.#draining && this.#pending.size === 0;
  }

  #hold(controller: string, cluster: string, key: QueuedKey): void {
    const group = getOrCreate(this.#pending, `${controller}/${cluster}`, () => ({
      controller,
      cluster,
      keys: new Map<string, QueuedKey>(),
      overflowed: false,
    }));
    if (group.overflowed) return;
    const twin = group.keys.get(keyId(key));
    const both = twin && { tombstone: key.tombstone ?? twin.tombstone, causes: mergeCauses(twin.causes, key.causes) };
    group.keys.set(keyId(key), { ...key, ...both });
    if (group.keys.size <= MAX_PENDING) return;
    group.overflowed = true;
    group.keys = new Map([[keyId(SWEEP), SWEEP]]);
  }

  async #drain(): Promise<void> {
    // Changes that came in the same read go out together.
    await nextTurn();
    for (let failures = 0; this.#pending.size > 0; ) {
      const [taken, position] = [[...this.#pending.values()], this.#position()];
      this.#pending = new Map();
      const hints = taken.flatMap(({ controller, cluster, keys }) => toHints(controller, cluster, [...keys.values()]));
      try {
        await this.#publish(hints);
        this.#accepted = position;
        failures = 0;
        count(watcherMetrics.hints, hints.length);
        if (this.#pending.size > 0) await pause(LINGER_MS, this.#signal);
      } catch (error) {
        logger.warn("could not publish hints; will retry", { error: messageOf(error) });
        this.#putBack(taken);
        if (this.#signal.aborted) break;
        await pause(backoff(failures++, 100, 5000), this.#signal);
      }
    }
    this.#draining = undefined;
  }

  #putBack(taken: Pending[]): void {
    const newer = [...this.#pending.values()];
    this.#pending = new Map();
    for (const { controller, cluster, keys } of [...taken, ...newer]) {
      for (const key of keys.values()) this.#hold(controller, cluster, key);
    }
  }
}
