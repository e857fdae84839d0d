import * as fc from "fast-check";
import { expect, test } from "vitest";
import { decodeBits, encodeBits, noBits, ROOTS } from "../../../functions/pod-cidrs/ledger/bits.ts";
import { Tree } from "../../../functions/pod-cidrs/ledger/tree.ts";
import { WriteConflict } from "../../../shared/aws/item.ts";
import { blockAt, formatCidr, parseCidr, sizeOf } from "../../../shared/net/cidr.ts";
import { interval, merged, takenIn } from "../../support/ipam.ts";

function store() {
  const items = new Map(ROOTS.map((root) => [formatCidr(root), encodeBits(noBits())]));
  const reads = [];
  return {
    items,
    reads,
    /** Each step gets a tree of its own, so that everything goes through the stored form. */
    async step(act) {
      const tree = new Tree(async (wanted) => {
        reads.push(wanted.length);
        return wanted.map(formatCidr).map((block) => (items.has(block) ? decodeBits(items.get(block)) : undefined));
      });
      const result = await act(tree);
      for (const { item, bits } of tree.changes) {
        if (bits) items.set(formatCidr(item), encodeBits(bits));
        else items.delete(formatCidr(item));
      }
      return result;
    },
  };
}

// Each range spans two item boundaries, at sizes that a model can enumerate.
const RANGES = ["10.0.0.0/15", "10.1.254.0/23", "fd00:0:0:fe00::/55", "fd00::/119"].map(parseCidr);
const blocks = fc
  .tuple(fc.constantFrom(...RANGES), fc.integer({ min: 0, max: 9 }), fc.nat(511))
  .map(([range, depth, index]) => {
    const prefix = range.prefix + depth;
    const offset = BigInt(index % 2 ** depth) * sizeOf({ family: range.family, prefix });
    return { range, block: blockAt(range.family, range.first + offset, prefix) };
  });
const span = (block) => interval(formatCidr(block));
const meets = (a, b) => a[0] < b[1] && b[0] < a[1];

test("the bitmap agrees with a list of intervals, over mixed masks in both families", async () => {
  const steps = fc.array(
    fc.tuple(
      fc.constantFrom("allocate", "allocate", "record", "release"),
      blocks,
      fc.nat(),
      fc.array(blocks, { maxLength: 2 }),
    ),
    { maxLength: 40, size: "max" },
  );
  const property = fc.asyncProperty(steps, async (script) => {
    const { items, step } = store();
    const held = [];
    for (const [action, { range, block }, choice, avoid] of script) {
      if (action === "release" && held.length > 0) {
        const [gone] = held.splice(choice % held.length, 1);
        await step((tree) => tree.remove(gone));
      } else if (action === "record") {
        await step((tree) => tree.add(block));
        expect(await step((tree) => tree.isShared(block))).toBe(held.some((other) => meets(span(other), span(block))));
        held.push(block);
      } else {
        const size = sizeOf(block);
        const count = Number(sizeOf(range) / size);
        const start = Number((block.first - range.first) / size);
        const busy = [...held, ...avoid.map((each) => each.block)].map(span);
        const [base] = span(range);
        const index = Array.from({ length: count }, (_, i) => BigInt((start + i) % count)).find(
          (i) => !busy.some((other) => meets(other, [base + i * size, base + (i + 1n) * size])),
        );
        const found = await step((tree) =>
          tree.findFree(
            range,
            block.prefix,
            block.first,
            avoid.map((each) => each.block),
          ),
        );
        expect(found).toEqual(index === undefined ? undefined : { ...block, first: range.first + index * size });
        if (found) await step((tree) => tree.add(found));
        if (found) held.push(found);
      }
    }
    expect(takenIn([...items].map(([block, { taken }]) => [block, taken]))).toEqual(merged(held.map(span)));
    for (const block of held) await step((tree) => tree.remove(block));
    expect(items).toEqual(store().items);
  });
  await fc.assert(property, { seed: 20261225, numRuns: 150 });
});

test("a range of more than 2^16 blocks is used to its very end", async () => {
  const [range, last] = ["fd00::/32", "fd00:0:ffff:ffff::/64"].map(parseCidr);
  const { step } = store();
  expect(await step((tree) => tree.findFree(range, 64, last.first, []))).toEqual(last);
  await step((tree) => tree.add(last));
  expect(formatCidr(await step((tree) => tree.findFree(range, 64, last.first, [])))).toBe("fd00::/64");
});

test("a full range of many items is scanned in few round trips", async () => {
  const { step, reads } = store();
  await step(async (tree) => {
    for (let i = 0; i < 512; i++) await tree.add(parseCidr(`10.0.${i >> 1}.${(i % 2) * 128}/25`));
  });
  reads.length = 0;
  expect(await step((tree) => tree.findFree(parseCidr("10.0.0.0/16"), 25, 0n, []))).toBeUndefined();
  expect(reads.length).toBeLessThan(10);
});

test.each([
  ["root", "0.0.0.0/0"],
  ["leaf", "10.0.0.0/16"],
])("a missing %s is never read as free space", async (_, block) => {
  const { step, items } = store();
  await step((tree) => tree.add(parseCidr("10.0.0.0/24")));
  items.delete(block);
  await expect(step((tree) => tree.findFree(parseCidr("10.0.0.0/16"), 24, 0n, []))).rejects.toThrow(WriteConflict);
  await expect(step((tree) => tree.add(parseCidr("10.0.1.0/24")))).rejects.toThrow(WriteConflict);
});
