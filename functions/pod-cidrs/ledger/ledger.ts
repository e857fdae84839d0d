import { MAX_TRANSACTION } from "../../../shared/aws/table.ts";
import {
  type Cidr,
  endOf,
  formatCidr,
  type ItemKey,
  parseCidr,
  put,
  remove,
  type Stored,
  type Table,
  type Write,
} from "../../../shared/sdk.ts";
import { decodeBits, encodeBits, noBits, ROOTS, type StoredBits } from "./bits.ts";
import { blocksOf, type Claim, type LedgerKeys, ledgerKeys } from "./items.ts";
import { type Network, networkKey, newEpoch } from "./network.ts";
import { Tree } from "./tree.ts";

/** The most that one claim can add to a transaction: itself, and two whole paths of each family. */
const CLAIM_WRITES = 1 + 2 * (4 + 16);
const FREED_KEPT = 16;
const MAX_GUESSES = 24;

/** For each network, the items that the last opening needed. The next reads them with the network's item. */
const guesses = new Map<string, { epoch: string; keys: ItemKey[] }>();

/** One transaction's worth of changes to the claims of one cluster, and to the bits under them. */
export class Ledger {
  readonly network: Stored<Network>;
  readonly tree: Tree;
  readonly #table: Table;
  readonly #cluster: string;
  readonly #keys: LedgerKeys;
  readonly #read = new Map<string, Stored<object> | undefined>();
  readonly #used = new Map<string, ItemKey>();
  readonly #claims = new Map<string, Write>();
  readonly #cursors = new Map<string, { key: ItemKey; after: string }>();
  readonly #freed: string[] = [];

  private constructor(table: Table, network: Stored<Network>, cluster: string) {
    this.network = network;
    this.#table = table;
    this.#cluster = cluster;
    this.#keys = ledgerKeys(network.sk, network.epoch);
    this.tree = new Tree(async (items) => {
      const stored = await this.#shared<StoredBits>(items.map(this.#keys.bits));
      return stored.map((each) => each && decodeBits(each));
    });
  }

  /** Reads the network and these claims. Undefined if there is no ledger, or it has lost its roots. */
  static async open(table: Table, name: string, cluster: string, uids: readonly string[]): Promise<Ledger | undefined> {
    const claimKeys = (epoch: string) => uids.map((uid) => ledgerKeys(name, epoch).claim(cluster, uid));
    const last = guesses.get(name);
    const guessed = last ? [...last.keys, ...claimKeys(last.epoch)] : [];
    const [network, ...items] = await table.getMany<Network>([networkKey(name), ...guessed]);
    if (!network) return undefined;
    const ledger = new Ledger(table, network, cluster);
    for (const [i, { sk }] of guessed.entries()) ledger.#read.set(sk, items[i]);
    const roots = ROOTS.map(ledger.#keys.bits);
    await ledger.#fetch([...roots, ledger.#keys.freed, ...claimKeys(network.epoch)]);
    return (await ledger.#shared([...roots, ledger.#keys.freed])).slice(0, 2).every(Boolean) ? ledger : undefined;
  }

  /** Starts an empty ledger under a new epoch, in place of `previous`. */
  static create(table: Table, name: string, tableId: string, previous: Stored<Network> | undefined): Promise<void> {
    const network: Network = {
      epoch: newEpoch(),
      tableId,
      members: {},
      inherits: previous?.inherits ?? previous?.epoch,
    };
    const roots = ROOTS.map((root) => put(ledgerKeys(name, network.epoch).bits(root), encodeBits(noBits()), undefined));
    return table.write(put(networkKey(name), network, previous), ...roots);
  }

  /** As it was read at the opening. */
  claim(uid: string): Stored<Claim> | undefined {
    return this.#read.get(this.#keys.claim(this.#cluster, uid).sk) as Stored<Claim> | undefined;
  }

  get hasRoom(): boolean {
    return this.#claims.size + this.tree.changes.length + 1 + CLAIM_WRITES <= MAX_TRANSACTION;
  }

  /** Replaces or removes a claim, and moves the bits with it. */
  async set(uid: string, fields: Omit<Claim, "cluster" | "uid"> | undefined): Promise<void> {
    const key = this.#keys.claim(this.#cluster, uid);
    const before = this.claim(uid);
    const after = fields && { ...fields, cluster: this.#cluster, uid };
    const dropped = blocksOf(before).map(formatCidr);
    for (const block of blocksOf(after)) {
      const kept = dropped.indexOf(formatCidr(block));
      if (kept < 0) await this.tree.add(block);
      else dropped.splice(kept, 1);
    }
    for (const block of dropped) await this.tree.remove(parseCidr(block));
    this.#freed.unshift(...dropped);
    this.#claims.set(uid, after ? put(key, after, before) : remove({ ...key, version: before?.version }));
  }

  /**
   * A free block, from where the last search of this range stopped, or with `lowest` from its start. Blocks that were
   * just freed come last, because routes and connections to their old Node may linger.
   */
  async findFree(range: Cidr, prefix: number, excluded: readonly Cidr[], lowest = false): Promise<Cidr | undefined> {
    const key = this.#keys.cursor(range);
    const [stored] = lowest ? [] : await this.#shared<{ after: string }>([key]);
    const after = lowest ? undefined : (this.#cursors.get(key.sk) ?? stored)?.after;
    const from = after ? endOf(parseCidr(after)) : range.first;
    const freed = this.#recentlyFreed().map(parseCidr);
    for (const spared of new Set([freed.length, Math.min(2, freed.length), Math.min(1, freed.length), 0])) {
      const block = await this.tree.findFree(range, prefix, from, [...excluded, ...freed.slice(0, spared)]);
      if (!block) continue;
      if (!lowest) this.#cursors.set(key.sk, { key, after: formatCidr(block) });
      return block;
    }
    return undefined;
  }

  /** Writes every change or none. Throws `WriteConflict` if anything it rests on has changed. */
  async commit(): Promise<void> {
    const writes = [...this.#claims.values()];
    for (const { item, bits } of this.tree.changes) {
      const key = this.#keys.bits(item);
      const before = this.#read.get(key.sk);
      writes.push(bits ? put(key, encodeBits(bits), before) : remove({ ...key, version: before?.version }));
    }
    if (this.#freed.length > 0) {
      const blocks = [...this.#freed, ...this.#recentlyFreed()].slice(0, FREED_KEPT);
      writes.push(put(this.#keys.freed, { blocks }, this.#read.get(this.#keys.freed.sk)));
    }
    // A cursor only says where to look first, so it is left out when nothing else is written or there is no room.
    for (const { key, after } of this.#cursors.values()) {
      if (writes.length > 0 && writes.length < MAX_TRANSACTION)
        writes.push(put(key, { after }, this.#read.get(key.sk)));
    }
    if (writes.length > 0 || !guesses.has(this.network.sk)) {
      guesses.set(this.network.sk, { epoch: this.network.epoch, keys: [...this.#used.values()].slice(0, MAX_GUESSES) });
    }
    await this.#table.write(...writes);
  }

  #recentlyFreed(): string[] {
    return (this.#read.get(this.#keys.freed.sk) as { blocks?: string[] } | undefined)?.blocks ?? [];
  }

  /** Reads items that other transactions are likely to need too. */
  async #shared<T>(keys: ItemKey[]): Promise<(Stored<T> | undefined)[]> {
    await this.#fetch(keys);
    for (const key of keys) this.#used.set(key.sk, key);
    return keys.map(({ sk }) => this.#read.get(sk) as Stored<T> | undefined);
  }

  async #fetch(keys: ItemKey[]): Promise<void> {
    const missing = keys.filter(({ sk }) => !this.#read.has(sk));
    const items = missing.length > 0 ? await this.#table.getMany<object>(missing) : [];
    for (const [i, { sk }] of missing.entries()) this.#read.set(sk, items[i]);
  }
}
