import { Stack } from "aws-cdk-lib";
import { FunctionUrlAuthType } from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import { PINS } from "../../shared/fleet/pin.ts";
import { accessRules } from "./access.ts";
import { WEBHOOK_ENTRY } from "./bundle.ts";
import { type DeploymentProps, OutboardFunction } from "./function.ts";
import { guestFiles } from "./guests.ts";

export function addWebhook(scope: Construct, deployment: DeploymentProps): OutboardFunction {
  const { config } = deployment;
  const webhook = new OutboardFunction(scope, "webhook", deployment, {
    entry: WEBHOOK_ENTRY,
    files: guestFiles(config),
    credential: "none",
    description: "Outboard: turns admission reviews into hints",
    memorySize: 1024,
    timeoutSeconds: 10,
    rules: accessRules(Stack.of(scope), config.name, { table: { read: [PINS] }, publishes: true }),
    overrides: { reservedConcurrentExecutions: config.webhook.reservedConcurrency },
  });
  // An API server cannot sign requests for IAM. The function checks a secret in the path instead.
  webhook.function.addFunctionUrl({ authType: FunctionUrlAuthType.NONE });
  return webhook;
}
