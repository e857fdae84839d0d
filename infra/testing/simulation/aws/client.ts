// Answers in place of an AWS SDK client, with the SDK's own timeouts and retries.
import { isThrottled } from "../../../../shared/aws/client.ts";
import type { aws } from "../../../../shared/ports.ts";
import { OFFLINE_ENV } from "../../offline.ts";
import { type Environment, exchange } from "../environment.ts";
import type { Scheduler } from "../scheduler.ts";
import { type AwsCall, type AwsService, awsError, statusOf } from "./call.ts";

/** By the SDK's name for each service: what the product's clients are given, and how far away the service is. */
const SERVICES: Record<string, { service: string; attempts: number; timeoutMs: number; latencyMs: number }> = {
  DynamoDB: { service: "dynamodb", attempts: 5, timeoutMs: 5000, latencyMs: 3 },
  SQS: { service: "sqs", attempts: 3, timeoutMs: 5000, latencyMs: 5 },
  EventBridge: { service: "events", attempts: 3, timeoutMs: 5000, latencyMs: 5 },
  SSM: { service: "ssm", attempts: 8, timeoutMs: 5000, latencyMs: 10 },
  EC2: { service: "ec2", attempts: 2, timeoutMs: 15_000, latencyMs: 40 },
};
const OTHER = { attempts: 3, timeoutMs: 15_000, latencyMs: 25 };
/** The document client's commands have shorter names than the API's operations. */
const DOCUMENT_OPERATIONS: Record<string, string> = {
  ...Object.fromEntries(["Get", "Put", "Delete", "Update", "BatchGet"].map((name) => [name, `${name}Item`])),
  TransactWrite: "TransactWriteItems",
};

type Command = { input: AwsCall["input"] };

/** Without an environment the client is the test's own, and is answered at once. */
export function attaching(scheduler: Scheduler, serve: AwsService, environment?: Environment): typeof aws.attach {
  return (client, { service: name, roleArn }) => {
    const known = SERVICES[name];
    const { service, attempts, ...limits } = known ?? { ...OTHER, service: name.toLowerCase().replaceAll(" ", "") };
    const timedOut = () => awsError("TimeoutError", `no answer in ${limits.timeoutMs} ms`, 504);
    const { config } = client as { config?: { region(): Promise<string> } };

    async function send(command: Command, { abortSignal: signal }: { abortSignal?: AbortSignal } = {}) {
      const short = command.constructor.name.replace(/Command$/, "");
      const operation = (service === "dynamodb" && DOCUMENT_OPERATIONS[short]) || short;
      const region = ((!known || service === "ec2") && (await config?.region())) || OFFLINE_ENV.AWS_REGION;
      const token = operation === "TransactWriteItems" && { ClientRequestToken: scheduler.random.id() };
      const input = { ...token, ...command.input };
      const caller = environment?.name ?? "operator";
      const call = () => serve({ at: scheduler.now, caller, environment, service, operation, input, region, roleArn });
      if (!environment) return call();
      for (let attempt = 1; ; attempt++) {
        try {
          return await exchange(scheduler, environment, { ...limits, timedOut, signal }, call);
        } catch (error) {
          if (signal?.aborted) throw Object.assign(new Error("Request aborted"), { name: "AbortError" });
          if (attempt === attempts || !(isThrottled(error) || (statusOf(error) ?? 0) >= 500)) throw error;
          const longest = Math.min(20_000, (isThrottled(error) ? 500 : 100) * 2 ** (attempt - 1));
          await new Promise<void>((resolve) => environment.after(scheduler.random.below(longest), resolve));
        }
      }
    }
    return Object.assign(client, { send });
  };
}
