import { Duration, Stack } from "aws-cdk-lib";
import * as cloudwatch from "aws-cdk-lib/aws-cloudwatch";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import { PolicyStatement, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Topic } from "aws-cdk-lib/aws-sns";
import { Construct } from "constructs";
import { chunks } from "../../shared/collections.ts";
import type { Config } from "../../shared/config/schema.ts";
import { runtimeAlarms, watcherMetrics } from "../../shared/telemetry/catalog.ts";
import type { Alarm } from "../../shared/telemetry/metric.ts";
import type { ControllerResources } from "./controller.ts";
import { alarmed } from "./metrics.ts";

const FIVE_MINUTES = Duration.minutes(5);
/** Longer than the longest requeue delay and than one redelivery, so that neither fires it. */
const STUCK_SECONDS = 20 * 60;

/** In one alarm's expression. */
export const MAX_METRICS = 10;

const runbook = (entry: string) => `See ${entry} in docs/reference/runbook.md of the outboard-k8s package.`;

type AlarmProps = Pick<cloudwatch.AlarmProps, "metric" | "threshold"> & Partial<cloudwatch.AlarmProps>;

export class Alarms extends Construct {
  readonly topic: Topic;
  /** By their literal names, which emulators can follow too. */
  readonly all: cloudwatch.IAlarm[] = [];
  readonly #prefix: string;

  constructor(scope: Construct, config: Config, controllers: ControllerResources[], hasWatcher: boolean) {
    super(scope, "Alarms");
    this.#prefix = config.name;
    this.topic = new Topic(this, "Topic", { topicName: `${config.name}-alarms`, enforceSSL: true });
    // A policy replaces the topic's default one, which is what let CloudWatch in.
    this.topic.addToResourcePolicy(
      new PolicyStatement({
        principals: [new ServicePrincipal("cloudwatch.amazonaws.com")],
        actions: ["sns:Publish"],
        resources: [this.topic.topicArn],
        conditions: { StringEquals: { "aws:SourceAccount": Stack.of(this).account } },
      }),
    );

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
    if (hasWatcher) {
      this.#add(
        "WatcherSilent",
        `No watcher has reported for five minutes. Only sweeps notice changes. ${runbook("WatcherSilent")}`,
        {
          metric: alarmed(config.name, watcherMetrics.clustersWatched, FIVE_MINUTES).with({ statistic: "SampleCount" }),
          threshold: 1,
          comparisonOperator: cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD,
          treatMissingData: cloudwatch.TreatMissingData.BREACHING,
        },
      );
    }
    const inRunbook = (alarm: Alarm) => ({ ...alarm, description: `${alarm.description} ${runbook(alarm.name)}` });
    const declared = [
      ...runtimeAlarms.map(inRunbook),
      ...controllers.flatMap(({ controller: { alarms = [] }, builtIn }) => (builtIn ? alarms.map(inRunbook) : alarms)),
    ];
    for (const { name, description, metric, threshold, periods = 1 } of declared) {
      this.#add(name, description, {
        metric: alarmed(config.name, metric, Duration.seconds(config.sweepInterval)),
        threshold,
        // Sweeps drift across period boundaries, so one empty period must not clear the alarm.
        evaluationPeriods: periods + 1,
        datapointsToAlarm: periods,
      });
    }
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
