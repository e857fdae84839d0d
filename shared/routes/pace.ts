// EC2 allows an account 50 calls at once and 5 a second of each mutation in a region. We leave a fifth to others.
import type { Table } from "../aws/table.ts";
import { type Ec2, Ec2Throttled } from "../ec2/client.ts";
import { pause } from "../time.ts";

const BURST = 40;
const INTERVAL_MS = 250;
/** Longer waits belong in the queue. */
const MAX_WAIT_MS = 10_000;

/** A token bucket as one number: the time at which it is full again. Undefined if the turn is too far off. */
export function nextTurn(fullAt: number, now: number): { fullAt: number; waitMs: number } | undefined {
  const next = Math.max(fullAt, now) + INTERVAL_MS;
  const waitMs = Math.max(0, next - now - BURST * INTERVAL_MS);
  return waitMs > MAX_WAIT_MS ? undefined : { fullAt: next, waitMs };
}

/** One process books one turn at a time, so that it does not conflict with itself. */
let booking: Promise<unknown> = Promise.resolve();

/** Waits for a turn. The bucket is in the table, because all invocations and clusters share EC2's. */
export async function takeTurn(table: Table, ec2: Ec2, action: string, signal?: AbortSignal): Promise<void> {
  let due = 0;
  const book = () =>
    table.update<{ fullAt: number }>({ pk: "routes#@", sk: `${ec2.account}#${ec2.region}#${action}` }, (bucket) => {
      const turn = nextTurn(bucket?.fullAt ?? 0, Date.now());
      if (!turn) throw new Ec2Throttled(`too many calls of ${action} are waiting for their turn`);
      due = Date.now() + turn.waitMs;
      return { fullAt: turn.fullAt };
    });
  booking = booking.then(book, book);
  await booking;
  await pause(due - Date.now(), signal);
}
