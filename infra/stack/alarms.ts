import { Aspects, Duration, Stack } from "aws-cdk-lib";
import * as cloudwatch from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import { Rule } from "aws-cdk-lib/aws-events";
import { PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { EventSourceMapping } from "aws-cdk-lib/aws-lambda";
import { type ITopic, Subscription, SubscriptionProtocol, Topic, TopicPolicy } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import { chunks } from "../../shared/collections.ts";
import { holdsToken } from "../../shared/config/tokens.ts";
import { digest } from "../../shared/ids.ts";
import { HEALTH_CONTROLLER } from "../../shared/names.ts";
import { canaryAlarm, runtimeAlarms, watcherMetrics } from "../../shared/telemetry/catalog.ts";
import type { Alarm } from "../../shared/telemetry/metric.ts";
import type { ControllerResources } from "./controller.ts";
import { addToKeyPolicy, forAlarms } from "./encryption.ts";
import type { DeploymentProps } from "./function.ts";
import { alarmed } from "./metrics.ts";

const FIVE_MINUTES = Duration.minutes(5);
/** Longer than the longest requeue delay and than one redelivery, so that neither fires it. */
const STUCK_SECONDS = 20 * 60;

/** In one alarm's expression. */
export const MAX_METRICS = 10;

const runbook = (entry: string) => `See ${entry} in docs/reference/runbook.md of the outboard-k8s package.`;

type AlarmProps = Pick<cloudwatch.AlarmProps, "metric" | "threshold"> & Partial<cloudwatch.AlarmProps>;

interface Watched {
  controllers: ControllerResources[];
  watcher: Construct | undefined;
  /** The operator's own. */
  topic: ITopic | undefined;
}

export class Alarms extends Construct {
  readonly topic: ITopic;
  /** By their literal names, which emulators can follow too. */
  readonly all: cloudwatch.IAlarm[] = [];
  readonly #prefix: string;

  constructor(scope: Construct, { config, encryptionKey }: DeploymentProps, { controllers, watcher, topic }: Watched) {
    super(scope, "Alarms");
    this.#prefix = config.name;
    this.topic =
      topic ??
      new Topic(this, "Topic", { topicName: `${config.name}-alarms`, enforceSSL: true, masterKey: encryptionKey });
    admitAlarms(this, this.topic);
    for (const [i, endpoint] of (config.alarms?.subscribers ?? []).entries()) {
      const protocol = endpoint.startsWith("https://") ? SubscriptionProtocol.HTTPS : SubscriptionProtocol.EMAIL;
      // An id that follows the position would have others confirm again whenever one leaves the list.
      new Subscription(this, `Subscriber${holdsToken(endpoint) ? i : digest(endpoint, 8)}`, {
        topic: this.topic,
        protocol,
        endpoint,
      });
    }
    if (topic?.masterKey) addToKeyPolicy(this, topic.masterKey, [forAlarms(Stack.of(this))]);

    for (const [i, group] of chunks(controllers, MAX_METRICS).entries()) {
      const worst = (of: (resources: ControllerResources) => cloudwatch.Metric) => {
        const usingMetrics = Object.fromEntries(group.map((each) => [each.controller.name, of(each)]));
        const expression = `MAX([${Object.keys(usingMetrics).join(", ")}])`;
        return new cloudwatch.MathExpression({ expression, usingMetrics, period: FIVE_MINUTES });
      };
      const suffix = i === 0 ? "" : `-${i + 1}`;
      this.#add(`DeadLetters${suffix}`, `A dead-letter queue holds messages. ${runbook("DeadLetters")}`, {
        metric: worst(({ deadLetters }) => deadLetters.metricApproximateNumberOfMessagesVisible()),
        threshold: 0,
      });
      this.#add(`QueueAge${suffix}`, `A controller's queue is not being worked off. ${runbook("QueueAge")}`, {
        metric: worst(({ queue }) => queue.metricApproximateAgeOfOldestMessage()),
        threshold: STUCK_SECONDS,
      });
    }
    const health = controllers.find(({ controller }) => controller.name === HEALTH_CONTROLLER);
    if (watcher && health) this.#addWatcherSilent(watcher, health);
    const inRunbook = (alarm: Alarm) => ({ ...alarm, description: `${alarm.description} ${runbook(alarm.name)}` });
    const declared = [
      ...[...runtimeAlarms, ...(config.canaries ? [canaryAlarm] : [])].map(inRunbook),
      ...controllers.flatMap(({ controller: { alarms = [] }, builtIn }) => (builtIn ? alarms.map(inRunbook) : alarms)),
    ];
    for (const { name, description, metric, threshold, periods = 1 } of declared) {
      const when = periods === 2 ? " It fires when that is seen in two of the last three sweep intervals." : "";
      this.#add(name, description + when, {
        metric: alarmed(config.name, metric, Duration.seconds(config.sweepInterval)),
        threshold,
        // Sweeps drift across period boundaries, so one empty period must not clear the alarm.
        evaluationPeriods: periods + 1,
        datapointsToAlarm: periods,
      });
    }
  }

  /**
   * Silence is filled in, or CloudWatch would go on judging by older reports. It counts only from when Lambda began
   * to poll a queue, which is made to wait for the watcher, so that the time before the first deployment is no silence.
   */
  #addWatcherSilent(watcher: Construct, { queue, function: consumer }: ControllerResources): void {
    const schedules = watcher.node.children.filter((child) => child instanceof Rule);
    for (const each of consumer.node.children)
      if (each instanceof EventSourceMapping) each.node.addDependency(...schedules);
    const period = Duration.minutes(1);
    const usingMetrics = {
      reports: alarmed(this.#prefix, watcherMetrics.clustersWatched, period).with({ statistic: "SampleCount" }),
      polls: queue.metricNumberOfEmptyReceives({ period }),
    };
    const expression = "IF(FILL(reports, 0) > 0, 0, FILL(polls, REPEAT))";
    const description = `No watcher has reported for five minutes. Only sweeps notice changes. ${runbook("WatcherSilent")}`;
    this.#add("WatcherSilent", description, {
      metric: new cloudwatch.MathExpression({ expression, usingMetrics, period, label: "Polls without a report" }),
      threshold: 0,
      evaluationPeriods: 5,
    });
  }

  #add(name: string, description: string, props: AlarmProps): void {
    const alarmName = `${this.#prefix}-${name}`;
    const alarm = new cloudwatch.Alarm(this, name, {
      alarmName,
      alarmDescription: description,
      evaluationPeriods: 1,
      comparisonOperator: cloudwatch.ComparisonOperator.GREATER_THAN_THRESHOLD,
      treatMissingData: cloudwatch.TreatMissingData.NOT_BREACHING,
      ...props,
    });
    alarm.addAlarmAction(new SnsAction(this.topic));
    alarm.addOkAction(new SnsAction(this.topic));
    this.all.push(cloudwatch.Alarm.fromAlarmName(alarm, "ByName", alarmName));
  }
}

/**
 * A topic's default policy lets CloudWatch in, and any policy of its own replaces that. A topic without one is left
 * so, since giving it one would shut out whoever else relies on the default.
 */
function admitAlarms(scope: Construct, topic: ITopic): void {
  const { account } = Stack.of(scope);
  Aspects.of(topic).add({
    visit(node) {
      if (!(node instanceof TopicPolicy)) return;
      node.document.addStatements(
        new PolicyStatement({
          principals: [new ServicePrincipal("cloudwatch.amazonaws.com")],
          actions: ["sns:Publish"],
          resources: [topic.topicArn],
          conditions: { StringEquals: { "aws:SourceAccount": account } },
        }),
      );
    },
  });
}
