// Keeps our launch hooks alive while an instance starts, and completes them once its Node is Ready.
//
// An event does not say which cluster the instance will join. So one of the clusters that name the hook sends the
// heartbeats, and whichever gets the Node joins in and completes it. Auto Scaling knows which hooks are open, so no
// progress is stored.

import { mayConcern } from "../../shared/ec2/events.ts";
import { listNodes } from "../../shared/kube/nodes.ts";
import {
  again,
  type Context,
  count,
  done,
  instanceIdOf,
  messageOf,
  NODES,
  type Node,
  type Outcome,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { AutoScaling, LAUNCHING, type Member } from "./auto-scaling.ts";
import { BELIEVED_MS } from "./causes.ts";
import { askAutoScaling, briefly } from "./facts.ts";
import { metrics } from "./metrics.ts";
import { nodesOf } from "./nodes.ts";
import { createdAt } from "./pods.ts";
import { isRoutine, SOURCE } from "./report.ts";
import { STEADY_MS } from "./schedule.ts";
import { readyConditionOf } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { type Launch, launchesIn } from "./signals.ts";
import { readItems } from "./store.ts";

/** After this an instance whose Node never joins is left to the hook's own timeout and default result. */
const KEPT_ALIVE_MS = 30 * 60_000;
const LOOK_EVERY_MS = 30_000;

export async function reconcileLaunch(context: Context<Settings>, instance: string): Promise<Outcome> {
  const { cluster, settings, log } = context;
  const { signals, entry } = await readItems(context, instance);
  const launches = launchesIn(signals?.signals ?? []).filter(
    (launch) => mayConcern(cluster, launch) && settings.lifecycleHooks.includes(launch.name),
  );
  if (launches.length === 0) return done;

  // The hook needs its heartbeats even while Auto Scaling's lookups or the cluster fail.
  const orNothing = (error: unknown) => {
    if (!isRoutine(error)) log.warn("a step of a launch failed; will retry", { instance, error: messageOf(error) });
    return undefined;
  };
  const scaling = await askAutoScaling(context, instance, LAUNCHING).catch(orNothing);
  const open = launches.filter((launch) => stageOf(launch, scaling, clock.now()) !== "over");
  const nodes = open.length > 0 ? await findNodes(context, instance, entry?.nodes).catch(orNothing) : [];

  const delays: number[] = [];
  for (const launch of open) {
    const isWarming = stageOf(launch, scaling, clock.now()) === "warming";
    const serving = serve(context, instance, launch, isWarming, nodes);
    if ((await serving.catch(orNothing)) === "over") continue;
    const timeoutMs = scaling?.hooks.find(({ name }) => name === launch.name)?.timeoutMs ?? 0;
    if (clock.now() < launch.time + KEPT_ALIVE_MS) delays.push(Math.max(STEADY_MS, timeoutMs / 3));
  }
  return delays.length > 0 && !context.dryRun ? again(Math.min(LOOK_EVERY_MS, ...delays) / 1000) : done;
}

/** Where a launch is. `scaling` is undefined if Auto Scaling did not answer, and its answer may lag behind the event. */
export function stageOf({ time, warm }: Launch, scaling: { member?: Member } | undefined, now: number) {
  const [state = "", isBelieved] = [scaling?.member?.state, now < time + BELIEVED_MS];
  if (state === "Warmed:Pending:Wait") return "warming";
  // An instance that is leaving its warm pool again has a later event, and must wait for its Node.
  if (warm) return isBelieved && !state.startsWith("Pending") ? "warming" : "over";
  return isBelieved || !scaling || state.startsWith("Pending") ? "starting" : "over";
}

/** An instance may come back with its old Node, whose `Ready` then says nothing until the kubelet has written again. */
export function isReadySince(node: Node, start: number): boolean {
  const ready = readyConditionOf(node);
  const written = [ready?.lastHeartbeatTime, ready?.lastTransitionTime].map((time) => Date.parse(String(time)));
  // Kubernetes keeps whole seconds.
  return ready?.status === "True" && [createdAt(node), ...written].some((time) => time > start - 1000);
}

/** Of the clusters that name a hook and share an account and region, one keeps it alive. */
export function isKeeper({ cluster, clusters, in: contextOf }: Context<Settings>, hook: string): boolean {
  const peers = clusters
    .filter(({ region, roleArn }) => region === cluster.region && roleArn === cluster.roleArn)
    .map(({ name }) => contextOf(name))
    .filter(({ settings }) => settings.lifecycleHooks.includes(hook));
  return (peers.find(({ dryRun }) => !dryRun) ?? peers[0])?.cluster.name === cluster.name;
}

/** A Node that is not ours to drain has no entry, and its hook must be completed all the same. */
async function findNodes(context: Context, instance: string, names: string[] = []): Promise<Node[]> {
  const known = await nodesOf(context, instance, names);
  if (known.length > 0) return known;
  return (await context.once(findNodes, () => listNodes(context.kube))).filter(
    (node) => instanceIdOf(node) === instance,
  );
}

/** Says whether this cluster has more to do for the hook. `nodes` is undefined if the cluster did not answer. */
async function serve(
  context: Context<Settings>,
  instance: string,
  { group, name: hook, time }: Launch,
  isWarming: boolean,
  nodes: Node[] | undefined,
): Promise<"over" | "open"> {
  const client = new AutoScaling(context, briefly(context));
  const ready = nodes?.find((node) => isReadySince(node, time));
  const keeps = isKeeper(context, hook) || Boolean(nodes?.length);
  if (ready || (isWarming && keeps)) {
    if (!(await context.mayWrite("complete a lifecycle hook", { hook, instance }))) return "over";
    if (await client.act("complete", group, hook, instance)) await announce(context, instance, hook, ready);
    return "over";
  }
  if (!keeps) return nodes ? "over" : "open";
  if (context.dryRun || clock.now() >= time + KEPT_ALIVE_MS) return "over";
  return (await client.act("heartbeat", group, hook, instance)) ? "open" : "over";
}

async function announce({ log, record }: Context, instance: string, hook: string, node: Node | undefined) {
  const [reason, message] = ["LifecycleHookCompleted", `Completed the launch hook ${hook}`];
  count(metrics.hooksCompleted, 1);
  log.info(reason, { object: node?.metadata.name, instance, detail: message });
  if (node) await record(NODES, node.metadata, { source: SOURCE, type: "Normal", reason, message });
}
