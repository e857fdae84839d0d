// What a pod counts as.
import { type Balancer, type Pod, UNREADY_ANNOTATION } from "./api.ts";
import type { PodCounts } from "./placement.ts";

/** The kubelet stamps `startTime` and its first Ready=False in one report, though not from one clock reading. */
const FIRST_REPORT_MS = 2000;

export interface PodState {
  stage: "pending" | "unready" | "ready";
  /** When its startup timeout began to run, in milliseconds. */
  since: number;
}

export interface FallbackRule {
  /** Without it no pod is ever blocked. */
  timeoutSeconds: number | undefined;
  /** Whether a pod has started only once it is Ready, and not as soon as it is Running. */
  readiness: boolean;
}

export interface Tally extends PodCounts {
  /** The last instant at which all of the pods that are still starting are in time. Infinite if there are none. */
  deadline: number;
}

export function fallbackRuleOf({ metadata, spec }: Balancer): FallbackRule {
  return {
    timeoutSeconds: spec.policy.fallback?.startupTimeoutSeconds,
    readiness: metadata.annotations?.[UNREADY_ANNOTATION] === "true",
  };
}

/** Undefined for a pod that does not count: one that is terminating, has finished or is in an unknown phase. */
export function stateOf({ metadata, status }: Pod): PodState | undefined {
  if (metadata.deletionTimestamp) return undefined;
  const created = Date.parse(metadata.creationTimestamp ?? "");
  if (status?.phase === "Pending") return { stage: "pending", since: created };
  if (status?.phase !== "Running") return undefined;
  const ready = status.conditions?.find(({ type }) => type === "Ready");
  if (ready?.status === "True") return { stage: "ready", since: created };
  // A pod that has been ready gets the whole timeout again, so that one failed probe moves nothing.
  const changed = Date.parse(ready?.lastTransitionTime ?? "");
  const wasReady = changed - Date.parse(status.startTime ?? "") > FIRST_REPORT_MS;
  return { stage: "unready", since: wasReady ? changed : created };
}

/** When a pod that is still starting becomes blocked, or infinity for any other. */
export function deadlineOf({ stage, since }: PodState, { timeoutSeconds, readiness }: FallbackRule): number {
  const starting = stage === "pending" || (stage === "unready" && readiness);
  return starting && timeoutSeconds !== undefined ? since + timeoutSeconds * 1000 : Infinity;
}

export function tally(pods: readonly PodState[], rule: FallbackRule, now: number): Tally {
  const result = { total: pods.length, blocked: 0, deadline: Infinity };
  for (const pod of pods) {
    const deadline = deadlineOf(pod, rule);
    if (deadline < now) result.blocked++;
    else if (deadline < result.deadline) result.deadline = deadline;
  }
  return result;
}
