// The IAM rules that follow from a declaration.
import { ArnFormat, type Stack } from "aws-cdk-lib";
import { Effect, PolicyStatement } from "aws-cdk-lib/aws-iam";
import { isDefined } from "../../shared/collections.ts";
import type { Config } from "../../shared/config/schema.ts";
import { type Controller, type Enabled, type IamRule, whereEnabled } from "../../shared/controller/definition.ts";
import { PAUSES_KEY } from "../../shared/fleet/control.ts";
import { resourceNames, sessionNameOf } from "../../shared/names.ts";
import { EVENT_SOURCE } from "../../shared/runtime/hint.ts";
import { iamSchema } from "../controllers/check.ts";
import { checked, type Registered } from "../controllers/registry.ts";

export function busArn(stack: Stack, name: string): string {
  return stack.formatArn({ service: "events", resource: "event-bus", resourceName: resourceNames(name).bus });
}

export function accessRules(stack: Stack, name: string, needs: Pick<Controller, "table" | "publishes">): IamRule[] {
  const { read = [], write = [] } = needs.table ?? {};
  const table = stack.formatArn({ service: "dynamodb", resource: "table", resourceName: resourceNames(name).table });
  const partitions = (actions: string[], keys: readonly string[]): IamRule => ({
    actions: actions.map((action) => `dynamodb:${action}`),
    resources: [table],
    conditions: { "ForAllValues:StringLike": { "dynamodb:LeadingKeys": [...new Set(keys)] } },
  });
  const bus = [busArn(stack, name)];
  const publishing: IamRule[] = [
    { actions: ["events:DescribeEventBus"], resources: bus },
    {
      actions: ["events:PutEvents"],
      resources: bus,
      conditions: { "ForAllValues:StringEquals": { "events:source": [EVENT_SOURCE] } },
    },
  ];
  return [
    { actions: ["dynamodb:DescribeTable"], resources: [table] },
    partitions(["GetItem", "BatchGetItem", "Query"], [PAUSES_KEY.pk, ...read, ...write]),
    ...(write.length > 0 ? [partitions(["PutItem", "DeleteItem"], write)] : []),
    ...(needs.publishes ? publishing : []),
  ];
}

const parameterArn = (stack: Stack, name: string) => stack.formatArn({ service: "ssm", resource: `parameter${name}` });

function sharedSecrets(stack: Stack, deployment: string): string {
  const resourceName = `${resourceNames(deployment).secret("*")}-??????`;
  return stack.formatArn({
    service: "secretsmanager",
    resource: "secret",
    resourceName,
    arnFormat: ArnFormat.COLON_RESOURCE_NAME,
  });
}

/** The way to each cluster, and the identity's own proof. With `shared`, also the credential that `connect` replaces. */
export function credentialRules(stack: Stack, deployment: string, identity: string, shared: boolean): IamRule[] {
  const names = resourceNames(deployment);
  const whyWildcard = "It stands for the clusters' names; a list would outgrow the policy size.";
  const parameters = [names.clusterParameter("*"), names.identityParameter(identity, "*")];
  return [
    { actions: ["ssm:GetParameters"], resources: parameters.map((name) => parameterArn(stack, name)), whyWildcard },
    ...(shared
      ? [{ actions: ["secretsmanager:GetSecretValue"], resources: [sharedSecrets(stack, deployment)], whyWildcard }]
      : []),
  ];
}

/** A controller may be granted all of Parameter Store or Secrets Manager for ends of its own. That must not reach ours. */
export function denyOtherCredentials(stack: Stack, deployment: string, others: readonly string[]): PolicyStatement[] {
  const names = resourceNames(deployment);
  const deny = (actions: string[], resources: string[]) =>
    new PolicyStatement({ effect: Effect.DENY, actions, resources });
  const arns = (paths: string[]) => paths.map((path) => parameterArn(stack, path));
  const root = names.clusterParameter("").split("/").slice(0, 3).join("/");
  return [
    deny(["ssm:*"], arns(others.map((identity) => names.identityParameter(identity, "*")))),
    // Reading a path gives everything below it, whatever is denied there.
    deny(["ssm:GetParametersByPath"], arns(["/", "/outboard", "/outboard/", root, `${root}/*`])),
    deny(["ssm:PutParameter", "ssm:DeleteParameter*"], arns([`${root}/*`])),
    deny(["secretsmanager:*"], [sharedSecrets(stack, deployment)]),
  ];
}

export function clusterRules(registered: Registered, clusters: Enabled[]): readonly IamRule[] {
  const { clusterIam } = registered.controller;
  return clusterIam && clusters.length > 0
    ? checked(registered, "clusterIam", iamSchema, () => clusterIam(clusters))
    : [];
}

/** What it declares for this account, and the right to assume the roles of its clusters in others. */
export function declaredRules(stack: Stack, registered: Registered, config: Config): IamRule[] {
  const { name, iam = [] } = registered.controller;
  const arn = (service: string, resource: string) =>
    stack.formatArn({
      service,
      resource,
      ...(service === "iam" && { region: "" }),
      ...(service === "s3" && { region: "", account: "" }),
    });
  const own = checked(registered, "iam", iamSchema, () => (typeof iam === "function" ? iam({ arn, config }) : iam));
  const clusters = whereEnabled(registered.controller, config);
  const remote = clusters.filter((each) => each.cluster.roleArn && clusterRules(registered, [each]).length > 0);
  const resources = [...new Set(remote.map(({ cluster }) => cluster.roleArn).filter(isDefined))];
  // The role gives each session only the rights of the controller that it is named after.
  const conditions = { StringEquals: { "sts:RoleSessionName": sessionNameOf(name) } };
  return [
    ...own,
    ...clusterRules(
      registered,
      clusters.filter(({ cluster }) => !cluster.roleArn),
    ),
    ...(resources.length > 0 ? [{ actions: ["sts:AssumeRole"], resources, conditions }] : []),
  ];
}
