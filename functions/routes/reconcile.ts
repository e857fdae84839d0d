import { again, done, eachKey, failed, type Key, NODES, type Outcome } from "../../shared/sdk.ts";
import { type RoutesContext, recordsOf } from "./context.ts";
import { type RoutedNode, routedNode } from "./node.ts";
import { Provision } from "./provide.ts";
import { filterRecords, type Records } from "./records.ts";
import { survey } from "./survey.ts";
import { Withdrawal } from "./withdraw.ts";

/** More would only wait for EC2's rate limit. */
const AT_ONCE = 4;

export async function reconcileBatch(keys: Key[], context: RoutesContext): Promise<Outcome[]> {
  const names = [...new Set(keys.map(({ name }) => name))];
  const unfinished = new Map<string, Outcome>();
  const each = async <T extends { name: string }>(items: T[], work: (item: T) => Promise<Outcome>, atOnce?: number) => {
    const outcomes = await eachKey(context, items, work, atOnce);
    for (const [i, { name }] of items.entries()) {
      const outcome = outcomes[i] ?? done;
      // What a predecessor left behind has to be tried again even if the Node itself cannot be helped.
      if (outcome.is !== "done" && !(outcome.is === "terminal" && unfinished.has(name))) unfinished.set(name, outcome);
    }
  };

  // Only a read begun after the records' can prove that their Node is gone.
  const records = await recordsOf(context);
  const [live, gone]: [RoutedNode[], (Records & { name: string })[]] = [[], []];
  const look = async ({ name }: { name: string }) => {
    const node = await context.kube.get(NODES, { name });
    const stale = filterRecords(
      records,
      (holder) => holder.cluster === context.cluster.name && holder.node === name && holder.uid !== node?.metadata.uid,
    );
    if (stale.routes.length + stale.checks.length > 0) gone.push({ name, ...stale });
    const routed = node && routedNode(node);
    if (routed) live.push(routed);
    return done;
  };
  await each(
    names.map((name) => ({ name })),
    look,
  );

  // Deletions come first, to make room in a full table.
  const withdrawal = new Withdrawal(context);
  // If another cluster has begun to answer under this name, every Node looked gone.
  if (gone.length > 0) await context.connection.verify(0);
  await each(gone, (stale) => withdrawal.node(stale).catch((error: unknown) => outcomeOf(context, error)), AT_ONCE);
  await withdrawal.finish(records);

  if (live.length > 0) {
    const current = gone.length > 0 ? await recordsOf(context) : records;
    const provision = new Provision(context, await survey(context, current, live), withdrawal);
    await each(live, (node) => provision.node(node).catch((error: unknown) => outcomeOf(context, error)), AT_ONCE);
    await withdrawal.finish(current);
  }
  return keys.map(({ name }) => unfinished.get(name) ?? done);
}

/** At EC2's pace a large batch outlasts an invocation, and that is no failure. */
const outcomeOf = ({ signal }: RoutesContext, error: unknown) => (signal.aborted ? again(0) : failed(error));
