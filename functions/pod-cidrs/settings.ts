import { type ClusterConfig, type Config, type Family, fields, parseCidr, type WithDryRun } from "../../shared/sdk.ts";

const { about, choice, cidr, crossCheck, flag, integer, label, list, optional, section, withDefault } = fields;

const shape = section({
  clusterCidrs: about(
    withDefault(list(cidr()), []),
    "One range of any size, or one of each family. Their order is the order of a Node's `podCIDRs`",
  ),
  serviceCidrs: about(
    withDefault(list(cidr()), []),
    "Left out of every range of the network, as are its clusters' `ServiceCIDR` objects",
  ),
  nodeMaskSizeIPv4: about(withDefault(integer(1, 32), 24), "The size of a Node's IPv4 block"),
  nodeMaskSizeIPv6: about(withDefault(integer(1, 128), 64), "The size of a Node's IPv6 block"),
  network: about(
    optional(label(48)),
    "Clusters that name one network never overlap. A network never spans deployments",
    "one of its own, shown as `@<cluster>`",
  ),
  allocator: about(
    withDefault(choice(["range", "cloud"]), "range"),
    "With `cloud`, each Node's block sizes come from its EC2 instance's tags",
  ),
  pools: about(withDefault(flag(), false), "Also allocates from `ClusterCIDR` objects, which need no deploy"),
});

export type Settings = WithDryRun<fields.Output<typeof shape>>;

export const settings = shape.check(
  crossCheck<fields.Output<typeof shape>>((config, report, valid) => {
    if (!valid("clusterCidrs")) return;
    if (config.clusterCidrs.length === 0 && !config.pools) {
      report(["clusterCidrs"], "is missing; give one range, or one of each family, or set pools: true");
    }
    const families = new Set<Family>();
    for (const [i, range] of config.clusterCidrs.entries()) {
      const { family, prefix } = parseCidr(range);
      if (families.has(family)) report(["clusterCidrs", i], `is a second IPv${family} range; keep one per family`);
      families.add(family);
      const key = `nodeMaskSizeIPv${family}` as const;
      if (valid(key) && config[key] < prefix) {
        report([key], `a /${config[key]} does not fit in ${range}; use ${prefix} or more, or a wider range`);
      }
    }
  }),
);

export const settingsOf = (cluster: ClusterConfig) => cluster.podCidrs as Settings | undefined;

/** The network that a cluster allocates from. The "@" keeps a cluster's own apart from any that has a name. */
export function networkOf(cluster: ClusterConfig): string | undefined {
  const own = settingsOf(cluster);
  return own && (own.network ?? `@${cluster.name}`);
}

export function clustersOfNetwork(config: Config, network: string): (ClusterConfig & { podCidrs: Settings })[] {
  return config.clusters.filter(
    (cluster): cluster is ClusterConfig & { podCidrs: Settings } => networkOf(cluster) === network,
  );
}

export function checkDryRuns({ clusters }: Config, report: (path: fields.Path, message: string) => void): void {
  const dryNetworks = new Map<string, boolean>();
  for (const [i, cluster] of clusters.entries()) {
    const { network, dryRun = false } = settingsOf(cluster) ?? {};
    if (!network) continue;
    if (dryNetworks.get(network) === !dryRun) {
      report(
        ["clusters", i, "podCidrs", "dryRun"],
        `covers a whole network; set it alike in every cluster of ${network}`,
      );
    }
    dryNetworks.set(network, dryRun);
  }
}
