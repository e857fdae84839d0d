import { metric } from "../../shared/telemetry/metric.ts";

export const metrics = {
  unreachable: metric("ClusterUnreachable", "Count", ["Cluster"]),
  mismatched: metric("ClusterMismatched", "Count", ["Cluster"]),
};
