import {
  AUTO_SCALING_TERMINATION,
  instanceIn,
  mayConcern,
  SPOT_INTERRUPTION,
  STATE_CHANGE,
} from "../../shared/ec2/events.ts";
import { type AwsEvent, type FleetContext, MalformedMessage } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { NOTICE, type Reason } from "./entry.ts";
import { Store } from "./store.ts";
import { announced } from "./transitions.ts";

const REASONS = new Map<string, Reason>([
  [SPOT_INTERRUPTION, "SpotInterruption"],
  [AUTO_SCALING_TERMINATION, "AutoScalingTermination"],
  [STATE_CHANGE, "InstanceShutdown"],
]);

/** No sweep could find this news again, so the notice is stored before the event is acknowledged. */
export async function onEvent(event: AwsEvent, fleet: FleetContext): Promise<void> {
  const reason = REASONS.get(event["detail-type"]);
  if (!reason) throw new MalformedMessage(`unknown detail-type ${JSON.stringify(event["detail-type"])}`);
  const store = new Store(fleet);
  for (const ref of await store.entriesOfInstance(instanceIn(event))) {
    const cluster = fleet.clusters.find(({ name }) => name === ref.cluster);
    if (!cluster || !mayConcern(cluster, event)) continue;
    const entry = await store.update(ref, (entry) => entry && announced(entry, reason, { cluster, now: clock.now() }));
    if (entry?.notices.length) await fleet.in(cluster.name).enqueue([{ kind: NOTICE, name: ref.name, uid: ref.uid }]);
  }
}
