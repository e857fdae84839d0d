// The runtime's own controller. It runs everywhere, and says whether each cluster answers and is ours.
import { WHEREABOUTS } from "../fleet/address.ts";
import { ClusterUnavailable } from "../fleet/connection.ts";
import { REVISIONS_KEY, type Revisions } from "../fleet/control.ts";
import { deployedDescription, profileIn } from "../fleet/description.ts";
import type { Pin } from "../fleet/pin.ts";
import { PINS } from "../fleet/pin.ts";
import type { StoredTenures } from "../fleet/tenure.ts";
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
  const pinned = await table.query<Pin>(PINS);
  const clusters = [...new Set([...config.clusters.map(({ name }) => name), ...pinned.map(({ sk }) => sk)])];
  for (const controller of description.tenured) {
    await updateTenures(table, controller, clusters, (tenure, cluster) => {
      const off = !profileIn(description, cluster)?.controllers.some(
        ({ name, dryRun }) => name === controller && !dryRun,
      );
      return off === (tenure.off ?? false) ? undefined : { ...tenure, off, began: later(tenure.began) };
    });
    await table.update<StoredTenures>(tenureKey(controller), (item) => {
      const tenures = item?.tenures.filter(([cluster]) => clusters.includes(cluster)) ?? [];
      return tenures.length < (item?.tenures.length ?? 0) ? { tenures } : undefined;
    });
  }
  // Every function reads these items every few seconds, so clusters that have left are taken out.
  const connected = pinned.flatMap(({ sk, connected }) => (connected === false ? [] : sk));
  const needed = new Set([...config.clusters.map(({ name }) => name), ...connected]);
  await table.update<Revisions>(REVISIONS_KEY, (item) => {
    const all = Object.entries(item?.revisions ?? {});
    const kept = all.filter(([cluster]) => needed.has(cluster));
    return kept.length < all.length ? { revisions: Object.fromEntries(kept) } : undefined;
  });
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
