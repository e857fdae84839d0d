import { networkOf } from "../../shared/config/lookup.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { overlaps, parseCidr } from "../../shared/net/cidr.ts";

/** The pairs among these clusters that can give two pods one address. Clusters of one network never do. */
export function overlappingRanges(config: Config, names: readonly string[]): string[] {
  const ranges = config.clusters.filter(({ name }) => names.includes(name)).flatMap(rangesOf);
  return ranges.flatMap((a, i) =>
    ranges
      .slice(i + 1)
      .filter((b) => a.network !== b.network && overlaps(a.cidr, b.cidr))
      .map((b) => `${a.label} and ${b.label}`),
  );
}

function rangesOf(cluster: ClusterConfig) {
  return (cluster.podCidrs?.clusterCidrs ?? []).map((range) => ({
    label: `${cluster.name} (${range})`,
    network: networkOf(cluster),
    cidr: parseCidr(range),
  }));
}
