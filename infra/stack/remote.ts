// Both sides of reaching instances in another account or region.

import { Arn, ArnFormat, Stack, Token } from "aws-cdk-lib";
import { Alarm, MathExpression, Metric, TreatMissingData } from "aws-cdk-lib/aws-cloudwatch";
import { CfnEventBusPolicy, EventBus, type EventPattern, Rule } from "aws-cdk-lib/aws-events";
import { EventBus as EventBusTarget } from "aws-cdk-lib/aws-events-targets";
import { AccountPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { Construct } from "constructs";
import { chunks } from "../../shared/collections.ts";
import { SELF, withStandIns } from "../../shared/config/groups.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { Config } from "../../shared/config/schema.ts";
import { describing } from "../../shared/ec2/access.ts";
import { UsageError } from "../../shared/errors.ts";
import { DEPLOYMENT_TAG, HEALTH_CONTROLLER, resourceNames, sessionNameOf } from "../../shared/names.ts";
import { whereEnabled } from "../../shared/sdk/definition.ts";
import { controllersOf } from "../controllers/registry.ts";
import { busArn, clusterRules } from "./access.ts";
import { EKS_READS } from "./admission.ts";
import { MAX_METRICS } from "./alarms.ts";
import { tagRules } from "./confinement.ts";
import { grant } from "./function.ts";

/** A bus's policy may have 10,240 characters, of which each account takes up to 40. */
const MAX_ACCOUNTS = 240;

export interface OutboardRemoteProps {
  config: Config;
  /** The clusters whose instances are in this stack's account and region. */
  clusters?: string[];
  /** For the clusters that join groups: this account's entry in their `accounts`, which is a role's ARN, or `self`. */
  account?: string;
  /** Where the `Outboard` construct is deployed. */
  home: { account: string; region: string };
  /** Roles are global, so a second region of one account sets this to false. */
  createRoles?: boolean;
}

/** Goes beside the instances: the roles that the clusters' `roleArn`s name, and forwarding of EC2's events. */
export class OutboardRemote extends Construct {
  readonly roles: Role[] = [];
  /** Fires when an event could not be forwarded. Give it an action. Undefined if no controller needs events. */
  readonly alarm: Alarm | undefined;
  /** That alarm, and one more for every further ten patterns of events. */
  readonly alarms: Alarm[];

  constructor(
    scope: Construct,
    id: string,
    { config: file, clusters: names = [], account, home, createRoles = true }: OutboardRemoteProps,
  ) {
    super(scope, id);
    const config = withStandIns(file);
    const joining = config.clusters.filter(({ joined, roleArn = SELF }) => joined && roleArn === account);
    if (account !== undefined && joining.length === 0)
      throw new UsageError(`no group has ${account} among its accounts`);
    const listed = names.map((name) => clusterNamed(file, name));
    const clusters = [...listed, ...joining];
    if (clusters.length === 0) throw new UsageError("OutboardRemote needs clusters, or an account of a group");
    const local = listed.find(({ region, roleArn }) => !region && !roleArn);
    if (local)
      throw new UsageError(`cluster ${local.name} has neither region nor roleArn, so it needs no OutboardRemote`);

    for (const roleArn of new Set(createRoles ? clusters.flatMap((cluster) => cluster.roleArn ?? []) : [])) {
      const [, path = "/", roleName = ""] = /:role(\/.*\/|\/)([^/]+)$/.exec(roleArn) ?? [];
      if (!roleName || Token.isUnresolved(path + roleName)) {
        throw new UsageError(
          "a roleArn is a CDK token, so the role cannot be named after it; write the role's name out, or pass createRoles: false",
        );
      }
      const isOurs = { StringEquals: { [`aws:PrincipalTag/${DEPLOYMENT_TAG}`]: config.name } };
      const assumedBy = new AccountPrincipal(home.account).withConditions(isOurs);
      const role = new Role(this, roleName, { roleName, path, assumedBy });
      for (const registered of controllersOf(config)) {
        const { controller, builtIn } = registered;
        const users = whereEnabled(controller, config).filter(({ cluster }) => cluster.roleArn === roleArn);
        // A function may take only its own session name. The CLI has one too, for releasing a destroyed cluster.
        const sessions = [controller.name, ...(builtIn ? [undefined] : [])].map(
          (identity) => `*:${sessionNameOf(identity)}`,
        );
        for (const { conditions, ...rule } of clusterRules(registered, users)) {
          grant(role, {
            ...rule,
            conditions: { ...conditions, StringLike: { ...conditions?.StringLike, "aws:userid": sessions } },
          });
        }
      }
      // `disconnect --gone` asks whether the cluster and its instances have ended.
      const conditions = { StringLike: { "aws:userid": `*:${sessionNameOf(undefined)}` } };
      grant(role, { ...describing(), actions: ["ec2:DescribeInstances", "eks:DescribeCluster"], conditions });
      if (clusters.some((cluster) => cluster.roleArn === roleArn && (cluster.eks ?? cluster.joined))) {
        grant(role, {
          ...EKS_READS,
          conditions: { StringLike: { "aws:userid": `*:${sessionNameOf(HEALTH_CONTROLLER)}` } },
        });
      }
      this.roles.push(role);
    }

    const arn = Stack.of(this).formatArn({
      service: "events",
      ...home,
      resource: "event-bus",
      resourceName: resourceNames(config.name).bus,
    });
    const bus = EventBus.fromEventBusArn(this, "Home", arn);
    const running = controllersOf(config).filter(
      ({ controller }) => whereEnabled(controller, { ...config, clusters }).length > 0,
    );
    const rules = running.flatMap(({ controller: { name, awsEvents = {} } }) =>
      Object.entries<EventPattern>(awsEvents).map(
        ([event, eventPattern]) =>
          new Rule(this, `${name}${event}`, { eventPattern, targets: [new EventBusTarget(bus)] }),
      ),
    );
    tagRules(this, config.name);
    this.alarms = chunks(rules, MAX_METRICS).map((some, i) =>
      alarmOnFailures(this, `ForwardingFailed${i || ""}`, some),
    );
    [this.alarm] = this.alarms;
  }
}

/** EventBridge drops what it may not deliver, without a retry, and no sweep finds a Spot warning again. */
function alarmOnFailures(scope: Construct, id: string, rules: Rule[]): Alarm {
  const failures = ({ ruleName: RuleName }: Rule) =>
    new Metric({
      namespace: "AWS/Events",
      metricName: "FailedInvocations",
      dimensionsMap: { RuleName },
      statistic: "Sum",
    });
  const usingMetrics = Object.fromEntries(rules.map((rule, i) => [`rule${i}`, failures(rule)]));
  // The metric exists only for failures, and CloudWatch would keep judging by the last one.
  const filled = Object.keys(usingMetrics).map((metric) => `FILL(${metric}, 0)`);
  return new Alarm(scope, id, {
    alarmDescription:
      "EC2's events are not reaching Outboard's bus. Check that its stack is deployed with this roleArn.",
    metric: new MathExpression({ expression: filled.join(" + "), usingMetrics }),
    threshold: 1,
    evaluationPeriods: 1,
    treatMissingData: TreatMissingData.NOT_BREACHING,
  });
}

/** Lets the accounts of the clusters' roles forward AWS's own events, and nothing else, to the bus. */
export function acceptForwardedEvents(bus: EventBus, config: Config): void {
  const roles = new Set(config.clusters.flatMap(({ roleArn }) => roleArn ?? []));
  const accounts = new Set([...roles].flatMap((arn) => Arn.split(arn, ArnFormat.SLASH_RESOURCE_NAME).account ?? []));
  if (accounts.size === 0) return;
  if (accounts.size > MAX_ACCOUNTS) {
    throw new UsageError(
      `the clusters' roles are in ${accounts.size} accounts, and a bus's policy has room for ${MAX_ACCOUNTS}; ` +
        "split the fleet between deployments",
    );
  }
  const stack = Stack.of(bus);
  const patterns = controllersOf(config).flatMap(({ controller: { awsEvents = {} } }) =>
    Object.values<EventPattern>(awsEvents),
  );
  const statement = {
    Effect: "Allow",
    Principal: { AWS: [...accounts].map((account) => `arn:${stack.partition}:iam::${account}:root`) },
    Action: "events:PutEvents",
    Resource: busArn(stack, config.name),
    Condition: {
      "ForAllValues:StringEquals": { "events:source": [...new Set(patterns.flatMap(({ source }) => source))] },
    },
  };
  new CfnEventBusPolicy(bus, "Forwarded", {
    eventBusName: bus.eventBusName,
    statementId: "ForwardedEvents",
    statement,
  });
}
