import { metric } from "../../shared/sdk.ts";

export const metrics = {
  started: metric("DrainsStarted", "Count", ["Cause"]),
  /** From the start of a drain until the Node's last pod has gone. */
  drainTime: metric("DrainTime", "Seconds"),
  evicted: metric("PodsEvicted"),
  refused: metric("EvictionsRefused"),
  hooksCompleted: metric("LifecycleHooksCompleted"),
  lost: metric("NodesLostWithPods", "Count", ["Cluster"]),
};
