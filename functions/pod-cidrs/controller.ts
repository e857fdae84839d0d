import { describing } from "../../shared/ec2/access.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { SERVICE_CIDRS } from "../../shared/kube/resources.ts";
import { allow, CONFIG_MAPS, defineController, NODES, watch } from "../../shared/sdk.ts";
import { auditFleet } from "./audit.ts";
import { AUDIT, NODE, networkContext, RANGES } from "./context.ts";
import { LEDGERS } from "./ledger/items.ts";
import { NETWORKS } from "./ledger/network.ts";
import { metrics } from "./metrics.ts";
import { factsOf } from "./node.ts";
import { CLUSTER_CIDRS } from "./pools.ts";
import { reconcileBatch } from "./reconcile.ts";
import { checkDryRuns, type Settings, settings } from "./settings.ts";
import { sweep } from "./sweep.ts";
import { NEARLY_FULL_PERCENT } from "./usage.ts";

const nodeWatch = ({ pools, allocator }: Settings) =>
  watch({
    resource: NODES,
    view(node) {
      const { cidrs, assigned, terminating, labels, providerId } = factsOf(node);
      if (cidrs.length > 0) return { bare: false, assigned };
      return { bare: true, terminating, dependsOn: [pools && labels, allocator === "cloud" && providerId] };
    },
    keys({ name, uid, version, before, after }) {
      const settled = after && !after.bare && (before?.bare ? after.assigned : before !== undefined);
      if (settled || after?.terminating) return [];
      // A version vouches that the Node had no CIDRs then, which saves the allocator a read.
      return [{ kind: NODE, name, uid, version: after?.bare ? version : undefined }];
    },
  });

const serviceCidrWatch = watch({
  resource: SERVICE_CIDRS,
  optional: true,
  view: ({ spec }) => spec?.cidrs ?? [],
  keys: () => [RANGES],
});

const poolWatch = watch({
  resource: CLUSTER_CIDRS,
  view: ({ spec, metadata }) => [spec, metadata.deletionTimestamp],
  keys: () => [RANGES],
});

export default defineController({
  name: "podCidrs",
  title: "Pod CIDRs",
  settings,
  validate: checkDryRuns,
  needsApproval: ({ network }) => network !== undefined,
  crds: ({ settings }) => (settings.pools ? ["clustercidr.crd.yaml"] : []),
  watches: ({ settings }) => [nodeWatch(settings), serviceCidrWatch, ...(settings.pools ? [poolWatch] : [])],
  // Conditional writes keep the ledger right, so a burst needs no lease for each Node.
  reconcileBatch: (keys, context) => reconcileBatch(keys, networkContext(context)),
  heavyKinds: [RANGES.kind, AUDIT.kind],
  sweep: (context) => sweep(networkContext(context)),
  sweepFleet: auditFleet,
  tracksTenure: true,
  rbac: ({ settings }) => [
    allow(NODES, ["get", "patch"]),
    { ...allow(CONFIG_MAPS, ["patch"]), resourceNames: [MARKER.name], namespace: MARKER.namespace },
    ...(settings.pools ? [allow(CLUSTER_CIDRS, ["get", "patch"])] : []),
  ],
  table: { write: [NETWORKS, LEDGERS], shared: [NETWORKS, LEDGERS], inDryRun: true },
  clusterIam: (clusters) =>
    clusters.some(({ settings }) => settings.allocator === "cloud") ? [describing("DescribeInstances")] : [],
  cli: "cli/index.ts",
  panels: [
    {
      title: "Range and pool usage (%)",
      overview: true,
      series: [
        [metrics.fullest, "Maximum"],
        [metrics.usage, "Maximum"],
      ],
    },
    {
      title: "Nodes allocated and released",
      series: [
        [metrics.allocated, "Sum"],
        [metrics.released, "Sum"],
      ],
    },
    {
      title: "Time from a Node's creation to its CIDR (s)",
      series: [
        [metrics.timeToCidr, "p50"],
        [metrics.timeToCidr, "p99"],
      ],
    },
    { title: "Longest wait for a CIDR (s)", series: [[metrics.longestWait, "Maximum"]] },
    {
      title: "Blocked networks, overlaps, orphans and repairs",
      series: [metrics.blocking, metrics.secondAllocator, metrics.overlaps, metrics.orphans, metrics.repaired].map(
        (each) => [each, "Maximum"],
      ),
    },
  ],
  alarms: [
    {
      name: "NetworkBlocked",
      description: "A cluster has not been adopted, so no Node of its network gets a CIDR.",
      metric: metrics.blocking,
      threshold: 0,
      periods: 2,
    },
    {
      name: "SecondAllocator",
      description: "Something else keeps giving CIDRs to a cluster's Nodes, so Outboard has stopped allocating there.",
      metric: metrics.secondAllocator,
      threshold: 0,
    },
    {
      name: "RangeNearlyFull",
      description: `A range or pool is over ${NEARLY_FULL_PERCENT}% used, and no pool with room takes its Nodes.`,
      metric: metrics.nearlyFull,
      threshold: NEARLY_FULL_PERCENT,
    },
    {
      name: "CidrsOverlap",
      description: "A Node's CIDR overlaps another Node's, or a service range.",
      metric: metrics.overlaps,
      threshold: 0,
    },
    {
      name: "NodesWithoutCidr",
      description: "A Node has waited over five minutes for a pod CIDR.",
      metric: metrics.longestWait,
      threshold: 300,
    },
  ],
});
