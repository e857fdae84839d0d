import { type ClusterConfig, type Config, overlaps, parseCidr } from "../../shared/sdk.ts";
import { networkOf, podCidrSettingsOf } from "../pod-cidrs/public.ts";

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
  return (podCidrSettingsOf(cluster)?.clusterCidrs ?? []).map((range) => ({
    label: `${cluster.name} (${range})`,
    network: networkOf(cluster),
    cidr: parseCidr(range),
  }));
}
