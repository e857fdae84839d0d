// Compares the cluster, the records and EC2, and enqueues the Nodes where they differ.
import { listNodes } from "../../shared/kube/nodes.ts";
import { observe } from "../../shared/telemetry/metrics.ts";
import { secondsSince } from "../../shared/time.ts";
import { isRouted } from "./decide.ts";
import { metrics } from "./metrics.ts";
import { keyOf, type RoutedNode, routedNode, says } from "./node.ts";
import { recordsOf, type Scope } from "./scope.ts";
import { isCheckSettled, type Survey, survey } from "./survey.ts";

export async function sweep(scope: Scope): Promise<void> {
  const records = await recordsOf(scope);
  const all = await listNodes(scope.kube);
  const nodes = all.flatMap((node) => routedNode(node) ?? []);
  const seen = await survey(scope, records, nodes).catch((error: unknown) => {
    reportWait(scope, nodes);
    throw error;
  });
  // A Node that has had its routes all along, but not yet our word for it, is not waiting.
  const hasRoutes = (node: RoutedNode) => !seen.problem && seen.of(node)?.slots.every(({ step }) => isRouted(step));
  const unrouted = nodes.filter((node) => node.condition || !hasRoutes(node));
  reportWait(scope, unrouted);
  if (seen.problem) scope.log.error("route tables are missing", { error: seen.problem });
  for (const { id, routes } of seen.tables) {
    const ipv6 = [...routes.keys()].filter((cidr) => cidr.includes(":")).length;
    observe(metrics.inTable, Math.max(ipv6, routes.size - ipv6), { RouteTable: id });
  }

  const live = new Set(all.map(({ metadata }) => metadata.uid));
  const stale = [...records.routes, ...records.checks].filter(
    ({ cluster, uid }) => cluster === scope.cluster.name && !live.has(uid),
  );
  const differing = nodes.filter((node) => !isSettled(node, seen));
  const names = new Set([...stale.map(({ node }) => node), ...differing.map(({ name }) => name)]);
  await scope.enqueue([...names].map(keyOf));
}

function isSettled(node: RoutedNode, seen: Survey): boolean {
  const standing = seen.of(node);
  // Without an instance there is nothing to do but to say so, once.
  if (!standing) return node.condition !== undefined;
  const all = (wanted: string) => standing.slots.every(({ step }) => step === wanted);
  if (standing.slots.length > 0 && all("wait")) return says(node, false);
  return all("keep") && (seen.problem ? node.available : isCheckSettled(node, standing) && says(node, true));
}

/** A Node whose kubelet is silent takes no pods anyway, and one on a stopped instance may stay so for weeks. */
function reportWait({ cluster, dryRun }: Scope, nodes: RoutedNode[]): void {
  const waits = nodes.filter(({ available, alive }) => alive && !available).map(({ since }) => secondsSince(since));
  if (waits.length > 0 && !dryRun) observe(metrics.longestWait, Math.max(...waits), { Cluster: cluster.name });
}
