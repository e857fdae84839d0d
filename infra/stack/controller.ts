import { Duration, Stack } from "aws-cdk-lib";
import { type EventPattern, type IEventBus, Rule, RuleTargetInput, Schedule } from "aws-cdk-lib/aws-events";
import { SqsQueue } from "aws-cdk-lib/aws-events-targets";
import { type IGrantable, type IPrincipal, Role } from "aws-cdk-lib/aws-iam";
import { type Function as LambdaFunction, RecursiveLoop } from "aws-cdk-lib/aws-lambda";
import { SqsEventSource } from "aws-cdk-lib/aws-lambda-event-sources";
import { Queue, QueueEncryption } from "aws-cdk-lib/aws-sqs";
import { Construct } from "constructs";
import { EVENT_SOURCE } from "../../shared/aws/events.ts";
import { type IamRule, SESSION_ROLE } from "../../shared/aws/policy.ts";
import { concurrencyOf } from "../../shared/engine/fairness.ts";
import { envelope, HINT, MESSAGE_FORMAT, TICK } from "../../shared/engine/hint.ts";
import { resourceNames } from "../../shared/names.ts";
import { type Controller, whereEnabled } from "../../shared/sdk/definition.ts";
import { ownCrd } from "../cluster/crds.ts";
import type { Registered } from "../controllers/registry.ts";
import { canaryIn } from "../controllers/registry.ts";
import { accessRules, clusterRules, declaredRules, partitionsOf } from "./access.ts";
import { entryOf } from "./bundle.ts";
import { CanaryResources } from "./canary.ts";
import { denyHints } from "./confinement.ts";
import { encryptQueue } from "./encryption.ts";
import { type DeploymentProps, grant, OutboardFunction } from "./function.ts";

/** A deployed controller, for granting it rights, as in `bucket.grantRead(outboard.controller("greetings"))`. */
export interface IController extends IGrantable {
  readonly function: LambdaFunction;
  readonly queue: Queue;
  readonly deadLetters: Queue;
  addEnvironment(name: string, value: string): this;
}

/** Everything that one controller's declaration asks for: queue, function, rules and schedule. */
export class ControllerResources extends Construct implements IController {
  readonly controller: Controller;
  readonly builtIn: boolean;
  readonly lambda: OutboardFunction;
  readonly function: LambdaFunction;
  readonly grantPrincipal: IPrincipal;
  readonly queue: Queue;
  readonly deadLetters: Queue;
  readonly canary: CanaryResources | undefined;

  constructor(
    scope: Construct,
    registered: Registered,
    deployment: DeploymentProps,
    bus: IEventBus,
    files?: Record<string, string>,
  ) {
    super(scope, registered.controller.name);
    const { config, encryptionKey } = deployment;
    const { controller } = registered;
    const {
      name,
      title = name,
      memorySize = 1024,
      timeoutSeconds = 60,
      redeliverySeconds = 6 * timeoutSeconds,
    } = controller;
    const names = resourceNames(config.name);
    const enabled = whereEnabled(controller, config);
    const clusters = enabled.map(({ cluster }) => cluster);
    const hasStatus = enabled.some((each) => ownCrd({ ...registered, enabled: each })?.hasStatus);
    const secure = { encryption: QueueEncryption.SQS_MANAGED, enforceSSL: true };

    const declared = declaredRules(Stack.of(this), registered, config);

    this.controller = controller;
    this.builtIn = registered.builtIn;
    this.deadLetters = new Queue(this, "DeadLetters", {
      ...secure,
      queueName: names.deadLetters(name),
      retentionPeriod: Duration.days(14),
    });
    this.queue = new Queue(this, "Queue", {
      ...secure,
      queueName: names.queue(name),
      visibilityTimeout: Duration.seconds(redeliverySeconds),
      deadLetterQueue: { queue: this.deadLetters, maxReceiveCount: 5 },
    });
    if (encryptionKey) for (const queue of [this.queue, this.deadLetters]) encryptQueue(queue, encryptionKey);
    this.lambda = new OutboardFunction(this, name, deployment, {
      entry: entryOf(registered),
      runs: [name],
      files,
      description: `Outboard: ${title}`,
      memorySize,
      timeoutSeconds,
      environment: {
        QUEUE_URL: this.queue.queueUrl,
        DEAD_LETTER_QUEUE_URL: this.deadLetters.queueUrl,
        ...(hasStatus && { OUTBOARD_READY_CONDITION: "true" }),
      },
      rules: [
        ...accessRules(Stack.of(this), config.name, { ...controller, table: partitionsOf(controller) }),
        { actions: ["sqs:SendMessage"], resources: [this.queue.queueArn, this.deadLetters.queueArn] },
        ...declared.filter(({ inSession }) => !inSession),
      ],
      // A requeue is a deliberate loop, which Lambda would cut at 16 hops. The runtime bounds it instead.
      overrides: { recursiveLoop: RecursiveLoop.ALLOW },
    });
    for (const rule of clusterRules(registered, enabled)) this.lambda.calls(rule);
    this.function = this.lambda.function;
    this.grantPrincipal = this.lambda.role;
    const canary = canaryIn(config, name);
    this.canary = canary && new CanaryResources(this, canary, deployment);
    this.#addSessionRole([...declared.filter(({ inSession }) => inSession), ...(this.canary?.sessionRules ?? [])]);
    if (controller.publishes || !this.builtIn) this.lambda.role.addToPolicy(denyHints(Stack.of(this), config.name));
    // No batching window: with any, a quiet queue can wait 20 s.
    this.function.addEventSource(
      new SqsEventSource(this.queue, {
        batchSize: 10,
        reportBatchItemFailures: true,
        maxConcurrency: concurrencyOf(config, name, clusters.length),
      }),
    );

    const targets = [new SqsQueue(this.queue, { deadLetterQueue: this.deadLetters })];
    const hints = { source: [EVENT_SOURCE], detailType: [HINT], detail: { controller: [name] } };
    new Rule(this, "Hints", { eventBus: bus, eventPattern: hints, targets });
    // AWS's own events reach the default bus. Those of other accounts and regions are forwarded to ours.
    const forwarded = clusters.some(({ region, roleArn }) => region ?? roleArn);
    for (const [id, eventPattern] of Object.entries<EventPattern>(controller.awsEvents ?? {})) {
      new Rule(this, id, { eventPattern, targets });
      if (forwarded) new Rule(this, `${id}Forwarded`, { eventBus: bus, eventPattern, targets });
    }
    this.tickOn("Sweep", { schedule: Schedule.rate(Duration.seconds(config.sweepInterval)) });
  }

  addEnvironment(name: string, value: string): this {
    this.function.addEnvironment(name, value);
    this.canary?.lambda.function.addEnvironment(name, value);
    return this;
  }

  #addSessionRole(rules: IamRule[]): void {
    if (rules.length === 0) return;
    const role = new Role(this, "SessionRole", { assumedBy: this.lambda.role });
    for (const rule of rules) grant(role, rule);
    this.lambda.allow({ actions: ["sts:AssumeRole"], resources: [role.roleArn] });
    this.addEnvironment(SESSION_ROLE, role.roleArn);
  }

  tickOn(id: string, trigger: { schedule: Schedule } | { eventPattern: EventPattern }): void {
    const message = RuleTargetInput.fromObject(
      envelope(TICK, { format: MESSAGE_FORMAT, scheduled: "schedule" in trigger }),
    );
    new Rule(this, id, {
      ...trigger,
      targets: [new SqsQueue(this.queue, { message, deadLetterQueue: this.deadLetters })],
    });
  }
}
