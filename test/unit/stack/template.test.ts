import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { App, Stack, Validations } from "aws-cdk-lib";
import { Queue } from "aws-cdk-lib/aws-sqs";
import { AwsSolutionsChecks } from "cdk-nag";
import { afterAll, beforeAll, expect, test } from "vitest";
import { deployedControllers } from "../../../infra/controllers/registry.ts";
import { OutboardRemote, OutboardStack } from "../../../infra/index.ts";
import { packagePath } from "../../../infra/root.ts";
import { resourceNames } from "../../../shared/names.ts";
import { fleetOf } from "../../support/fleet.ts";
import { DECLARED, gapsIn } from "../../support/metric-coverage.ts";
import { signature } from "../../support/samples.ts";

const dir = mkdtempSync(join(tmpdir(), "outboard-synth-"));
afterAll(() => rmSync(dir, { recursive: true }));

function synth(build, { checked = false } = {}) {
  const { context } = JSON.parse(readFileSync(packagePath("cdk.json"), "utf8"));
  const app = new App({ outdir: mkdtempSync(join(dir, "out-")), context, builtinCloudFormationValidation: checked });
  if (checked) Validations.of(app).addPlugins(new AwsSolutionsChecks(app));
  build(app);
  const assembly = app.synth();
  const report = checked ? JSON.parse(readFileSync(join(assembly.directory, "validation-report.json"), "utf8")) : {};
  const violations = report.pluginReports?.flatMap((plugin) => plugin.violations) ?? [];
  return {
    violations,
    templates: Object.fromEntries(assembly.stacks.map((stack) => [stack.stackName, stack.template])),
  };
}

const ofType = (template, type) => Object.values(template.Resources).filter(({ Type }) => Type === `AWS::${type}`);
const propertiesOf = (template, type) => ofType(template, type).map(({ Properties }) => Properties);
const statementsOf = (template) =>
  propertiesOf(template, "IAM::Policy").flatMap(({ PolicyDocument }) => PolicyDocument.Statement);

const config = fleetOf(50);
const CONTROLLERS = deployedControllers(config).map(({ controller }) => controller);
let [violations, large, remote] = [];
beforeAll(() => {
  const home = { account: "111111111111", region: "us-east-1" };
  const build = (app) => {
    new OutboardStack(app, { config });
    const beside = new Stack(app, "remote", { env: { account: "100000000002", region: "eu-west-1" } });
    new OutboardRemote(beside, "Outboard", { config, home, clusters: [config.clusters[2].name] });
  };
  const result = synth(build, { checked: true });
  [violations, large, remote] = [result.violations, result.templates.outboard, result.templates.remote];
});

test("the templates pass CloudFormation's validation and cdk-nag, which can fail", () => {
  expect(violations).toEqual([]);
  const app = new App({ outdir: join(dir, "bad") });
  new Queue(new Stack(app, "bad"), "Open");
  expect(new AwsSolutionsChecks(app).validateScope(app).success).toBe(false);
});

test("one alarm covers every rule that forwards events", () => {
  const [{ Metrics }] = propertiesOf(remote, "CloudWatch::Alarm");
  const watched = Metrics.flatMap(({ MetricStat }) => MetricStat?.Metric.Dimensions[0].Value.Ref ?? []);
  const rules = Object.keys(remote.Resources).filter((id) => remote.Resources[id].Type === "AWS::Events::Rule");
  expect([watched.sort(), watched.length]).toEqual([
    rules.sort(),
    CONTROLLERS.flatMap(({ awsEvents = {} }) => Object.keys(awsEvents)).length,
  ]);
});

test("each job is an arm64 function with a role and a log group of its own, and no role has a wildcard action", () => {
  const functions = propertiesOf(large, "Lambda::Function");
  expect(functions).toHaveLength(CONTROLLERS.length + 2);
  for (const each of functions)
    expect(each).toMatchObject({ Runtime: "nodejs24.x", Architectures: ["arm64"], VpcConfig: {} });
  for (const field of ["Role", "LoggingConfig"]) {
    expect(new Set(functions.map((each) => JSON.stringify(each[field]))).size).toBe(functions.length);
  }
  const actions = [large, remote].flatMap(statementsOf).flatMap(({ Action }) => Action);
  expect(actions.filter((action) => !/^\w+:\w+$/.test(action))).toEqual([]);
  expect(
    [large, remote].flatMap((each) => propertiesOf(each, "IAM::Role")).filter((role) => role.ManagedPolicyArns),
  ).toEqual([]);
});

test("reconcilers may requeue past Lambda's loop limit, wait for no batch, and outlast their messages' visibility", () => {
  const mappings = propertiesOf(large, "Lambda::EventSourceMapping");
  expect(mappings).toHaveLength(CONTROLLERS.length);
  for (const { FunctionName, EventSourceArn, ...mapping } of mappings) {
    const { Timeout, RecursiveLoop } = large.Resources[FunctionName.Ref].Properties;
    const queue = large.Resources[EventSourceArn["Fn::GetAtt"][0]].Properties;
    const { redeliverySeconds = 6 * Timeout } = CONTROLLERS.find(
      ({ name }) => queue.QueueName === resourceNames("outboard").queue(name),
    );
    expect([RecursiveLoop, queue.VisibilityTimeout, queue.RedrivePolicy.maxReceiveCount]).toEqual([
      "Allow",
      redeliverySeconds,
      5,
    ]);
    expect([mapping.MaximumBatchingWindowInSeconds, mapping.FunctionResponseTypes]).toEqual([
      undefined,
      ["ReportBatchItemFailures"],
    ]);
  }
});

test("a VPC without NAT gets an endpoint for each service that a function may call", () => {
  const endpoints = propertiesOf(large, "EC2::VPCEndpoint").map(
    ({ ServiceName }) => /\.(\w+)"/.exec(JSON.stringify(ServiceName).split("Region")[1])[1],
  );
  const services = statementsOf(large)
    .flatMap(({ Action }) => Action)
    .map((action) => action.split(":")[0]);
  expect(new Set(endpoints)).toEqual(new Set(services.filter((service) => service !== "logs")));
});

test("the remote side grants every EC2 call that the functions make at home, and forwards every event they want", () => {
  const ec2 = (template) =>
    new Set(
      statementsOf(template)
        .flatMap(({ Action }) => Action)
        .filter((action) => /^ec2:(?!.*(NetworkInterface|PrivateIp|Subnets))/.test(action)),
    );
  expect(ec2(remote)).toEqual(ec2(large));
  expect(propertiesOf(remote, "IAM::Role")).toContainEqual(expect.objectContaining({ RoleName: "outboard-remote-2" }));
  const patterns = (rules) => new Set(rules.map(({ EventPattern }) => JSON.stringify(EventPattern)));
  const atHome = propertiesOf(large, "Events::Rule").filter(
    (rule) => rule.EventBusName && rule.EventPattern.source[0] !== "outboard",
  );
  expect(patterns(propertiesOf(remote, "Events::Rule"))).toEqual(patterns(atHome));
  expect(atHome.length).toBeGreaterThan(2);
});

test("stateful resources keep their logical ids across releases, and adding clusters changes none", async () => {
  const stateful = (template) =>
    Object.entries(template.Resources).filter(([, { Type }]) =>
      /Table|SQS::Queue$|EventBus$|SNS::Topic$|LogGroup/.test(Type),
    );
  const small = synth((app) => new OutboardStack(app, { config: fleetOf(2) })).templates.outboard;
  for (const [id, resource] of stateful(small)) expect(large.Resources[id]).toEqual(resource);
  expect(ofType(small, "DynamoDB::Table")).toMatchObject([{ UpdateReplacePolicy: "Retain", DeletionPolicy: "Retain" }]);
  const ids = stateful(small).map(([id]) => `${id}\n`);
  await expect(ids.sort().join("")).toMatchFileSnapshot("./logical-ids.txt");
});

test("every alarm notifies the topic, and the runbook leads to its entry", () => {
  const runbook = readFileSync(packagePath("docs/reference/runbook.md"), "utf8");
  for (const { AlarmName, AlarmActions } of propertiesOf(large, "CloudWatch::Alarm")) {
    const name = AlarmName.replace(/^outboard-|-\d+$/g, "");
    const [, page] = new RegExp(`\\[${name}\\]\\((\\S*)#${name.toLowerCase()}\\)`).exec(runbook) ?? [];
    expect(AlarmActions).toHaveLength(1);
    expect(page, name).toBeDefined();
    expect(readFileSync(packagePath("docs/reference", page || "runbook.md"), "utf8")).toContain(`\n### ${name}\n`);
  }
});

test("the dashboard and the alarms ask for exactly the metrics that a full run must see emitted", () => {
  const [{ DashboardBody }] = propertiesOf(large, "CloudWatch::Dashboard");
  const { widgets } = JSON.parse(
    DashboardBody["Fn::Join"][1].map((part) => (typeof part === "string" ? part : "x")).join(""),
  );
  const alarms = propertiesOf(large, "CloudWatch::Alarm").flatMap(
    (alarm) => alarm.Metrics ?? [{ MetricStat: { Metric: alarm } }],
  );
  const asked = [
    ...widgets
      .flatMap(({ properties }) => properties.metrics ?? [])
      .map(([first, name, ...rest]) => {
        const [, schema, searched] =
          /SEARCH\('\{(.*)\} MetricName="(\w+)" service="outboard"/.exec(first.expression) ?? [];
        const [namespace, ...dimensions] = schema?.split(",") ?? [
          first,
          ...rest.filter((key, i) => i % 2 === 0 && key.length),
        ];
        return signature(namespace, searched ?? name, dimensions);
      }),
    ...alarms.map(({ Expression, MetricStat: { Metric = {} } = {} }) => {
      const [, name, schema] =
        /MAX\("(\w+)"\) FROM SCHEMA\((.*?)\) WHERE "service" = 'outboard'/.exec(Expression) ?? [];
      const [namespace, ...dimensions] = schema
        ? JSON.parse(`[${schema}]`)
        : [Metric.Namespace, ...(Metric.Dimensions ?? []).map(({ Name }) => Name)];
      return signature(namespace, name ?? Metric.MetricName, dimensions);
    }),
  ];
  expect(new Set(asked.filter((each) => !/^(AWS\/|undefined)/.test(each)))).toEqual(DECLARED);
  expect(gapsIn([...DECLARED].slice(1).map((each) => [each, 1])).join()).toMatch(
    /saw the metric .*RangeNearlyFull cross/,
  );
});
