import { Duration, Stack } from "aws-cdk-lib";
import { Rule, Schedule } from "aws-cdk-lib/aws-events";
import { LambdaFunction } from "aws-cdk-lib/aws-events-targets";
import type { Construct } from "constructs";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { accessRules } from "./access.ts";
import { Job, type Site } from "./job.ts";

export const WATCHER_ENTRY = "infra/entries/watcher.ts";

export function addWatcher(scope: Construct, site: Site): Job {
  const { config } = site;
  const job = new Job(scope, "watcher", site, {
    entry: WATCHER_ENTRY,
    description: "Outboard: turns Kubernetes watches into hints",
    // It never stops, so its memory is most of an idle deployment's bill.
    memorySize: config.watcher.memorySize ?? (config.clusters.length > 10 ? 1024 : 384),
    timeoutSeconds: 900,
    rules: accessRules(Stack.of(scope), config.name, { table: { write: [LEASE_KEY.pk] }, publishes: true }),
    // The next start is the retry.
    overrides: { retryAttempts: 0, maxEventAge: Duration.minutes(1) },
  });
  new Rule(job, "Start", {
    schedule: Schedule.rate(Duration.minutes(1)),
    targets: [new LambdaFunction(job.function, { maxEventAge: Duration.minutes(1) })],
  });
  return job;
}
