// One look at EC2, beside the records.
import type { Stored } from "../../shared/aws/item.ts";
import { clusterIdOf, clusterTagKey } from "../../shared/ec2/access.ts";
import { type Instance, instancesById } from "../../shared/ec2/instances.ts";
import { type CheckRecord, type Place, type Records, type RouteRecord, routeKey } from "../../shared/routes/records.ts";
import { type Route, type RouteTable, tablesById, tablesByTag } from "../../shared/routes/tables.ts";
import { decide, type Step } from "./decide.ts";
import type { RoutedNode } from "./node.ts";
import type { Scope } from "./scope.ts";

/** One of the routes that a Node should have. */
export interface Slot {
  place: Place;
  route: Route | undefined;
  record: Stored<RouteRecord> | undefined;
  step: Step;
}

export interface Standing {
  instance: Instance;
  slots: Slot[];
  check: Stored<CheckRecord> | undefined;
}

export interface Survey {
  tables: RouteTable[];
  /** Why these are not all the tables that the cluster should have. */
  problem: string | undefined;
  /** Undefined if EC2 does not know the Node's instance. */
  of(node: RoutedNode): Standing | undefined;
}

/** The records are read first, so that a change made on what is seen here fails if someone else got in between. */
export async function survey(scope: Scope, records: Records, nodes: readonly RoutedNode[]): Promise<Survey> {
  const ids = nodes.flatMap(({ instanceId }) => instanceId ?? []);
  const [found, instances] = await Promise.all([findTables(scope), instancesById(scope.ec2, ids, scope.signal)]);
  const recorded = new Map(records.routes.map((record) => [record.sk, record]));
  const checks = new Map(records.checks.map((record) => [record.instanceId, record]));
  return {
    ...found,
    of({ uid, cidrs, instanceId = "" }) {
      const instance = instances.get(instanceId);
      if (!instance) return undefined;
      const slots = found.tables.flatMap(({ id: tableId, routes }) =>
        cidrs.map((cidr) => {
          const place = { tableId, cidr };
          const [route, record] = [routes.get(cidr), recorded.get(routeKey(scope.network, place).sk)];
          return { place, route, record, step: decide(uid, instance, route, record) };
        }),
      );
      return { instance, slots, check: checks.get(instanceId) };
    },
  };
}

async function findTables({ ec2, settings, cluster, signal }: Scope): Promise<Omit<Survey, "of">> {
  const { routeTableIds, clusterId = clusterIdOf(cluster) } = settings;
  if (routeTableIds.length === 0) {
    const tables = await tablesByTag(ec2, clusterId, signal);
    const problem = `no route table in ${ec2.region} has the tag ${clusterTagKey(clusterId)}`;
    return { tables, problem: tables.length === 0 ? problem : undefined };
  }
  const tables = await tablesById(ec2, routeTableIds, signal);
  const missing = routeTableIds.filter((id) => !tables.some((table) => table.id === id));
  return { tables, problem: missing.length > 0 ? `${ec2.region} has no route table ${missing.join(", ")}` : undefined };
}

/** Whether the instance's source/destination check is off, and any record of that is this Node's. */
export function isCheckSettled({ uid }: RoutedNode, { instance, check }: Standing): boolean {
  return instance.SourceDestCheck === false && (check?.uid ?? uid) === uid;
}
