import { Duration, Stack } from "aws-cdk-lib";
import { type IEventBus, Rule, RuleTargetInput, Schedule } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import type { Construct } from "constructs";
import { EVENT_SOURCE } from "../../shared/aws/events.ts";
import { TICK } from "../../shared/engine/hint.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { SHARDS_FILE } from "../../shared/fleet/shards.ts";
import { WATCHER } from "../../shared/names.ts";
import { accessRules } from "./access.ts";
import { WATCHER_ENTRY } from "./bundle.ts";
import { customControllerFiles, watchingBySettings } from "./custom-controllers.ts";
import { type DeploymentProps, OutboardFunction } from "./function.ts";
import { planShards, watcherMemory } from "./shards.ts";

export function addWatcher(scope: Construct, deployment: DeploymentProps, bus: IEventBus): OutboardFunction {
  const { config } = deployment;
  const shards = planShards(config);
  const watcher = new OutboardFunction(scope, WATCHER, deployment, {
    entry: WATCHER_ENTRY,
    runs: watchingBySettings(config),
    files: { ...customControllerFiles(config), [SHARDS_FILE]: JSON.stringify(shards) },
    description: "Outboard: turns Kubernetes watches into hints",
    memorySize: watcherMemory(config, shards),
    timeoutSeconds: 900,
    rules: accessRules(Stack.of(scope), config.name, { table: { write: [LEASE_KEY.pk] }, publishes: true }),
    // The next start is the retry.
    overrides: { retryAttempts: 0, maxEventAge: Duration.minutes(1) },
  });
  for (const shard of shards.scheduled.keys()) {
    const event = RuleTargetInput.fromObject({ shard });
    new Rule(watcher, `Start${shard || ""}`, {
      schedule: Schedule.rate(Duration.minutes(1)),
      targets: [new LambdaFunction(watcher.function, { event, maxEventAge: Duration.minutes(1) })],
    });
  }
  // The first shard starts as many more as the clusters that have joined need, so the template does not grow with them.
  if (config.groups?.length) {
    new Rule(watcher, "StartMore", {
      eventBus: bus,
      eventPattern: { source: [EVENT_SOURCE], detailType: [TICK], detail: { shard: [{ exists: true }] } },
      targets: [new LambdaFunction(watcher.function, { maxEventAge: Duration.minutes(1) })],
    });
  }
  return watcher;
}
