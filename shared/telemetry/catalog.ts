// Metrics of the shared machinery. A controller declares its own beside its code.
import { type Alarm, metric, type Panel } from "./metric.ts";

export const runtimeMetrics = {
  reconciled: metric("KeysReconciled", "Count", ["Controller"]),
  retried: metric("KeysRetried", "Count", ["Controller"]),
  terminal: metric("KeysTerminal", "Count", ["Controller"]),
  deadLettered: metric("DeadLettered", "Count", ["Controller"]),
  sweepFailures: metric("SweepFailures", "Count", ["Controller"]),
  yielded: metric("ClustersYielded", "Count", ["Controller"]),
  coalesced: metric("HintsCoalesced", "Count", ["Controller"]),
  runaways: metric("RunawayKeys", "Count", ["Controller"]),
  canaryFailed: metric("CanaryFailed", "Count", ["Controller"]),
  tokenExpiring: metric("TokenExpiring", "Count", ["Cluster"]),
  apiRetries: metric("ApiRetries", "Count", ["Api"]),
  apiThrottles: metric("ApiThrottles", "Count", ["Api"]),
};

export const watcherMetrics = {
  clustersWatched: metric("ClustersWatched"),
  hints: metric("HintsPublished"),
  relists: metric("WatchRelists"),
};

export const watcherPanels: Panel[] = [
  { title: "Clusters watched", series: [[watcherMetrics.clustersWatched, "Maximum"]] },
  {
    title: "Hints and relists",
    series: [
      [watcherMetrics.hints, "Sum"],
      [watcherMetrics.relists, "Sum"],
    ],
  },
];

const { reconciled, retried, terminal, deadLettered, sweepFailures, apiRetries, apiThrottles } = runtimeMetrics;

export const runtimePanels: Panel[] = [
  {
    title: "Keys reconciled, and work that was put off",
    series: [reconciled, runtimeMetrics.yielded, runtimeMetrics.coalesced].map((each) => [each, "Sum"]),
  },
  {
    title: "Failures",
    series: [retried, terminal, deadLettered, sweepFailures, runtimeMetrics.runaways].map((each) => [each, "Sum"]),
  },
  {
    title: "API retries and throttling",
    series: [
      [apiRetries, "Sum"],
      [apiThrottles, "Sum"],
    ],
  },
];

/** For a controller that declares no panels of its own. */
export const keysPanel: Panel = { title: "Keys", series: [reconciled, retried, terminal].map((each) => [each, "Sum"]) };

export const runtimeAlarms: Alarm[] = [
  {
    name: "SweepsFailing",
    description: "A controller's sweeps keep failing, so what hints miss is not repaired.",
    metric: sweepFailures,
    threshold: 0,
    periods: 2,
  },
  {
    name: "RunawayKeys",
    description: "A reconcile keeps changing a field, and that change wakes it again. outboard doctor names the field.",
    metric: runtimeMetrics.runaways,
    threshold: 0,
  },
  {
    name: "TokenExpiring",
    description: "A cluster's token has not been renewed, and is near its end or past it.",
    metric: runtimeMetrics.tokenExpiring,
    threshold: 0,
  },
];

/** Only a deployment with a canary has it. */
export const canaryAlarm: Alarm = {
  name: "CanaryFailed",
  description: "A controller's canary has failed where the stable version does not, and its clusters have gone back.",
  metric: runtimeMetrics.canaryFailed,
  threshold: 0,
};
