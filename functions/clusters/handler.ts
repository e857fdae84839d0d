import type { Context, SQSEvent } from "aws-lambda";
import { Deployment } from "../../shared/fleet/deployment.ts";
import type { ProbeRequest } from "../../shared/fleet/probe.ts";
import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { clusters } from "./controller.ts";
import { probe } from "./probe.ts";
import { reconciler } from "./reconciler.ts";

const deployment = new Deployment();
const reconcile = reconcilerHandler(clusters, reconciler, deployment);

export const handler = (event: SQSEvent | ProbeRequest, lambda: Context) =>
  "probe" in event ? probe(deployment, event) : reconcile(event, lambda);
