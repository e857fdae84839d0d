// The table's item for a key that is being reconciled or has a retry pending. A key at rest has none.
//
// A lease lasts until its holder's invocation must have ended, so it needs no renewal. The default sweep leases many
// keys with one item instead, so that an unchanged object costs no write of its own. Each side writes its lease and
// then looks for the other's, so at least one of two rivals sees the other.

import { put, remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { digest, randomId } from "../ids.ts";
import type { Key } from "../sdk/key.ts";
import { backoff, batched, clock, pause } from "../time.ts";
import { keyId } from "./hint.ts";
import { DEAD_LETTER_EVERY_MS, type RetryState } from "./retry.ts";

/** Most reconciles end within this, and waiting for one is cheaper than another message. */
const PATIENCE_MS = 1500;
const SWEEP_LEASES = "~sweep#";

export const keysOf = (controller: string, cluster: string) => `keys#${controller}#${cluster}`;

interface Lease {
  holder: string;
  /** In epoch milliseconds. */
  until: number;
}

export interface KeyState extends RetryState {
  lease?: Lease | undefined;
  /** A hint came while the lease was held, and left the next reconcile to the holder. */
  dirty?: boolean | undefined;
  /** In epoch seconds, when DynamoDB may drop the item. */
  ttl: number;
}

export type StoredKey = Stored<KeyState>;
type SweepLease = Stored<Lease & { keys: string[]; ttl: number }>;

export type Acquisition =
  | { is: "held"; item: StoredKey }
  /** Someone else has begun a reconcile since we asked, or has been told to. */
  | { is: "covered" };

export const isLeased = (item: KeyState | undefined, now = clock.now()) => (item?.lease?.until ?? 0) > now;

const ttlAfter = (time: number) => Math.ceil((time + DEAD_LETTER_EVERY_MS) / 1000);

/** One controller's keys in one cluster, for one invocation. */
export class KeyStore {
  readonly #table: Table;
  readonly #pk: string;
  readonly #until: number;
  readonly #sweeper = randomId();
  #sweepLease: SweepLease | undefined;
  readonly #read = batched(async (keys: Key[]) => {
    const items = await this.readMany(keys);
    return new Map(keys.map((key, i) => [key, items[i]]));
  });
  readonly #sweepLeases = batched(() => this.#table.query<SweepLease>(this.#pk, SWEEP_LEASES));

  /** `until` is when this invocation must have ended. */
  constructor(table: Table, controller: string, cluster: string, until: number) {
    this.#table = table;
    this.#pk = keysOf(controller, cluster);
    this.#until = until;
  }

  readMany(keys: readonly Key[]): Promise<(StoredKey | undefined)[]> {
    return this.#table.getMany<KeyState>(keys.map((key) => this.#keyOf(key)));
  }

  /** `watchOver` must make sure that the key is looked at once that lease has lapsed, in case its holder dies. */
  async acquire(key: Key, watchOver: (lease: Lease) => Promise<void>): Promise<Acquisition> {
    const lease = { holder: randomId(), until: this.#until };
    const patience = clock.now() + PATIENCE_MS;
    let first: { holder: string | undefined } | undefined;
    for (let polls = 0; clock.now() < this.#until; polls++) {
      const item = (await this.#read(key)).get(key);
      first ??= { holder: item?.lease?.holder };
      // Our own write, whose reply was lost.
      if (item?.lease?.holder === lease.holder) return { is: "held", item };
      if (!item?.lease || !isLeased(item)) {
        const write = put(this.#keyOf(key), this.#fields({ ...item, lease, dirty: undefined }), item);
        if (await this.#table.tryWrite(write)) return { is: "held", item: write.put };
      } else if (item.dirty) return { is: "covered" };
      else if (clock.now() < patience) await pause(backoff(polls, 15, 200));
      else {
        await watchOver(item.lease);
        // A holder that came after our first look has begun its reconcile since our hint.
        if (item.lease.holder !== first.holder) return { is: "covered" };
        if (await this.#table.tryWrite(put(item, { ...item, dirty: true }, item))) return { is: "covered" };
      }
    }
    throw new Error("the key's lease could not be had in time");
  }

  /**
   * For a holder: waits until no sweep is at the key, and says whether that came soon enough. A sweep that came in the
   * same batch counts like any other.
   */
  async outwaitSweeps(key: Key): Promise<boolean> {
    for (let polls = 0, patience = clock.now() + PATIENCE_MS; (await this.#swept()).has(idOf(key)); polls++) {
      if (clock.now() > patience) return false;
      await pause(backoff(polls, 15, 200));
    }
    return true;
  }

  /** `comeBack` is called first if a hint came meanwhile. A lease that has passed to another is left alone. */
  async release(held: StoredKey, state: RetryState, comeBack: () => Promise<void>): Promise<void> {
    let item: StoredKey | undefined = held;
    for (let tries = 0; tries < 10 && item && item.lease?.holder === held.lease?.holder; tries++) {
      if (item.dirty) {
        // The message may arrive before the lease is gone, and must not take itself for covered then. If we die
        // between these two steps, the rival's own message finds the lease lapsed.
        await this.#table.tryWrite(put(item, { ...item, dirty: undefined }, item));
        await comeBack();
      } else if (await this.#write(item, item, state)) return;
      item = await this.#table.get<KeyState>(held);
    }
  }

  /** Without a lease. If someone else has written the item meanwhile, theirs stands. */
  async remember(key: Key, item: StoredKey | undefined, state: RetryState): Promise<void> {
    if (!isLeased(item)) await this.#write(this.#keyOf(key), item, state);
  }

  /**
   * For the default sweep: makes `running` and `wanted` the keys that it leases, and gives the state of those wanted
   * keys that nobody else holds.
   */
  async leaseForSweep(running: readonly Key[], wanted: readonly Key[]): Promise<Map<Key, StoredKey | undefined>> {
    const keys = [...running, ...wanted].map(idOf);
    const fields = { holder: this.#sweeper, until: this.#until, keys, ttl: ttlAfter(this.#until) };
    const key = { pk: this.#pk, sk: SWEEP_LEASES + this.#sweeper };
    const write = put(key, fields, this.#sweepLease);
    // Nobody else writes this item, so a conflict can only be a lost reply.
    const isStored = await this.#table.tryWrite(write);
    this.#sweepLease = isStored ? write.put : await this.#table.update(key, () => fields);
    if (wanted.length === 0) return new Map();
    const [items, swept] = await Promise.all([this.readMany(wanted), this.#swept(this.#sweeper)]);
    return new Map(wanted.flatMap((each, i) => (items[i]?.lease || swept.has(idOf(each)) ? [] : [[each, items[i]]])));
  }

  async endSweep(): Promise<void> {
    if (this.#sweepLease) await this.#table.tryWrite(remove(this.#sweepLease));
  }

  /** The keys that sweeps are at. */
  async #swept(except?: string): Promise<Set<string>> {
    const leases = await this.#sweepLeases(undefined);
    const live = leases.filter(({ holder, until }) => holder !== except && until > clock.now());
    return new Set(live.flatMap(({ keys }) => keys));
  }

  async #write(key: { pk: string; sk: string }, item: StoredKey | undefined, state: RetryState): Promise<boolean> {
    const { pending, deadLettered } = state;
    if (!pending && !deadLettered) return !item || this.#table.tryWrite(remove(item));
    if (item && !item.lease && item.pending === pending && item.deadLettered === deadLettered) return true;
    return this.#table.tryWrite(put(key, this.#fields({ pending, deadLettered }), item));
  }

  #fields({ lease, dirty, pending, deadLettered }: Omit<KeyState, "ttl">): KeyState {
    return { lease, dirty, pending, deadLettered, ttl: ttlAfter(Math.max(this.#until, pending?.due ?? 0)) };
  }

  #keyOf(key: Key) {
    const id = keyId(key);
    // A sort key holds 1,024 bytes.
    return { pk: this.#pk, sk: id.length > 250 ? idOf(key) : id };
  }
}

const idOf = (key: Key) => digest(keyId(key), 24);
