// What the table remembers of a key between reconciles. A key at rest has no item.

import { isDeepStrictEqual } from "node:util";
import { put, remove, type Stored } from "../aws/item.ts";
import { retryConflicts, type Table } from "../aws/table.ts";
import { digest } from "../ids.ts";
import { type Hold, isRemembered } from "../kube/disputes.ts";
import type { Key } from "../sdk/key.ts";
import { batched, clock } from "../time.ts";
import { keyId } from "./hint.ts";
import type { Holding } from "./leases.ts";
import { DEAD_LETTER_EVERY_MS, type RetryState } from "./retry.ts";
import type { Loop } from "./runaway.ts";
import type { LastRun } from "./schedule.ts";
import type { SweepPosition } from "./sweep.ts";

const MAX_HOLDS = 50;

export const keysOf = (controller: string, cluster: string) => `keys#${controller}#${cluster}`;

export interface KeyState extends RetryState {
  /** In epoch milliseconds. A message for the key arrives then, so a hint that can wait that long needs no other. */
  rerun?: number | undefined;
  /** In epoch milliseconds. Until then a canary that hung on the key leaves it to the stable version. */
  reservedUntil?: number | undefined;
  loop?: Loop | undefined;
  /** The children that something else keeps changing. */
  holds?: Hold[] | undefined;
  sweep?: SweepPosition | undefined;
  lastRun?: LastRun | undefined;
  /** Items of version 0.2 hold the key's lease. */
  lease?: Holding | undefined;
}

export type StoredKey = Stored<KeyState>;

/** One controller's keys in one cluster. */
export class KeyStore {
  readonly #table: Table;
  readonly #pk: string;
  readonly #readTogether = batched(async (keys: Key[]) => {
    const items = await this.#table.getMany<KeyState>(keys.map((key) => this.#keyOf(key)));
    return new Map(keys.map((key, i) => [key, items[i]]));
  });

  constructor(table: Table, pk: string) {
    this.#table = table;
    this.#pk = pk;
  }

  async read(key: Key): Promise<StoredKey | undefined> {
    return (await this.#readTogether(key)).get(key);
  }

  /** Sets those fields, and keeps any others that were written since `known` was read. */
  save(key: Key, known: StoredKey | undefined, changes: KeyState): Promise<void> {
    let isFirst = true;
    return retryConflicts(async () => {
      const item = isFirst ? known : await this.read(key);
      isFirst = false;
      const [state, now] = [stillRelevant({ ...item, ...changes }), clock.now()];
      if (Object.keys(state).length === 0) return this.#table.write(...(item ? [remove(item)] : []));
      if (item && isDeepStrictEqual(state, stillRelevant(item))) return;
      const ttl = Math.ceil((Math.max(now, state.pending?.due ?? 0) + DEAD_LETTER_EVERY_MS) / 1000);
      await this.#table.write(put(this.#keyOf(key), { ...state, ...(!state.lastRun && { ttl }) }, item));
    });
  }

  #keyOf(key: Key) {
    const id = keyId(key);
    // A sort key holds 1,024 bytes.
    return { pk: this.#pk, sk: id.length > 250 ? digest(id, 24) : id };
  }
}

function stillRelevant({
  pending,
  deadLettered,
  loop,
  holds,
  sweep,
  lastRun,
  rerun = 0,
  reservedUntil = 0,
  lease,
}: KeyState): KeyState {
  const now = clock.now();
  const held = holds?.filter((hold) => isRemembered(hold, now)).slice(-MAX_HOLDS);
  const timed = {
    ...(rerun > now && { rerun }),
    ...(reservedUntil > now && { reservedUntil }),
    ...(lease && lease.until > now && { lease }),
  };
  return JSON.parse(
    JSON.stringify({ pending, deadLettered, loop, sweep, lastRun, ...timed, holds: held?.length ? held : undefined }),
  );
}
