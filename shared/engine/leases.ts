// Leases in the table. A holder writes its own item and then reads the others', so of two rivals at least one sees the
// other. One item covers all the keys that a worker is reconciling, so a key needs no write of its own.
import { put, remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { digest, randomId } from "../ids.ts";
import type { Key } from "../sdk/key.ts";
import { backoff, batched, clock, coalesced, pause } from "../time.ts";
import { keyId } from "./hint.ts";

/** Most reconciles end within this, and waiting for one is cheaper than another message. */
const PATIENCE_MS = 1500;
/** Keys that finish within this of each other are given back with one write. */
const RELEASE_MS = 100;
const ID_LENGTH = 12;

export interface Holding {
  holder: string;
  /** In epoch milliseconds. */
  until: number;
}

/** One holder's item, in a partition where others have theirs. */
export class Lease<Fields extends object> {
  readonly holder = randomId();
  readonly #table: Table;
  readonly #pk: string;
  #item: Stored<object> | undefined;
  /** A write whose reply was lost may have left an item. */
  #isUnsure = false;

  constructor(table: Table, pk: string) {
    this.#table = table;
    this.#pk = pk;
  }

  async write(fields: Fields, until: number): Promise<void> {
    const key = { pk: this.#pk, sk: `~lease#${this.holder}` };
    const item = { ...fields, holder: this.holder, until, ttl: Math.ceil(until / 1000) + 60 };
    const write = put(key, item, this.#item);
    this.#isUnsure = true;
    // Nobody else writes this item, so a conflict can only follow a lost reply.
    this.#item = (await this.#table.tryWrite(write)) ? write.put : await this.#table.update(key, () => item);
    this.#isUnsure = false;
  }

  /** The other holders' leases that have not lapsed. */
  async rivals(): Promise<(Fields & Holding)[]> {
    const all = await leasesIn<Fields>(this.#table, this.#pk);
    // DynamoDB takes days to drop what dead holders have left, and every query would pay for it.
    const [dead] = all.filter(({ until }) => until < clock.now() - 60_000);
    if (dead) await this.#table.tryWrite(remove(dead));
    return all.filter(({ holder, until }) => holder !== this.holder && until > clock.now());
  }

  /** It never throws: a lease that stays only lapses later. */
  async release(): Promise<void> {
    const read = () => this.#table.get<object>({ pk: this.#pk, sk: `~lease#${this.holder}` });
    const item = this.#isUnsure ? await read().catch(() => this.#item) : this.#item;
    this.#item = undefined;
    if (item) await this.#table.tryWrite(remove(item)).catch(() => {});
  }
}

/** A key's own item has a sort key that starts otherwise. */
export const leasesIn = <Fields>(table: Table, pk: string) => table.query<Fields & Holding>(pk, "~");

export interface KeysHeld {
  keys?: string[];
  /** When the holder began. */
  since?: number;
}

export const leaseIdOf = (key: Key) => digest(keyId(key), ID_LENGTH);

/** The keys that one worker holds. They are leased until its invocation must have ended, and so need no renewal. */
export class KeyLeases {
  readonly #lease: Lease<KeysHeld>;
  readonly #until: number;
  readonly #since = clock.now();
  readonly #held = new Set<string>();
  #cancelRelease: (() => void) | undefined;
  readonly #store = coalesced(() => {
    this.#cancelRelease?.();
    this.#cancelRelease = undefined;
    const keys = [...this.#held];
    return keys.length > 0 ? this.#lease.write({ keys, since: this.#since }, this.#until) : this.#lease.release();
  });
  readonly #heldByOthers = batched(async () => {
    const entries = (await this.#lease.rivals()).flatMap(({ keys = [], since = 0 }) =>
      keys.map((id) => [id.slice(0, ID_LENGTH), since] as const),
    );
    return new Map(entries);
  });

  constructor(table: Table, pk: string, until: number) {
    this.#lease = new Lease(table, pk);
    this.#until = until;
  }

  /** Gives undefined once the key is ours. If someone else keeps it, gives the time when they began. */
  async acquire(key: Key, patienceMs = PATIENCE_MS): Promise<number | undefined> {
    const [id, giveUpAt] = [leaseIdOf(key), clock.now() + patienceMs];
    const rivalSince = async () => (await this.#heldByOthers(undefined)).get(id);
    for (let polls = 0, rival: number | undefined; ; polls++) {
      if (rival === undefined) {
        this.#held.add(id);
        rival = await this.#store().then(rivalSince);
        if (rival === undefined) return undefined;
        // The rival may have seen us too, and be waiting.
        this.#held.delete(id);
        await this.#store();
      }
      if (clock.now() >= giveUpAt) return rival;
      await pause(backoff(polls, 20, 200));
      rival = await rivalSince();
    }
  }

  release(key: Key): void {
    if (!this.#held.delete(leaseIdOf(key))) return;
    this.#cancelRelease ??= clock.after(RELEASE_MS, () => void this.#store().catch(() => {}));
  }

  /** Keys that were not released stay leased until the invocation has ended. */
  close(): Promise<void> {
    return this.#store().catch(() => {});
  }
}
