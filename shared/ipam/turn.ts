// Large transactions take turns, because a cancelled one is charged in full. A turn is a courtesy, and nothing's
// safety rests on it: it lapses, it is not waited for long, and every write keeps its conditions.
import { put, remove } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { pause } from "../time.ts";
import { ledgerKeys } from "./items.ts";

const TURN_MS = 1000;
const MAX_WAIT_MS = 3000;
const POLL_MS = 40;

export async function inTurn<T>(table: Table, network: string, work: () => Promise<T>): Promise<T> {
  const turn = await take(table, ledgerKeys(network, "").turn);
  try {
    return await work();
  } finally {
    if (turn) await table.write(remove(turn)).catch(() => {});
  }
}

async function take(table: Table, key: { pk: string; sk: string }) {
  let held: { until: number; version: string } | undefined;
  for (const deadline = Date.now() + MAX_WAIT_MS; Date.now() < deadline; held = await table.get(key)) {
    if (!held || held.until < Date.now()) {
      const write = put(key, { until: Date.now() + TURN_MS }, held);
      if (await table.tryWrite(write)) return write.put;
    }
    await pause(POLL_MS * (0.5 + Math.random()));
  }
  return undefined;
}
