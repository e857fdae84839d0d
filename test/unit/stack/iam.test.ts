// What the example company's roles and resource policies allow, and above all what they must not.
import { beforeAll, describe, expect, test } from "vitest";
import { Production } from "../../../examples/company/production.ts";
import { OutboardStack, parseConfig } from "../../../infra/index.ts";
import { packagePath } from "../../../infra/root.ts";
import { disputedCalls, isAllowed, simulate } from "../../support/iam.ts";
import { deployedAs, synth } from "../../support/synth.ts";

const HOME = { account: "111111111111", region: "eu-west-1" };
const SHOP = { account: "222222222222", region: "eu-west-1" };
const arn = (service, resource, { account, region } = HOME) => `arn:aws:${service}:${region}:${account}:${resource}`;
const [TABLE, BUS] = [arn("dynamodb", "table/outboard"), arn("events", "event-bus/outboard")];
const REMOTE_ROLE = "arn:aws:iam::222222222222:role/outboard";
const parameter = (path) => arn("ssm", `parameter/outboard/outboard/${path}`);
const partition = (...keys) => ({ "dynamodb:LeadingKeys": keys });
const changing = (attribute, value) => ({ "ec2:Attribute": attribute, [`ec2:Attribute/${attribute}`]: value });

let [security, platform, shop, plain, key] = [];

beforeAll(() => {
  const { templates } = synth((app) => new Production(app, "Production"));
  security = deployedAs(templates["Production-Security"], HOME);
  platform = deployedAs(templates["Production-Platform"], HOME, security.exports);
  shop = deployedAs(templates["Production-shop"], SHOP);
  [key] = security.all("KMS::Key");

  // One account, a webhook, and a controller of the operator's own that asks for all of ssm and secretsmanager.
  const cluster = { name: "shop", events: "both", routes: { routeTableIds: "rtb-11111111" }, widgets: { url: "" } };
  const vpc = { id: "vpc-12345678", subnetIds: "subnet-12345678" };
  const controllers = [packagePath("test/fixtures/controllers/widgets.ts")];
  const config = parseConfig({ controllers, vpc, clusters: [cluster] }, "outboard.yaml");
  plain = deployedAs(synth((app) => new OutboardStack(app, { config })).templates.outboard, HOME);
});

/** A call by a function's code, or with `byLambda` by Lambda under the function's role. */
function from(stack, name, { byLambda = false } = {}) {
  const deployed = stack.all("Lambda::Function").find(({ FunctionName }) => FunctionName === `outboard-${name}`);
  const { arn: principal, statements, Tags } = stack.role(deployed.Role);
  const context = {
    ...Object.fromEntries(Tags.map(({ Key, Value }) => [`aws:PrincipalTag/${Key}`, Value])),
    ...(!byLambda && { "lambda:SourceFunctionArn": deployed.arn }),
  };
  return (action, resource, more = {}, resourceStatements = undefined) =>
    simulate({ principal, statements, action, resource, context: { ...context, ...more }, resourceStatements });
}

const [YES, NO, NEVER] = ["Allowed", "ImplicitlyDenied", "ExplicitlyDenied"];

describe("a function", () => {
  test.each([
    ["pod-cidrs", "dynamodb:PutItem", TABLE, partition("ipam#production"), YES],
    ["pod-cidrs", "dynamodb:PutItem", TABLE, partition("control"), NO],
    ["pod-cidrs", "dynamodb:BatchGetItem", TABLE, partition("ipam#production", "state#balancer#tools"), NO],
    ["pod-cidrs", "dynamodb:Scan", TABLE, {}, NO],
    ["routes", "dynamodb:Query", TABLE, partition("ipam#production"), YES],
    ["routes", "dynamodb:PutItem", TABLE, partition("ipam#production"), NO],
    ["watcher", "dynamodb:GetItem", TABLE, partition("ipam#production"), NO],
    ["watcher", "events:PutEvents", BUS, { "events:source": ["outboard"] }, YES],
    ["watcher", "events:PutEvents", BUS, { "events:source": ["com.example"] }, NO],
    ["balancer", "events:PutEvents", BUS, { "events:source": ["outboard"] }, NO],
    ["balancer", "sqs:SendMessage", arn("sqs", "outboard-balancer"), {}, YES],
    ["balancer", "sqs:SendMessage", arn("sqs", "outboard-cloud-nodes"), {}, NO],
    ["balancer", "ssm:GetParameters", parameter("identities/balancer/tools"), {}, YES],
    ["balancer", "ssm:GetParameters", parameter("identities/cloud-nodes/shop"), {}, NO],
    ["balancer", "ssm:PutParameter", parameter("clusters/shop"), {}, NO],
    ["balancer", "ssm:PutParameter", parameter("identities/balancer/tools"), {}, YES],
    ["balancer", "ssm:PutParameter", parameter("identities/cloud-nodes/shop"), {}, NO],
  ])("%s: %s on %s with %j is %s", async (name, action, resource, context, verdict) => {
    expect(await from(platform, name)(action, resource, context)).toBe(verdict);
  });

  test("the webhook can read no credential", async () => {
    const webhook = from(plain, "webhook");
    expect(await webhook("ssm:GetParameters", parameter("clusters/shop"))).toBe(NO);
  });

  test.each([
    ["ssm:GetParameters", parameter("identities/widgets/shop"), YES],
    ["ssm:GetParameter", arn("ssm", "parameter/shop/database"), YES],
    ["secretsmanager:GetSecretValue", arn("secretsmanager", "secret:shop/database-AbCdEf"), YES],
    ["ssm:GetParameters", parameter("identities/routes/shop"), NEVER],
    ["ssm:GetParameterHistory", parameter("identities/watcher/shop"), NEVER],
    ["ssm:GetParametersByPath", arn("ssm", "parameter/outboard"), NEVER],
    ["ssm:GetParametersByPath", parameter("identities"), NEVER],
    ["ssm:PutParameter", parameter("clusters/shop"), NEVER],
    ["ssm:PutParameter", parameter("members/shop"), NEVER],
    ["ssm:PutParameter", parameter("identities/routes/shop"), NEVER],
    ["ssm:PutParameter", parameter("identities/widgets/shop"), YES],
    ["ssm:DeleteParameters", parameter("identities/widgets/shop"), NEVER],
  ])("of the operator's own, with all of ssm and secretsmanager: %s on %s is %s", async (action, resource, verdict) => {
    expect(await from(plain, "widgets")(action, resource)).toBe(verdict);
  });

  test("only Lambda itself may manage network interfaces, and a declared right to list them stays", async () => {
    const eni = arn("ec2", "network-interface/eni-12345678");
    for (const action of ["ec2:DeleteNetworkInterface", "ec2:CreateNetworkInterface", "ec2:AssignPrivateIpAddresses"]) {
      expect(await from(plain, "widgets", { byLambda: true })(action, eni)).toBe(YES);
      expect(await from(plain, "widgets")(action, eni)).toBe(NO);
    }
    expect(await from(plain, "routes")("ec2:DescribeNetworkInterfaces", "*")).toBe(YES);
  });

  test("routes may change its own tables, and of an instance or an interface only the check", async () => {
    const routes = from(plain, "routes");
    const [instance, eni] = [arn("ec2", "instance/i-12345678"), arn("ec2", "network-interface/eni-12345678")];
    expect([
      await routes("ec2:CreateRoute", arn("ec2", "route-table/rtb-11111111")),
      await routes("ec2:ModifyInstanceAttribute", instance, { "ec2:Attribute/SourceDestCheck": "false" }),
      await routes("ec2:ModifyInstanceAttribute", instance, { "ec2:Attribute": "SourceDestCheck" }),
      await routes("ec2:ModifyNetworkInterfaceAttribute", eni, changing("sourceDestCheck", "true")),
    ]).toEqual([YES, YES, YES, YES]);
    expect([
      await routes("ec2:CreateRoute", arn("ec2", "route-table/rtb-22222222")),
      await routes("ec2:ModifyInstanceAttribute", instance, changing("userData", "IyEvYmluL3No")),
      await routes("ec2:ModifyInstanceAttribute", instance, changing("disableApiTermination", "false")),
      // A change of security groups carries neither key.
      await routes("ec2:ModifyNetworkInterfaceAttribute", eni),
    ]).toEqual([NO, NO, NO, NO]);
  });
});

describe("a role in another account", () => {
  const trust = () => shop.role(REMOTE_ROLE).AssumeRolePolicyDocument.Statement;
  const assuming = (name, session) =>
    from(platform, name)("sts:AssumeRole", REMOTE_ROLE, { "sts:RoleSessionName": session }, trust());

  test("is assumed by the functions that need it, each under its own session name", async () => {
    expect([
      await assuming("routes", "outboard-routes"),
      await assuming("cloud-nodes", "outboard-cloud-nodes"),
    ]).toEqual([YES, YES]);
    expect([
      await assuming("cloud-nodes", "outboard-routes"),
      await assuming("cloud-nodes", "outboard"),
      await assuming("balancer", "outboard-balancer"),
    ]).toEqual([NO, NO, NO]);
  });

  test.each([
    ["111111111111", "outboard", true],
    ["111111111111", undefined, false],
    ["111111111111", "staging", false],
    ["333333333333", "outboard", false],
  ])("trusts an administrator of %s with the tag %s: %s", async (account, tag, trusted) => {
    const admin = {
      principal: `arn:aws:iam::${account}:role/admin`,
      statements: [{ Effect: "Allow", Action: "*", Resource: "*" }],
    };
    const context = tag ? { "aws:PrincipalTag/outboard.dev/deployment": tag } : {};
    const request = { ...admin, action: "sts:AssumeRole", resource: REMOTE_ROLE, resourceStatements: trust(), context };
    expect(await isAllowed(request)).toBe(trusted);
  });

  test.each([
    ["outboard-routes", "ec2:DeleteRoute", "route-table/rtb-11111111", {}, YES],
    [
      "outboard-routes",
      "ec2:ModifyInstanceAttribute",
      "instance/i-12345678",
      changing("sourceDestCheck", "false"),
      YES,
    ],
    ["outboard-routes", "ec2:ModifyInstanceAttribute", "instance/i-12345678", changing("userData", "x"), NO],
    ["outboard-routes", "ec2:TerminateInstances", "instance/i-12345678", {}, NO],
    ["outboard-cloud-nodes", "ec2:DeleteRoute", "route-table/rtb-11111111", {}, NO],
  ])("gives the session %s %s on %s with %j: %s", async (session, action, resource, more, verdict) => {
    const context = { "aws:userid": `AROAEXAMPLE:${session}`, ...more };
    const { statements } = shop.role(REMOTE_ROLE);
    expect(
      await simulate({ principal: REMOTE_ROLE, statements, action, resource: arn("ec2", resource, SHOP), context }),
    ).toBe(verdict);
  });

  test("may forward AWS's events to the bus, but no hint, and a stranger nothing", async () => {
    const { arn: principal, statements } = shop.role(shop.all("Events::Rule")[0].Targets[0].RoleArn);
    const resourceStatements = platform.all("Events::EventBusPolicy").map(({ Statement }) => Statement);
    const put = (principal, source) =>
      simulate({
        principal,
        statements,
        action: "events:PutEvents",
        resource: BUS,
        resourceStatements,
        context: { "events:source": [source] },
      });
    expect([
      await put(principal, "aws.ec2"),
      await put(principal, "outboard"),
      await put(principal.replace(SHOP.account, "444444444444"), "aws.ec2"),
    ]).toEqual([YES, NO, NO]);
  });
});

describe("the company's key and topic", () => {
  const byService = (service, action, resource, resourceStatements, context) =>
    simulate({
      principal: `${service}.amazonaws.com`,
      action,
      resource,
      resourceStatements,
      context: { "aws:SecureTransport": "true", ...context },
    });
  const [OURS, THEIRS] = [{ "aws:SourceAccount": HOME.account }, { "aws:SourceAccount": "444444444444" }];
  const logGroup = (where) => ({ "kms:EncryptionContext:aws:logs:arn": arn("logs", "log-group:any", where) });
  const bus = (value) => ({ "kms:EncryptionContext:aws:events:event-bus:arn": value });

  test.each([
    ["events", "kms:DescribeKey", {}, YES],
    ["events", "kms:GenerateDataKey", bus(BUS), YES],
    ["events", "kms:GenerateDataKey", OURS, YES],
    ["events", "kms:Decrypt", { ...THEIRS, ...bus(arn("events", "event-bus/outboard", SHOP)) }, NO],
    ["logs.eu-west-1", "kms:Encrypt", logGroup(HOME), YES],
    ["logs.eu-west-1", "kms:Decrypt", logGroup(SHOP), NO],
    ["cloudwatch", "kms:GenerateDataKey", OURS, YES],
    ["cloudwatch", "kms:GenerateDataKey", THEIRS, NO],
  ])("%s: %s with %j is %s", async (service, action, context, verdict) => {
    expect(await byService(service, action, key.arn, key.KeyPolicy.Statement, context)).toBe(verdict);
  });

  test("a function uses the key only through the services that it calls", async () => {
    const use = (name, action, via) =>
      from(platform, name)(
        action,
        key.arn,
        via ? { "kms:ViaService": `${via}.eu-west-1.amazonaws.com` } : {},
        key.KeyPolicy.Statement,
      );
    for (const via of ["dynamodb", "ssm", "sqs"]) expect(await use("balancer", "kms:Decrypt", via)).toBe(YES);
    expect(await use("balancer", "kms:GenerateDataKey", "sqs")).toBe(YES);
    expect([
      await use("balancer", "kms:Decrypt"),
      await use("balancer", "kms:Decrypt", "s3"),
      await use("watcher", "kms:Decrypt", "sqs"),
    ]).toEqual([NO, NO, NO]);
  });

  test("our alarms reach the topic, and each rule only its own queue", async () => {
    const [{ PolicyDocument, Topics }] = security.all("SNS::TopicPolicy");
    const publish = (context) => byService("cloudwatch", "sns:Publish", Topics[0], PolicyDocument.Statement, context);
    expect([await publish(OURS), await publish(THEIRS)]).toEqual([YES, NO]);

    const queue = arn("sqs", "outboard-balancer");
    const policy = platform.all("SQS::QueuePolicy").find((each) => each.PolicyDocument.Statement[0].Resource === queue);
    for (const rule of platform.all("Events::Rule")) {
      const verdict = await byService("events", "sqs:SendMessage", queue, policy.PolicyDocument.Statement, {
        "aws:SourceArn": rule.arn,
      });
      expect(verdict, rule.id).toBe(rule.Targets[0].Arn === queue ? YES : NO);
    }
  });
});

test("a run fails if the local stack let a call through that the simulator denies", async () => {
  const spec = { name: "outboard-a" };
  const principal = {
    role: "arn:aws:iam::111111111111:role/a",
    policies: [[{ Effect: "Allow", Action: "sqs:SendMessage", Resource: "*" }]],
  };
  const verdicts = ["sqs:SendMessage", "sqs:PurgeQueue"].map((action) => [
    action,
    { caller: "a", principal, need: { action, resource: arn("sqs", "q") }, allowed: true },
  ]);
  const stack = {
    verdicts: { all: new Map(verdicts) },
    functions: new Map([["a", { spec }]]),
    template: { arn, all: () => [] },
  };
  expect(await disputedCalls({ stack, config: { name: "outboard" } })).toEqual([
    expect.stringMatching(/^a is denied .*PurgeQueue/),
  ]);
});
