import { Stack } from "aws-cdk-lib";
import { FunctionUrlAuthType } from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import { PINS } from "../../shared/fleet/pin.ts";
import { accessRules } from "./access.ts";
import { Job, type Site } from "./job.ts";

export const WEBHOOK_ENTRY = "infra/entries/webhook.ts";

export function addWebhook(scope: Construct, site: Site): Job {
  const { config } = site;
  const job = new Job(scope, "webhook", site, {
    entry: WEBHOOK_ENTRY,
    description: "Outboard: turns admission reviews into hints",
    memorySize: 1024,
    timeoutSeconds: 10,
    rules: accessRules(Stack.of(scope), config.name, { table: { read: [PINS] }, publishes: true }),
    overrides: { reservedConcurrentExecutions: config.webhook.reservedConcurrency },
  });
  // An API server cannot sign requests for IAM. The function checks a secret in the path instead.
  job.function.addFunctionUrl({ authType: FunctionUrlAuthType.NONE });
  return job;
}
