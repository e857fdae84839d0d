import { join } from "node:path";
import { Duration, Stack } from "aws-cdk-lib";
import { AttributeType, BillingMode, Table } from "aws-cdk-lib/aws-dynamodb";
import { type IEventBus, Rule, RuleTargetInput } from "aws-cdk-lib/aws-events";
import { LambdaFunction, SfnStateMachine } from "aws-cdk-lib/aws-events-targets";
import { Architecture, Code, Function as Lambda, Runtime } from "aws-cdk-lib/aws-lambda";
import { Secret } from "aws-cdk-lib/aws-secretsmanager";
import { DefinitionBody, JsonPath, StateMachine, Succeed } from "aws-cdk-lib/aws-stepfunctions";
import { DynamoAttributeValue, DynamoPutItem } from "aws-cdk-lib/aws-stepfunctions-tasks";
import type { Construct } from "constructs";
import { loadConfig, Outboard } from "outboard-k8s";
import { EVENT, SOURCE, UPDATED } from "outboard-k8s/forward";

export class Forwarding extends Stack {
  constructor(scope: Construct, id: string) {
    super(scope, id);
    const { bus } = new Outboard(this, "Outboard", { config: loadConfig(join(import.meta.dirname, "outboard.yaml")) });
    this.#sendWarningsToSlack(bus);
    this.#recordImages(bus);
  }

  /** An input transformer would paste the cluster's text into JSON unescaped, so a small function builds the message. */
  #sendWarningsToSlack(eventBus: IEventBus): void {
    const webhook = Secret.fromSecretNameV2(this, "Webhook", "slack/warnings-webhook");
    const slack = new Lambda(this, "Slack", {
      runtime: Runtime.NODEJS_24_X,
      architecture: Architecture.ARM_64,
      code: Code.fromAsset(join(import.meta.dirname, "slack")),
      handler: "index.handler",
      timeout: Duration.seconds(15),
      environment: { WEBHOOK_SECRET: webhook.secretName },
    });
    webhook.grantRead(slack);
    new Rule(this, "Warnings", {
      eventBus,
      eventPattern: { source: [SOURCE], detailType: [EVENT], detail: { type: ["Warning"] } },
      targets: [new LambdaFunction(slack)],
    });
  }

  /** Keeps each Deployment's latest images in a table. The condition skips an event that is repeated or overtaken. */
  #recordImages(eventBus: IEventBus): void {
    const table = new Table(this, "Images", {
      partitionKey: { name: "deployment", type: AttributeType.STRING },
      billingMode: BillingMode.PAY_PER_REQUEST,
    });
    const at = JsonPath.stringAt;
    const sequence = DynamoAttributeValue.numberFromString(JsonPath.format("{}", at("$.sequence")));
    const record = new DynamoPutItem(this, "Record", {
      table,
      item: {
        deployment: DynamoAttributeValue.fromString(
          JsonPath.format("{}/{}/{}", at("$.cluster.name"), at("$.namespace"), at("$.name")),
        ),
        containers: DynamoAttributeValue.fromString(
          JsonPath.jsonToString(JsonPath.objectAt("$.fields.spec.template.spec.containers")),
        ),
        latest: sequence,
      },
      conditionExpression: "attribute_not_exists(latest) OR latest < :sequence",
      expressionAttributeValues: { ":sequence": sequence },
    }).addCatch(new Succeed(this, "AlreadyKnown"), { errors: ["DynamoDB.ConditionalCheckFailedException"] });
    const machine = new StateMachine(this, "Rollout", { definitionBody: DefinitionBody.fromChainable(record) });
    new Rule(this, "NewImages", {
      eventBus,
      eventPattern: {
        source: [SOURCE],
        detailType: [UPDATED],
        detail: { kind: ["Deployment"], changed: ["spec.template.spec.containers.image"], truncated: [false] },
      },
      // The detail is passed as the JSON that it is, so nothing in it can become part of a template.
      targets: [new SfnStateMachine(machine, { input: RuleTargetInput.fromEventPath("$.detail") })],
    });
  }
}
