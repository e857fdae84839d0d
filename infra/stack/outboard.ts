import { RemovalPolicy, Stack } from "aws-cdk-lib";
import type { Dashboard } from "aws-cdk-lib/aws-cloudwatch";
import { AttributeType, BillingMode, Table } from "aws-cdk-lib/aws-dynamodb";
import { EventBus, type IEventBus } from "aws-cdk-lib/aws-events";
import { CfnSecret } from "aws-cdk-lib/aws-secretsmanager";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import type { Config } from "../../shared/config/schema.ts";
import { HEALTH_CONTROLLER } from "../../shared/controller/definition.ts";
import { UsageError } from "../../shared/errors.ts";
import { DESCRIPTION_FILE } from "../../shared/fleet/description.ts";
import { awsOwner, resourceNames, WATCHER } from "../../shared/names.ts";
import { describeDeployment } from "../cluster/profile.ts";
import { deployedControllers } from "../controllers/registry.ts";
import { busArn, denyOtherCredentials } from "./access.ts";
import { Alarms } from "./alarms.ts";
import { buildBundles, entryOf, WATCHER_ENTRY, WEBHOOK_ENTRY } from "./bundle.ts";
import { ControllerResources, type IController } from "./controller.ts";
import { addDashboard } from "./dashboard.ts";
import { addSharedEksRole } from "./eks.ts";
import type { DeploymentProps } from "./function.ts";
import { acknowledge } from "./nag.ts";
import { placeInVpc } from "./network.ts";
import { acceptForwardedEvents } from "./remote.ts";
import { addWatcher } from "./watcher.ts";
import { addWebhook } from "./webhook.ts";

export interface OutboardProps {
  /** From `loadConfig` or `parseConfig`. */
  config: Config;
  /** How markers in the clusters name this deployment. The CLI expects the default: account, region and name. */
  owner?: string;
}

/** A whole deployment. Renaming a construct in here would replace the resource, and lose its state. */
export class Outboard extends Construct {
  /** Add rules to it to receive termination notices. */
  readonly bus: IEventBus;
  /** Subscribe to it to receive alarms. */
  readonly alarmTopic: ITopic;
  readonly table: Table;
  readonly dashboard: Dashboard;
  readonly #controllers: ControllerResources[];

  constructor(scope: Construct, id: string, { config, owner }: OutboardProps) {
    super(scope, id);
    const stack = Stack.of(this);
    const names = resourceNames(config.name);
    const deployment: DeploymentProps = { config, owner: owner ?? awsOwner(stack.account, stack.region, config.name) };

    this.table = new Table(this, "Table", {
      tableName: names.table,
      partitionKey: { name: "pk", type: AttributeType.STRING },
      sortKey: { name: "sk", type: AttributeType.STRING },
      billingMode: BillingMode.PAY_PER_REQUEST,
      timeToLiveAttribute: "ttl",
      removalPolicy: RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
    });
    acknowledge(this.table, "DDB3", "The table is rebuilt from the clusters. A restored copy would be stale.");

    const bus = new EventBus(this, "Bus", { eventBusName: names.bus });
    this.bus = bus;
    acceptForwardedEvents(bus, config);
    // Rules name the bus literally, which emulators can follow too, and depend on it explicitly.
    const busByName = EventBus.fromEventBusAttributes(this, "BusByName", {
      eventBusName: names.bus,
      eventBusArn: busArn(stack, config.name),
      eventBusPolicy: "",
    });

    const credentials = new Construct(this, "Credentials");
    for (const { name } of config.clusters) {
      const description = `How Outboard reaches cluster ${name}. Filled by outboard connect.`;
      const secret = new CfnSecret(credentials, name, { name: names.secret(name), description });
      acknowledge(secret, "SMG4", "Rotation needs the operator's access to the cluster: outboard connect does it.");
    }

    const deployed = deployedControllers(config);
    const description = describeDeployment(config);
    const watches = description.profiles.some(({ rules }) => WATCHER in rules);
    const listens = config.clusters.some(({ events }) => events !== "watch");
    buildBundles([...deployed.map(entryOf), ...(watches ? [WATCHER_ENTRY] : []), ...(listens ? [WEBHOOK_ENTRY] : [])]);

    const controllers = deployed.map((registered) => {
      const describes = registered.controller.name === HEALTH_CONTROLLER;
      const files = describes ? { [DESCRIPTION_FILE]: JSON.stringify(description) } : undefined;
      return new ControllerResources(this, registered, deployment, busByName, files);
    });
    this.#controllers = controllers;
    for (const { controller, lambda, builtIn } of controllers) {
      const others = [WATCHER, ...description.controllers.filter((name) => name !== controller.name)];
      for (const denial of builtIn ? [] : denyOtherCredentials(stack, config.name, others))
        lambda.role.addToPolicy(denial);
    }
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
    const watcher = watches ? addWatcher(this, deployment) : undefined;
    const webhook = listens ? addWebhook(this, deployment) : undefined;
    const sources = [watcher, webhook].filter((each) => each !== undefined);
    for (const user of [...controllers, ...sources]) user.node.addDependency(bus, this.table);

    const alarms = new Alarms(this, config, controllers, watcher !== undefined);
    this.alarmTopic = alarms.topic;
    const functions = [...sources, ...controllers.map(({ lambda }) => lambda)];
    if (config.clusters.some(({ eks }) => eks)) addSharedEksRole(this, config.name, functions);
    if (config.vpc) placeInVpc(this, config.vpc, functions);
    this.dashboard = addDashboard(this, config, { controllers, watcher, functions, alarms: alarms.all });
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
