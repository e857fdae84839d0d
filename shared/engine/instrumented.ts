import { injectLambdaContext } from "@aws-lambda-powertools/logger/middleware";
import middy from "@middy/core";
import type { Deployment } from "../fleet/deployment.ts";
import { logger } from "../telemetry/log.ts";
import { flushMetrics } from "../telemetry/metrics.ts";
import { noteThaw } from "../time.ts";

/** The middy stack of every function: request ids in the log, and metrics flushed however the invocation ends. */
export function instrumented<Event, Result>({ config }: Deployment) {
  const flush = () => flushMetrics(config.name);
  return middy<Event, Result>({ timeoutEarlyInMillis: 500 })
    .use(injectLambdaContext(logger))
    .use({ before: noteThaw, after: flush, onError: flush });
}
