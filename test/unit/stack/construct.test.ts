// The construct in an app that is not ours.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { CfnParameter, Fn, SecretValue, Stack } from "aws-cdk-lib";
import { Port, SecurityGroup, SubnetType, Vpc } from "aws-cdk-lib/aws-ec2";
import { Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { Alias, Key } from "aws-cdk-lib/aws-kms";
import { Topic } from "aws-cdk-lib/aws-sns";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Production } from "../../../examples/company/production.ts";
import { defineConfig, Outboard, OutboardRemote, parseConfig } from "../../../infra/index.ts";
import { settingsOf } from "../../../infra/stack/settings.ts";
import { deployedForm } from "../../../shared/config/drift.ts";
import { withValues } from "../../../shared/config/tokens.ts";
import { fleetOf } from "../../support/fleet.ts";
import { propertiesOf, synth } from "../../support/synth.ts";

const env = { account: "111111111111", region: "eu-west-1" };
const configOf = (cluster = {}, rest = {}) => parseConfig({ clusters: [{ name: "east", ...cluster }], ...rest }, "x");

/** `props` is given the stack, for the things that it refers to. */
function build(props, region = env.region) {
  let outboard;
  const result = synth((app) => {
    const stack = new Stack(app, "app", { env: { ...env, region } });
    outboard = new Outboard(stack, "Outboard", { config: configOf(), ...props(stack) });
  });
  return { ...result, outboard, template: result.templates.app };
}

function assetOf({ stacks }, { Code }) {
  const { directory } = stacks[0].assembly;
  const dir = join(directory.replace(/\/assembly-[^/]*$/, ""), `asset.${Code.S3Key.replace(".zip", "")}`);
  return readdirSync(dir).map((name) => join(dir, name));
}

const endpointsIn = (template) =>
  propertiesOf(template, "EC2::VPCEndpoint").map(({ ServiceName }) =>
    ServiceName.replace("com.amazonaws.eu-west-1.", ""),
  );

describe("the example company", () => {
  let [company, outboard, template] = [];
  beforeAll(() => {
    company = synth((app) => ({ outboard } = new Production(app, "Production")));
    template = company.templates["Production-Platform"];
  });

  test("has everything that holds data under its key, and its alarms on its topic", () => {
    const keyed = {
      "DynamoDB::Table": (each) => each.SSESpecification.KMSMasterKeyId,
      "Events::EventBus": (each) => each.KmsKeyIdentifier,
      "SQS::Queue": (each) => each.SqsManagedSseEnabled ?? each.KmsMasterKeyId,
      "Logs::LogGroup": (each) => each.KmsKeyId,
      "Lambda::Function": (each) => each.KmsKeyArn,
    };
    const distinct = (values) => [...new Set(values.map((each) => JSON.stringify(each)))];
    const keys = Object.entries(keyed).flatMap(([type, keyOf]) => propertiesOf(template, type).map(keyOf));
    expect(distinct(keys)).toEqual([expect.stringMatching(/ImportValue.*Key/)]);
    expect(distinct(propertiesOf(template, "CloudWatch::Alarm").map((each) => each.AlarmActions))).toEqual([
      expect.stringContaining("OnCall"),
    ]);
    expect(distinct(propertiesOf(template, "Logs::LogGroup").map((each) => each.RetentionInDays))).toEqual(["365"]);
    expect(propertiesOf(template, "SNS::Topic")).toEqual([]);
  });

  test("has its functions in its subnets, let in by its API servers, with only the endpoints that it lists", () => {
    for (const { VpcConfig } of propertiesOf(template, "Lambda::Function")) expect(VpcConfig.SubnetIds).toHaveLength(2);
    expect(propertiesOf(template, "EC2::SecurityGroupIngress")).toContainEqual(
      expect.objectContaining({
        GroupId: "sg-0123456789abcdef0",
        FromPort: 443,
        SourceSecurityGroupId: { "Fn::GetAtt": [expect.stringContaining("VpcFunctions"), "GroupId"] },
      }),
    );
    expect(endpointsIn(template)).toEqual(["dynamodb", "sqs"]);
    expect(company.notes).toContainEqual(expect.stringMatching(/^info: The VPC needs its own way to .*ssm.*ec2/));
    expect(company.notes.filter((note) => !note.startsWith("info"))).toEqual([]);
    expect(Object.keys(outboard.functions)).toEqual(expect.arrayContaining(["watcher", "clusters", "podCidrs"]));
  });

  test("has no token as text in any asset, and each function gets the value", () => {
    for (const each of propertiesOf(template, "Lambda::Function")) {
      const files = assetOf(company, each).filter((file) => file.endsWith(".json"));
      expect(files.filter((file) => readFileSync(file, "utf8").includes("Token["))).toEqual([]);
      const { OUTBOARD_VALUE_0 } = each.Environment.Variables;
      expect(template.Parameters[OUTBOARD_VALUE_0.Ref].Default).toBe("/clusters/tools/name");
      const text = readFileSync(
        files.find((file) => file.endsWith("config.json")),
        "utf8",
      );
      expect(JSON.parse(withValues(text, { OUTBOARD_VALUE_0: 'a"$&' })).clusters[0].eks).toBe('a"$&');
    }
  });
});

test("an asset's modes and hash depend neither on the umask nor on the numbers of its tokens", () => {
  const before = process.umask(0o077);
  onTestFinished(() => void process.umask(before));
  const [first, second] = [1, 2].map(() =>
    build((stack) => ({ config: configOf({ eks: new CfnParameter(stack, "Name").valueAsString }) })),
  );
  const [deployed] = propertiesOf(first.template, "Lambda::Function");
  expect(new Set(assetOf(first, deployed).map((file) => statSync(file).mode & 0o777))).toEqual(new Set([0o644]));
  expect(second.template).toEqual(first.template);
});

test("a VPC in another stack may admit the functions without a cycle, and gets one interface in each zone", () => {
  const { templates } = synth((app) => {
    const network = new Stack(app, "network", { env });
    const subnetConfiguration = ["a", "b"].map((name) => ({ name, subnetType: SubnetType.PRIVATE_ISOLATED }));
    const vpc = new Vpc(network, "Vpc", { availabilityZones: ["eu-west-1a", "eu-west-1b"], subnetConfiguration });
    const props = { config: configOf(), vpc, vpcEndpoints: true };
    new Outboard(new Stack(app, "app", { env }), "Outboard", props).connections.allowTo(
      new SecurityGroup(network, "Api", { vpc }),
      Port.tcp(443),
    );
  });
  expect(propertiesOf(templates.app, "Lambda::Function")[0].VpcConfig.SubnetIds).toHaveLength(4);
  expect(endpointsIn(templates.app).sort()).toEqual(["dynamodb", "sqs", "ssm"]);
  expect(propertiesOf(templates.app, "EC2::VPCEndpoint").flatMap(({ SubnetIds }) => SubnetIds?.length ?? [])).toEqual([
    2, 2,
  ]);
});

test("endpoints follow the calls that controllers declare, also those under another account's role", () => {
  const vpc = { id: "vpc-12345678", subnetIds: "subnet-12345678", routeTableIds: "rtb-12345678" };
  const cluster = { roleArn: "arn:aws:iam::222222222222:role/outboard", scaler: {} };
  const controllers = [join(import.meta.dirname, "../../fixtures/controllers/scaler.js")];
  const all = build(() => ({ config: configOf(cluster, { controllers, vpc: { ...vpc, endpoints: true } }) }));
  expect(endpointsIn(all.template)).toEqual(expect.arrayContaining(["autoscaling", "monitoring", "sts"]));
  expect(endpointsIn(all.template)).not.toContain("ec2");
  expect(all.notes).toContainEqual(expect.stringContaining("its own way to iam"));

  const some = build(() => ({ config: configOf({}, { vpc: { ...vpc, endpoints: "sqs, eventbridge" } }) }));
  expect(some.notes).toContainEqual(expect.stringMatching(/^warning: No controller declares a call to eventbridge/));
  expect(() => configOf({}, { vpc: { ...vpc, routeTableIds: [], endpoints: ["dynamodb"] } })).toThrow(
    "routeTableIds: is missing",
  );
  expect(() => configOf({}, { vpc: { ...vpc, endpoints: 3 } })).toThrow("true, false or a list of services");
});

test("the VPC's ids and a role's ARN may be tokens", () => {
  const { template } = build((stack) => {
    const [id, list] = [new CfnParameter(stack, "Id"), new CfnParameter(stack, "List", { type: "CommaDelimitedList" })];
    const vpc = { id: id.valueAsString, subnetIds: list.valueAsList, securityGroupIds: list.valueAsList };
    const { roleArn } = new Role(stack, "Role", { assumedBy: new ServicePrincipal("ec2.amazonaws.com") });
    return {
      config: defineConfig({
        vpc,
        clusters: [{ name: "east", roleArn, routes: { routeTableIds: [id.valueAsString] } }],
      }),
    };
  });
  expect(JSON.stringify(template)).not.toContain("Token[");
  expect(propertiesOf(template, "Lambda::Function")[0].VpcConfig.SubnetIds).toEqual({ Ref: "List" });
  expect(JSON.stringify(propertiesOf(template, "Events::EventBusPolicy"))).toContain('"Fn::Select":[4');
});

const token = Fn.importValue("value");
const many = Array.from({ length: 17 }, (_, i) => ({ name: `c${i}`, eks: Fn.importValue(`name${i}`) }));

test.each([
  [{ name: token }, /^x: name: is a CDK token/],
  [{ clusters: [{ name: token }] }, /clusters\[0\].name: is a CDK token/],
  [{ sweepInterval: token }, /sweepInterval: is a CDK token/],
  [
    { watcher: { memorySize: new CfnParameter(new Stack(), "N", { type: "Number" }).valueAsNumber } },
    /memorySize: is a CDK token/,
  ],
  [{ clusters: [{ name: "a", podCidrs: { clusterCidrs: [token] } }] }, /podCidrs.clusterCidrs\[0\]: is a CDK token/],
  [{ clusters: [{ name: "a", routes: { routeTableIds: Fn.split(",", token) } }] }, /a whole list/],
  [{ clusters: [{ name: "a", eks: Fn.conditionIf("c", "a", "b") }] }, /clusters\[0\].eks: is a CDK token/],
  [{ clusters: [{ name: "a", routes: { clusterId: token.toLowerCase() } }] }, /token that cannot reach a function/],
  [{ clusters: [{ name: "a", eks: SecretValue.secretsManager("s").unsafeUnwrap() }] }, /a secret's value/],
  [{ clusters: many }, /more than 16 different CDK tokens/],
])("a token that cannot work is refused: %#", (config, problem) => {
  expect(() => build(() => ({ config: configOf({}, config) }))).toThrow(problem);
});

test("what cannot be meant is refused, with the way out", () => {
  const vpcIn = (stack) =>
    Vpc.fromVpcAttributes(stack, "Vpc", { vpcId: "vpc-1", availabilityZones: ["a"], privateSubnetIds: ["subnet-1"] });
  const configured = configOf({}, { vpc: { id: "vpc-12345678", subnetIds: "subnet-12345678" } });
  expect(() => build(() => ({ config: { clusters: [{ name: "east" }] } }))).toThrow("loadConfig(file) or defineConfig");
  expect(() => build(() => ({ vpcEndpoints: true }))).toThrow("needs the property vpc");
  expect(() => build((stack) => ({ vpc: vpcIn(stack), config: configured }))).toThrow("keep one");
  expect(() => build((stack) => ({ vpc: vpcIn(stack), vpcEndpoints: true }))).toThrow("route tables");
  expect(() => build((stack) => ({ encryptionKey: Alias.fromAliasName(stack, "Key", "alias/ours") }))).toThrow(
    "is an alias",
  );
  expect(() => build(() => ({})).outboard.connections).toThrow("give Outboard a vpc");
  const props = { config: configOf({ roleArn: token }), clusters: ["east"], home: env };
  expect(() => new OutboardRemote(new Stack(), "Remote", props)).toThrow("createRoles: false");
});

test("an imported key's owner is told what to allow, and a topic without a policy keeps its default one", () => {
  const { notes, template } = build((stack) => ({
    encryptionKey: Key.fromKeyArn(stack, "Key", "arn:aws:kms:eu-west-1:111111111111:key/1"),
    alarmTopic: new Topic(stack, "Theirs"),
  }));
  expect(notes).toContainEqual(
    expect.stringMatching(/^warning: The policy of the imported key .*events.amazonaws.com.*logs.*cloudwatch/),
  );
  expect(propertiesOf(template, "SNS::TopicPolicy")).toEqual([]);
});

test("synthesis says what Lambda may lack in the region or in a new account", () => {
  const config = configOf({ events: "both", balancer: {} }, { webhook: { reservedConcurrency: 5 } });
  expect(build(() => ({ config }), "eu-central-2").notes.sort()).toEqual([
    expect.stringMatching(/^info: Outboard may run 12 invocations at once, and a new account may allow only 10/),
    expect.stringMatching(/^info: The webhook reserves 5 invocations, which fails to deploy in a new account/),
    expect.stringMatching(/^warning: .*function URL, and eu-central-2 .*events: watch/),
  ]);
  const unreserved = configOf({ events: "both" }, { webhook: { reservedConcurrency: "none" } });
  expect(build(() => ({ config: unreserved })).notes).toEqual([]);
});

describe("the settings in the template", () => {
  test.each([2, 100])("change in one line for one setting of %i clusters, and stay small", (size) => {
    const config = deployedForm(fleetOf(size));
    const before = settingsOf(config);
    config.clusters[1].podCidrs.nodeMaskSizeIPv4 = 25;
    const changed = Object.entries(settingsOf(config)).filter(([key, value]) => before[key] !== value);
    expect(changed).toEqual([["clusters.production-workloads-1.podCidrs.nodeMaskSizeIPv4", "25"]]);
    expect(JSON.stringify(before).length).toBeLessThan(50_000);
  });

  test("show that a URL's path or a key has changed, but not what it is", () => {
    const of = (secret) =>
      JSON.stringify(
        settingsOf({ clusters: [{ name: "a", own: { url: `https://hooks.example.com/${secret}`, apiKey: secret } }] }),
      );
    expect(of("hunter2")).toMatch(/^(?!.*hunter2).*hooks.example.com/);
    expect(of("hunter2")).not.toBe(of("hunter3"));
  });
});
