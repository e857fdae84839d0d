// What routing may do in EC2, for the function and for an operator who releases a destroyed cluster's routes.
import { listedIn } from "../../shared/config/groups.ts";
import { clusterTagKey, describing } from "../../shared/ec2/access.ts";
import type { ClusterConfig, Config, Enabled, IamRule } from "../../shared/sdk.ts";
import { clusterIdOf, settingsOf } from "./settings.ts";

/** A role's policies have room for about this many beside a role for each cluster. */
const MAX_NAMED_TABLES = 600;

/** EC2 offers both keys, and either will do. Neither's spelling can be proven without AWS, so `doctor` tries them. */
const ONLY_THE_CHECK: Record<string, string[]>[] = [
  { "ec2:Attribute/SourceDestCheck": ["true", "false"] },
  { "ec2:Attribute": ["sourceDestCheck"] },
];

const ROUTE_WRITES = ["ec2:CreateRoute", "ec2:ReplaceRoute", "ec2:DeleteRoute"];
const arn = (resource: string) => `arn:*:ec2:*:*:${resource}`;
const whyWildcard = "A table's id is unique in any region. A session policy holds the others to a cluster's tag.";

/** The rights to change one cluster's route tables, and no others. */
export function tableRules(cluster: ClusterConfig): IamRule[] {
  const ids = settingsOf(cluster)?.routeTableIds ?? [];
  if (ids.length > 0)
    return [{ actions: ROUTE_WRITES, resources: ids.map((id) => arn(`route-table/${id}`)), whyWildcard }];
  const id = clusterIdOf(cluster);
  const tagged: IamRule["conditions"][] = [
    { Null: { [`aws:ResourceTag/${clusterTagKey(id)}`]: "false" } },
    { StringEquals: { "aws:ResourceTag/KubernetesCluster": id } },
  ];
  return tagged.map((conditions) => ({ actions: ROUTE_WRITES, resources: [arn("route-table/*")], conditions }));
}

/** A cluster's id is part of its tag's key, so a role's own policy would need a statement for each cluster. */
export function needsSession(cluster: ClusterConfig, config: Config): boolean {
  const named = (each: Record<string, unknown>) => settingsOf(each)?.routeTableIds ?? [];
  // The answer has to be the one that the role was made for, however many clusters have joined since.
  const inFile = [...listedIn(config), ...(config.groups ?? [])];
  return named(cluster).length === 0 || inFile.flatMap(named).length > MAX_NAMED_TABLES;
}

export function functionRules(enabled: Enabled[]): IamRule[] {
  const direct = enabled.filter(({ cluster, config }) => !needsSession(cluster, config));
  const named = new Set(direct.flatMap(({ cluster }) => tableRules(cluster)).flatMap(({ resources }) => resources));
  const any = { actions: ROUTE_WRITES, resources: [arn("route-table/*")], inSession: true, whyWildcard };
  return [
    ...instanceRules(),
    { actions: ROUTE_WRITES, resources: [...named], whyWildcard },
    ...(direct.length < enabled.length ? [any] : []),
  ];
}

export function instanceRules(): IamRule[] {
  return [
    describing("DescribeInstances", "DescribeNetworkInterfaces", "DescribeRouteTables"),
    ...ONLY_THE_CHECK.map((condition) => ({
      actions: ["ec2:ModifyInstanceAttribute", "ec2:ModifyNetworkInterfaceAttribute"],
      resources: [arn("instance/*"), arn("network-interface/*")],
      conditions: { StringEqualsIgnoreCase: condition },
      whyWildcard: "Nodes' instances are not known in advance.",
    })),
  ];
}
