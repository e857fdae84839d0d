import { blockAt, type Cidr, endOf, formatCidr, overlaps, sizeOf, WriteConflict } from "../../../shared/sdk.ts";
import { type Bits, bit, CELLS, cellBlock, cellOf, cellsOf, giveBack, noBits, pathTo, STRIDE, take } from "./bits.ts";

export type LoadBits = (items: Cidr[]) => Promise<(Bits | undefined)[]>;

const idOf = ({ family, first, prefix }: Cidr) => `${family}/${prefix}/${first.toString(16)}`;

/**
 * The bitmap of one network, read lazily and changed in memory.
 *
 * It is safe to write only `changes`, each on the version that was read. An item is created or deleted only together
 * with a write to its parent, so a block cannot be taken whole while a part of it is being taken. The roots are never
 * created here, so a writer that stalled across a wipe cannot mistake an empty table for an empty network.
 */
export class Tree {
  readonly #load: LoadBits;
  readonly #items = new Map<string, Bits | undefined>();
  readonly #changed = new Map<string, Cidr>();
  #readAhead = 1;

  constructor(load: LoadBits) {
    this.#load = load;
  }

  /** Without `bits`, the item is to be deleted. */
  get changes(): { item: Cidr; bits: Bits | undefined }[] {
    return [...this.#changed].map(([id, item]) => ({ item, bits: this.#items.get(id) }));
  }

  /** Reads the paths of many CIDRs in one round trip. */
  prefetch(cidrs: Cidr[]): Promise<void> {
    return this.#fetch(cidrs.flatMap(pathTo));
  }

  /** Marks a block as taken, whether or not it is free. */
  async add(cidr: Cidr): Promise<void> {
    await this.prefetch([cidr]);
    const path = pathTo(cidr);
    for (const [level, item] of path.entries()) {
      const child = path[level + 1];
      if (!child) for (const cell of cellsOf(item, cidr)) take(this.#change(item), cell);
      else if (!(this.#bits(item).split & bit(cellOf(item, child.first)))) {
        this.#change(item).split |= bit(cellOf(item, child.first));
        if (this.#items.get(idOf(child))) throw torn(child);
        this.#items.set(idOf(child), noBits());
      }
    }
  }

  /** Undoes one `add`. Addresses that another block covers stay taken. */
  async remove(cidr: Cidr): Promise<void> {
    await this.prefetch([cidr]);
    let emptied: Cidr | undefined;
    for (const item of pathTo(cidr).reverse()) {
      const bits = this.#change(item);
      if (emptied) bits.split &= ~bit(cellOf(item, emptied.first));
      else for (const cell of cellsOf(item, cidr)) giveBack(bits, cell);
      if (bits.taken || bits.split || item.prefix === 0) return;
      this.#items.set(idOf(item), undefined);
      emptied = item;
    }
  }

  /** For a block that has been added: whether another overlaps it. */
  async isShared(cidr: Cidr): Promise<boolean> {
    await this.prefetch([cidr]);
    return pathTo(cidr).some((item, level, path) => {
      const { taken, split, extra } = this.#bits(item);
      if (level < path.length - 1) return (taken & bit(cellOf(item, cidr.first))) !== 0n;
      return cellsOf(item, cidr).some((cell) => extra[cell] || split & bit(cell));
    });
  }

  /** The first free block of the range that starts at or after `from`, wrapping round. */
  async findFree(range: Cidr, prefix: number, from: bigint, avoid: readonly Cidr[]): Promise<Cidr | undefined> {
    const size = sizeOf({ family: range.family, prefix });
    const alignUp = (address: bigint) => ((address + size - 1n) / size) * size;
    const start = from > range.first && from < endOf(range) ? alignUp(from) : range.first;
    const laps = [
      { at: start, end: endOf(range) },
      { at: range.first, end: start },
    ];
    for (let { at, end } of laps) {
      while (at < end) {
        const block = blockAt(range.family, at, prefix);
        const avoided = avoid.find((each) => overlaps(each, block));
        const busyUntil = avoided ? endOf(avoided) : await this.#busyUntil(block);
        if (busyUntil === undefined) return block;
        at = alignUp(busyUntil);
      }
    }
    return undefined;
  }

  /** Undefined if the block is free. Otherwise a later address, before which no block of its size is. */
  async #busyUntil(block: Cidr): Promise<bigint | undefined> {
    const path = pathTo(block);
    await this.#fetch(path.slice(0, 1));
    for (const [level, item] of path.entries()) {
      const { taken, split } = this.#bits(item);
      const cell = cellOf(item, block.first);
      if (level === path.length - 1) {
        const width = 2 ** (item.prefix + STRIDE - block.prefix);
        let free = cell;
        while (free < CELLS && ((taken | split) >> BigInt(free)) & (bit(width) - 1n)) free += width;
        return free === cell ? undefined : cellBlock(item, free).first;
      }
      if (taken & bit(cell)) return endOf(cellBlock(item, cell));
      if (!(split & bit(cell))) break;
      if (!this.#items.has(idOf(cellBlock(item, cell)))) await this.#fetch([...path, ...this.#next(item, cell)]);
    }
    return undefined;
  }

  /** A long scan reads further and further ahead, so that a full range costs few round trips. */
  #next(item: Cidr, from: number): Cidr[] {
    const { split } = this.#bits(item);
    const cells = Array.from({ length: CELLS - from }, (_, i) => from + i).filter((cell) => split & bit(cell));
    const wanted = cells.slice(0, this.#readAhead);
    this.#readAhead = Math.min(64, this.#readAhead * 4);
    return wanted.map((cell) => cellBlock(item, cell));
  }

  async #fetch(items: Cidr[]): Promise<void> {
    const missing = new Map(items.map((item) => [idOf(item), item] as const).filter(([id]) => !this.#items.has(id)));
    if (missing.size === 0) return;
    const loaded = await this.#load([...missing.values()]);
    for (const [i, id] of [...missing.keys()].entries()) this.#items.set(id, loaded[i]);
  }

  #bits(item: Cidr): Bits {
    const bits = this.#items.get(idOf(item));
    if (!bits) throw torn(item);
    return bits;
  }

  #change(item: Cidr): Bits {
    this.#changed.set(idOf(item), item);
    return this.#bits(item);
  }
}

/** Reads are not atomic, so this is normally half of a transaction, and reading again cures it. */
function torn(item: Cidr): WriteConflict {
  return new WriteConflict(`the bitmap item ${formatCidr(item)} disagrees with its parent`);
}
