// What routing may do in EC2, for the function and for an operator who releases a destroyed cluster's routes.
import { describing, type IamRule } from "../../shared/sdk.ts";
import type { Settings } from "./settings.ts";

/** A role's policies have room for about this many beside a role for each cluster. */
const MAX_NAMED_TABLES = 600;

/** EC2 offers both keys, and either will do. Neither's spelling can be proven without AWS, so `doctor` tries them. */
const ONLY_THE_CHECK: Record<string, string[]>[] = [
  { "ec2:Attribute/SourceDestCheck": ["true", "false"] },
  { "ec2:Attribute": ["sourceDestCheck"] },
];

export function ec2Rules(settings: Settings[]): IamRule[] {
  const arn = (resource: string) => `arn:*:ec2:*:*:${resource}`;
  const lists = settings.map(({ routeTableIds }) => routeTableIds);
  const named = [...new Set(lists.flat())];
  const tables = lists.some((ids) => ids.length === 0) || named.length > MAX_NAMED_TABLES ? ["*"] : named;
  return [
    describing("DescribeInstances", "DescribeNetworkInterfaces", "DescribeRouteTables"),
    {
      actions: ["ec2:CreateRoute", "ec2:ReplaceRoute", "ec2:DeleteRoute"],
      resources: tables.map((id) => arn(`route-table/${id}`)),
      whyWildcard: "A table's id is unique in any region. Tables found by their tag are not known in advance.",
    },
    ...ONLY_THE_CHECK.map((condition) => ({
      actions: ["ec2:ModifyInstanceAttribute", "ec2:ModifyNetworkInterfaceAttribute"],
      resources: [arn("instance/*"), arn("network-interface/*")],
      conditions: { StringEqualsIgnoreCase: condition },
      whyWildcard: "Nodes' instances are not known in advance.",
    })),
  ];
}
