// Which of a Node's pods have to go, and their eviction.
import type { V1Pod } from "@kubernetes/client-node";
import pMap from "p-map";
import { isGone, isRefusedByBudget, isStale } from "../../shared/kube/errors.ts";
import { pathOf } from "../../shared/kube/resources.ts";
import {
  ClusterUnavailable,
  type KubeClient,
  KubeError,
  type KubeObject,
  messageOf,
  Paused,
  resource,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";

export const PODS = resource<V1Pod>("v1", "Pod", "pods");
export type Pod = KubeObject<V1Pod>;

const AT_ONCE = 8;
/** Time for the kubelet to kill a pod and to say so. */
const MARGIN_MS = 5000;
/** A pod that is still there this long after its grace period has a dead kubelet, or a finalizer. */
const OVERDUE_MS = 60_000;
/** In the order of their eviction, after all other pods. */
const CRITICAL = ["system-cluster-critical", "system-node-critical"];
const CORDON_TAINT = "node.kubernetes.io/unschedulable";

export const nameOf = ({ metadata }: Pod) => `${metadata.namespace}/${metadata.name}`;
export const createdAt = ({ metadata }: KubeObject) => Date.parse(metadata.creationTimestamp ?? "");

export const isFinished = ({ status }: Pod) => status?.phase === "Succeeded" || status?.phase === "Failed";

export const isOverdue = ({ metadata }: Pod, now: number) =>
  now > Date.parse(metadata.deletionTimestamp ?? "") + OVERDUE_MS;

/** `cordoned` is when the Node was. A pod that has come since, in spite of that, would only come back again. */
export function mustGo(pod: Pod, cordoned: number): boolean {
  const { metadata, spec } = pod;
  if (isFinished(pod)) return false;
  if (metadata.annotations?.["kubernetes.io/config.mirror"] !== undefined) return false;
  if (metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "DaemonSet")) return false;
  const toleratesCordon = spec?.tolerations?.some(
    ({ key, operator, effect }) =>
      (key ? key === CORDON_TAINT : operator === "Exists") && (effect || "NoSchedule") === "NoSchedule",
  );
  return !(toleratesCordon && createdAt(pod) > cordoned);
}

/**
 * The pods to evict now, in a drain that runs from `start` to `deadline`. Others may need a critical pod until they have
 * gone, so it waits for them as long as it can still have its grace period, or half of the drain's time.
 */
export function nextWave(pods: readonly Pod[], start: number, deadline: number, now: number): Pod[] {
  const rankOf = ({ spec }: Pod) => CRITICAL.indexOf(spec?.priorityClassName ?? "");
  const first = Math.min(...pods.map(rankOf));
  const neededMs = ({ spec }: Pod) =>
    Math.min((spec?.terminationGracePeriodSeconds ?? 30) * 1000, (deadline - start) / 2);
  return pods.filter((pod) => rankOf(pod) === first || deadline - now <= neededMs(pod) + MARGIN_MS);
}

/** The options of a pod's eviction, or undefined if it is terminating already and will be gone by the deadline. */
export function evictionOf({ metadata, spec }: Pod, deadline: number, now: number) {
  const { uid, deletionTimestamp, deletionGracePeriodSeconds = 0 } = metadata;
  const own = deletionTimestamp ? deletionGracePeriodSeconds : (spec?.terminationGracePeriodSeconds ?? 30);
  // The API server counts a shorter grace period from when the first one began.
  const from = deletionTimestamp ? Date.parse(deletionTimestamp) - own * 1000 : now;
  // With 0 the pod would be deleted without waiting for its containers to stop.
  const left = Math.max(1, Math.floor((deadline - MARGIN_MS - from) / 1000));
  if (deletionTimestamp && (own <= left + MARGIN_MS / 1000 || from + left * 1000 < now)) return undefined;
  return { preconditions: { uid }, ...(left < own && { gracePeriodSeconds: left }) };
}

export async function podsOn(kube: KubeClient, nodes: readonly string[], cached: boolean): Promise<Pod[]> {
  const lists = nodes.map((name) => kube.list(PODS, { fieldSelector: `spec.nodeName=${name}`, cached }));
  return (await Promise.all(lists)).flat();
}

/** Asks once for each pod, and gives the reasons of those that were refused. A pod is never deleted outright. */
export async function evict(kube: KubeClient, pods: readonly Pod[], deadline: number) {
  let evicted = 0;
  const refusals = new Map<Pod, string>();
  const spentBudgets = new Map<string, string>();
  const ask = async (pod: Pod) => {
    const deleteOptions = evictionOf(pod, deadline, clock.now());
    if (!deleteOptions) return;
    const spent = spentBudgets.get(likenessOf(pod));
    if (spent) return void refusals.set(pod, spent);
    const { name, namespace, deletionTimestamp } = pod.metadata;
    const body = { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace }, deleteOptions };
    try {
      await kube.request({ method: "POST", path: pathOf(PODS, pod.metadata, "eviction"), body });
      if (!deletionTimestamp) evicted++;
    } catch (error) {
      if (error instanceof ClusterUnavailable || error instanceof Paused) throw error;
      // The next list shows whether it is gone, or another pod has its name.
      if (isGone(error, name) || isStale(error)) return;
      refusals.set(pod, reasonOf(error));
      if (isRefusedByBudget(error)) spentBudgets.set(likenessOf(pod), reasonOf(error));
    }
  };
  await pMap(pods, ask, { concurrency: AT_ONCE });
  return { evicted, refusals };
}

/** Budgets treat pods that are alike in all this the same, so one refusal speaks for them all in this round. */
function likenessOf({ metadata: { namespace, labels, deletionTimestamp }, status }: Pod): string {
  const ready = status?.conditions?.find(({ type }) => type === "Ready")?.status;
  return JSON.stringify([namespace, labels, deletionTimestamp, status?.phase, ready]);
}

function reasonOf(error: unknown): string {
  const status = error instanceof KubeError ? error.status : undefined;
  return status?.details?.causes?.[0]?.message ?? status?.message ?? messageOf(error);
}
