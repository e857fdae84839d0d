import { type Context, type Ec2, ec2For, formatCidr, tryParseCidr } from "../../shared/sdk.ts";
import { CLUSTER_CIDRS, podCidrSettingsOf } from "../pod-cidrs/public.ts";
import { needsSession, tableRules } from "./iam.ts";
import { keyOf } from "./node.ts";
import { type PodRanges, podRangesOf } from "./ranges.ts";
import { type Holder, type Records, readRecords, routingNetworkOf } from "./records.ts";
import type { Settings } from "./settings.ts";

const EC2_LAG_SECONDS = 1;

/** A cluster's context, with its network and its EC2. */
export interface RoutesContext extends Context {
  settings: Settings;
  network: string;
  ec2: Ec2;
  routeWriter: Ec2;
}

export function routesContext(context: Context<Settings>): RoutesContext {
  const { cluster, config } = context;
  const routeWriter = ec2For(cluster, needsSession(cluster, config) ? tableRules(cluster) : undefined);
  return { ...context, network: routingNetworkOf(cluster), ec2: ec2For(cluster), routeWriter };
}

/** Pools are read from the cluster, because a Node may have its block from one before the table knows of it. */
export async function readPodRanges({ cluster, kube }: RoutesContext): Promise<PodRanges> {
  const pools = podCidrSettingsOf(cluster)?.pools ? await kube.list(CLUSTER_CIDRS) : [];
  const ranges = pools.flatMap(({ metadata, spec }) =>
    [spec?.ipv4, spec?.ipv6]
      .flatMap((text) => tryParseCidr(text ?? "") ?? [])
      .map((range) => ({ range: formatCidr(range), pool: metadata.name })),
  );
  return podRangesOf(cluster, ranges);
}

export function recordsOf({ table, network, log }: RoutesContext): Promise<Records> {
  return readRecords(table, network, (error) => log.warn("skipped a table item", { error: error.message }));
}

/** Has these Nodes looked at, once EC2 is likely to show what we have just changed. */
export function wake({ enqueue }: RoutesContext, holders: readonly Holder[]): Promise<void> {
  return enqueue(
    holders.map(({ cluster, node }) => ({ ...keyOf(node), cluster })),
    EC2_LAG_SECONDS,
  );
}
