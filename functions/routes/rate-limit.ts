// EC2 allows an account 50 calls at once and 5 a second of each mutation in a region. We leave a fifth to others.

import { Ec2Throttled } from "../../shared/ec2/client.ts";
import type { Ec2, Table } from "../../shared/sdk.ts";
import { clock, pause } from "../../shared/time.ts";

const BURST = 40;
const INTERVAL_MS = 250;
/** Longer waits belong in the queue. */
const MAX_WAIT_MS = 10_000;

/** A token bucket as one number: the time at which it is full again. Undefined if the next token is too far off. */
export function reserve(fullAt: number, now: number): { fullAt: number; waitMs: number } | undefined {
  const next = Math.max(fullAt, now) + INTERVAL_MS;
  const waitMs = Math.max(0, next - now - BURST * INTERVAL_MS);
  return waitMs > MAX_WAIT_MS ? undefined : { fullAt: next, waitMs };
}

/** One process reserves one token at a time, so that it does not conflict with itself. */
let booking: Promise<unknown> = Promise.resolve();

/** The bucket is in the table, because all invocations and clusters share EC2's. */
export async function waitForToken(table: Table, ec2: Ec2, action: string, signal?: AbortSignal): Promise<void> {
  let due = 0;
  const book = () =>
    table.update<{ fullAt: number }>({ pk: "routes#@", sk: `${ec2.account}#${ec2.region}#${action}` }, (bucket) => {
      const reserved = reserve(bucket?.fullAt ?? 0, clock.now());
      if (!reserved) throw new Ec2Throttled(`too many calls of ${action} are waiting for the rate limit`);
      due = clock.now() + reserved.waitMs;
      return { fullAt: reserved.fullAt };
    });
  booking = booking.then(book, book);
  await booking;
  await pause(due - clock.now(), signal);
}
