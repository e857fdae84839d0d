import { Annotations, CfnResource, RemovalPolicy, Stack } from "aws-cdk-lib";
import type { Dashboard } from "aws-cdk-lib/aws-cloudwatch";
import { AttributeType, BillingMode, Table, TableEncryption } from "aws-cdk-lib/aws-dynamodb";
import type { Connections, IConnectable } from "aws-cdk-lib/aws-ec2";
import { EventBus, type IEventBus } from "aws-cdk-lib/aws-events";
import type { PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { Function as LambdaFunction } from "aws-cdk-lib/aws-lambda";
import type { RetentionDays } from "aws-cdk-lib/aws-logs";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import { canaryNamesIn } from "../../shared/config/canary.ts";
import { withStandIns } from "../../shared/config/groups.ts";
import type { Config } from "../../shared/config/schema.ts";
import { holdsToken } from "../../shared/config/tokens.ts";
import { UsageError } from "../../shared/errors.ts";
import { DESCRIPTION_FILE, MANIFESTS_FILE } from "../../shared/fleet/description.ts";
import { awsOwner, HEALTH_CONTROLLER, resourceNames, WATCHER } from "../../shared/names.ts";
import { describeCrds, describeDeployment } from "../cluster/describe.ts";
import { deployedControllers } from "../controllers/registry.ts";
import { NEW_ACCOUNT_CONCURRENCY, peakConcurrency } from "../limits.ts";
import { busArn } from "./access.ts";
import { addAdmissionRights } from "./admission.ts";
import { Alarms } from "./alarms.ts";
import { buildBundles, entryOf, WATCHER_ENTRY, WEBHOOK_ENTRY } from "./bundle.ts";
import { confine, tagRules } from "./confinement.ts";
import { ControllerResources, type IController } from "./controller.ts";
import { addDashboard } from "./dashboard.ts";
import { addToKeyPolicy, grantKey, keyPolicyStatements, requireKeyArn } from "./encryption.ts";
import type { DeploymentProps } from "./function.ts";
import { type NetworkProps, placeInVpc, placementOf } from "./network.ts";
import { acceptForwardedEvents } from "./remote.ts";
import { settingsOf } from "./settings.ts";
import { planShards } from "./shards.ts";
import { DeferredValues } from "./tokens.ts";
import { addWatcher } from "./watcher.ts";
import { addWebhook } from "./webhook.ts";

const MAX_RESOURCES = 500;

export interface OutboardProps extends NetworkProps {
  /** From `loadConfig`, `defineConfig` or `parseConfig`. */
  config: Config;
  /** How markers in the clusters name this deployment. The default is its account, region and name. */
  owner?: string;
  /** Encrypts the table, bus, queues, logs, alarm topic, credentials and environments. The default is AWS's own keys. */
  encryptionKey?: IKey;
  /** Where alarms go. The default is a new topic. */
  alarmTopic?: ITopic;
  /** The default is one month. */
  logRetention?: RetentionDays;
}

/** A whole deployment. Renaming a construct in here would replace the resource, and lose its state. */
export class Outboard extends Construct implements IConnectable {
  /** Add rules to it to receive termination notices. */
  readonly bus: IEventBus;
  /** Subscribe to it to receive alarms. */
  readonly alarmTopic: ITopic;
  readonly table: Table;
  readonly dashboard: Dashboard;
  /** Every function: the controllers' by their keys in the configuration, and `watcher` and `webhook` if deployed. */
  readonly functions: Readonly<Record<string, LambdaFunction>>;
  /** The role of each function that signs in to clusters, by the same names. `OutboardAccess` takes these. */
  readonly roleArns: Readonly<Record<string, string>>;
  /** What the policy of `encryptionKey` has to allow. A key that is defined in this app has been given them. */
  readonly keyPolicyStatements: PolicyStatement[];
  readonly #controllers: ControllerResources[];
  readonly #connections: Connections | undefined;

  constructor(scope: Construct, id: string, props: OutboardProps) {
    super(scope, id);
    const stack = Stack.of(this);
    const { encryptionKey, logRetention } = props;
    const config = withStandIns(withoutVpcTokens(requireChecked(props.config)));
    const placement = placementOf(props, props.config.vpc);
    const names = resourceNames(config.name);
    const owner = props.owner ?? awsOwner(stack.account, stack.region, config.name);
    const deployment: DeploymentProps = { config, owner, encryptionKey, logRetention };

    this.keyPolicyStatements = keyPolicyStatements(stack, config.name);
    if (encryptionKey) {
      requireKeyArn(encryptionKey);
      addToKeyPolicy(this, encryptionKey, this.keyPolicyStatements);
    }

    this.table = new Table(this, "Table", {
      tableName: names.table,
      partitionKey: { name: "pk", type: AttributeType.STRING },
      sortKey: { name: "sk", type: AttributeType.STRING },
      billingMode: BillingMode.PAY_PER_REQUEST,
      timeToLiveAttribute: "ttl",
      ...(encryptionKey && { encryption: TableEncryption.CUSTOMER_MANAGED, encryptionKey }),
      pointInTimeRecoverySpecification: { pointInTimeRecoveryEnabled: true },
      deletionProtection: true,
      // CloudFormation cannot delete a protected table, so the rollback of a first deployment must not try to.
      removalPolicy: RemovalPolicy.RETAIN,
    });

    const bus = new EventBus(this, "Bus", { eventBusName: names.bus, kmsKey: encryptionKey });
    this.bus = bus;
    acceptForwardedEvents(bus, config);
    // Rules name the bus literally, which emulators can follow too, and depend on it explicitly.
    const busByName = EventBus.fromEventBusAttributes(this, "BusByName", {
      eventBusName: names.bus,
      eventBusArn: busArn(stack, config.name),
      eventBusPolicy: "",
    });

    const deployed = deployedControllers(config);
    const description = {
      ...describeDeployment(config),
      keyArn: encryptionKey?.keyArn,
      shards: planShards(config),
    };
    const watches = description.profiles.some(({ rules }) => WATCHER in rules);
    const listens = config.clusters.some(({ events }) => events !== "watch");
    buildBundles([...deployed.map(entryOf), ...(watches ? [WATCHER_ENTRY] : []), ...(listens ? [WEBHOOK_ENTRY] : [])]);

    const controllers = deployed.map((registered) => {
      const describes = registered.controller.name === HEALTH_CONTROLLER;
      if (!describes) return new ControllerResources(this, registered, deployment, busByName);
      const health = new ControllerResources(this, registered, deployment, busByName, {
        [DESCRIPTION_FILE]: JSON.stringify(description),
        [MANIFESTS_FILE]: JSON.stringify(describeCrds(config)),
      });
      const hidden = JSON.parse(new DeferredValues(this).hide(JSON.stringify(description.config)));
      (health.function.node.defaultChild as CfnResource).addMetadata("outboard:settings", settingsOf(hidden));
      return health;
    });
    this.#controllers = controllers;
    const everyName = [...description.controllers, ...canaryNamesIn(config)];
    for (const { controller, lambda, canary } of controllers.filter(({ builtIn }) => !builtIn)) {
      for (const denial of confine(stack, config.name, controller, everyName, canary?.controller))
        lambda.role.addToPolicy(denial);
    }
    tagRules(this, config.name);
    // A deployment may have switched a controller off, which the table has to learn before it is switched on again.
    const eventPattern = {
      source: ["aws.cloudformation"],
      detailType: ["CloudFormation Stack Status Change"],
      resources: [stack.stackId],
    };
    for (const each of controllers) {
      if (each.controller.name === HEALTH_CONTROLLER || each.controller.tracksTenure)
        each.tickOn("Deployed", { eventPattern });
    }
    const watcher = watches ? addWatcher(this, deployment, busByName) : undefined;
    const webhook = listens ? addWebhook(this, deployment) : undefined;
    const sources = [watcher, webhook].filter((each) => each !== undefined);
    for (const user of [...controllers, ...sources]) user.node.addDependency(bus, this.table);

    const alarms = new Alarms(this, deployment, { controllers, watcher, topic: props.alarmTopic });
    this.alarmTopic = alarms.topic;
    const stable = [...sources, ...controllers.map(({ lambda }) => lambda)];
    const functions = [...stable, ...controllers.flatMap(({ canary }) => canary?.lambda ?? [])];
    const identities = stable.filter((each) => each !== webhook);
    addAdmissionRights(identities, deployment);
    this.roleArns = Object.fromEntries(identities.map(({ node, role }) => [node.id, role.roleArn]));
    if (encryptionKey) for (const each of functions) grantKey(each, encryptionKey, config.name);
    this.#connections = placement && placeInVpc(this, placement, functions);
    this.functions = Object.fromEntries(functions.map((each) => [each.node.id, each.function]));
    this.dashboard = addDashboard(this, config, { controllers, watcher, functions, alarms: alarms.all });

    requireRoom(stack);

    const peak = peakConcurrency(description);
    if (peak > NEW_ACCOUNT_CONCURRENCY) {
      Annotations.of(this).addInfoV2(
        "outboard:concurrency",
        `Outboard may run ${peak} invocations at once, and a new account may allow only ${NEW_ACCOUNT_CONCURRENCY}. ` +
          "outboard doctor checks the limit.",
      );
    }
  }

  /** The functions' own security group, as in `outboard.connections.allowTo(apiServers, Port.tcp(443))`. */
  get connections(): Connections {
    if (this.#connections) return this.#connections;
    throw new UsageError("only functions in a VPC have connections; give Outboard a vpc");
  }

  /** A controller that runs in some cluster, by its key in the configuration. */
  controller(name: string): IController {
    const found = this.#controllers.find(({ controller }) => controller.name === name);
    if (found) return found;
    const names = this.#controllers.map(({ controller }) => controller.name).join(", ");
    throw new UsageError(
      `no cluster has the controller ${JSON.stringify(name)} switched on; those that run are ${names}`,
    );
  }
}

/** The CDK would refuse such a stack too, without saying what to do about it. */
function requireRoom(stack: Stack): void {
  const count = stack.node.findAll().filter((each) => CfnResource.isCfnResource(each) && each.stack === stack).length;
  if (count <= MAX_RESOURCES) return;
  const way = "give Outboard a stack of its own, or split the controllers between deployments";
  throw new UsageError(`the stack has ${count} resources, and CloudFormation takes ${MAX_RESOURCES}; ${way}`);
}

/** In JavaScript nothing else stops a configuration that has never been checked, or given its defaults. */
function requireChecked(config: Config): Config {
  if (typeof config?.sweepInterval === "number" && config.concurrency) return config;
  throw new UsageError("config must come from loadConfig(file) or defineConfig({ ... })");
}

/** Only the template needs the VPC, so its tokens need not take room in every function's environment. */
function withoutVpcTokens(config: Config): Config {
  return holdsToken(JSON.stringify(config.vpc)) ? { ...config, vpc: undefined } : config;
}
