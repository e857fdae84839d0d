import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { unchecked } from "./own-clients.ts";

/** Where the CLI sends its calls. A function takes all of this from its environment. */
export interface AwsOptions {
  region?: string;
  endpoint?: string;
  credentials?: { accessKeyId: string; secretAccessKey: string };
}

/** The SDK has no timeouts of its own. */
export function withDeadlines(options: AwsOptions = {}, requestTimeout = 5000) {
  return { requestHandler: { connectionTimeout: 2000, requestTimeout, throwOnRequestTimeout: true }, ...options };
}

export function errorName(error: unknown): string {
  return error instanceof Error ? error.name : "";
}

export function isThrottled(error: unknown): boolean {
  return /Throttl|RequestLimitExceeded|ProvisionedThroughputExceeded|TooManyRequests/.test(errorName(error));
}

/** The port for AWS, and so for the table, the queues and the bus. The simulation answers in each client's place. */
export const aws = {
  /** Every client passes through here. `roleArn` is the role that its credentials come from, if not the function's. */
  attach: <Client extends { middlewareStack: object }>(
    client: Client,
    { service }: { service: string; roleArn?: string | undefined },
  ): Client => measured(client, service),
};

/** Counts the retries and throttles that the SDK would otherwise absorb unseen. */
function measured<Client extends { middlewareStack: object }>(client: Client, api: string): Client {
  // Every client has the same stack, but the SDK gives each its own type.
  (client.middlewareStack as DynamoDBClient["middlewareStack"]).add(
    (next) => async (args) => {
      const { headers } = args.request as { headers: Record<string, string> };
      if (!/attempt=1\b/.test(headers["amz-sdk-request"] ?? "attempt=1")) {
        count(runtimeMetrics.apiRetries, 1, { Api: api });
      }
      try {
        return await unchecked(() => next(args));
      } catch (error) {
        if (isThrottled(error)) count(runtimeMetrics.apiThrottles, 1, { Api: api });
        throw error;
      }
    },
    { step: "finalizeRequest", priority: "low", name: "measured" },
  );
  return client;
}
