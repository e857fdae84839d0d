import { RemovalPolicy, Stack } from "aws-cdk-lib";
import type { Dashboard } from "aws-cdk-lib/aws-cloudwatch";
import { AttributeType, BillingMode, Table } from "aws-cdk-lib/aws-dynamodb";
import { EventBus, type IEventBus } from "aws-cdk-lib/aws-events";
import { CfnSecret } from "aws-cdk-lib/aws-secretsmanager";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import type { Config } from "../../shared/config/schema.ts";
import { awsOwner, resourceNames } from "../../shared/names.ts";
import { isWatched } from "../../shared/runtime/controller.ts";
import { CONTROLLERS, deployedControllers } from "../controllers.ts";
import { busArn } from "./access.ts";
import { Alarms } from "./alarms.ts";
import { buildBundles } from "./bundle.ts";
import { ControllerResources, entryOf } from "./controller.ts";
import { addDashboard } from "./dashboard.ts";
import { addEksRole } from "./eks.ts";
import type { Site } from "./job.ts";
import { acknowledge } from "./nag.ts";
import { placeInVpc } from "./network.ts";
import { acceptForwardedEvents } from "./remote.ts";
import { addWatcher, WATCHER_ENTRY } from "./watcher.ts";
import { addWebhook, WEBHOOK_ENTRY } from "./webhook.ts";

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

  constructor(scope: Construct, id: string, { config, owner }: OutboardProps) {
    super(scope, id);
    const stack = Stack.of(this);
    const names = resourceNames(config.name);
    const site: Site = { config, owner: owner ?? awsOwner(stack.account, stack.region, config.name) };

    this.table = new Table(this, "Table", {
      tableName: names.table,
      partitionKey: { name: "pk", type: AttributeType.STRING },
      sortKey: { name: "sk", type: AttributeType.STRING },
      billingMode: BillingMode.PAY_PER_REQUEST,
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
    const watches = config.clusters.some((each) => isWatched(CONTROLLERS, each, config));
    const listens = config.clusters.some(({ events }) => events !== "watch");
    buildBundles([...deployed.map(entryOf), ...(watches ? [WATCHER_ENTRY] : []), ...(listens ? [WEBHOOK_ENTRY] : [])]);

    const controllers = deployed.map((controller) => new ControllerResources(this, controller, site, busByName));
    // A deployment may have switched a controller off, which the table has to learn before it is switched on again.
    controllers
      .find(({ controller }) => controller.name === "clusters")
      ?.tickOn("Deployed", {
        eventPattern: {
          source: ["aws.cloudformation"],
          detailType: ["CloudFormation Stack Status Change"],
          resources: [stack.stackId],
        },
      });
    const watcher = watches ? addWatcher(this, site) : undefined;
    const webhook = listens ? addWebhook(this, site) : undefined;
    const sources = [watcher, webhook].filter((job) => job !== undefined);
    for (const user of [...controllers, ...sources]) user.node.addDependency(bus, this.table);

    const alarms = new Alarms(this, config, controllers, watcher !== undefined);
    this.alarmTopic = alarms.topic;
    const jobs = [...sources, ...controllers.map(({ job }) => job)];
    if (config.clusters.some(({ eks }) => eks)) addEksRole(this, config.name, jobs);
    if (config.vpc) placeInVpc(this, config.vpc, jobs);
    this.dashboard = addDashboard(this, config, { controllers, watcher, jobs, alarms: alarms.all });
  }
}
