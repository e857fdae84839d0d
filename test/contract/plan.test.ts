// The simulation deploys without the CDK. What it deploys must be what the stack's template says.

import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { parseConfig } from "../../infra/config.ts";
import { lastName, Template } from "../../infra/local/template.ts";
import { planOf } from "../../infra/testing/simulation/plan.ts";
import { MANIFESTS_FILE } from "../../shared/fleet/description.ts";
import { resourceNames } from "../../shared/names.ts";
import { configOf, planOf as seedPlan } from "../faults/plan.ts";
import { SIMULATED_PUPPETEER } from "../support/widgets.ts";

const dir = mkdtempSync(join(tmpdir(), "outboard-plan-"));
afterAll(() => rmSync(dir, { recursive: true }));

const config = parseConfig(configOf(seedPlan(1, 100), SIMULATED_PUPPETEER), join(dir, "outboard.yaml"));
const [template, names] = [Template.synthesize(config, "us-east-1", dir), resourceNames(config.name)];
const { controllers, watcher, shards } = planOf(config);
const functions = template.all("AWS::Lambda::Function");
const functionOf = (name) => functions.find(({ Environment }) => Environment.Variables.OUTBOARD_IDENTITY === name);
const rulesFor = (target) =>
  template.all("AWS::Events::Rule").filter(({ Targets }) => Targets.some(({ Arn }) => target(Arn)));

test("it has every function, and a start of each of the watcher's shards every minute", () => {
  const identities = functions.map(({ Environment }) => Environment.Variables.OUTBOARD_IDENTITY);
  expect([...controllers, watcher].map(({ name }) => name).sort()).toEqual(identities.sort());
  const starts = rulesFor((arn) => arn.includes(":lambda:")).flatMap(({ ScheduleExpression, Targets }) =>
    Targets.map(({ Input }) => [ScheduleExpression, JSON.parse(Input)]),
  );
  expect(starts).toEqual(Array.from({ length: shards }, (_, shard) => ["rate(1 minute)", { shard }]));
});

describe.each([...controllers, watcher])("$name", ({ name, timeoutSeconds, memorySize, env, files }) => {
  const { Timeout, MemorySize, Environment, Code } = functionOf(name);

  test("has its function's limits and variables", () => {
    expect([timeoutSeconds, memorySize]).toEqual([Timeout, MemorySize]);
    // These are for Lambda, Node, the logger and IAM, which the simulation replaces or leaves out.
    const ours = (variables) =>
      Object.keys(variables).filter((key) => !/^(AWS|NODE|POWERTOOLS)_|SESSION_ROLE/.test(key));
    expect(ours(env).sort()).toEqual(ours(Environment.Variables).sort());
  });

  test("has its asset's files", () => {
    const asset = template.assetDir(Code.S3Key);
    // The manifests are for the CLI.
    const deployed = readdirSync(asset).filter((file) => file.endsWith(".json") && file !== MANIFESTS_FILE);
    const parsed = (list, read) => Object.fromEntries(list.map((file) => [file, JSON.parse(read(file))]));
    expect(parsed(Object.keys(files), (file) => files[file])).toEqual(
      parsed(deployed, (file) => readFileSync(join(asset, file), "utf8")),
    );
  });
});

test.each(controllers)("$name has its queue's settings, and the rules that feed it", (plan) => {
  const isQueue = (arn) => arn.includes(":sqs:") && lastName(arn) === names.queue(plan.name);
  const queue = template.all("AWS::SQS::Queue").find(({ QueueName }) => QueueName === names.queue(plan.name));
  const mapping = template.all("AWS::Lambda::EventSourceMapping").find(({ EventSourceArn }) => isQueue(EventSourceArn));
  const rules = rulesFor(isQueue).filter(({ EventPattern }) => EventPattern);
  const isDeployment = ({ EventPattern }) => EventPattern.source.includes("aws.cloudformation");
  expect(plan).toMatchObject({
    redeliverySeconds: queue.VisibilityTimeout,
    maxReceives: queue.RedrivePolicy.maxReceiveCount,
    batchSize: mapping.BatchSize,
    maxConcurrency: mapping.ScalingConfig.MaximumConcurrency,
    ticksOnDeploy: rules.some(isDeployment),
  });
  const routes = rules.filter((rule) => !isDeployment(rule));
  expect(new Set(plan.rules)).toEqual(
    new Set(routes.map(({ EventBusName: bus = "default", EventPattern: pattern }) => ({ bus, pattern }))),
  );
});
