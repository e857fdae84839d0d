// What the template and the bundles give away, and what a controller with sweeping grants still cannot do.
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { tableRules } from "../../../functions/routes/iam.ts";
import { OutboardStack, parseConfig } from "../../../infra/index.ts";
import { packagePath } from "../../../infra/root.ts";
import { policyOf } from "../../../shared/aws/policy.ts";
import { isAllowed, simulate } from "../../support/iam.ts";
import { deployedAs, synth } from "../../support/synth.ts";

const HOME = { account: "111111111111", region: "eu-west-1" };
const arn = (service, resource) => `arn:aws:${service}:${HOME.region}:${HOME.account}:${resource}`;
const [TABLE, BUS] = [arn("dynamodb", "table/outboard"), arn("events", "event-bus/outboard")];
const [YES, NO, NEVER] = ["Allowed", "ImplicitlyDenied", "ExplicitlyDenied"];
const partition = (...keys) => ({ "dynamodb:LeadingKeys": keys });
const sending = (type) => ({ "events:source": ["outboard"], "events:detail-type": [type] });

const controllers = ["careless.js", "widgets.ts"].map((file) => packagePath(`test/fixtures/controllers/${file}`));
const FILE = {
  controllers,
  alarms: { subscribers: ["ops@example.com", "https://pager.example.com/hook"] },
  clusters: [
    { name: "shop", events: "both", routes: {}, careless: { password: "careless-password" } },
    { name: "tools", widgets: { url: "https://example.com/widgets-token" } },
  ],
};
let [config, template, stack, dir] = [];

function build(file) {
  const parsed = parseConfig(file, "outboard.yaml");
  const [artifact] = synth((app) => new OutboardStack(app, { config: parsed })).stacks;
  const { template, templateFullPath } = artifact;
  return { config: parsed, template, stack: deployedAs(template, HOME), dir: dirname(templateFullPath) };
}

beforeAll(() => {
  ({ config, template, stack, dir } = build(FILE));
});

const functionOf = (name, { all } = stack) =>
  all("Lambda::Function").find((each) => each.FunctionName === `outboard-${name}`);

function from(name, action, resource, context = {}, resourceStatements = undefined) {
  const { arn: principal, statements } = stack.role(functionOf(name).Role);
  return simulate({ principal, statements, action, resource, context, resourceStatements });
}

test.each([
  ["careless-password", "outboard-careless"],
  ["widgets-token", "outboard-widgets"],
])("the setting %s is not in the template, and only %s has it", (value, owner) => {
  expect(JSON.stringify(template)).not.toContain(value);
  const holders = stack.all("Lambda::Function").filter(({ Code }) => {
    const files = globSync(join(dir, `asset.${Code.S3Key.replace(".zip", "")}`, "*"));
    return files.some((file) => readFileSync(file, "utf8").includes(value));
  });
  expect(holders.map(({ FunctionName }) => FunctionName)).toEqual([owner]);
});

describe("a controller with all of dynamodb, sqs, events and lambda", () => {
  const mapping = arn("lambda", "event-source-mapping:1");
  const feeding = (name) => ({ "lambda:FunctionArn": arn("lambda", `function:${name}`) });

  test.each([
    ["dynamodb:PutItem", arn("dynamodb", "table/orders"), partition("ipam#prod"), YES],
    ["dynamodb:PutItem", TABLE, partition("state#careless#shop"), YES],
    ["dynamodb:PutItem", TABLE, partition("ipam#prod"), NEVER],
    ["dynamodb:DeleteItem", TABLE, partition("control"), NEVER],
    ["dynamodb:UpdateItem", TABLE, partition("ipam#prod"), NEVER],
    ["dynamodb:BatchWriteItem", TABLE, partition("ipam#prod"), NEVER],
    ["dynamodb:PartiQLUpdate", TABLE, partition("ipam#prod"), NEVER],
    ["dynamodb:BatchGetItem", TABLE, partition("state#careless#shop", "state#widgets#tools"), NEVER],
    ["dynamodb:Scan", TABLE, {}, NEVER],
    ["dynamodb:UpdateTable", TABLE, {}, NEVER],
    ["dynamodb:ExportTableToPointInTime", TABLE, {}, NEVER],
    ["sqs:SendMessage", arn("sqs", "orders"), {}, YES],
    ["sqs:SendMessage", arn("sqs", "outboard-careless"), {}, YES],
    ["sqs:SendMessage", arn("sqs", "outboard-routes"), {}, NEVER],
    ["sqs:PurgeQueue", arn("sqs", "outboard-widgets"), {}, NEVER],
    ["sqs:ReceiveMessage", arn("sqs", "outboard-clusters-dead"), {}, NEVER],
    ["events:PutEvents", BUS, sending("Order Placed"), YES],
    ["events:PutEvents", BUS, sending("Hint"), NEVER],
    ["events:PutEvents", BUS, sending("Tick"), NEVER],
    ["events:DeleteEventBus", BUS, {}, NEVER],
    ["events:PutRule", arn("events", "rule/outboard/another"), {}, NEVER],
    ["events:DisableRule", arn("events", "rule/orders"), {}, YES],
    ["lambda:InvokeFunction", arn("lambda", "function:orders"), {}, YES],
    ["lambda:InvokeFunction", arn("lambda", "function:outboard-routes"), {}, NEVER],
    ["lambda:GetFunction", arn("lambda", "function:outboard-widgets"), {}, NEVER],
    ["lambda:UpdateEventSourceMapping", mapping, feeding("orders"), YES],
    ["lambda:UpdateEventSourceMapping", mapping, feeding("outboard-routes"), NEVER],
  ])("%s on %s with %j is %s", async (action, resource, context, verdict) => {
    expect(await from("careless", action, resource, context)).toBe(verdict);
  });

  test("can change none of our rules on the default bus", async () => {
    const rules = stack.all("Events::Rule").filter(({ EventBusName }) => !EventBusName);
    const verdicts = new Set();
    for (const { arn: rule, Tags = [] } of rules) {
      const tags = Object.fromEntries(Tags.map(({ Key, Value }) => [`aws:ResourceTag/${Key}`, Value]));
      for (const action of ["DisableRule", "PutTargets", "UntagResource"])
        verdicts.add(await from("careless", `events:${action}`, rule, tags));
    }
    expect([...verdicts]).toEqual([NEVER]);
  });
});

describe("routes, with tables that are found by their tag", () => {
  const table = arn("ec2", "route-table/rtb-11111111");
  const sessionRole = () => stack.role(functionOf("routes").Environment.Variables.OUTBOARD_SESSION_ROLE);

  test("changes no table under its own role, and only it may assume the role that can", async () => {
    expect(await from("routes", "ec2:DeleteRoute", table)).toBe(NO);
    const { arn: role, AssumeRolePolicyDocument } = sessionRole();
    const assumes = async (name) => {
      // Even with the right to assume any role.
      const statements = [{ Effect: "Allow", Action: "sts:*", Resource: "*" }];
      const request = { principal: functionOf(name).Role, statements, action: "sts:AssumeRole", resource: role };
      return isAllowed({ ...request, resourceStatements: AssumeRolePolicyDocument.Statement });
    };
    expect([await assumes("routes"), await assumes("careless")]).toEqual([true, false]);
  });

  test.each([
    [{ "aws:ResourceTag/kubernetes.io/cluster/shop": "shared" }, true],
    [{ "aws:ResourceTag/KubernetesCluster": "shop" }, true],
    [{ "aws:ResourceTag/kubernetes.io/cluster/shop-2": "owned" }, false],
    [{ "aws:ResourceTag/KubernetesCluster": "tools" }, false],
    [{}, false],
  ])("a cluster's session may delete a route in a table with %j: %s", async (context, expected) => {
    const { arn: principal, statements } = sessionRole();
    const request = { principal, action: "ec2:DeleteRoute", resource: table, context };
    const session = JSON.parse(JSON.stringify(policyOf(tableRules(config.clusters[0])).Statement));
    expect(await isAllowed({ ...request, statements })).toBe(true);
    expect(await isAllowed({ ...request, statements: session })).toBe(expected);
  });
});

test("the webhook is capped unless the file says none", () => {
  expect(functionOf("webhook").ReservedConcurrentExecutions).toBe(10);
  const open = build({ webhook: { reservedConcurrency: "none" }, clusters: [{ name: "a", events: "webhook" }] });
  expect(functionOf("webhook", open.stack)).not.toHaveProperty("ReservedConcurrentExecutions");
});

test("the table is protected, and neither a rollback nor a deletion of the stack tries to delete it", () => {
  expect(Object.values(template.Resources).filter(({ Type }) => Type === "AWS::DynamoDB::Table")).toMatchObject([
    {
      DeletionPolicy: "Retain",
      UpdateReplacePolicy: "Retain",
      Properties: {
        // An import finds it by this.
        TableName: "outboard",
        DeletionProtectionEnabled: true,
        PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true },
      },
    },
  ]);
});

test("the file's subscribers get the alarms", () => {
  const [{ arn: TopicArn }] = stack.all("SNS::Topic");
  expect(stack.all("SNS::Subscription")).toMatchObject([
    { TopicArn, Protocol: "email", Endpoint: "ops@example.com" },
    { TopicArn, Protocol: "https", Endpoint: "https://pager.example.com/hook" },
  ]);
  const plain = { clusters: [{ name: "a" }], alarms: { subscribers: "http://pager.example.com" } };
  expect(() => parseConfig(plain, "outboard.yaml")).toThrow(/alarms\.subscribers.*https:/);
});

test("cloudNodes is refused with eks", () => {
  const file = { clusters: [{ name: "a", eks: "prod", cloudNodes: {} }] };
  expect(() => parseConfig(file, "outboard.yaml")).toThrow(/cloudNodes.*AWS runs its own/);
});
