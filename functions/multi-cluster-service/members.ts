// Which clusters take part, in the fleet and in one MultiClusterService.
import type { Config } from "../../shared/sdk.ts";
import type { Spec } from "./resources.ts";
import { type MultiClusterServiceConfig, settingsIn } from "./settings.ts";

export function settingsOf(config: Config): MultiClusterServiceConfig {
  const settings = settingsIn(config);
  if (!settings) throw new Error("the configuration has no multiClusterService");
  return settings;
}

export function membersOf(config: Config): string[] {
  const { members } = settingsOf(config);
  return config.clusters.map(({ name }) => name).filter((name) => members?.includes(name) ?? true);
}

export interface Selection {
  clusters: string[];
  /** Named, but not members. */
  unknown: string[];
  /** The deprecated field that the names came from. */
  deprecated?: string | undefined;
}

export function select(spec: Spec, members: readonly string[]): Record<"providers" | "consumers", Selection> {
  function from(current: Spec["providerClusters"], older: "serviceProvisionClusters" | "serviceConsumptionClusters") {
    const lists = [
      { names: current?.map(({ name }) => name) },
      { names: spec[older], deprecated: older },
      { names: spec.range?.clusterNames, deprecated: "range.clusterNames" },
    ];
    const { names = members, deprecated } = lists.find(({ names }) => names?.length) ?? {};
    const distinct = [...new Set(names)].sort();
    return {
      clusters: distinct.filter((name) => members.includes(name)),
      unknown: distinct.filter((name) => !members.includes(name)),
      deprecated,
    };
  }
  return {
    providers: from(spec.providerClusters, "serviceProvisionClusters"),
    consumers: from(spec.consumerClusters, "serviceConsumptionClusters"),
  };
}
