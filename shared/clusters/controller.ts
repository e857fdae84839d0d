// The runtime's own controller. It runs everywhere, and says whether each cluster answers and is ours.

import { WHEREABOUTS } from "../fleet/address.ts";
import { ClusterUnavailable } from "../fleet/connection.ts";
import { deployedDescription, profileIn } from "../fleet/description.ts";
import { PINS } from "../fleet/pin.ts";
import { later, tenureKey, updateTenures } from "../fleet/tenure.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import type { Context, FleetContext } from "../sdk/context.ts";
import { defineController } from "../sdk/definition.ts";
import { metric } from "../telemetry/metric.ts";
import { count } from "../telemetry/metrics.ts";

const metrics = {
  unreachable: metric("ClusterUnreachable", "Count", ["Cluster"]),
  mismatched: metric("ClusterMismatched", "Count", ["Cluster"]),
  expiring: metric("TokenExpiring", "Count", ["Cluster"]),
};

async function sweep({ cluster, connection, log }: Context): Promise<void> {
  try {
    if (!(await connection.verify(0)).isExpiring) return;
    count(metrics.expiring, 1, { Cluster: cluster.name });
    log.warn("the cluster's tokens are near their end; run outboard connect");
  } catch (error) {
    if (!(error instanceof ClusterUnavailable)) throw error;
    if (error.state === "disconnected") return log.info("not connected yet");
    count(metrics[error.state], 1, { Cluster: cluster.name });
    log.warn("the cluster cannot be used", { state: error.state, error: error.reason });
  }
}

/** A controller that is off has no function to notice that, so it is noticed here. */
async function sweepFleet({ config, table }: FleetContext): Promise<void> {
  const description = deployedDescription();
  const pinned = await table.query<object>(PINS);
  const clusters = [...new Set([...config.clusters.map(({ name }) => name), ...pinned.map(({ sk }) => sk)])];
  for (const controller of description.tenured) {
    await updateTenures(table, controller, clusters, (tenure, cluster) => {
      const off = !profileIn(description, cluster)?.controllers.some(
        ({ name, dryRun }) => name === controller && !dryRun,
      );
      return off === (tenure.off ?? false) ? undefined : { ...tenure, off, began: later(tenure.began) };
    });
  }
}

export default defineController({
  name: HEALTH_CONTROLLER,
  title: "Clusters",
  sweep,
  sweepFleet,
  table: { read: [WHEREABOUTS, PINS], write: [tenureKey("").pk] },
  panels: [
    {
      title: "Clusters that cannot be used",
      overview: true,
      series: [
        [metrics.unreachable, "Maximum"],
        [metrics.mismatched, "Maximum"],
      ],
    },
  ],
  alarms: [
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
    {
      name: "TokenExpiring",
      description: "A cluster's tokens are in their last 30 days, or the last third of a shorter life.",
      metric: metrics.expiring,
      threshold: 0,
    },
  ],
});
