// A whole ledger, as one query saw it. It may show half of a transaction.
import { isDeepStrictEqual } from "node:util";
import { type Cidr, formatCidr, parseCidr, type Stored, type Table } from "../../../shared/sdk.ts";
import { decodeBits, encodeBits, noBits, ROOTS, type StoredBits } from "./bits.ts";
import { blocksOf, type Claim, ledgerKeys } from "./items.ts";
import type { Network } from "./network.ts";
import { Tree } from "./tree.ts";

export interface Snapshot {
  claims: Stored<Claim>[];
  /** By the item's block. */
  bits: Map<string, Stored<StoredBits>>;
  /** Items of earlier epochs. */
  obsolete: Stored<object>[];
}

export async function readSnapshot(table: Table, network: Stored<Network>): Promise<Snapshot> {
  const keys = ledgerKeys(network.sk, network.epoch);
  const items = await table.query<Claim & StoredBits>(keys.pk);
  const under = (prefix: string) => items.filter(({ sk }) => sk.startsWith(prefix));
  return {
    claims: under(keys.claimsOf()),
    bits: new Map(under(keys.allBits).map((item) => [item.sk.slice(keys.allBits.length), item])),
    // A later epoch is a rebuild that began after the network's item was read.
    obsolete: network.inherits ? [] : items.filter(({ sk }) => sk < keys.all && !sk.startsWith(keys.all)),
  };
}

/** The bitmap that these claims make, by each item's block. */
export async function bitsUnder(claims: readonly Claim[]): Promise<Map<string, StoredBits>> {
  const tree = new Tree(async (items) => items.map(({ prefix }) => (prefix === 0 ? noBits() : undefined)));
  for (const block of claims.flatMap(blocksOf)) await tree.add(block);
  const items = [...ROOTS.map((item) => ({ item, bits: undefined })), ...tree.changes];
  return new Map(items.map(({ item, bits = noBits() }) => [formatCidr(item), encodeBits(bits)]));
}

/** The items that differ, deepest first. */
export function wrongItems(actual: ReadonlyMap<string, StoredBits>, expected: ReadonlyMap<string, StoredBits>): Cidr[] {
  const plain = (bits: StoredBits | undefined) => bits && decodeBits(bits);
  return [...new Set([...actual.keys(), ...expected.keys()])]
    .filter((block) => !isDeepStrictEqual(plain(actual.get(block)), plain(expected.get(block))))
    .map(parseCidr)
    .sort((a, b) => b.prefix - a.prefix);
}
