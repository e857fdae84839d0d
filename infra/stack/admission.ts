// The rights with which the `clusters` function finds clusters, admits them and keeps their addresses fresh.

import { Stack } from "aws-cdk-lib";
import { SELF } from "../../shared/config/groups.ts";
import { HEALTH_CONTROLLER, resourceNames, sessionNameOf } from "../../shared/names.ts";
import { parameterArn } from "./access.ts";
import type { DeploymentProps, OutboardFunction } from "./function.ts";

export const EKS_READS = {
  actions: ["eks:ListClusters", "eks:DescribeCluster"],
  resources: ["*"],
  whyWildcard: "Clusters that join are not known in advance, and ListClusters cannot be limited to resources.",
};

/** `identities` are the functions that sign in to clusters. */
export function addAdmissionRights(identities: OutboardFunction[], { config }: DeploymentProps): void {
  const health = identities.find(({ node }) => node.id === HEALTH_CONTROLLER);
  const { groups = [] } = config;
  const eks = config.clusters.filter((cluster) => cluster.eks);
  if (!health || eks.length + groups.length === 0) return;
  const [stack, names] = [Stack.of(health), resourceNames(config.name)];
  const whyWildcard = "It stands for the clusters' names.";
  health.allow(config.discovery ? EKS_READS : { ...EKS_READS, actions: ["eks:DescribeCluster"] });
  health.allow({
    actions: ["ssm:PutParameter"],
    resources: [parameterArn(stack, names.clusterParameter("*"))],
    whyWildcard,
  });
  const roles = new Set([
    ...eks.flatMap(({ roleArn }) => roleArn ?? []),
    ...groups.flatMap(({ accounts }) => accounts),
  ]);
  health.allow({
    actions: ["sts:AssumeRole"],
    resources: [...roles].filter((role) => role !== SELF),
    conditions: { StringEquals: { "sts:RoleSessionName": sessionNameOf(HEALTH_CONTROLLER) } },
  });
  if (groups.length === 0) return;

  const copies = names.memberParameter("*");
  health.allow({ actions: ["ssm:PutParameter"], resources: [parameterArn(stack, copies)], whyWildcard });
  for (const each of identities)
    each.allow({ actions: ["ssm:GetParametersByPath"], resources: [parameterArn(stack, copies.slice(0, -2))] });
  // Only a function can try its own identity in a cluster.
  const functionArn = (name: string) =>
    stack.formatArn({ service: "lambda", resource: `function:${names.function(name)}` });
  const others = identities.filter((each) => each !== health).map(({ node }) => functionArn(node.id));
  health.allow({ actions: ["lambda:InvokeFunction"], resources: others });
}
