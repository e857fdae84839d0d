// Besides its queue, this function answers the CLI's questions about the deployment as a whole.

import type { Context } from "aws-lambda";
import { readDeployedFile } from "../config/deployed.ts";
import { controllerHandler } from "../engine/handler.ts";
import { type KnownAddresses, knownAddressesKey, ping, type Reply } from "../fleet/address.ts";
import { Deployment } from "../fleet/deployment.ts";
import { MANIFESTS_FILE } from "../fleet/description.ts";
import controller from "./controller.ts";
import { discover } from "./discovery.ts";
import { Upkeep } from "./upkeep.ts";

/** Answered with the `Description`. */
export interface DescribeRequest {
  describe: true;
}

/** Answered with the CRDs of the profiles at these positions, as `{ crds }`. */
export interface CrdsRequest {
  crdsOf: number[];
}

/** Answered with a `Reply` from each address that is known for the cluster, which need not be configured any more. */
export interface PingRequest {
  ping: string;
}

const deployment = new Deployment();
const upkeep = new Upkeep(deployment);
const reconcile = controllerHandler(
  {
    ...controller,
    sweep: (context) => upkeep.sweep(context),
    sweepFleet: (fleet) => upkeep.sweepFleet(fleet),
    reconcileFleetKey: (key, fleet) => discover(upkeep, key, fleet),
  },
  deployment,
);

export async function handler(
  event: Parameters<typeof reconcile>[0] | DescribeRequest | CrdsRequest | PingRequest,
  lambda: Context,
) {
  if ("describe" in event) return upkeep.description;
  if ("crdsOf" in event) return { crds: crdsOf(event.crdsOf) };
  return "ping" in event ? { replies: await pingCluster(event.ping) } : reconcile(event, lambda);
}

function crdsOf(profiles: number[]): unknown[] {
  const { crds, byProfile } = readDeployedFile<{ crds: unknown[]; byProfile: number[][] }>(MANIFESTS_FILE);
  return [...new Set(profiles.flatMap((profile) => byProfile[profile] ?? []))].map((index) => crds[index]);
}

async function pingCluster(cluster: string): Promise<Reply[]> {
  const config = await deployment.fleet(0);
  const isConfigured = config.clusters.some(({ name }) => name === cluster);
  const current = isConfigured ? await deployment.connect(cluster, config).address() : undefined;
  const { addresses = [] } = (await deployment.table.get<KnownAddresses>(knownAddressesKey(cluster))) ?? {};
  const others = addresses.filter(({ server }) => server !== current?.server);
  return Promise.all([...(current ? [current] : []), ...others].map(ping));
}
