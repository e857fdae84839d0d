// A pass checks only the addresses that are new to a consumer. This finds those that a local pod or Node took later.
import { done, type FleetContext, messageOf, type Outcome } from "../../shared/sdk.ts";
import { type Api, idOf, memberKey, refOf, SLICES } from "./api.ts";
import { allOccupants } from "./occupants.ts";
import { addressesIn } from "./overlap.ts";
import { contentOf, isSealed, SERVICE_NAME } from "./slices.ts";
import { Store } from "./store.ts";

/** Hands each Service that has such a copy to the member's own key, whose passes check every address. */
export async function auditAddresses<Facts>(api: Api<Facts>, cluster: string, fleet: FleetContext): Promise<Outcome> {
  if (!fleet.clusters.some(({ name }) => name === cluster)) return done;
  const [context, marks] = [fleet.in(cluster), api.slices];
  const misrouted = new Set<string>();
  try {
    const occupantOf = await allOccupants(context);
    await context.kube.scan(SLICES, { labelSelector: SERVICE_NAME }, (slice) => {
      const { metadata } = slice;
      const name = marks.serviceOf(metadata);
      const isRemote = isSealed(metadata) && marks.isCopy(metadata) && marks.providerOf(metadata) !== cluster;
      if (name && isRemote && addressesIn(contentOf(slice)).some(occupantOf))
        misrouted.add(idOf({ ...metadata, name }));
    });
  } catch (error) {
    fleet.signal.throwIfAborted();
    // The next sweep asks again.
    context.log.warn("could not compare a member's copies with its own addresses", { error: messageOf(error) });
  }
  const store = new Store(fleet, api.partition);
  for (const id of misrouted) await store.addToBacklog(cluster, refOf(id));
  if (misrouted.size > 0) await fleet.enqueue([memberKey(cluster)]);
  return done;
}
