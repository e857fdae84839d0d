// The IAM rights that the commands need. All of this is pure.

import { eksGroupOf } from "../infra/cluster/manifests.ts";
import { EVENT_SOURCE } from "../shared/aws/events.ts";
import type { IamRule } from "../shared/aws/policy.ts";
import { canaryNamesIn } from "../shared/config/canary.ts";
import { listedIn, placesOf } from "../shared/config/groups.ts";
import { type Description, sourcesOf } from "../shared/fleet/description.ts";
import { accountOf, DEPLOYMENT_TAG, HEALTH_CONTROLLER, resourceNames } from "../shared/names.ts";
import { LARGE_FLEET, THROUGHPUT_SETTING } from "./doctor/fleet-size.ts";

export interface Home {
  partition: string;
  account: string;
  region: string;
}

const rule = (
  service: string,
  actions: string[],
  resources: string[],
  conditions?: IamRule["conditions"],
): IamRule => ({
  actions: actions.map((action) => `${service}:${action}`),
  resources,
  conditions,
});

/** Functions and queues are named one by one, because another deployment's name may begin with this one's. */
export function operatorRules(description: Description, home: Home): { readOnly: IamRule[]; full: IamRule[] } {
  const { config, controllers, keyArn } = description;
  const { partition, account, region } = home;
  const names = resourceNames(config.name);
  const arn = (service: string, resource: string, where = region) =>
    `arn:${partition}:${service}:${where}:${account}:${resource}`;
  const functionOf = (name: string) => arn("lambda", `function:${names.function(name)}`);
  const functions = [...controllers, ...canaryNamesIn(config), ...sourcesOf(description)].map(functionOf);
  const queues = controllers.map((name) => arn("sqs", names.queue(name)));
  const deadLetters = controllers.map((name) => arn("sqs", names.deadLetters(name)));
  const table = [arn("dynamodb", `table/${names.table}`)];
  const bus = arn("events", `event-bus/${names.bus}`);
  const addresses = arn("ssm", `parameter${names.clusterParameter("*")}`);
  const proofs = arn("ssm", `parameter${names.identityParameter("*", "*")}`);
  const key = (actions: string[], conditions: Record<string, string | string[]>) =>
    keyArn ? [rule("kms", actions, [keyArn], { StringEquals: conditions })] : [];
  const through = (...services: string[]) => ({
    "kms:ViaService": services.map((each) => `${each}.${region}.amazonaws.com`),
  });

  // The policy has to hold for the clusters that will join, so it goes by the groups and not by their members.
  const joining = (config.groups ?? [])
    .flatMap(placesOf)
    .map((place) => ({ ...place, eks: "*", eksAccount: undefined }));
  const clusters = [...listedIn(config), ...joining];
  const ifGroups = (...resources: string[]) => (joining.length > 0 ? resources : []);
  const copies = arn("ssm", `parameter${names.memberParameter("*")}`);
  const mayBeLarge = joining.length > 0 || clusters.length > LARGE_FLEET;
  const eks = clusters.filter(
    ({ eks, eksAccount, roleArn }) => eks && (eksAccount ?? accountOf(roleArn) ?? account) === account,
  );
  const eksArns = (resource: (name: string) => string) =>
    eks.map((each) => arn("eks", resource(each.eks ?? ""), each.region));

  const readOnly = [
    // Whoever may invoke a controller can hand it any event. This function only reports.
    rule("lambda", ["InvokeFunction"], [functionOf(HEALTH_CONTROLLER)]),
    rule("lambda", ["GetFunctionConfiguration", "GetFunctionUrlConfig"], functions),
    rule("lambda", ["GetAccountSettings"], ["*"]),
    rule("dynamodb", ["DescribeTable", "GetItem", "BatchGetItem", "Query"], table),
    rule("sqs", ["GetQueueUrl", "GetQueueAttributes"], [...queues, ...deadLetters]),
    rule("ssm", ["GetParameters"], [addresses]),
    rule("ssm", ["GetParametersByPath"], ifGroups(copies.slice(0, -2))),
    rule("ssm", ["GetServiceSetting"], mayBeLarge ? [arn("ssm", `servicesetting${THROUGHPUT_SETTING}`)] : []),
    rule("logs", ["FilterLogEvents", "StartQuery"], [arn("logs", "log-group:*")], {
      StringEquals: { [`aws:ResourceTag/${DEPLOYMENT_TAG}`]: config.name },
    }),
    rule("cloudwatch", ["DescribeAlarms", "DescribeAlarmHistory"], [arn("cloudwatch", "alarm:*")]),
    rule("cloudwatch", ["GetDashboard"], [arn("cloudwatch", `dashboard/${names.dashboard(region)}`, "")]),
    rule("cloudwatch", ["GetMetricData"], ["*"]),
    rule("sns", ["ListSubscriptionsByTopic"], [arn("sns", "*")]),
    ...key(["Decrypt"], through("dynamodb", "ssm", "logs")),
  ];
  const full = [
    ...readOnly,
    rule("lambda", ["InvokeFunction"], functions),
    rule("dynamodb", ["PutItem", "DeleteItem"], table),
    rule("sqs", ["SendMessage"], queues),
    rule("sqs", ["ReceiveMessage", "ChangeMessageVisibility", "DeleteMessage", "StartMessageMoveTask"], deadLetters),
    rule("ssm", ["GetParameters", "PutParameter", "DeleteParameters"], [addresses, proofs, ...ifGroups(copies)]),
    rule("ec2", ["DescribeInstances"], ["*"]),
    rule(
      "sts",
      ["AssumeRole"],
      clusters.flatMap(({ roleArn }) => roleArn ?? []),
    ),
    rule("events", ["DescribeEventBus"], [bus]),
    rule("events", ["PutEvents"], [bus], { "ForAllValues:StringEquals": { "events:source": [EVENT_SOURCE] } }),
    rule(
      "eks",
      ["DescribeCluster"],
      eksArns((name) => `cluster/${name}`),
    ),
    rule(
      "eks",
      ["CreateAccessEntry"],
      eksArns((name) => `cluster/${name}`),
      {
        "ForAllValues:StringLike": { "eks:kubernetesGroups": [eksGroupOf("*")] },
      },
    ),
    rule(
      "eks",
      ["DescribeAccessEntry", "UpdateAccessEntry", "DeleteAccessEntry"],
      eksArns((name) => `access-entry/${name}/role/${account}/*`),
    ),
    ...key(["Decrypt", "Encrypt", "GenerateDataKey"], through("sqs", "ssm")),
    ...key(["Decrypt", "GenerateDataKey"], { "kms:EncryptionContext:aws:events:event-bus:arn": bus }),
  ];
  return { readOnly, full };
}
