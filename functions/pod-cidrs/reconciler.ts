import { done, failed, type Outcome, terminal } from "../../shared/runtime/outcome.ts";
import type { Reconciler } from "../../shared/runtime/reconciler.ts";
import { audit, auditFleet } from "./audit.ts";
import { AUDIT, NODE, RANGES } from "./keys.ts";
import { reconcileNodes } from "./nodes.ts";
import { scopeOf } from "./scope.ts";
import { rangesChanged, sweep } from "./sweep.ts";

export const reconciler: Reconciler = {
  async reconcile(context, keys) {
    const scope = scopeOf(context);
    const nodes = keys.filter(({ kind }) => kind === NODE);
    const ofNodes = await reconcileNodes(scope, nodes).catch((error: unknown) => nodes.map(() => failed(error)));
    const outcomes = new Map(nodes.map((key, i) => [key, ofNodes[i]]));
    for (const key of keys) {
      if (key.kind === RANGES.kind) outcomes.set(key, await rangesChanged(scope).then(() => done, failed));
      if (key.kind === AUDIT.kind) outcomes.set(key, await audit(scope, scope.network).then(() => done, failed));
    }
    return keys.map(
      (key): Outcome => outcomes.get(key) ?? terminal(new Error(`unknown kind ${JSON.stringify(key.kind)}`)),
    );
  },
  sweep: (context) => sweep(scopeOf(context)),
  sweepFleet: auditFleet,
};
