import { clustersOfNetwork } from "../../shared/config/lookup.ts";
import { ClusterUnavailable } from "../../shared/fleet/connection.ts";
import { requireAdoption } from "../../shared/ipam/membership.ts";
import { done } from "../../shared/runtime/outcome.ts";
import type { Reconciler } from "../../shared/runtime/reconciler.ts";
import { count } from "../../shared/telemetry/metrics.ts";
import { metrics } from "./metrics.ts";

export const reconciler: Reconciler = {
  reconcile: async (_, keys) => keys.map(() => done),

  async sweep({ cluster, connection, log }) {
    try {
      await connection.verify(0);
    } catch (error) {
      if (!(error instanceof ClusterUnavailable)) throw error;
      if (error.state === "disconnected") return log.info("not connected yet");
      count(metrics[error.state], 1, { Cluster: cluster.name });
      log.warn("the cluster cannot be used", { state: error.state, error: error.reason });
    }
  },

  /** Another allocator may be at work where ours is off. This runs even if no cluster has ours on. */
  sweepFleet: ({ config, table }) =>
    requireAdoption(table, (name, network) =>
      clustersOfNetwork(config, network).every((cluster) => cluster.name !== name || cluster.podCidrs?.dryRun),
    ),
};
