// The largest fleet that the configuration admits, against the limits of CloudFormation, IAM, EventBridge and Lambda.
import { CfnResource, Stack } from "aws-cdk-lib";
import { expect, test } from "vitest";
import { Outboard, OutboardStack } from "../../../infra/index.ts";
import { MAX_CLUSTERS } from "../../../shared/config/schema.ts";
import { fleetOf } from "../../support/fleet.ts";
import { deployedAs, propertiesOf, synth } from "../../support/synth.ts";

const templateOf = (config) => synth((app) => new OutboardStack(app, { config })).templates.outboard;
const sizeOf = (value) => JSON.stringify(value).length;

test("300 clusters with every controller, in 240 accounts, fit", () => {
  const template = templateOf(fleetOf(MAX_CLUSTERS));
  const { all } = deployedAs(template, { account: "111111111111", region: "ap-southeast-2" });
  const longest = (type, field) => Math.max(...all(type).map((each) => sizeOf(each[field])));
  expect(Object.keys(template.Resources).length).toBeLessThan(500);
  expect(JSON.stringify(template, undefined, 1).length).toBeLessThan(1_000_000);
  expect(longest("IAM::Policy", "PolicyDocument")).toBeLessThan(10_240);
  expect(longest("IAM::ManagedPolicy", "PolicyDocument")).toBeLessThan(6144);
  expect(longest("IAM::Role", "AssumeRolePolicyDocument")).toBeLessThan(2048);
  expect(longest("Events::EventBusPolicy", "Statement")).toBeLessThan(10_240);
  expect(longest("Lambda::Function", "Environment")).toBeLessThan(4096);
  const attached = Map.groupBy(all("IAM::ManagedPolicy"), ({ Roles }) => Roles[0]);
  expect(Math.max(...[...attached.values()].map(({ length }) => length))).toBeLessThanOrEqual(10);

  expect(propertiesOf(template, "SecretsManager::Secret")).toEqual([]);
  expect(JSON.stringify(template)).not.toMatch(/secretsmanager|EksRole|OUTBOARD_SHARED_CREDENTIAL/);
});

test("a fleet that cannot fit is refused with the way out", () => {
  function besideOthers(app) {
    const stack = new Stack(app, "Platform");
    for (let i = 0; i < 400; i++) new CfnResource(stack, `Queue${i}`, { type: "AWS::SQS::Queue" });
    new Outboard(stack, "Outboard", { config: fleetOf(100) });
  }
  expect(() => synth(besideOthers)).toThrow(/takes 500; give Outboard a stack of its own/);
  expect(() => templateOf(fleetOf(242, { accounts: 242 }))).toThrow(/241 accounts.* split the fleet/);
});
