// Puts one route, or one instance's source/destination check, as it should be. The record always comes first.
import { isDeepStrictEqual } from "node:util";
import { count, type Instance, put } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { type RoutesContext, wake } from "./context.ts";
import { targetsOf } from "./decide.ts";
import { metrics } from "./metrics.ts";
import type { RoutedNode } from "./node.ts";
import { checkKey, type Holder, type RouteRecord, routeKey } from "./records.ts";
import { readRoute } from "./removal.ts";
import type { NodeRoutes, Slot } from "./survey.ts";
import { pointRoute, setSourceDestCheck } from "./vpc.ts";

/** What was seen is out of date. Nothing has failed, and another look will tell. */
export class Outdated extends Error {}

const holderOf = ({ cluster }: RoutesContext, { name, uid }: RoutedNode): Holder => ({
  cluster: cluster.name,
  node: name,
  uid,
});

/** A route that is about to be replaced is still ours, and EC2 may show its old target for a while after. */
function recordFor(
  context: RoutesContext,
  node: RoutedNode,
  instance: Instance,
  slot: Slot,
  state: RouteRecord["state"],
) {
  const targets = [...new Set([...targetsOf(instance), ...(slot.route?.targets ?? [])])];
  const { place, range, pool } = slot;
  const instanceId = instance.InstanceId;
  return { ...holderOf(context, node), ...place, range, pool, instanceId, targets, state, at: clock.now() };
}

export async function note(
  context: RoutesContext,
  node: RoutedNode,
  instance: Instance,
  slot: Slot,
  state: RouteRecord["state"],
) {
  const record = recordFor(context, node, instance, slot, state);
  await context.table.write(put(routeKey(context.network, slot.place), record, slot.record));
}

export async function adoptRoute(
  context: RoutesContext,
  node: RoutedNode,
  instance: Instance,
  slot: Slot,
): Promise<void> {
  const fields = { object: node.name, cidr: slot.place.cidr, routeTable: slot.place.tableId };
  if (!(await context.mayWrite("adopt a route", fields))) return;
  await note(context, node, instance, slot, "created");
  context.log.info("adopted a route", fields);
}

export async function installRoute(
  context: RoutesContext,
  node: RoutedNode,
  instance: Instance,
  slot: Slot,
): Promise<void> {
  const { place, step } = slot;
  const fields = { object: node.name, cidr: place.cidr, routeTable: place.tableId, instance: instance.InstanceId };
  if (!(await context.mayWrite(`${step} a route`, fields))) return;
  await pointRoute(context, step === "create" ? "CreateRoute" : "ReplaceRoute", place, instance, async () => {
    // Unlike a create, a replacement overwrites whatever has come to be there.
    if (step === "replace" && !isDeepStrictEqual(await readRoute(context, place), slot.route)) {
      throw new Outdated("the route has changed");
    }
    await note(context, node, instance, slot, "pending");
    return true;
  });
  count(metrics.created, 1);
  context.log.info(`${step}d a route`, fields);
  await confirm(context, recordFor(context, node, instance, slot, "created"));
}

/** While our call was under way, the Node may have gone and its record been dropped or taken over. */
async function confirm(context: RoutesContext, ours: RouteRecord): Promise<void> {
  let overtaken = false;
  const record = await context.table.update<RouteRecord>(routeKey(context.network, ours), (current) => {
    overtaken = current?.uid !== ours.uid;
    if (!current || !overtaken) return ours;
    return { ...current, targets: [...new Set([...current.targets, ...ours.targets])] };
  });
  if (overtaken && record) await wake(context, [record]);
}

export async function disableCheck(
  context: RoutesContext,
  node: RoutedNode,
  { instance, check }: NodeRoutes,
): Promise<void> {
  const { InstanceId: instanceId } = instance;
  const fields = { object: node.name, instance: instanceId };
  if (!(await context.mayWrite("switch off the source/destination check", fields))) return;
  const record = async () => {
    await context.table.write(
      put(checkKey(context.network, instanceId), { ...holderOf(context, node), instanceId }, check),
    );
    return true;
  };
  // If it is off already, the instance has come back as another Node, which takes over the duty to restore it.
  await (instance.SourceDestCheck === false ? record() : setSourceDestCheck(context, instance, false, record));
}
