import { createHash } from "node:crypto";

/** A repeatable stream of choices. */
export function seeded(seed: number | string) {
  let drawn = 0;
  const next = () => createHash("md5").update(`${seed}/${drawn++}`).digest().readUInt32BE() / 2 ** 32;
  const below = (limit: number) => Math.floor(next() * limit);
  return {
    next,
    below,
    chance: (share: number) => next() < share,
    pick: <T>(items: T[]) => items[below(items.length)],
  };
}
