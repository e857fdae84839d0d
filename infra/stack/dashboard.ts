import { Duration, Stack } from "aws-cdk-lib";
import * as cloudwatch from "aws-cdk-lib/aws-cloudwatch";
import type { Construct } from "constructs";
import type { Config } from "../../shared/config/schema.ts";
import { resourceNames } from "../../shared/names.ts";
import { keysPanel, runtimePanels, watcherPanels } from "../../shared/telemetry/catalog.ts";
import type { Panel } from "../../shared/telemetry/metric.ts";
import type { ControllerResources } from "./controller.ts";
import type { OutboardFunction } from "./function.ts";
import { graphed, withDimensions } from "./metrics.ts";

const PANEL = { width: 8, height: 6 };
/** The dashboard's two input boxes replace these in the log queries. Each is a pattern that matches anything. */
const ANY = { cluster: "(?:.*|cluster)", object: "(?:.*|object)" };

export interface Parts {
  controllers: ControllerResources[];
  watcher: OutboardFunction | undefined;
  functions: OutboardFunction[];
  alarms: cloudwatch.IAlarm[];
}

/** One dashboard, since each is billed: an overview, then a section for each controller. */
export function addDashboard(scope: Construct, config: Config, { controllers, watcher, functions, alarms }: Parts) {
  const period = Duration.seconds(config.sweepInterval);
  const graph = (title: string, left: cloudwatch.IMetric[]) =>
    new cloudwatch.GraphWidget({ ...PANEL, title, left, leftYAxis: { min: 0 } });
  const panel = ({ title, series }: Panel) =>
    graph(
      title,
      series.map(([metric, statistic]) => graphed(config.name, metric, statistic, period)),
    );
  const perQueue = (title: string, of: (resources: ControllerResources) => cloudwatch.Metric) =>
    graph(
      title,
      controllers.map((each) => of(each).with({ label: each.controller.name })),
    );
  const panels = controllers.flatMap(({ controller }) => controller.panels ?? []);

  const dashboard = new cloudwatch.Dashboard(scope, "Dashboard", {
    dashboardName: resourceNames(config.name).dashboard(Stack.of(scope).region),
    defaultInterval: Duration.hours(3),
    variables: Object.entries(ANY).map(([id, pattern]) => inputBox(id, pattern)),
  });
  dashboard.addWidgets(
    heading(`${config.name}: is every cluster watched, is anything stuck, how full are the ranges?`),
  );
  dashboard.addWidgets(new cloudwatch.AlarmStatusWidget({ title: "Alarms", alarms, width: 24, height: 4 }));
  dashboard.addWidgets(
    ...(watcher ? watcherPanels : []).map(panel),
    ...panels.filter(({ overview }) => overview).map(panel),
    perQueue("Age of the oldest message (s)", ({ queue }) => queue.metricApproximateAgeOfOldestMessage()),
    perQueue("Dead letters", ({ deadLetters }) => deadLetters.metricApproximateNumberOfMessagesVisible()),
    graph(
      "Function errors and throttles",
      functions.flatMap(({ function: fn, node }) => [
        fn.metricErrors({ label: `${node.id} errors` }),
        fn.metricThrottles({ label: `${node.id} throttles` }),
      ]),
    ),
    ...runtimePanels.map(panel),
  );
  dashboard.addWidgets(logQuery("Warnings and errors", functions, 'level in ["WARN", "ERROR"]'));

  for (const { controller, lambda } of controllers) {
    const { name, title = name, panels: own } = controller;
    const ofKeys = keysPanel.series.map(([metric, statistic]) =>
      withDimensions(config.name, metric, statistic, period, { Controller: name }),
    );
    dashboard.addWidgets(heading(title));
    dashboard.addWidgets(
      ...(own?.filter(({ overview }) => !overview).map(panel) ?? [graph(keysPanel.title, ofKeys)]),
      graph("Invocation time (ms)", [lambda.function.metricDuration({ statistic: "p99" })]),
    );
    dashboard.addWidgets(logQuery(`${title}: log`, [lambda], "ispresent(level)"));
  }
  return dashboard;
}

function heading(text: string) {
  return new cloudwatch.TextWidget({ markdown: `## ${text}`, width: 24, height: 1 });
}

function inputBox(id: string, pattern: string) {
  return new cloudwatch.DashboardVariable({
    id,
    label: `Logs of ${id}`,
    type: cloudwatch.VariableType.PATTERN,
    inputType: cloudwatch.VariableInputType.INPUT,
    value: pattern.replace(/[()?.*|]/g, "\\$&"),
    defaultValue: cloudwatch.DefaultValue.value(".*"),
    visible: true,
  });
}

function logQuery(title: string, functions: OutboardFunction[], condition: string) {
  return new cloudwatch.LogQueryWidget({
    title,
    width: 24,
    height: 6,
    // A query takes 50 log groups at most.
    logGroupNames: functions.slice(0, 50).map(({ logs }) => logs.logGroupName),
    queryLines: [
      "fields @timestamp, level, controller, cluster, object, message, error",
      `filter ${condition}`,
      ...Object.entries(ANY).map(([field, pattern]) => `filter coalesce(${field}, "") like /^${pattern}$/`),
      "sort @timestamp desc",
      "limit 200",
    ],
  });
}
