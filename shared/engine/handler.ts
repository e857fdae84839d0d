// A controller's Lambda handler. Middy does what lies between Lambda and the engine.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { MiddlewareObj } from "@middy/core";
import type { Context as LambdaContext, SQSBatchResponse, SQSEvent } from "aws-lambda";
import { guardOwnClients } from "../aws/own-clients.ts";
import { requireEnv } from "../config/deployed.ts";
import { messageOf } from "../errors.ts";
import { Deployment } from "../fleet/deployment.ts";
import { type ProbeRequest, probe } from "../fleet/probe.ts";
import type { Controller } from "../sdk/definition.ts";
import { FLEET } from "../sdk/key.ts";
import { captureConsole, logger } from "../telemetry/log.ts";
import { addSourceMap, SOURCE_MAP_FILE } from "../telemetry/stack.ts";
import { Batch, type Received, receive } from "./batch.ts";
import { Contexts } from "./contexts.ts";
import { Budget } from "./deadline.ts";
import { Engine } from "./engine.ts";
import { instrumented } from "./instrumented.ts";
import { Work } from "./work.ts";

/** Answered with what the controller's `diagnose` finds in that cluster, as `{ findings }`. */
export interface DiagnoseRequest {
  diagnose: string;
}

/** Answered with the configuration, which has this controller's own settings. */
export interface ConfigRequest {
  config: true;
}

/** What the middleware adds to Lambda's event. */
type Invocation = SQSEvent & { messages: Received[]; budget: Budget };

const parseBatch: MiddlewareObj<Invocation> = {
  before: ({ event }) => void Object.assign(event, { messages: event.Records.map(receive) }),
};

const deadline: MiddlewareObj<Invocation> = {
  before: ({ event, context }) => void Object.assign(event, { budget: new Budget(context.getRemainingTimeInMillis()) }),
  after: ({ event }) => event.budget.end(),
  onError: ({ event }) => event.budget?.end(),
};

/** SQS delivers again only the messages whose keys could not be finished or sent on. */
const partialFailures: MiddlewareObj<Invocation> = {
  after(request) {
    const batchItemFailures = request.event.messages.flatMap(({ id, isKept }) =>
      isKept ? { itemIdentifier: id } : [],
    );
    request.response = { batchItemFailures } satisfies SQSBatchResponse;
  },
};

/** For a controller of the operator's own. `filename` is its bundle's, and the source map is in the asset. */
export function customHandler(controller: Controller, filename: string, files: Record<string, string>) {
  addSourceMap(filename, () => readFileSync(join(requireEnv("LAMBDA_TASK_ROOT"), SOURCE_MAP_FILE), "utf8"));
  captureConsole();
  return controllerHandler(controller, new Deployment(), files);
}

export function controllerHandler(controller: Controller, deployment = new Deployment(), files = {}) {
  logger.appendPersistentKeys({ controller: controller.name });
  const engine = new Engine(controller, deployment, files);
  // Calls that no reconcile has started, such as those of a module's top level, are held to the fleet's dry run.
  const forever = { signal: new AbortController().signal, stopAt: Infinity, revokeAt: Infinity };
  const outside = new Contexts(engine, FLEET, forever).gate;
  guardOwnClients((action) => (Work.current()?.gate ?? outside).assertMayWrite(action));

  const followFleet = ({ event }: { event: Invocation }) =>
    engine.follow(event.messages.flatMap(({ message }) => ("hint" in message ? message.hint.cluster : [])));
  const consume = instrumented<Invocation, unknown>(deployment)
    .use([{ before: catchUncaught }, parseBatch, { before: followFleet }, deadline, partialFailures])
    .handler(({ messages, budget }) => new Batch(engine, budget).run(messages));

  async function diagnose({ diagnose: cluster }: DiagnoseRequest, lambda: LambdaContext) {
    await engine.follow([cluster]);
    const budget = new Budget(lambda.getRemainingTimeInMillis());
    try {
      return { findings: (await controller.diagnose?.(new Contexts(engine, FLEET, budget.work).in(cluster))) ?? [] };
    } finally {
      budget.end();
    }
  }

  return async (event: SQSEvent | ProbeRequest | DiagnoseRequest | ConfigRequest, lambda: LambdaContext) => {
    if ("config" in event) return deployment.config;
    if ("diagnose" in event) return diagnose(event, lambda);
    return "probe" in event ? probe(deployment, event) : consume({ ...event } as Invocation, lambda);
  };
}

let isCatching = false;

/** Lambda's runtime would end the process, and with it every other key of the batch. */
function catchUncaught(): void {
  if (isCatching) return;
  isCatching = true;
  for (const event of ["unhandledRejection", "uncaughtException"]) {
    process.removeAllListeners(event).on(event, (error: unknown) => {
      const work = Work.current();
      if (work) work.blame(error);
      else logger.error("an error was thrown outside any reconcile", { error: messageOf(error) });
    });
  }
}
