// Reads route tables. Each lookup gives a whole answer or throws.
import type { Filter, RouteTable as SdkRouteTable } from "@aws-sdk/client-ec2";
import { isDefined } from "../../shared/collections.ts";
import { clusterTagKey, clusterTagsOf, hasClusterTag } from "../../shared/ec2/access.ts";
import { type Ec2, formatCidr, tryParseCidr } from "../../shared/sdk.ts";
import type { RouteRecord } from "./records.ts";

export interface Route {
  /** The ids that EC2 gives for its target. A terminated instance leaves its interface's at most. */
  targets: string[];
  blackhole: boolean;
}

export interface RouteTable {
  id: string;
  /** By canonical destination. */
  routes: Map<string, Route>;
  /** The VPC's own ranges. */
  local: string[];
  /** The ids of the clusters that it is tagged for. */
  clusters: string[];
}

/** A record alone is not enough: the create may have lost to someone else's, or the route been changed since. */
export function isOurs({ targets, blackhole }: Route, record: Pick<RouteRecord, "targets"> | undefined): boolean {
  if (!record) return false;
  return targets.length === 0 ? blackhole : targets.some((id) => record.targets.includes(id));
}

/** Leaves out those that do not exist. */
export async function tablesById(ec2: Ec2, ids: readonly string[], signal?: AbortSignal): Promise<RouteTable[]> {
  if (ids.length === 0) return [];
  return (await describe(ec2, { Name: "route-table-id", Values: [...ids] }, signal)).map(parseTable);
}

export async function tablesByTag(ec2: Ec2, clusterId: string, signal?: AbortSignal): Promise<RouteTable[]> {
  const answers = await Promise.all([
    describe(ec2, { Name: "tag-key", Values: [clusterTagKey(clusterId)] }, signal),
    describe(ec2, { Name: "tag:KubernetesCluster", Values: [clusterId] }, signal),
  ]);
  // A filter reads `*` as a wildcard, and a table may have both tags.
  const tagged = answers.flat().filter((table) => hasClusterTag(table, clusterId));
  return [...new Map(tagged.map((table) => [table.RouteTableId, table])).values()].map(parseTable);
}

export function parseTable({ RouteTableId = "", Routes = [], Tags }: SdkRouteTable): RouteTable {
  const routes = new Map<string, Route>();
  const local: string[] = [];
  for (const route of Routes) {
    const destination = tryParseCidr(route.DestinationCidrBlock ?? route.DestinationIpv6CidrBlock ?? "");
    // A propagated route can stand beside a static one, which wins.
    if (!destination || route.Origin === "EnableVgwRoutePropagation") continue;
    if (route.GatewayId === "local" || route.Origin === "CreateRouteTable") local.push(formatCidr(destination));
    const targets = Object.entries(route).map(([field, id]) =>
      /(?<!Owner)Id$|Arn$/.test(field) && typeof id === "string" ? id : undefined,
    );
    routes.set(formatCidr(destination), { targets: targets.filter(isDefined), blackhole: route.State === "blackhole" });
  }
  return { id: RouteTableId, routes, local, clusters: clusterTagsOf({ Tags }) };
}

export function describe(ec2: Ec2, filter: Filter, signal?: AbortSignal): Promise<SdkRouteTable[]> {
  return ec2.list("DescribeRouteTables", { Filters: [filter] }, (page) => page.RouteTables, signal);
}
