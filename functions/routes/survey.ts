// One look at EC2, beside the records.
import { clusterTagKey } from "../../shared/ec2/access.ts";
import { type Instance, instancesById, type Stored } from "../../shared/sdk.ts";
import { type RoutesContext, readPodRanges } from "./context.ts";
import { decide, isRunning, objectionTo, type Step } from "./decide.ts";
import { leadingNowhere } from "./leftovers.ts";
import type { RoutedNode } from "./node.ts";
import { judge, type PodRanges, type RangeCheck } from "./ranges.ts";
import { type CheckRecord, type Place, type Records, type RouteRecord, routeKey } from "./records.ts";
import { clusterIdOf } from "./settings.ts";
import { type Route, type RouteTable, tablesById, tablesByTag } from "./tables.ts";

/** One of the routes that a Node should have. */
export interface Slot extends RangeCheck {
  place: Place;
  route: Route | undefined;
  record: Stored<RouteRecord> | undefined;
  step: Step;
}

export interface NodeRoutes {
  instance: Instance;
  slots: Slot[];
  check: Stored<CheckRecord> | undefined;
}

export interface Survey {
  tables: RouteTable[];
  /** Why these are not all the tables that the cluster should have. */
  problem: string | undefined;
  ranges: PodRanges;
  /** Undefined if EC2 does not know the Node's instance. Throws if it could not be asked. */
  of(node: RoutedNode): NodeRoutes | undefined;
}

/** The records are read first, so that a change made on what is seen here fails if someone else got in between. */
export async function survey(context: RoutesContext, records: Records, nodes: readonly RoutedNode[]): Promise<Survey> {
  const refs = nodes.flatMap(({ instance }) => instance ?? []);
  const clusterId = clusterIdOf(context.cluster);
  const [found, instances, ranges] = await Promise.all([
    findTables(context, clusterId),
    instancesById(context.ec2, refs, context.signal),
    readPodRanges(context),
  ]);
  const recorded = new Map(records.routes.map((record) => [record.sk, record]));
  const checks = new Map(records.checks.map((record) => [record.instanceId, record]));

  function routesOf({ uid, cidrs, instance: ref }: RoutedNode): NodeRoutes | undefined {
    const instance = ref && instances.get(ref.id);
    if (!instance) return undefined;
    const slots = found.tables.flatMap(({ id: tableId, routes, local }) =>
      cidrs.map((cidr): Slot => {
        const place = { tableId, cidr };
        const [route, record] = [routes.get(cidr), recorded.get(routeKey(context.network, place).sk)];
        const verdict = judge(cidr, ranges, local);
        const objection = verdict.objection ?? objectionTo(instance, clusterId);
        const step = objection ? "refuse" : decide(uid, instance, route, record);
        const isOutdated = step === "keep" && record?.range !== verdict.range;
        return { ...verdict, objection, place, route, record, step: isOutdated ? "adopt" : step };
      }),
    );
    return { instance, slots, check: checks.get(instance.InstanceId) };
  }

  const surveyed = await Promise.allSettled(nodes.map(async (node) => routesOf(node)));
  const running = surveyed.flatMap((each) =>
    each.status === "fulfilled" && each.value && isRunning(each.value.instance) ? each.value.slots : [],
  );
  const blocked = running.filter(({ step, range }) => step === "foreign" && range);
  const dead = await leadingNowhere(
    context,
    blocked.flatMap(({ route }) => route ?? []),
  );
  for (const slot of blocked) if (slot.route && dead.has(slot.route)) slot.step = "replace";

  const byUid = new Map(nodes.map(({ uid }, i) => [uid, surveyed[i]]));
  return {
    ...found,
    ranges,
    of({ uid }) {
      const observed = byUid.get(uid);
      if (observed?.status === "rejected") throw observed.reason;
      return observed?.value;
    },
  };
}

async function findTables(
  { ec2, settings: { routeTableIds }, signal }: RoutesContext,
  clusterId: string,
): Promise<Pick<Survey, "tables" | "problem">> {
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
export function isCheckSettled({ uid }: RoutedNode, { instance, check }: NodeRoutes): boolean {
  return instance.SourceDestCheck === false && (check?.uid ?? uid) === uid;
}
