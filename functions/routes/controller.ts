import { allow, defineController, NODES, watch } from "../../shared/sdk.ts";
import { CLUSTER_CIDRS, LEDGERS, NETWORKS, podCidrSettingsOf } from "../pod-cidrs/public.ts";
import { routesContext } from "./context.ts";
import { diagnose } from "./diagnose.ts";
import { functionRules } from "./iam.ts";
import { metrics } from "./metrics.ts";
import { keyOf, routedNode } from "./node.ts";
import { reconcileBatch } from "./reconcile.ts";
import { ROUTE_PARTITIONS } from "./records.ts";
import { settings } from "./settings.ts";
import { sweep } from "./sweep.ts";

export const nodeWatch = watch({
  resource: NODES,
  view(node) {
    const routed = routedNode(node);
    if (!routed) return undefined;
    const { instance, alive, unmanaged, available } = routed;
    return { facts: [instance?.id, alive, unmanaged].join(), available };
  },
  keys({ name, before, after }) {
    // Becoming available is our own write, or a network plugin's that the sweep checks.
    const settled = after?.available && before?.facts === after.facts;
    return settled ? [] : [keyOf(name)];
  },
});

export default defineController({
  name: "routes",
  title: "VPC routes",
  settings,
  // A route table serves other clusters too.
  needsApproval: () => true,
  watches: [nodeWatch],
  // One look at EC2 serves a whole batch.
  reconcileBatch: (keys, context) => reconcileBatch(keys, routesContext(context)),
  sweep: (context) => sweep(routesContext(context)),
  rbac: ({ cluster }) => [
    allow(NODES, ["get"]),
    allow(NODES, ["patch"], "status"),
    ...(podCidrSettingsOf(cluster)?.pools ? [allow(CLUSTER_CIDRS, ["list"])] : []),
  ],
  table: { read: [NETWORKS, LEDGERS], write: [ROUTE_PARTITIONS], inDryRun: true },
  clusterIam: functionRules,
  diagnose: (context) => diagnose(routesContext(context)),
  cli: "cli.ts",
  panels: [
    {
      title: "Routes created and deleted",
      series: [
        [metrics.created, "Sum"],
        [metrics.deleted, "Sum"],
      ],
    },
    { title: "Routes in each table, in its fuller family", series: [[metrics.inTable, "Maximum"]] },
    { title: "Longest wait for a route (s)", series: [[metrics.longestWait, "Maximum"]] },
    { title: "Full route tables", series: [[metrics.tableFull, "Maximum"]] },
  ],
  alarms: [
    {
      name: "RouteTableFull",
      description: "A route table has reached its quota, so Nodes lack a route in it, and new ones take no pods.",
      metric: metrics.tableFull,
      threshold: 0,
    },
    {
      name: "NodesWithoutRoute",
      description: "A Node has waited over five minutes for its routes.",
      metric: metrics.longestWait,
      threshold: 300,
    },
  ],
});
