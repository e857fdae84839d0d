import { metric } from "../../shared/sdk.ts";

export const metrics = {
  started: metric("DrainsStarted", "Count", ["Cause"]),
  /** From the start of a drain until the Node's last pod has gone. */
  drainTime: metric("DrainTime", "Seconds"),
  evicted: metric("PodsEvicted"),
  refused: metric("EvictionsRefused"),
  hooksCompleted: metric("LifecycleHooksCompleted"),
  /** Counted at each look for as long as the eviction is refused, so that its alarm lasts. */
  stalled: metric("DrainsStalled", "Count", ["Cluster"]),
  lost: metric("NodesLostWithPods", "Count", ["Cluster"]),
};
