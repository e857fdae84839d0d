import { retryConflicts, type Table } from "../aws/table.ts";
import type { Ledger } from "./ledger.ts";
import { inTurn } from "./turn.ts";

const CLAIMS_PER_TRANSACTION = 50;
/** Below this, losing a race costs less than taking a turn. */
export const TURN_FROM = 4;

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
      attempts++ > 0 || batch.length >= TURN_FROM ? inTurn(table, network, transact) : transact(),
    );
    next += committed.results.length;
    yield committed;
  }
}
