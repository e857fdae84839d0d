// What EKS says of clusters.
import { type Cluster, DescribeClusterCommand, EKSClient, ListClustersCommand } from "@aws-sdk/client-eks";
import { errorName } from "../aws/client.ts";
import { guardedClient } from "../aws/guarded.ts";
import { own } from "../config/groups.ts";
import type { ClusterConfig } from "../config/schema.ts";
import type { Description } from "../fleet/description.ts";
import { accountOf } from "../names.ts";
import type { FleetContext } from "../sdk/context.ts";

export type EksCluster = Cluster;
export type Place = Pick<ClusterConfig, "region" | "roleArn">;

/** Every page, or an error. */
export async function listEks(fleet: FleetContext, place: Place): Promise<string[]> {
  const names: string[] = [];
  let nextToken: string | undefined;
  do {
    const page = await guardedClient(EKSClient, place, fleet).send(
      new ListClustersCommand({ nextToken, maxResults: 100 }),
    );
    names.push(...(page.clusters ?? []));
    ({ nextToken } = page);
  } while (nextToken);
  return names;
}

/** Null if EKS does not have it, or the deployment has no role in its account. */
export async function describeEks(
  fleet: FleetContext,
  { eks, eksAccount, ...place }: Place & Pick<ClusterConfig, "eks" | "eksAccount">,
): Promise<EksCluster | null> {
  try {
    const { cluster } = await guardedClient(EKSClient, place, fleet).send(new DescribeClusterCommand({ name: eks }));
    return cluster && (eksAccount ?? accountOf(cluster.arn)) === accountOf(cluster.arn) ? cluster : null;
  } catch (error) {
    if (errorName(error) === "ResourceNotFoundException") return null;
    throw error;
  }
}

export function isTagged({ config }: Description, { tags }: EksCluster): boolean {
  const [key = "", value] = config.discovery?.eks.tag.split(/=(.*)/s) ?? [];
  return value !== undefined && own(tags, key) === value;
}
