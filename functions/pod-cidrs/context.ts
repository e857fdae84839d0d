import { type Context, type Key, NODES } from "../../shared/sdk.ts";
import type { NodeFacts } from "./node.ts";
import { networkOf, type Settings, settingsOf } from "./settings.ts";

export const NODE = "Node";
/** What a cluster may allocate from has changed: a pool, a service range, a freed block or a peer's adoption. */
export const RANGES: Key = { kind: "Ranges", name: "all" };
/** Something in the cluster's network may clash. */
export const AUDIT: Key = { kind: "Audit", name: "all" };

/** In `state`: the instances of the last sweep. They must have ended before the cluster's blocks are released. */
export const INSTANCES = "instances";

/** A cluster's context, with what the allocator needs of its configuration. */
export interface NetworkContext extends Context {
  settings: Settings;
  network: string;
}

export function networkContext(context: Context): NetworkContext {
  const [settings, network] = [settingsOf(context.cluster), networkOf(context.cluster)];
  if (!settings || !network) throw new Error(`cluster ${context.cluster.name} has no podCidrs`);
  return { ...context, settings, network };
}

export const eventSource = ({ settings }: NetworkContext) =>
  settings.pools ? "multiCIDRRangeAllocator" : "cidrAllocator";

/** One of upstream's two Events. Its words come first, and then the cause. */
export function warnOfStatus(
  context: NetworkContext,
  node: Pick<NodeFacts, "name" | "uid">,
  reason: "CIDRNotAvailable" | "CIDRAssignmentFailed",
  { cause, fix }: { cause: string; fix: string },
): void {
  const message = `Node ${node.name} status is now: ${reason}: ${cause}`;
  context.warn(NODES, node, { source: eventSource(context), reason, message, fix });
}
