import { describing } from "../../shared/ec2/access.ts";
import { allow, defineController, NODES, stateChangesTo, watch } from "../../shared/sdk.ts";
import { metrics } from "./metrics.ts";
import { hasShutdownTaint, isManaged, isReady, isUninitialised, NODE, PROVIDED_IP, UNREADY } from "./node-state.ts";
import { labelChanges } from "./plan.ts";
import { onEvent, reconcileBatch } from "./reconcile.ts";
import { partitionOf } from "./records.ts";
import { settings } from "./settings.ts";
import { sweep } from "./sweep.ts";

export const nodeWatch = watch({
  resource: NODES,
  view(node) {
    if (!isManaged(node)) return undefined;
    const ready = isReady(node);
    return {
      ready,
      // What initialisation depends on, so that mending either brings a stuck Node back.
      waiting: isUninitialised(node) && [node.spec?.providerID, node.metadata.annotations?.[PROVIDED_IP]],
      untidy: (ready && hasShutdownTaint(node)) || Object.keys(labelChanges(node)).length > 0,
    };
  },
  keys({ name, uid, before, after }) {
    // Whatever was wrong with a Node is over once it is gone or opted out.
    if (!after) return [{ kind: NODE, name, uid }];
    // The lookup that initialises a Node also checks that it lives, so losing the taint is no cause for another.
    if (!after.ready && (before ? before.ready : !after.waiting)) return [{ kind: UNREADY, name, uid }];
    return after.waiting || after.untidy ? [{ kind: NODE, name, uid }] : [];
  },
});

export default defineController({
  name: "cloudNodes",
  title: "Nodes on EC2",
  settings,
  validate({ clusters }, report) {
    for (const [i, { eks, cloudNodes }] of clusters.entries()) {
      if (eks && cloudNodes)
        report(["clusters", i, "cloudNodes"], "cannot be used with eks, where AWS runs its own; remove it");
    }
  },
  watches: [nodeWatch],
  // One look at EC2 serves a whole batch.
  reconcileBatch,
  resourceOf: ({ kind }) => (kind === UNREADY ? NODES : undefined),
  sweep,
  awsEvents: { InstanceState: stateChangesTo(["stopped", "terminated"]) },
  onEvent,
  rbac: [allow(NODES, ["get", "patch", "delete"]), allow(NODES, ["patch"], "status")],
  table: { write: [partitionOf("*")], inDryRun: true },
  clusterIam: () => [describing("DescribeInstances", "DescribeAvailabilityZones", "DescribeInstanceTopology")],
  cli: "cli.ts",
  panels: [
    {
      title: "Nodes initialised, shut down and deleted",
      series: [
        [metrics.initialised, "Sum"],
        [metrics.shutDown, "Sum"],
        [metrics.deleted, "Sum"],
      ],
    },
    {
      title: "Time from a Node's creation to its initialisation",
      series: [
        [metrics.initialisationTime, "p50"],
        [metrics.initialisationTime, "p99"],
      ],
    },
    { title: "Longest wait for initialisation", series: [[metrics.longestWait, "Maximum"]] },
    { title: "Nodes of clusters that EC2 does not know", series: [[metrics.unknown, "Maximum"]] },
  ],
  alarms: [
    {
      name: "NodesUninitialised",
      description: "A Node has waited over five minutes for initialisation, and takes no pods.",
      metric: metrics.longestWait,
      threshold: 300,
    },
    {
      name: "InstancesUnknown",
      description: "EC2 knows none of a cluster's instances, as with a wrong region or account. No Node is deleted.",
      metric: metrics.unknown,
      threshold: 0,
    },
  ],
});
