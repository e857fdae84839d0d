// The `clusters` function's part in leaving: it raises the alarm for a controller that has stopped, and undoes nothing.
import { messageOf } from "../errors.ts";
import { profileIn, profileWith } from "../fleet/description.ts";
import {
  footprintsOf,
  footprintsOfIdentities,
  mergeFootprints,
  noteRunning,
  parseFootprints,
  stoppedIn,
  updateFootprints,
} from "../fleet/footprints.ts";
import type { Marker } from "../fleet/marker.ts";
import type { Context } from "../sdk/context.ts";
import { observe } from "../telemetry/metrics.ts";
import { metrics } from "./controller.ts";
import type { Upkeep } from "./upkeep.ts";

/** A member's own item says which of its controllers are frozen, even while it is unreachable. This is for the others. */
export async function reportStopped({ deployment, description }: Upkeep, context: Context, marker: Marker) {
  const { cluster, state, log } = context;
  if (cluster.joined) return;
  const running = profileIn(description, cluster.name)?.controllers.map(({ name }) => name) ?? [];
  const credential = await deployment.connection(cluster.name).credential();
  const identities = credential.state === "connected" && !marker.dryRun ? credential.identities : [];
  const footprints = parseFootprints(marker.controllers) ?? footprintsOfIdentities(identities);
  await noteRunning(footprints, running, state);
  const stopped = await stoppedIn(footprints, running, state);
  if (stopped.length === 0) return;
  observe(metrics.frozen, 1, { Cluster: cluster.name });
  log.warn("controllers no longer run there, and what they made is still in place; run outboard doctor", { stopped });
}

/** No operator runs `connect` for a discovered cluster, so its record is made when a controller is about to begin. */
export async function recordAdmitted(
  { description }: Upkeep,
  { cluster, kube, log }: Context,
  runs: Record<string, string>,
) {
  const footprints = footprintsOf(profileWith(description, cluster.name, runs), []);
  await updateFootprints(kube, (recorded) => mergeFootprints(recorded, footprints)).catch((error: unknown) =>
    log.warn("could not record the new controllers in the marker", { error: messageOf(error) }),
  );
}
