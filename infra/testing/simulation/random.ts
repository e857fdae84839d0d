import { createHash } from "node:crypto";

export type Random = ReturnType<typeof seeded>;

/** A repeatable stream of choices, from the generator sfc32. */
export function seeded(seed: number | string) {
  const bytes = createHash("md5").update(String(seed)).digest();
  let [a = 0, b = 0, c = 0, counter = 0] = [0, 4, 8, 12].map((offset) => bytes.readInt32LE(offset));
  function word(): number {
    const sum = (a + b + counter) | 0;
    counter = (counter + 1) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + sum) | 0;
    return sum >>> 0;
  }
  const next = () => word() / 2 ** 32;
  const below = (limit: number) => Math.floor(next() * limit);
  const hex = () => word().toString(16).padStart(8, "0");
  const id = () => hex() + hex();
  return {
    next,
    below,
    between: (least: number, most: number) => least + below(most - least + 1),
    chance: (share: number) => next() < share,
    pick: <T>(items: readonly T[]) => items[below(items.length)],
    id,
    uuid: () => (id() + id()).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-"),
  };
}
