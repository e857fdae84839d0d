// The engine's own controller. It runs everywhere, says whether each cluster answers and is ours, and looks after the
// fleet's members. Its function adds the code, which needs more than a controller's context gives.
import { KNOWN_ADDRESSES } from "../fleet/address.ts";
import { PINS } from "../fleet/pin.ts";
import { CHANGES_KEY, ROSTER } from "../fleet/roster.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import { defineController } from "../sdk/definition.ts";
import { metric } from "../telemetry/metric.ts";

export const metrics = {
  unreachable: metric("ClusterUnreachable", "Count", ["Cluster"]),
  mismatched: metric("ClusterMismatched", "Count", ["Cluster"]),
  joined: metric("ClustersJoined", "Count"),
  waiting: metric("ClustersWaiting", "Count"),
  frozen: metric("ClusterFrozen", "Count", ["Cluster"]),
  eksFailures: metric("EksLookupFailures", "Count"),
};

export default defineController({
  name: HEALTH_CONTROLLER,
  title: "Clusters",
  table: { write: [CHANGES_KEY.pk, ROSTER, PINS, KNOWN_ADDRESSES] },
  panels: [
    {
      title: "Clusters that cannot be used",
      overview: true,
      series: [
        [metrics.unreachable, "Maximum"],
        [metrics.mismatched, "Maximum"],
      ],
    },
    {
      title: "Clusters that have joined, wait or are frozen",
      series: [
        [metrics.joined, "Maximum"],
        [metrics.waiting, "Maximum"],
        [metrics.frozen, "Maximum"],
        [metrics.eksFailures, "Sum"],
      ],
    },
  ],
  alarms: [
    {
      name: "ClusterFrozen",
      description: "A controller no longer runs in a cluster. What it made is still there, and is no longer updated.",
      metric: metrics.frozen,
      threshold: 0,
    },
    {
      name: "EksLookupFailing",
      description: "EKS cannot be asked about clusters, so new ones are not found, and a new CA would be missed.",
      metric: metrics.eksFailures,
      threshold: 0,
      periods: 2,
    },
    {
      name: "ClusterUnreachable",
      description: "A cluster's API server does not answer, or refuses Outboard's credential.",
      metric: metrics.unreachable,
      threshold: 0,
      periods: 2,
    },
    {
      name: "ClusterMismatched",
      description: "Another cluster answers under this name, or another deployment owns it. Nothing is written to it.",
      metric: metrics.mismatched,
      threshold: 0,
    },
  ],
});
