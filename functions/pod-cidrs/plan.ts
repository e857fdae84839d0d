// Chooses a Node's blocks, in a ledger that has not been committed.
import { type Cidr, contains, formatCidr, overlaps, parseCidr } from "../../shared/sdk.ts";
import type { Claim } from "./ledger/items.ts";
import type { Ledger } from "./ledger/ledger.ts";
import type { FullRange } from "./shortage.ts";

/** A range, and the size of the blocks to cut from it. */
export interface Cut {
  range: Cidr;
  prefix: number;
}

/** Somewhere a Node may get all its blocks from. */
export interface Source {
  pool?: string | undefined;
  cuts: Cut[];
  /** Take the lowest free block, which keeps room for large ones when sizes are mixed. */
  lowest?: boolean;
}

export type Plan = Pick<Claim, "cidrs" | "pool" | "superseded">;

/** Gives the full ranges instead when no source has a free block of each of its families. Nothing is taken then. */
export async function plan(
  ledger: Ledger,
  node: { uid: string; name: string },
  sources: readonly Source[],
  excluded: readonly Cidr[],
): Promise<Plan | FullRange[]> {
  const pending = ledger.claim(node.uid);
  if (pending && sources.some((source) => fits(pending, source)) && (await isUsable(ledger, pending, excluded))) {
    return pending;
  }
  const full: FullRange[] = [];
  for (const source of sources) {
    const cidrs = await freeBlocks(ledger, source, excluded);
    if (!Array.isArray(cidrs)) {
      full.push({ ...cidrs, pool: source.pool });
      continue;
    }
    const chosen = {
      cidrs,
      pool: source.pool,
      superseded: pending && [...pending.cidrs, ...(pending.superseded ?? [])],
    };
    await ledger.set(node.uid, { node: node.name, ...chosen });
    return chosen;
  }
  return full;
}

/** A mask that has changed since is no reason to give up a block. */
function fits({ cidrs, pool }: Claim, source: Source): boolean {
  const blocks = cidrs.map(parseCidr);
  const inRange = ({ range }: Cut, i: number) => blocks[i] !== undefined && contains(range, blocks[i]);
  return pool === source.pool && blocks.length === source.cuts.length && source.cuts.every(inRange);
}

/** Since the claim was written, an adoption or a new service range may have come to overlap it. */
async function isUsable({ tree }: Ledger, { cidrs }: Claim, excluded: readonly Cidr[]): Promise<boolean> {
  for (const block of cidrs.map(parseCidr)) {
    if (excluded.some((range) => overlaps(range, block)) || (await tree.isShared(block))) return false;
  }
  return true;
}

/** One block of each cut, or the first cut that has none. */
async function freeBlocks(ledger: Ledger, { cuts, lowest }: Source, excluded: readonly Cidr[]) {
  const cidrs: string[] = [];
  for (const { range, prefix } of cuts) {
    const block = await ledger.findFree(range, prefix, excluded, lowest);
    if (!block) return { range, prefix };
    cidrs.push(formatCidr(block));
  }
  return cidrs;
}
