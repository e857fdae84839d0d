// Metrics of the shared machinery. A controller declares its own beside its code.
import { metric } from "./metric.ts";

export const runtimeMetrics = {
  reconciled: metric("KeysReconciled", "Count", ["Controller"]),
  retried: metric("KeysRetried", "Count", ["Controller"]),
  terminal: metric("KeysTerminal", "Count", ["Controller"]),
  deadLettered: metric("DeadLettered", "Count", ["Controller"]),
  sweepFailures: metric("SweepFailures", "Count", ["Controller"]),
  apiRetries: metric("ApiRetries", "Count", ["Api"]),
  apiThrottles: metric("ApiThrottles", "Count", ["Api"]),
};

export const watcherMetrics = {
  clustersWatched: metric("ClustersWatched"),
  hints: metric("HintsPublished"),
  relists: metric("WatchRelists"),
};
