// Compares the cluster, the records and EC2, and enqueues the Nodes where they differ.
import { listNodes } from "../../shared/kube/nodes.ts";
import { observe } from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";
import { podCidrsOf } from "../pod-cidrs/public.ts";
import { type RoutesContext, recordsOf } from "./context.ts";
import { isRouted } from "./decide.ts";
import { claimLeftovers, NOBODY } from "./leftovers.ts";
import { metrics } from "./metrics.ts";
import { keyOf, type RoutedNode, routedNode, says } from "./node.ts";
import { isCheckSettled, type Survey, survey } from "./survey.ts";

export async function sweep(context: RoutesContext): Promise<void> {
  const records = await recordsOf(context);
  const all = await listNodes(context.kube);
  const listed = all.flatMap((node) => routedNode(node) ?? []);
  const seen = await survey(context, records, listed).catch((error: unknown) => {
    reportWait(context, listed);
    throw error;
  });
  const errors: unknown[] = [];
  const nodes = listed.filter((node) => {
    try {
      seen.of(node);
      return true;
    } catch (error) {
      errors.push(error);
      return false;
    }
  });
  // A Node that has had its routes all along, but not yet our word for it, is not waiting.
  const hasRoutes = (node: RoutedNode) =>
    !seen.problem && seen.of(node)?.slots.every(({ step }) => isRouted(step) || step === "refuse");
  const unrouted = nodes.filter((node) => node.condition || (seen.of(node) && !hasRoutes(node)));
  reportWait(context, unrouted);
  if (seen.problem) context.log.error("route tables are missing", { error: seen.problem });
  for (const { id, routes } of seen.tables) {
    const ipv6 = [...routes.keys()].filter((cidr) => cidr.includes(":")).length;
    observe(metrics.inTable, Math.max(ipv6, routes.size - ipv6), { RouteTable: id });
  }

  const live = new Set(all.map(({ metadata }) => metadata.uid));
  const stale = [...records.routes, ...records.checks].filter(
    ({ cluster, uid }) => cluster === context.cluster.name && !live.has(uid),
  );
  const differing = nodes.filter((node) => !isSettled(node, seen));
  const names = new Set([...stale.map(({ node }) => node), ...differing.map(({ name }) => name)]);
  if (await claimLeftovers(context, seen, records, new Set(all.flatMap(podCidrsOf)))) names.add(NOBODY.node);
  await context.enqueue([...names].map(keyOf));
  // The other zones' Nodes are served by now.
  if (errors.length > 0) throw errors[0];
}

function isSettled(node: RoutedNode, seen: Survey): boolean {
  const observed = seen.of(node);
  if (!observed) return node.unmanaged;
  if (seen.problem) return false;
  const all = (wanted: string) => observed.slots.every(({ step }) => step === wanted);
  if (observed.slots.length > 0 && all("wait")) return !node.alive && says(node, false);
  return all("keep") && isCheckSettled(node, observed) && says(node, true);
}

/** A Node whose kubelet is silent takes no pods anyway, and one on a stopped instance may stay so for weeks. */
function reportWait({ cluster, dryRun }: RoutesContext, nodes: RoutedNode[]): void {
  const waits = nodes.filter(({ available, alive }) => alive && !available).map(({ since }) => secondsSince(since));
  if (waits.length > 0 && !dryRun) observe(metrics.longestWait, Math.max(...waits), { Cluster: cluster.name });
}
