// Large transactions take turns, because a cancelled one is charged in full. A turn is a courtesy, and nothing's
// safety rests on it: it lapses, it is not waited for long, and every write keeps its conditions.
import { type ItemKey, put, remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { backoff, pause } from "../time.ts";
import { ledgerKeys } from "./items.ts";

const TURN_MS = 1000;
const MAX_WAIT_MS = 3000;
/** A turn is short, so the first looks come soon. One that drags on is not worth a stream of reads. */
const POLL_MS = { first: 40, longest: 320 };

type Turn = Stored<{ until: number }>;

export async function inTurn<T>(table: Table, network: string, work: () => Promise<T>): Promise<T> {
  const turn = await take(table, ledgerKeys(network, "").turn);
  try {
    return await work();
  } finally {
    if (turn) await table.write(remove(turn)).catch(() => {});
  }
}

async function take(table: Table, key: ItemKey) {
  const deadline = Date.now() + MAX_WAIT_MS;
  let held: Turn | undefined;
  let mine: Turn | undefined;
  for (let polls = 0; Date.now() < deadline; held = await table.get(key)) {
    // The write that seemed to fail had only lost its reply.
    if (mine && held?.version === mine.version) return mine;
    if (!held || held.until < Date.now()) {
      const write = put(key, { until: Date.now() + TURN_MS }, held);
      mine = write.put;
      if (await table.tryWrite(write)) return mine;
    }
    await pause(backoff(polls++, POLL_MS.first, POLL_MS.longest));
  }
  return undefined;
}
