// Drains a Node before EC2 takes its instance.
//
// An event is stored as a signal about an instance (event.ts), and the sweep finds what lost events would have said.
// Each look at an instance (pass.ts) weighs its signals against what AWS's APIs say (causes.ts), and takes the next
// step: wait (pacing.ts), cordon (marks.ts), evict (pods.ts), serve the lifecycle hook (hooks.ts), or undo.
// Launch hooks have keys of their own (launch.ts).

import { UnknownFormat } from "../../shared/aws/item.ts";
import { describing } from "../../shared/ec2/access.ts";
import {
  autoScalingLaunches,
  autoScalingTerminations,
  rebalanceRecommendations,
  scheduledChanges,
  spotInterruptions,
} from "../../shared/ec2/events.ts";
import {
  again,
  allow,
  type Context,
  defineController,
  type Enabled,
  type IamRule,
  instanceIdOf,
  type Key,
  messageOf,
  NODES,
  stateChangesTo,
  watch,
} from "../../shared/sdk.ts";
import { onEvent } from "./event.ts";
import { reconcileLaunch } from "./launch.ts";
import { metrics } from "./metrics.ts";
import { register } from "./nodes.ts";
import { reconcileInstance } from "./pass.ts";
import { PODS } from "./pods.ts";
import { isMarked, isOurs, isReady, trackedInstanceOf } from "./scope.ts";
import { type Settings, settings } from "./settings.ts";
import { INSTANCE, keyOf, LAUNCH, PARTITIONS } from "./store.ts";
import { sweep } from "./sweep.ts";
import { CLAIMS, VOLUMES } from "./volumes.ts";

/** A dead invocation hides its messages and holds its keys for this long, out of a Spot warning's two minutes. */
const TIMEOUT_SECONDS = 30;

export const nodeWatch = (settings: Settings) =>
  watch({
    resource: NODES,
    view(node) {
      // Any Node's launch hook may be ours to complete.
      const instance = settings.lifecycleHooks.length > 0 ? instanceIdOf(node) : trackedInstanceOf(node, settings);
      const marked = isMarked(node);
      const cordoned = marked && node.spec?.unschedulable === true;
      return instance ? { instance, ours: isOurs(node, settings), marked, cordoned, ready: isReady(node) } : undefined;
    },
    keys({ name, before, after }) {
      const hasJoined = after && (after.instance !== before?.instance || (after.ours && !before.ours));
      const isBack = after?.ready && !before?.ready;
      // Our own marking and undoing are no news.
      const isDisturbed = before?.marked && (!after?.ours || (after.marked && before.cordoned && !after.cordoned));
      return [
        ...(hasJoined || isBack ? [{ kind: NODES.kind, name }] : []),
        ...(isDisturbed ? [keyOf(before.instance)] : []),
      ];
    },
  });

async function reconcileKey({ kind, name }: Key, context: Context<Settings>) {
  if (kind === LAUNCH) return reconcileLaunch(context, name);
  if (kind !== INSTANCE) return register(context, name);
  try {
    return await reconcileInstance(context, name);
  } catch (error) {
    if (context.dryRun || error instanceof UnknownFormat) throw error;
    // The runtime's backoff would soon be longer than a Spot warning's notice.
    context.log.warn("a step of a drain failed; will retry", { instance: name, error: messageOf(error) });
    return again(2);
  }
}

function clusterIam(clusters: Enabled<Settings>[]): IamRule[] {
  const waits = clusters.some(({ settings }) => settings.waitForReplacement > 0);
  const lookups = ["AutoScalingInstances", "LifecycleHooks", ...(waits ? ["AutoScalingGroups"] : [])];
  const holding: IamRule = {
    actions: ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
    resources: ["arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/*"],
    whyWildcard: "Nodes' groups are not known in advance.",
  };
  return [
    describing("DescribeInstanceStatus"),
    {
      actions: lookups.map((what) => `autoscaling:Describe${what}`),
      resources: ["*"],
      whyWildcard: "Auto Scaling's Describe actions cannot be limited to resources",
    },
    ...(clusters.some(({ settings }) => settings.lifecycleHooks.length > 0) ? [holding] : []),
  ];
}

export default defineController({
  name: "drain",
  title: "Draining Nodes",
  settings,
  watches: ({ settings }) => [nodeWatch(settings)],
  reconcileKey,
  sweep,
  awsEvents: {
    SpotInterruption: spotInterruptions,
    RebalanceRecommendation: rebalanceRecommendations,
    AutoScalingTermination: autoScalingTerminations,
    AutoScalingLaunch: autoScalingLaunches,
    ScheduledChange: scheduledChanges,
    InstanceState: stateChangesTo(["running", "stopping", "stopped", "shutting-down", "terminated"]),
  },
  onEvent,
  rbac: [
    allow(NODES, ["get", "patch"]),
    allow(PODS, ["list"]),
    allow(PODS, ["create"], "eviction"),
    allow(CLAIMS, ["get"]),
    allow(VOLUMES, ["get"]),
  ],
  table: { write: [PARTITIONS], inDryRun: true },
  clusterIam,
  cli: "cli.ts",
  timeoutSeconds: TIMEOUT_SECONDS,
  redeliverySeconds: TIMEOUT_SECONDS,
  panels: [
    { title: "Drains started", series: [[metrics.started, "Sum"]] },
    {
      title: "Evictions, and lifecycle hooks completed",
      series: [
        [metrics.evicted, "Sum"],
        [metrics.refused, "Sum"],
        [metrics.hooksCompleted, "Sum"],
      ],
    },
    {
      title: "Time to drain a Node",
      series: [
        [metrics.drainTime, "p50"],
        [metrics.drainTime, "Maximum"],
      ],
    },
    {
      title: "Stalled drains, and Nodes lost with pods",
      series: [
        [metrics.stalled, "Sum"],
        [metrics.lost, "Sum"],
      ],
    },
  ],
  alarms: [
    {
      name: "DrainsStalled",
      description: "Evictions are still refused 15 minutes into a drain, and its lifecycle hook holds the instance.",
      metric: metrics.stalled,
      threshold: 0,
    },
    {
      name: "NodesLostWithPods",
      description: "A Node's time ran out, or its instance went down, while it still had pods.",
      metric: metrics.lost,
      threshold: 0,
    },
  ],
});
