// The access entry that lets the functions' role into an EKS cluster.
import { CreateAccessEntryCommand, DeleteAccessEntryCommand, EKSClient } from "@aws-sdk/client-eks";
import { EKS_GROUP } from "../infra/cluster/manifests.ts";
import { errorName, withDeadlines } from "../shared/aws/client.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import type { EksAccess } from "../shared/fleet/credentials.ts";
import { accountOf } from "../shared/names.ts";
import { say } from "./output.ts";
import { identityOf, type Target } from "./target.ts";

export async function eksAccessOf(target: Target, { eks, region }: ClusterConfig): Promise<EksAccess | undefined> {
  if (!eks || target.local) return undefined;
  const home = await identityOf(target);
  const roleArn = `arn:${home.partition}:iam::${home.account}:role/${target.names.eksRole(home.region)}`;
  return { cluster: eks, region: region ?? home.region, roleArn };
}

export async function setAccessEntry(target: Target, cluster: ClusterConfig, access: EksAccess, present: boolean) {
  const entry = { clusterName: access.cluster, principalArn: access.roleArn };
  // The operator's credentials are the deployment's account's.
  if (cluster.roleArn && accountOf(cluster.roleArn) !== accountOf(access.roleArn)) {
    const what = `--region ${access.region} --cluster-name ${access.cluster} --principal-arn ${access.roleArn}`;
    const command = present
      ? `create-access-entry ${what} --kubernetes-groups ${EKS_GROUP}`
      : `delete-access-entry ${what}`;
    return say(`${cluster.name}: unless that is done, run this in the cluster's account:\n  aws eks ${command}`);
  }
  const client = new EKSClient(withDeadlines({ ...target.aws, region: access.region }, 20_000));
  try {
    if (present) await client.send(new CreateAccessEntryCommand({ ...entry, kubernetesGroups: [EKS_GROUP] }));
    else await client.send(new DeleteAccessEntryCommand(entry));
  } catch (error) {
    if (errorName(error) !== (present ? "ResourceInUseException" : "ResourceNotFoundException")) throw error;
  }
}
