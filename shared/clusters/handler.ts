// Besides its queue, this function answers the CLI's questions about the deployment as a whole.
import type { Context } from "aws-lambda";
import { readDeployedFile, requireEnv } from "../config/deployed.ts";
import { controllerHandler } from "../engine/handler.ts";
import { knock, type Reply, type Whereabouts, whereaboutsKey } from "../fleet/address.ts";
import { Deployment } from "../fleet/deployment.ts";
import { deployedDescription, MANIFESTS_FILE, profileIn } from "../fleet/description.ts";
import controller from "./controller.ts";

/** Answered with the `Description`. */
export interface DescribeRequest {
  describe: true;
}

/** Answered with the CRDs of a cluster's profile, as `{ crds }`. */
export interface CrdsRequest {
  crdsOf: string;
}

/** Answered with a `Reply` from each address that is known for the cluster, which need not be configured any more. */
export interface KnockRequest {
  knock: string;
}

const deployment = new Deployment();
const reconcile = controllerHandler(controller, deployment);

export async function handler(
  event: Parameters<typeof reconcile>[0] | DescribeRequest | CrdsRequest | KnockRequest,
  lambda: Context,
) {
  if ("describe" in event) return { ...deployedDescription(), owner: requireEnv("OUTBOARD_OWNER") };
  if ("crdsOf" in event) return { crds: crdsOf(event.crdsOf) };
  return "knock" in event ? { replies: await knockAt(event.knock) } : reconcile(event, lambda);
}

function crdsOf(cluster: string): unknown[] {
  const { crds, byProfile } = readDeployedFile<{ crds: unknown[]; byProfile: number[][] }>(MANIFESTS_FILE);
  const description = deployedDescription();
  const indexes = byProfile.find((_, i) => description.profiles[i] === profileIn(description, cluster));
  return indexes?.map((index) => crds[index]) ?? [];
}

async function knockAt(cluster: string): Promise<Reply[]> {
  const isConfigured = deployment.config.clusters.some(({ name }) => name === cluster);
  const current = isConfigured ? await deployment.connect(cluster).address() : undefined;
  const { addresses = [] } = (await deployment.table.get<Whereabouts>(whereaboutsKey(cluster))) ?? {};
  const others = addresses.filter(({ server }) => server !== current?.server);
  return Promise.all([...(current ? [current] : []), ...others].map(knock));
}
