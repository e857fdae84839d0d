import type { KubeEvent } from "../../shared/sdk.ts";
import { JOBS } from "./keys.ts";
import { select } from "./members.ts";
import { overlappingRanges } from "./overlap.ts";
import { type HubState, isLeaving, isLive, joinedMembers, type Plan } from "./plan.ts";
import { NO_SLICE_API } from "./report.ts";
import type { MultiClusterService } from "./resources.ts";

function warning(reason: string, message: string, source: string = JOBS.service): KubeEvent {
  return { source, type: "Warning", reason, message };
}

/** Every warning that applies now. Each is recorded once, when it first does. */
export function warningsFor(state: HubState, plan: Plan): KubeEvent[] {
  const { mcs } = state;
  if (!mcs) return [];
  const ofClusters = plan.involved.flatMap((cluster) => clusterWarnings(state, plan, cluster));
  return isLive(mcs) ? [...specWarnings(state, mcs, plan), ...ofClusters] : ofClusters;
}

function specWarnings(state: HubState, { spec }: MultiClusterService, plan: Plan): KubeEvent[] {
  const { providers, consumers } = select(spec, joinedMembers(state));
  const notFound = (role: string, source: string) => (name: string) =>
    warning("ClusterNotFound", `The ${role} ${JSON.stringify(name)} is not a connected member, and is skipped`, source);
  const deprecated = new Set([providers.deprecated, consumers.deprecated].filter(Boolean));
  return [
    // A manifest can name any number of clusters.
    ...providers.unknown.slice(0, 20).map(notFound("provider", JOBS.service)),
    ...consumers.unknown.slice(0, 20).map(notFound("consumer", JOBS.dispatch)),
    ...[...deprecated].map((field) =>
      warning("DeprecatedField", `spec.${field} is honoured but deprecated; use providerClusters and consumerClusters`),
    ),
    ...(spec.ports?.length ? [warning("PortsIgnored", "spec.ports filters nothing; every port is exposed")] : []),
    ...overlappingRanges(state.config, plan.holders)
      .slice(0, 20)
      .map((pair) => warning("PodRangesOverlap", `The pod ranges of ${pair} overlap; put them in one network`)),
  ];
}

function clusterWarnings({ reports, health }: HubState, plan: Plan, cluster: string): KubeEvent[] {
  const { errors = {}, origin } = reports.get(cluster) ?? {};
  if (isLeaving(plan, cluster)) {
    const error = errors.service ?? errors.dispatch;
    return error ? [warning("SyncServiceFailed", `Cleanup in cluster ${cluster} is put off: ${error}`)] : [];
  }
  const provides = plan.providers.includes(cluster);
  const source = provides ? JOBS.service : JOBS.dispatch;
  return [
    health.get(cluster)?.state === "notReady" &&
      warning("SyncServiceFailed", `Cluster ${cluster} is not ready, and is skipped`, source),
    Object.values(errors).includes(NO_SLICE_API) &&
      warning("APIIncompatible", `Cluster ${cluster} is skipped: ${NO_SLICE_API}`, source),
    origin === "adopted" &&
      warning(
        "ServiceTakenOver",
        `Cluster ${cluster} had its own Service; it now follows the hub's, and is never deleted`,
      ),
  ].filter((event) => event !== false);
}
