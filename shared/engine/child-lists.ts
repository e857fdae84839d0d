// Finds owners' children by their label. Owners that ask together share one list of each kind.
import { chunks, getOrCreate } from "../collections.ts";
import type { KubeObject } from "../kube/resources.ts";
import type { Context } from "../sdk/context.ts";
import { namespaceOf, type Owned, type Primary } from "../sdk/kinds.ts";
import { OWNER_LABEL } from "../sdk/marks.ts";
import { batched } from "../time.ts";

/** Keeps the URL within what servers and proxies take. */
const OWNERS_PER_LIST = 250;
/** An invocation's reconciles get their owners from the server at about the same time. */
const GATHER_MS = 3;
/** In a burst, a longer wait keeps the reconciles in step, so that many more share each list. */
const BURST = { fromOwners: 16, gatherMs: 15 };

/** By the owner's id. */
export type ChildrenByOwner = Map<string | undefined, KubeObject[]>;

/** A `cached` list is far cheaper for the API server, but may lag, and so proves nothing. */
export async function listChildren({ kube }: Context, primary: Primary, owned: Owned, ids: string[], cached: boolean) {
  const list = (some: string[]) =>
    kube.listIfServed(owned, {
      namespace: namespaceOf(owned, primary),
      labelSelector: `${OWNER_LABEL} in (${some})`,
      cached,
    });
  const found = await Promise.all(chunks([...new Set(ids)], OWNERS_PER_LIST).map(list));
  return Map.groupBy(found.flat(), ({ metadata }) => metadata.labels?.[OWNER_LABEL]) satisfies ChildrenByOwner;
}

export async function childrenOf(context: Context, primary: Primary, owned: Owned, id: string, cached: boolean) {
  const { lists, owners } = context.once(childrenOf, () => ({
    lists: new Map<string, (id: string) => Promise<ChildrenByOwner>>(),
    owners: new Set<string>(),
  }));
  const gatherMs = owners.add(id).size > BURST.fromOwners ? BURST.gatherMs : GATHER_MS;
  const shared = getOrCreate(lists, `${owned.apiVersion} ${owned.kind} ${cached} ${gatherMs}`, () =>
    batched((ids: string[]) => listChildren(context, primary, owned, ids, cached), gatherMs),
  );
  return (await shared(id)).get(id) ?? [];
}
