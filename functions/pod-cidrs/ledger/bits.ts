// The geometry of the bitmap: a radix tree whose items each split their block into 256 cells.
import { ADDRESS_BITS } from "../../../shared/net/cidr.ts";
import { blockAt, type Cidr, type Family, sizeOf } from "../../../shared/sdk.ts";

export const STRIDE = 8;
export const CELLS = 2 ** STRIDE;

export interface Bits {
  /** Cells that a claim covers whole. */
  taken: bigint;
  /** Cells that have an item of their own. */
  split: bigint;
  /** How many more claims than one cover a cell. Only overlaps that we did not make put anything here. */
  extra: Record<string, number>;
}

export const noBits = (): Bits => ({ taken: 0n, split: 0n, extra: {} });
const rootOf = (family: Family): Cidr => ({ family, first: 0n, prefix: 0 });
export const ROOTS = [rootOf(4), rootOf(6)];
export const bit = (cell: number) => 1n << BigInt(cell);

/** The blocks of the items from the root down to the one whose cells make up the CIDR. */
export function pathTo({ family, first, prefix }: Cidr): Cidr[] {
  return Array.from({ length: Math.max(1, Math.ceil(prefix / STRIDE)) }, (_, i) => blockAt(family, first, i * STRIDE));
}

export function cellOf(item: Cidr, address: bigint): number {
  return Number((address - item.first) >> BigInt(ADDRESS_BITS[item.family] - item.prefix - STRIDE));
}

export function cellBlock(item: Cidr, cell: number): Cidr {
  const shape = { family: item.family, prefix: item.prefix + STRIDE };
  return { ...shape, first: item.first + BigInt(cell) * sizeOf(shape) };
}

/** The cells of the last item on a CIDR's path that the CIDR covers. */
export function cellsOf(item: Cidr, cidr: Cidr): number[] {
  const first = cellOf(item, cidr.first);
  return Array.from({ length: 2 ** (item.prefix + STRIDE - cidr.prefix) }, (_, i) => first + i);
}

export function take(bits: Bits, cell: number): void {
  if (bits.taken & bit(cell)) bits.extra[cell] = (bits.extra[cell] ?? 0) + 1;
  bits.taken |= bit(cell);
}

export function giveBack(bits: Bits, cell: number): void {
  const extra = bits.extra[cell] ?? 0;
  if (extra > 1) bits.extra[cell] = extra - 1;
  else if (extra === 1) delete bits.extra[cell];
  else bits.taken &= ~bit(cell);
}

export interface StoredBits {
  taken: string;
  split: string;
  extra?: Bits["extra"];
}

export function encodeBits({ taken, split, extra }: Bits): StoredBits {
  return { taken: taken.toString(16), split: split.toString(16), ...(Object.keys(extra).length > 0 && { extra }) };
}

export function decodeBits({ taken, split, extra }: StoredBits): Bits {
  return { taken: BigInt(`0x${taken}`), split: BigInt(`0x${split}`), extra: { ...extra } };
}
