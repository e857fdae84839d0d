import { Annotations, Stack, Token } from "aws-cdk-lib";
import { FunctionUrlAuthType } from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import { PINS } from "../../shared/fleet/pin.ts";
import { functionUrlProblem, NEW_ACCOUNT_CONCURRENCY, RAISE_CONCURRENCY } from "../limits.ts";
import { accessRules } from "./access.ts";
import { WEBHOOK_ENTRY } from "./bundle.ts";
import { customControllerFiles, watchingBySettings } from "./custom-controllers.ts";
import { type DeploymentProps, OutboardFunction } from "./function.ts";

export function addWebhook(scope: Construct, deployment: DeploymentProps): OutboardFunction {
  const { config } = deployment;
  const calling = config.clusters.filter(({ events }) => events !== "watch").length;
  const { reservedConcurrency = Math.min(100, Math.max(10, 2 * calling)) } = config.webhook;
  const webhook = new OutboardFunction(scope, "webhook", deployment, {
    entry: WEBHOOK_ENTRY,
    runs: watchingBySettings(config),
    files: customControllerFiles(config),
    hasIdentity: false,
    description: "Outboard: turns admission reviews into hints",
    memorySize: 1024,
    timeoutSeconds: 10,
    rules: accessRules(Stack.of(scope), config.name, { table: { read: [PINS] }, publishes: true }),
    overrides: { reservedConcurrentExecutions: reservedConcurrency === "none" ? undefined : reservedConcurrency },
  });
  // An API server cannot sign requests for IAM. The function checks a secret in the path instead.
  webhook.function.addFunctionUrl({ authType: FunctionUrlAuthType.NONE });
  // A stack without an environment goes to the region that the CDK's command line names.
  const { region } = Stack.of(scope);
  const found = functionUrlProblem(config, Token.isUnresolved(region) ? process.env.CDK_DEFAULT_REGION : region);
  const notes = Annotations.of(webhook);
  if (found)
    notes.addWarningV2("outboard:functionUrl", `The deployment may fail: ${found.problem}. To fix: ${found.fix}.`);
  if (reservedConcurrency !== "none") {
    notes.addInfoV2(
      "outboard:reservedConcurrency",
      `The webhook reserves ${reservedConcurrency} invocations, which fails to deploy in a new account whose limit is ` +
        `${NEW_ACCOUNT_CONCURRENCY}. To fix: ${RAISE_CONCURRENCY}, or use events: watch.`,
    );
  }
  return webhook;
}
