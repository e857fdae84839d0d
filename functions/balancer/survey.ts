// The reading half of a reconcile: each target's scale and pods.
import pMap from "p-map";
import {
  type Context,
  formatSelector,
  labelRequirements,
  matches,
  messageOf,
  parseSelector,
  type Requirement,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { type Balancer, describeTarget, PODS, type Pod, type Target } from "./api.ts";
import { Failure, failIn } from "./failure.ts";
import { fallbackRuleOf, type PodState, stateOf, type Tally, tally } from "./pods.ts";
import { readWorkload, type Workload } from "./scales.ts";
import type { Settings } from "./settings.ts";

export interface Surveyed extends Workload {
  pods: Tally;
  podNames: string[];
}

interface Listed {
  workload: Workload;
  counted: Map<string, PodState>;
  /** A pod of the target that the Balancer's selector misses. */
  stray?: string;
}

/** Reads in one Balancer's namespace. */
export interface Reader {
  workload(target: Target): Promise<Workload>;
  pods(labelSelector: string, visit: (pod: Pod) => void): Promise<unknown>;
}

export function liveReader(context: Context<Settings>, { metadata: { namespace } }: Balancer): Reader {
  return {
    workload: (target) => readWorkload(context, namespace, target),
    pods: (labelSelector, visit) => context.kube.scan(PODS, { namespace, labelSelector }, visit),
  };
}

export const podCounts = (targets: Surveyed[]) => new Map(targets.map(({ target, pods }) => [target.name, pods]));

export async function survey(reader: Reader, balancer: Balancer): Promise<Surveyed[]> {
  const workloads = await all(balancer.spec.targets, reader.workload);
  const selector = selectorOf(balancer);
  const listed = await all(workloads, (workload) => listPods(reader, workload, selector));
  const now = clock.now();
  return listed.map(({ workload, counted, stray }) => {
    if (stray) throw strayPod(workload.target, stray);
    return {
      ...workload,
      pods: tally([...counted.values()], fallbackRuleOf(balancer), now),
      podNames: [...counted.keys()],
    };
  });
}

/** A pod that the Balancer selects but no target does. An autoscaler counts it, and no placement can change it. */
export async function findUnowned(reader: Reader, balancer: Balancer, targets: readonly Surveyed[]) {
  const labelSelector = formatSelector(selectorOf(balancer));
  // An empty selector is reported by itself.
  if (!labelSelector) return undefined;
  let owners: Requirement[][];
  try {
    owners = targets.map(({ scale }) => parseSelector(scale.status?.selector ?? ""));
  } catch {
    // The API server has taken these selectors, so one that we cannot read only leaves the question open.
    return undefined;
  }
  let unowned: string | undefined;
  await reader
    .pods(labelSelector, (pod) => {
      if (stateOf(pod) && !owners.some((owner) => matches(owner, pod.metadata.labels))) unowned ??= pod.metadata.name;
    })
    .catch(failIn("PodListing", "spec.selector"));
  return unowned;
}

/**
 * Runs side by side and to the end, then throws the error of the first item that has one. The same fault thus always
 * gives the same message, and no request outlives its reconcile.
 */
export async function all<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const results = await pMap(items, (item) => Promise.allSettled([work(item)]), { concurrency: 8 });
  return results.map(([result]) => {
    if (result.status === "rejected") throw result.reason;
    return result.value;
  });
}

function selectorOf({ spec }: Balancer): Requirement[] {
  try {
    return labelRequirements(spec.selector);
  } catch (error) {
    throw new Failure("PodLabelsChecking", `spec.selector: ${messageOf(error)}`, "change");
  }
}

async function listPods(reader: Reader, workload: Workload, selector: Requirement[]) {
  const subject = describeTarget(workload.target);
  const labelSelector = workload.scale.status?.selector?.trim();
  if (!labelSelector) {
    throw new Failure(
      "PodListing",
      `${subject} has no status.selector in its scale, so its pods are unknown`,
      "recheck",
    );
  }
  const listed: Listed = { workload, counted: new Map() };
  await reader
    .pods(labelSelector, (pod) => {
      if (!matches(selector, pod.metadata.labels)) listed.stray ??= pod.metadata.name;
      const state = stateOf(pod);
      if (state) listed.counted.set(pod.metadata.name, state);
    })
    .catch(failIn("PodListing", subject));
  return listed;
}

function strayPod(target: Target, pod: string): Failure {
  // No Balancer need select that pod, so the watcher may say nothing when it goes.
  const detail = `pod ${pod} of ${describeTarget(target)} does not match spec.selector`;
  return new Failure("PodLabelsChecking", detail, "recheck");
}
