import { type ClusterConfig, fields, type WithDryRun } from "../../shared/sdk.ts";

const { about, cidr, distinct, list, optional, section, text, withDefault } = fields;

const routeTableId = text("the id of a route table, such as rtb-0123456789abcdef0", /^rtb-[0-9a-f]{8,17}$/);

export const settings = section({
  routeTableIds: about(
    withDefault(list(routeTableId).check(distinct("a table")), []),
    "The tables to write. The function may change no others",
    "every table with the cluster's tag",
  ),
  clusterId: about(
    optional(text("the id in the cluster's EC2 tags")),
    "The tag is `kubernetes.io/cluster/<id>` with any value, or `KubernetesCluster=<id>`",
    "`cloudNodes.clusterId`, else the cluster's name",
  ),
  clusterCidrs: about(
    withDefault(list(cidr()), []),
    "Pod ranges besides those of `podCidrs` and its pools. Set it where another allocator is at work",
  ),
});

export type Settings = WithDryRun<fields.Output<typeof settings>>;

export const settingsOf = (holder: Record<string, unknown>) => holder.routes as Settings | undefined;

/** The id in the EC2 tags of the cluster's route tables. It defaults to that of its instances. */
export function clusterIdOf(cluster: ClusterConfig): string {
  const ofInstances = cluster.cloudNodes as Pick<Settings, "clusterId"> | undefined;
  return settingsOf(cluster)?.clusterId ?? ofInstances?.clusterId ?? cluster.name;
}
