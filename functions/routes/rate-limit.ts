// EC2 allows an account 50 calls at once and 5 a second of each mutation in a region. We leave a fifth to others.

import { Ec2Throttled } from "../../shared/ec2/client.ts";
import type { Ec2, Table } from "../../shared/sdk.ts";
import { backoff, clock, pause } from "../../shared/time.ts";

const BURST = 40;
const INTERVAL_MS = 250;
/** Longer waits belong in the queue. */
const MAX_WAIT_MS = 10_000;

/** A token bucket as one number: the time at which it is full again. Undefined if it is empty. */
export function take(fullAt: number, now: number): { fullAt: number } | undefined {
  const next = Math.max(fullAt, now) + INTERVAL_MS;
  return next - now > BURST * INTERVAL_MS ? undefined : { fullAt: next };
}

/** One process takes one token at a time, so that it does not conflict with itself. */
let taking: Promise<unknown> = Promise.resolve();

/**
 * The bucket is in the table, because all invocations and clusters share EC2's. No token is booked ahead: work that is
 * stopped while it waits would waste it, and enough such work would leave none for the rest.
 */
export async function waitForToken(table: Table, ec2: Ec2, action: string, signal?: AbortSignal): Promise<void> {
  const key = { pk: "routes#@", sk: `${ec2.account}#${ec2.region}#${action}` };
  async function tryTake(): Promise<boolean> {
    signal?.throwIfAborted();
    let next: { fullAt: number } | undefined;
    await table.update<{ fullAt: number }>(key, (bucket) => {
      next = take(bucket?.fullAt ?? 0, clock.now());
      return next;
    });
    return next !== undefined;
  }
  for (let polls = 0, giveUpAt = clock.now() + MAX_WAIT_MS; ; polls++) {
    taking = taking.then(tryTake, tryTake);
    if (await taking) return;
    if (clock.now() > giveUpAt) throw new Ec2Throttled(`too many calls of ${action} are waiting for the rate limit`);
    await pause(backoff(polls, INTERVAL_MS, 2000), signal);
  }
}
