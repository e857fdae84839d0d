// D'Hondt apportionment: each replica goes to the target with the largest weight / (count + 1).
import { sum } from "./api.ts";

export interface Share {
  name: string;
  weight: number;
  max: number;
  count: number;
}

/** Adds up to `replicas` to the counts, exactly as dealing them one by one would, and returns how many found no room. */
export function deal(replicas: number, shares: readonly Share[]): number {
  const open = shares
    .filter(({ weight, count, max }) => weight > 0 && count < max)
    .sort((a, b) => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name)));
  const dealt = Math.min(replicas, sum(open.map(({ max, count }) => max - count)));

  let left = dealt;
  const bar = findBar(dealt, open);
  for (const share of open) {
    const won = bidsAbove(bar, share);
    share.count += won;
    left -= won;
  }
  for (; left > 0; left--) {
    // The first of equal bids stays, which gives a tie to the name that sorts first.
    const best = open.filter(({ count, max }) => count < max).reduce((a, b) => (nextBid(b) > nextBid(a) ? b : a));
    best.count++;
  }
  return replicas - dealt;
}

function nextBid({ weight, count }: Share): number {
  return weight / (count + 1);
}

/**
 * A target's bids only fall, so dealing takes the highest bids of all. This bisects for a bar that at most `replicas`
 * bids clear, and that leaves at most one per target to deal singly. There is one, as no target bids a value twice.
 */
function findBar(replicas: number, shares: readonly Share[]): number {
  let low = 0;
  let high = Math.max(0, ...shares.map(nextBid));
  let cleared = 0;
  while (replicas - cleared > shares.length) {
    const middle = (low + high) / 2;
    const bids = sum(shares.map((share) => bidsAbove(middle, share)));
    if (bids > replicas) low = middle;
    else [high, cleared] = [middle, bids];
  }
  return high;
}

function bidsAbove(bar: number, { weight, count, max }: Share): number {
  // The estimate errs upwards; the very division that single dealing compares has the last word.
  let last = Math.min(max, Math.floor(weight / bar) + 1);
  while (last > count && weight / last <= bar) last--;
  return Math.max(0, last - count);
}
