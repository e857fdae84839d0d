// One provider's slices for one Service, as table items: a head, and one or more parts for each slice.
import { digest, type ItemKey, put, remove, type Stored, type Write } from "../../shared/sdk.ts";
import { pack, unpack } from "./pack.ts";
import type { Content } from "./slice-content.ts";

/** DynamoDB takes 400 KB in an item, and 100 items or 4 MB in a transaction. */
const PART_BYTES = 350_000;
const TRANSACTION_ITEMS = 90;
const TRANSACTION_BYTES = 3_000_000;

/** Every write also replaces the head, so its version fences all of the provider's items. */
interface Head {
  slices: [name: string, digest: string][];
}

interface Part {
  slice: string;
  digest: string;
  index: number;
  of: number;
  bytes: Uint8Array;
}

export type CollectedItem = Stored<Head | Part>;

export interface CollectedSlice {
  name: string;
  digest: string;
  /** Undefined while a write is half done. Whoever completes it asks for a dispatch. */
  read: (() => Content) | undefined;
}

const headOf = (items: readonly CollectedItem[]) => items.find((item) => "slices" in item);
const partsOf = (items: readonly CollectedItem[]) => items.filter((item) => "slice" in item);

/** Undefined if nothing was ever collected, which is not the same as having no slices. */
export function readCollected(items: readonly CollectedItem[]): CollectedSlice[] | undefined {
  const bySlice = Map.groupBy(partsOf(items), ({ slice }) => slice);
  return headOf(items)?.slices.map(([name, digest]) => {
    const parts = (bySlice.get(name) ?? []).filter((part) => part.digest === digest).sort((a, b) => a.index - b.index);
    const read = () => unpack<Content>(Buffer.concat(parts.map(({ bytes }) => bytes)));
    return { name, digest, read: parts.length === parts[0]?.of ? read : undefined };
  });
}

/**
 * The transactions, in order, that make `items` hold `contents`. Read the items before listing the slices: then a
 * list that was overtaken by a later one fails on the head.
 */
export function collectWrites(
  headKey: ItemKey,
  items: readonly CollectedItem[],
  contents: ReadonlyMap<string, Content>,
): Write[][] {
  const stored = readCollected(items);
  const whole = new Map(stored?.filter(({ read }) => read).map((slice) => [slice.name, slice.digest]));
  const oldParts = Map.groupBy(partsOf(items), ({ slice }) => slice);
  const slices: Head["slices"] = [];
  const changes: Change[] = [];

  for (const [slice, content] of contents) {
    const sum = digest(content);
    const old = oldParts.get(slice) ?? [];
    slices.push([slice, sum]);
    oldParts.delete(slice);
    if (whole.get(slice) === sum) continue;
    const bytes = pack(content);
    const of = Math.ceil(bytes.length / PART_BYTES);
    const writes: Write[] = Array.from({ length: of }, (_, index) => {
      const part = {
        slice,
        digest: sum,
        index,
        of,
        bytes: bytes.subarray(index * PART_BYTES, (index + 1) * PART_BYTES),
      };
      const previous = old.find((each) => each.index === index);
      return put<Part>({ pk: headKey.pk, sk: `${headKey.sk}${slice}/${index}` }, part, previous);
    });
    changes.push({ writes: [...writes, ...old.filter(({ index }) => index >= of).map(remove)], bytes: bytes.length });
  }
  for (const old of oldParts.values()) changes.push({ writes: old.map(remove), bytes: 0 });

  // A head can differ alone, after a writer stopped between two transactions.
  const sameHead = stored?.length === slices.length && slices.every(([name, sum]) => whole.get(name) === sum);
  if (sameHead && changes.length === 0) return [];
  let head: { version: string } | undefined = headOf(items);
  return batches(changes).map((writes) => {
    const fence = put<Head>(headKey, { slices }, head);
    head = fence.put;
    return [fence, ...writes];
  });
}

/** The writes of one slice, which stay in one transaction. */
interface Change {
  writes: Write[];
  bytes: number;
}

function batches(changes: Change[]): Write[][] {
  let last: Change = { writes: [], bytes: 0 };
  const all = [last];
  for (const { writes, bytes } of changes) {
    if (last.writes.length + writes.length > TRANSACTION_ITEMS || last.bytes + bytes > TRANSACTION_BYTES) {
      last = { writes: [], bytes: 0 };
      all.push(last);
    }
    last.writes.push(...writes);
    last.bytes += bytes;
  }
  return all.map(({ writes }) => writes);
}
