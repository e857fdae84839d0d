// What the account and the region allow Lambda.
import { GetAccountSettingsCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { functionUrlProblem, peakConcurrency, RAISE_CONCURRENCY } from "../../infra/limits.ts";
import { withDeadlines } from "../../shared/aws/client.ts";
import { sourcesOf } from "../../shared/fleet/description.ts";
import { regionOf } from "../aws-errors.ts";
import type { Target } from "../target.ts";
import type { Checkup } from "./checkup.ts";

export async function checkLambda({ aws, description, file }: Target, { findings, verified }: Checkup): Promise<void> {
  // A webhook that is deployed shows that the region has function URLs after all.
  const lacking = file && !sourcesOf(description).includes("webhook") && functionUrlProblem(file, await regionOf(aws));
  if (lacking) findings.push({ check: "lambda", ...lacking });

  const { AccountLimit } = await new LambdaClient(withDeadlines(aws)).send(new GetAccountSettingsCommand());
  const limit = AccountLimit?.UnreservedConcurrentExecutions ?? AccountLimit?.ConcurrentExecutions ?? 0;
  const peak = peakConcurrency(description);
  const detail = `the account allows ${limit} invocations at once, and Outboard may use ${peak}`;
  if (limit >= peak) verified.push({ check: "lambda", detail });
  else
    findings.push({ check: "lambda", problem: detail, fix: `${RAISE_CONCURRENCY}, or lower concurrency.<controller>` });
}
