import { type ItemKey, put, remove, retryConflicts, type Stored, type Table } from "../../../shared/sdk.ts";
import { backoff, clock, pause } from "../../../shared/time.ts";
import { ledgerKeys } from "./items.ts";
import type { Ledger } from "./ledger.ts";

const CLAIMS_PER_TRANSACTION = 50;
/** Below this, losing a race costs less than taking a lock. */
export const LOCK_FROM = 4;

/**
 * Takes items through the ledger in as few transactions as they fit in, and yields each once it is committed.
 * After a conflict the ledger is opened anew and `decide` runs again, so it must change nothing else.
 */
export async function* inTransactions<Item extends { uid: string }, Opened extends { ledger: Ledger }, Result>(
  { table, network }: { table: Table; network: string },
  items: readonly Item[],
  open: (batch: Item[]) => Promise<Opened>,
  decide: (opened: Opened, item: Item) => Promise<Result>,
): AsyncGenerator<{ opened: Opened; results: [Item, Result][] }> {
  for (let next = 0; next < items.length; ) {
    const batch = items.slice(next, next + CLAIMS_PER_TRANSACTION);
    const transact = async () => {
      const opened = await open(batch);
      const results: [Item, Result][] = [];
      for (const item of batch) if (opened.ledger.hasRoom) results.push([item, await decide(opened, item)]);
      await opened.ledger.commit();
      return { opened, results };
    };
    let attempts = 0;
    const committed = await retryConflicts(() =>
      attempts++ > 0 || batch.length >= LOCK_FROM ? withLock(table, network, transact) : transact(),
    );
    next += committed.results.length;
    yield committed;
  }
}

// Large transactions take a lock, because a cancelled one is charged in full. A lock is a courtesy, and nothing's
// safety rests on it: it lapses, it is not waited for long, and every write keeps its conditions.

const LOCK_MS = 1000;
const MAX_WAIT_MS = 3000;
/** A lock is short, so the first looks come soon. One that drags on is not worth a stream of reads. */
const POLL_MS = { first: 40, longest: 320 };

type Lock = Stored<{ until: number }>;

export async function withLock<T>(table: Table, network: string, work: () => Promise<T>): Promise<T> {
  const lock = await take(table, ledgerKeys(network, "").lock);
  try {
    return await work();
  } finally {
    if (lock) await table.write(remove(lock)).catch(() => {});
  }
}

async function take(table: Table, key: ItemKey) {
  const deadline = clock.now() + MAX_WAIT_MS;
  let held: Lock | undefined;
  let mine: Lock | undefined;
  for (let polls = 0; clock.now() < deadline; held = await table.get(key)) {
    // The write that seemed to fail had only lost its reply.
    if (mine && held?.version === mine.version) return mine;
    if (!held || held.until < clock.now()) {
      const write = put(key, { until: clock.now() + LOCK_MS }, held);
      mine = write.put;
      if (await table.tryWrite(write)) return mine;
    }
    await pause(backoff(polls++, POLL_MS.first, POLL_MS.longest));
  }
  return undefined;
}
