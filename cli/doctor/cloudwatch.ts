// Has CloudWatch run the query of each alarm and widget. It stores a dashboard without parsing them.

import * as cloudwatch from "@aws-sdk/client-cloudwatch";
import { CloudWatchLogsClient, StartQueryCommand } from "@aws-sdk/client-cloudwatch-logs";
import { paginateListSubscriptionsByTopic, SNSClient } from "@aws-sdk/client-sns";
import pMap from "p-map";
import { errorName, withDeadlines } from "../../shared/aws/client.ts";
import { messageOf } from "../../shared/errors.ts";
import { plural } from "../../shared/text.ts";
import { regionOf } from "../aws-errors.ts";
import type { Target } from "../target.ts";
import type { Checkup } from "./checkup.ts";
import { logQueryOf, queriesOfAlarm, queriesOfWidget, type Widget } from "./queries.ts";

const AT_ONCE = { concurrency: 2 };
const LOOK_BACK_MS = 3600_000;
const OUR_MISTAKE = "this is a mistake in Outboard, or in the controller that declares it; report it with this message";
const DEPLOY = "deploy again; if it was deleted by hand, CloudFormation's drift detection shows what else was";

const clientFor = ({ aws }: Target) =>
  new cloudwatch.CloudWatchClient({ ...withDeadlines(aws, 30_000), maxAttempts: 6 });

export async function checkAlarms(target: Target, checkup: Checkup): Promise<void> {
  const { findings, verified } = checkup;
  const client = clientFor(target);
  const prefix = `${target.name}-`;
  const alarms: cloudwatch.MetricAlarm[] = [];
  for await (const { MetricAlarms = [] } of cloudwatch.paginateDescribeAlarms(
    { client },
    { AlarmNamePrefix: prefix },
  )) {
    // Another deployment's name may begin with this one's.
    alarms.push(
      ...MetricAlarms.filter(({ AlarmName = "" }) => /^[A-Z][A-Za-z0-9]*(-\d+)?$/.test(AlarmName.slice(prefix.length))),
    );
  }
  if (alarms.length === 0) findings.push({ check: "alarms", problem: "the deployment has no alarms", fix: DEPLOY });

  const check = async (alarm: cloudwatch.MetricAlarm) => {
    const { AlarmName, AlarmDescription = "", StateValue, StateReason } = alarm;
    const refusal = await refusalOf(client, queriesOfAlarm(alarm));
    if (refusal)
      findings.push({ check: "alarms", problem: `the query of ${AlarmName} fails: ${refusal}`, fix: OUR_MISTAKE });
    if (StateValue === "ALARM")
      findings.push({
        check: "alarms",
        problem: `${AlarmName} is firing: ${StateReason}`,
        fix: AlarmDescription || "see the alarm",
      });
    // A new alarm announces that it is OK, so even a healthy deployment has tried its topic.
    const history = { AlarmName, HistoryItemType: "Action", ScanBy: "TimestampDescending", MaxRecords: 1 } as const;
    const [last] = (await client.send(new cloudwatch.DescribeAlarmHistoryCommand(history))).AlarmHistoryItems ?? [];
    return { works: !refusal, undelivered: last?.HistorySummary?.startsWith("Failed") ? last : undefined };
  };
  const results = await pMap(alarms, check, AT_ONCE);
  const undelivered = results.flatMap((result) => result.undelivered ?? []);
  if (undelivered[0]) {
    findings.push({
      check: "alarms",
      problem: `the last notification of ${plural(undelivered.length, "alarm")} was not delivered: ${undelivered[0].HistorySummary}`,
      fix: "let cloudwatch.amazonaws.com publish to the topic and use its key; aws cloudwatch set-alarm-state tries again",
    });
  }
  for (const topic of new Set(alarms.flatMap(({ AlarmActions = [] }) => AlarmActions))) {
    if (topic.includes(":sns:"))
      await checkup.attempt("the alarms' subscribers", () => checkTopic(target, topic, checkup));
  }
  const working = results.filter(({ works }) => works).length;
  if (working > 0)
    verified.push({ check: "alarms", detail: `CloudWatch ran the queries of ${plural(working, "alarm")}` });
}

async function checkTopic({ aws }: Target, TopicArn: string, { findings }: Checkup): Promise<void> {
  const pages = paginateListSubscriptionsByTopic({ client: new SNSClient(withDeadlines(aws)) }, { TopicArn });
  const subscriptions = (await Array.fromAsync(pages)).flatMap(({ Subscriptions = [] }) => Subscriptions);
  // One that is not confirmed has a word in place of its ARN.
  if (subscriptions.some(({ SubscriptionArn }) => SubscriptionArn?.startsWith("arn:"))) return;
  findings.push({
    check: "alarms",
    problem: `nobody hears of alarms: the topic ${TopicArn} has no ${subscriptions.length > 0 ? "confirmed " : ""}subscriber`,
    fix:
      subscriptions.length > 0
        ? "open the link in the message that SNS has sent"
        : "add an address to alarms.subscribers, and deploy",
  });
}

export async function checkDashboard(target: Target, { findings, verified }: Checkup): Promise<void> {
  const [client, logs] = [
    clientFor(target),
    new CloudWatchLogsClient({ ...withDeadlines(target.aws, 30_000), maxAttempts: 6 }),
  ];
  const DashboardName = target.names.dashboard(await regionOf(target.aws));
  const dashboard = await client
    .send(new cloudwatch.GetDashboardCommand({ DashboardName }))
    .catch((error: unknown) => (/NotFound/.test(errorName(error)) ? undefined : Promise.reject(error)));
  if (!dashboard)
    return void findings.push({ check: "dashboard", problem: `${DashboardName} does not exist`, fix: DEPLOY });

  const { widgets = [] }: { widgets?: Widget[] } = JSON.parse(dashboard.DashboardBody ?? "{}");
  const check = async (widget: Widget) => {
    const refusal = await (widget.type === "log"
      ? refusalOfLogs(logs, widget)
      : refusalOf(client, queriesOfWidget(widget)));
    const problem = `the query of the widget "${widget.properties.title}" fails: ${refusal}`;
    if (refusal) findings.push({ check: "dashboard", problem, fix: OUR_MISTAKE });
    return !refusal;
  };
  const results = await pMap(
    widgets.filter(({ type }) => type === "log" || type === "metric"),
    check,
    AT_ONCE,
  );
  verified.push({
    check: "dashboard",
    detail: `CloudWatch ran the queries of ${plural(results.filter(Boolean).length, "widget")}`,
  });
}

function asRefusal(error: unknown): string {
  if (!/Validation|InvalidParameter|MalformedQuery|ResourceNotFound/.test(errorName(error))) throw error;
  return messageOf(error);
}

function refusalOf(client: cloudwatch.CloudWatchClient, MetricDataQueries: cloudwatch.MetricDataQuery[]) {
  const range = { StartTime: new Date(Date.now() - LOOK_BACK_MS), EndTime: new Date() };
  return client
    .send(new cloudwatch.GetMetricDataCommand({ MetricDataQueries, ...range }))
    .then(({ MetricDataResults = [], Messages = [] }) => {
      const failed = MetricDataResults.filter(
        ({ StatusCode }) => StatusCode === "Forbidden" || StatusCode === "InternalError",
      );
      const messages = [...Messages, ...MetricDataResults.flatMap((result) => result.Messages ?? [])];
      return [...failed.map(({ StatusCode }) => StatusCode), ...messages.map(({ Code, Value }) => Value ?? Code)].join(
        "; ",
      );
    }, asRefusal);
}

/** The query is parsed as it starts. Over one minute it scans next to nothing. */
function refusalOfLogs(client: CloudWatchLogsClient, widget: Widget) {
  const endTime = Math.floor(Date.now() / 1000);
  return client
    .send(new StartQueryCommand({ ...logQueryOf(widget), startTime: endTime - 60, endTime }))
    .then(() => "", asRefusal);
}
