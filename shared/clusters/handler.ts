// Besides its queue, this function answers the CLI's questions about the deployment as a whole.
import type { Context } from "aws-lambda";
import { knock, type Reply, type Whereabouts, whereaboutsKey } from "../fleet/address.ts";
import { Deployment } from "../fleet/deployment.ts";
import { deployedDescription } from "../fleet/description.ts";
import { controllerHandler } from "../runtime/handler.ts";
import controller from "./controller.ts";

/** Answered with the `Description`. */
export interface DescribeRequest {
  describe: true;
}

/** Answered with a `Reply` from each address that is known for the cluster, which need not be configured any more. */
export interface KnockRequest {
  knock: string;
}

const deployment = new Deployment();
const reconcile = controllerHandler(controller, deployment);

export async function handler(
  event: Parameters<typeof reconcile>[0] | DescribeRequest | KnockRequest,
  lambda: Context,
) {
  if ("describe" in event) return deployedDescription();
  return "knock" in event ? { replies: await knockAt(event.knock) } : reconcile(event, lambda);
}

async function knockAt(cluster: string): Promise<Reply[]> {
  const isConfigured = deployment.config.clusters.some(({ name }) => name === cluster);
  const current = isConfigured ? await deployment.connect(cluster).address() : undefined;
  const { addresses = [] } = (await deployment.table.get<Whereabouts>(whereaboutsKey(cluster))) ?? {};
  const others = addresses.filter(({ server }) => server !== current?.server);
  return Promise.all([...(current ? [current] : []), ...others].map(knock));
}
