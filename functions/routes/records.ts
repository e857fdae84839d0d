// What we changed in a VPC. EC2 cannot tag a route, so these records are the only proof that one is ours.

import type { UnknownFormat } from "../../shared/aws/item.ts";
import type { ClusterConfig, ItemKey, Stored, Table } from "../../shared/sdk.ts";
import { NETWORKS, networkOf } from "../pod-cidrs/public.ts";

export const ROUTE_PARTITIONS = "routes#*";

/** The Node that a change was made for. */
export interface Holder {
  cluster: string;
  node: string;
  uid: string;
}

/** A route table holds at most one route to a destination. */
export interface Place {
  tableId: string;
  cidr: string;
}

/** Written before the route is. */
export interface RouteRecord extends Holder, Place {
  instanceId: string;
  /** The instances and interfaces that we have pointed the route at. With any other target it is someone else's. */
  targets: string[];
  state: "pending" | "created";
  /** The pod range that the destination lay in. Absent if none is known to have held it. */
  range?: string | undefined;
  /** The ClusterCIDR that gave that range. It goes with its last Node, which may be before that Node's route does. */
  pool?: string | undefined;
  /** When it was written, in epoch milliseconds. */
  at: number;
}

/** Written before an instance's source/destination check is switched off, so only for one that had it on. */
export interface CheckRecord extends Holder {
  instanceId: string;
}

export interface Records {
  routes: Stored<RouteRecord>[];
  checks: Stored<CheckRecord>[];
}

const partition = (network: string) => `routes#${network}`;
const ownNetwork = (cluster: string) => `@${cluster}`;

/** A cluster whose CIDRs come from another allocator is a network of its own. */
export function routingNetworkOf(cluster: ClusterConfig): string {
  return networkOf(cluster) ?? ownNetwork(cluster.name);
}

export function routeKey(network: string, { tableId, cidr }: Place): ItemKey {
  return { pk: partition(network), sk: `route#${tableId}#${cidr}` };
}

export function checkKey(network: string, instanceId: string): ItemKey {
  return { pk: partition(network), sk: `check#${instanceId}` };
}

export async function readRecords(
  table: Table,
  network: string,
  onUnknown?: (error: UnknownFormat) => void,
): Promise<Records> {
  const items = await table.query<RouteRecord>(partition(network), "", onUnknown);
  const under = (prefix: string) => items.filter(({ sk }) => sk.startsWith(prefix));
  return { routes: under("route#"), checks: under("check#") };
}

export function filterRecords({ routes, checks }: Records, keep: (holder: Holder) => boolean): Records {
  return { routes: routes.filter(keep), checks: checks.filter(keep) };
}

/** A cluster's records in every network that it has been part of. It need not be configured any more. */
export async function recordsOfCluster(table: Table, cluster: string): Promise<Records> {
  const networks = new Set([ownNetwork(cluster), ...(await table.query<object>(NETWORKS)).map(({ sk }) => sk)]);
  const all = await Promise.all([...networks].map((network) => readRecords(table, network)));
  const merged = { routes: all.flatMap(({ routes }) => routes), checks: all.flatMap(({ checks }) => checks) };
  return filterRecords(merged, (holder) => holder.cluster === cluster);
}
