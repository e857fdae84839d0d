import { NODES } from "../../shared/kube/resources.ts";
import { filterRecords, type Records } from "../../shared/routes/records.ts";
import { again, done, failed, type Outcome } from "../../shared/runtime/outcome.ts";
import { eachKey, type Reconciler } from "../../shared/runtime/reconciler.ts";
import { type RoutedNode, routedNode } from "./node.ts";
import { Provision } from "./provide.ts";
import { recordsOf, type Scope, scopeOf } from "./scope.ts";
import { survey } from "./survey.ts";
import { sweep } from "./sweep.ts";
import { Withdrawal } from "./withdraw.ts";

/** More would only queue for their turn at EC2. */
const AT_ONCE = 4;

export const reconciler: Reconciler = {
  async reconcile(context, keys) {
    const scope = scopeOf(context);
    const names = [...new Set(keys.map(({ name }) => name))];
    const unfinished = new Map<string, Outcome>();
    const each = async <T extends { name: string }>(
      items: T[],
      work: (item: T) => Promise<Outcome>,
      atOnce?: number,
    ) => {
      const outcomes = await eachKey(scope, items, work, atOnce);
      for (const [i, { name }] of items.entries()) {
        const outcome = outcomes[i] ?? done;
        // What a predecessor left behind has to be tried again even if the Node itself cannot be helped.
        if (outcome.is !== "done" && !(outcome.is === "terminal" && unfinished.has(name)))
          unfinished.set(name, outcome);
      }
    };

    // Only a read begun after the records' can prove that their Node is gone.
    const records = await recordsOf(scope);
    const [live, gone]: [RoutedNode[], (Records & { name: string })[]] = [[], []];
    const look = async ({ name }: { name: string }) => {
      const node = await scope.kube.get(NODES, { name });
      const stale = filterRecords(
        records,
        (holder) => holder.cluster === scope.cluster.name && holder.node === name && holder.uid !== node?.metadata.uid,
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
    const withdrawal = new Withdrawal(scope);
    // If another cluster has begun to answer under this name, every Node looked gone.
    if (gone.length > 0) await scope.connection.verify(0);
    await each(gone, (stale) => withdrawal.node(stale).catch((error: unknown) => outcomeOf(scope, error)), AT_ONCE);
    await withdrawal.finish(records);

    if (live.length > 0) {
      const current = gone.length > 0 ? await recordsOf(scope) : records;
      const provision = new Provision(scope, await survey(scope, current, live), withdrawal);
      await each(live, (node) => provision.node(node).catch((error: unknown) => outcomeOf(scope, error)), AT_ONCE);
      await withdrawal.finish(current);
    }
    return keys.map(({ name }) => unfinished.get(name) ?? done);
  },

  sweep: (context) => sweep(scopeOf(context)),
};

/** At EC2's pace a large batch outlasts an invocation, and that is no failure. */
const outcomeOf = ({ signal }: Scope, error: unknown) => (signal.aborted ? again(0) : failed(error));
