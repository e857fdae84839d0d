import { Duration, Stack } from "aws-cdk-lib";
import { Rule, RuleTargetInput, Schedule } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import type { Construct } from "constructs";
import { LEASE_KEY, SHARDS_FILE } from "../../shared/fleet/lease.ts";
import { WATCHER } from "../../shared/names.ts";
import { accessRules } from "./access.ts";
import { WATCHER_ENTRY } from "./bundle.ts";
import { type DeploymentProps, OutboardFunction } from "./function.ts";
import { guestFiles, watchingBySettings } from "./guests.ts";
import { planShards } from "./shards.ts";

export function addWatcher(scope: Construct, deployment: DeploymentProps): OutboardFunction {
  const { config } = deployment;
  const shards = planShards(config);
  const watcher = new OutboardFunction(scope, WATCHER, deployment, {
    entry: WATCHER_ENTRY,
    runs: watchingBySettings(config),
    files: { ...guestFiles(config), [SHARDS_FILE]: JSON.stringify(shards) },
    description: "Outboard: turns Kubernetes watches into hints",
    // It never stops, so its memory is most of an idle deployment's bill.
    memorySize: config.watcher.memorySize ?? (shards.some((clusters) => clusters.length > 10) ? 1024 : 384),
    timeoutSeconds: 900,
    rules: accessRules(Stack.of(scope), config.name, { table: { write: [LEASE_KEY.pk] }, publishes: true }),
    // The next start is the retry.
    overrides: { retryAttempts: 0, maxEventAge: Duration.minutes(1) },
  });
  for (const shard of shards.keys()) {
    const event = RuleTargetInput.fromObject({ shard });
    new Rule(watcher, `Start${shard || ""}`, {
      schedule: Schedule.rate(Duration.minutes(1)),
      targets: [new LambdaFunction(watcher.function, { event, maxEventAge: Duration.minutes(1) })],
    });
  }
  return watcher;
}
