// The IAM rules that follow from a declaration.

import type { Stack } from "aws-cdk-lib";
import type { IamRule } from "../../shared/aws/policy.ts";
import { stateOf } from "../../shared/aws/state.ts";
import { isDefined } from "../../shared/collections.ts";
import type { Config } from "../../shared/config/schema.ts";
import { keysOf } from "../../shared/engine/keys.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { PAUSES_KEY } from "../../shared/fleet/control.ts";
import { PINS } from "../../shared/fleet/pin.ts";
import { ROSTER } from "../../shared/fleet/roster.ts";
import { resourceNames, sessionNameOf } from "../../shared/names.ts";
import { type Controller, type Enabled, eventSourceOf, whereEnabled } from "../../shared/sdk/definition.ts";
import { iamSchema } from "../controllers/check.ts";
import { checked, type Registered } from "../controllers/registry.ts";
import { secretRules } from "./secrets.ts";

/** The services whose ARNs leave a part empty. */
const WITHOUT_REGION =
  /^(iam|sts|s3|route53|cloudfront|organizations|globalaccelerator|waf|shield|budgets|networkmanager|route53-recovery-\w+)$/;
const WITHOUT_ACCOUNT = /^(s3|route53|apigateway)$/;

export function busArn(stack: Stack, name: string): string {
  return stack.formatArn({ service: "events", resource: "event-bus", resourceName: resourceNames(name).bus });
}

export function tableArn(stack: Stack, name: string): string {
  return stack.formatArn({ service: "dynamodb", resource: "table", resourceName: resourceNames(name).table });
}

export const TABLE_READS = ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"];
export const TABLE_WRITES = ["dynamodb:PutItem", "dynamodb:DeleteItem"];
export const READ_BY_ALL = [PAUSES_KEY.pk, PINS, ROSTER];

/** The partitions that a controller declares, and those that the runtime keeps for it. */
export function partitionsOf({ name, table: { read = [], write = [] } = {} }: Controller) {
  return { read, write: [...write, ...[problemsOf, keysOf, stateOf].map((partition) => partition(name, "*"))] };
}

export function accessRules(
  stack: Stack,
  name: string,
  needs: Partial<Pick<Controller, "name" | "table" | "publishes">>,
): IamRule[] {
  const { read = [], write = [] } = needs.table ?? {};
  const table = tableArn(stack, name);
  const partitions = (actions: string[], keys: readonly string[]): IamRule => ({
    actions,
    resources: [table],
    conditions: { "ForAllValues:StringLike": { "dynamodb:LeadingKeys": [...new Set(keys)] } },
  });
  const bus = [busArn(stack, name)];
  const publishing: IamRule[] = [
    { actions: ["events:DescribeEventBus"], resources: bus },
    {
      actions: ["events:PutEvents"],
      resources: bus,
      conditions: { "ForAllValues:StringEquals": { "events:source": [eventSourceOf(needs)] } },
    },
  ];
  return [
    { actions: ["dynamodb:DescribeTable"], resources: [table] },
    partitions(TABLE_READS, [...READ_BY_ALL, ...read, ...write]),
    ...(write.length > 0 ? [partitions(TABLE_WRITES, write)] : []),
    ...(needs.publishes ? publishing : []),
  ];
}

export const parameterArn = (stack: Stack, name: string) =>
  stack.formatArn({ service: "ssm", resource: `parameter${name}` });

/** To read the way to each cluster and the identity's own proof, and to store that proof when it is renewed. */
export function credentialRules(stack: Stack, { name, clusters }: Config, identity: string): IamRule[] {
  const names = resourceNames(name);
  const whyWildcard = "It stands for the clusters' names; a list would outgrow the policy size.";
  const [ways, own] = [
    parameterArn(stack, names.clusterParameter("*")),
    parameterArn(stack, names.identityParameter(identity, "*")),
  ];
  return [
    { actions: ["ssm:GetParameters"], resources: [ways, own], whyWildcard },
    ...(clusters.some(({ eks }) => !eks) ? [{ actions: ["ssm:PutParameter"], resources: [own], whyWildcard }] : []),
  ];
}

export function clusterRules(registered: Registered, clusters: Enabled[]): readonly IamRule[] {
  const { clusterIam } = registered.controller;
  // A cluster that joins may have any name.
  const named = clusters.map((each) =>
    each.cluster.joined ? { ...each, cluster: { ...each.cluster, name: "*" } } : each,
  );
  return clusterIam && clusters.length > 0 ? checked(registered, "clusterIam", iamSchema, () => clusterIam(named)) : [];
}

/** What it declares for this account, and the right to assume the roles of its clusters in others. */
export function declaredRules(stack: Stack, registered: Registered, config: Config): IamRule[] {
  const { name, iam = [] } = registered.controller;
  const arn = (service: string, resource: string) =>
    stack.formatArn({
      service,
      resource,
      ...(WITHOUT_REGION.test(service) && { region: "" }),
      ...(WITHOUT_ACCOUNT.test(service) && { account: "" }),
    });
  const own = checked(registered, "iam", iamSchema, () => (typeof iam === "function" ? iam({ arn, config }) : iam));
  const clusters = whereEnabled(registered.controller, config);
  const remote = clusters.filter((each) => each.cluster.roleArn && clusterRules(registered, [each]).length > 0);
  const resources = [...new Set(remote.map(({ cluster }) => cluster.roleArn).filter(isDefined))];
  // The role gives each session only the rights of the controller that it is named after.
  const conditions = { StringEquals: { "sts:RoleSessionName": sessionNameOf(name) } };
  return [
    ...own,
    ...secretRules(
      clusters.map(({ settings }) => settings),
      arn,
    ),
    ...clusterRules(
      registered,
      clusters.filter(({ cluster }) => !cluster.roleArn),
    ),
    ...(resources.length > 0 ? [{ actions: ["sts:AssumeRole"], resources, conditions }] : []),
  ];
}
