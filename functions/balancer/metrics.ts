import { metric } from "../../shared/sdk.ts";

export const balancerMetrics = {
  scaled: metric("BalancerTargetsScaled", "Count", ["Cluster"]),
  fallbacks: metric("BalancerFallbacks", "Count", ["Cluster"]),
  // The rest are gauges, taken by each sweep.
  standingIn: metric("BalancerFallbackReplicas", "Count", ["Cluster"]),
  unplaced: metric("BalancerUnplacedReplicas", "Count", ["Cluster"]),
  failing: metric("BalancersFailing", "Count", ["Cluster"]),
};
