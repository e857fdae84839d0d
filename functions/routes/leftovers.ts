// Routes that have no record and lead to an instance that has ended, as a lost table or another controller leaves them.
import { chunks, instancesById, messageOf, put } from "../../shared/sdk.ts";
import { heldInNetwork } from "./claims.ts";
import type { RoutesContext } from "./context.ts";
import { judge } from "./ranges.ts";
import { type Records, type RouteRecord, routeKey } from "./records.ts";
import type { Survey } from "./survey.ts";
import type { Route } from "./tables.ts";

/** Stands in a leftover's record for the Node that it never had. No Node has this UID. */
export const NOBODY = { node: "leftover.outboard.dev", uid: "leftover" };

const targetLike = ({ targets }: Route, prefix: string) => targets.find((id) => id.startsWith(prefix));

/**
 * Those of the routes whose instance has ended. A blackhole alone does not show that, since a stopped instance leaves
 * one too: EC2 has to call the instance terminated, or no longer have the blackhole's interface.
 */
export async function leadingNowhere(context: RoutesContext, routes: readonly Route[]): Promise<Set<Route>> {
  const { ec2, signal, log } = context;
  const interfaceOf = (route: Route) => (route.blackhole ? targetLike(route, "eni-") : undefined);
  try {
    const attached = await attachments(
      context,
      routes.flatMap((route) => interfaceOf(route) ?? []),
    );
    const instanceOf = (route: Route) => targetLike(route, "i-") ?? attached.get(interfaceOf(route) ?? "");
    const refs = routes.flatMap((route) => instanceOf(route) ?? []).map((id) => ({ id }));
    const instances = await instancesById(ec2, refs, signal);
    const hasEnded = (route: Route) => {
      const [id, eni] = [instanceOf(route), interfaceOf(route)];
      const instance = id ? instances.get(id) : undefined;
      return instance ? instance.State?.Name === "terminated" : eni !== undefined && !attached.has(eni);
    };
    return new Set(routes.filter(hasEnded));
  } catch (error) {
    log.warn("could not tell whether unrecorded routes lead anywhere; they stay", { error: messageOf(error) });
    return new Set();
  }
}

/** The instance of each interface that exists. */
async function attachments(
  { ec2, signal }: RoutesContext,
  ids: readonly string[],
): Promise<Map<string, string | undefined>> {
  const found = new Map<string, string | undefined>();
  for (const Values of chunks([...new Set(ids)], 190)) {
    const input = { Filters: [{ Name: "network-interface-id", Values }] };
    const interfaces = await ec2.list("DescribeNetworkInterfaces", input, (page) => page.NetworkInterfaces, signal);
    for (const { NetworkInterfaceId = "", Attachment } of interfaces)
      found.set(NetworkInterfaceId, Attachment?.InstanceId);
  }
  return found;
}

/**
 * Records the leftovers inside the pod ranges that no Node holds, and says whether there were any. They are then
 * withdrawn like any route whose Node has gone, with the same care for a block's next holder.
 */
export async function claimLeftovers(
  context: RoutesContext,
  seen: Survey,
  records: Records,
  held: ReadonlySet<string>,
) {
  const recorded = new Set(records.routes.map(({ sk }) => sk));
  const unowned = seen.tables.flatMap(({ id: tableId, routes, local }) =>
    [...routes].flatMap(([cidr, route]) => {
      const key = routeKey(context.network, { tableId, cidr });
      if (held.has(cidr) || recorded.has(key.sk)) return [];
      const { range, pool } = judge(cidr, seen.ranges, local);
      return range ? [{ key, route, place: { tableId, cidr, range, pool } }] : [];
    }),
  );
  const dead = await leadingNowhere(
    context,
    unowned.map(({ route }) => route),
  );
  const elsewhere = dead.size > 0 ? await heldInNetwork(context) : undefined;
  const leftovers = unowned.filter(({ route, place }) => dead.has(route) && elsewhere?.has(place.cidr) === false);
  for (const { key, route, place } of leftovers) {
    if (!(await context.mayWrite("delete a leftover route", { cidr: place.cidr, routeTable: place.tableId }))) continue;
    const holder = { ...NOBODY, cluster: context.cluster.name, instanceId: targetLike(route, "i-") ?? "" };
    // No call of ours can still be on its way for it, so it is as old as can be.
    const record: RouteRecord = { ...holder, ...place, targets: route.targets, state: "created", at: 0 };
    await context.table.tryWrite(put(key, record, undefined));
  }
  return leftovers.length > 0;
}
