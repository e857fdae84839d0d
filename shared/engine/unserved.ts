// A 404 for a watched kind whose CRD has been deleted is no failure of the key that met it.
import { hasCode } from "../kube/errors.ts";
import type { Key } from "../sdk/key.ts";
import { again, done, type Outcome, ReconcileError, terminal } from "../sdk/outcome.ts";
import type { Contexts } from "./contexts.ts";
import type { Engine } from "./engine.ts";

interface Where {
  engine: Engine;
  contexts: Contexts;
  /** The key's cluster, or `FLEET`. */
  home: string;
  key: Key;
}

export async function unlessKindIsGone({ engine, contexts, home, key }: Where, outcome: Outcome): Promise<Outcome> {
  const error = outcome.is === "retry" ? outcome.error : undefined;
  const notFound = [error, error instanceof Error && error.cause].find((each) => hasCode(each, 404));
  for (const cluster of notFound ? contexts.reached : []) {
    const resource = engine
      .watchedIn(cluster)
      .find(({ apiVersion, plural }) =>
        [`/${apiVersion}/`, `/${plural}`].every((part) => notFound?.message.includes(part)),
      );
    if (!resource || !(await contexts.in(cluster).kube.lacks(resource))) continue;
    // Objects go with their CRD, so their keys are done. A sweep says once what is missing.
    if (cluster === home && key.kind === resource.kind) return done;
    const fix = "install its CRD, as outboard connect does for a controller's own, or switch the controller off there";
    const message = `${cluster === home ? "the cluster" : `cluster ${cluster}`} does not serve ${resource.kind} of ${resource.apiVersion}`;
    const unserved = new ReconcileError(message, { reason: "KindNotServed", fix });
    // The key may still have work in other clusters.
    return cluster === home ? terminal(unserved) : again(undefined, unserved);
  }
  return outcome;
}
