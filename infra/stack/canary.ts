import { Duration, Stack } from "aws-cdk-lib";
import { RecursiveLoop } from "aws-cdk-lib/aws-lambda";
import { SqsEventSource } from "aws-cdk-lib/aws-lambda-event-sources";
import { Queue, QueueEncryption } from "aws-cdk-lib/aws-sqs";
import { Construct } from "constructs";
import type { IamRule } from "../../shared/aws/policy.ts";
import { canaryNameOf } from "../../shared/config/canary.ts";
import { withStandIns } from "../../shared/config/groups.ts";
import { concurrencyOf } from "../../shared/engine/fairness.ts";
import { resourceNames } from "../../shared/names.ts";
import { type Controller, whereEnabled } from "../../shared/sdk/definition.ts";
import { ownCrd } from "../cluster/crds.ts";
import type { canaryIn } from "../controllers/registry.ts";
import { CANARY_QUEUE } from "../limits.ts";
import { accessRules, declaredRules, partitionsOf } from "./access.ts";
import { entryOf } from "./bundle.ts";
import type { ControllerResources } from "./controller.ts";
import { encryptQueue } from "./encryption.ts";
import { type DeploymentProps, OutboardFunction } from "./function.ts";

/** A second version's own function and queue. Its role is the stable version's, since in EKS the role is the identity. */
export class CanaryResources extends Construct {
  readonly controller: Controller;
  readonly lambda: OutboardFunction;
  /** The rules that belong to the session role. */
  readonly sessionRules: IamRule[];

  constructor(
    stable: ControllerResources,
    canary: NonNullable<ReturnType<typeof canaryIn>>,
    deployment: DeploymentProps,
  ) {
    super(stable, "Canary");
    const { registered } = canary;
    const { controller } = registered;
    const { name, title = name, memorySize = 1024, timeoutSeconds = 60 } = controller;
    const config = { ...withStandIns(canary.config), vpc: deployment.config.vpc };
    const enabled = whereEnabled(controller, config);
    const declared = declaredRules(Stack.of(this), registered, config);

    const queue = new Queue(this, "Queue", {
      encryption: QueueEncryption.SQS_MANAGED,
      enforceSSL: true,
      queueName: resourceNames(config.name).queue(canaryNameOf(name)),
      visibilityTimeout: Duration.seconds(timeoutSeconds + CANARY_QUEUE.marginSeconds),
      // So the stable version gets its messages even if the canary cannot so much as start.
      deadLetterQueue: { queue: stable.queue, maxReceiveCount: CANARY_QUEUE.maxReceives },
    });
    if (deployment.encryptionKey) encryptQueue(queue, deployment.encryptionKey);
    this.controller = controller;
    this.sessionRules = declared.filter(({ inSession }) => inSession);
    this.lambda = new OutboardFunction(
      this,
      canaryNameOf(name),
      { ...deployment, config },
      {
        entry: { ...entryOf(registered), name: canaryNameOf(name) },
        runs: [name],
        twinOf: stable.lambda,
        description: `Outboard: ${title} (canary)`,
        memorySize,
        timeoutSeconds,
        environment: {
          OUTBOARD_CANARY: "true",
          QUEUE_URL: queue.queueUrl,
          OTHER_VERSION_QUEUE_URL: stable.queue.queueUrl,
          DEAD_LETTER_QUEUE_URL: stable.deadLetters.queueUrl,
          ...(enabled.some((each) => ownCrd({ ...registered, enabled: each })?.hasStatus) && {
            OUTBOARD_READY_CONDITION: "true",
          }),
        },
        rules: [
          ...accessRules(Stack.of(this), config.name, { ...controller, table: partitionsOf(controller) }),
          { actions: ["sqs:SendMessage"], resources: [queue.queueArn] },
          ...declared.filter(({ inSession }) => !inSession),
        ],
        overrides: { recursiveLoop: RecursiveLoop.ALLOW },
      },
    );
    stable.function.addEnvironment("OTHER_VERSION_QUEUE_URL", queue.queueUrl);
    const maxConcurrency = concurrencyOf(config, name, enabled.length);
    this.lambda.function.addEventSource(
      new SqsEventSource(queue, { batchSize: 10, reportBatchItemFailures: true, maxConcurrency }),
    );
  }
}
