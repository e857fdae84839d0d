import { NoAnswer } from "../../shared/kube/errors.ts";
import { hasCode, KubeError, messageOf, ReconcileError, Waiting } from "../../shared/sdk.ts";

/** The steps of a reconcile. The one that fails becomes the reason of the `Balancing` condition. */
export type Phase =
  "ScaleSubresourcePolling" | "PodLabelsChecking" | "PodListing" | "ApplyingBalancerPolicy" | "ReplicaCountSetting";

/**
 * What brings the Balancer back: a `change` that the watcher reports, a `recheck` because the fix would go unseen,
 * or a `retry` because the API server faltered.
 */
export type Remedy = "change" | "recheck" | "retry";

export class Failure extends ReconcileError {
  readonly phase: Phase;
  readonly remedy: Remedy;

  constructor(phase: Phase, detail: string, remedy: Remedy, options?: ErrorOptions) {
    super(`${phase}: ${detail}`, { ...options, reason: phase });
    this.phase = phase;
    this.remedy = remedy;
  }
}

/** A `catch` handler that blames a request's error on a phase. A pause or an outage is not the Balancer's failure. */
export function failIn(phase: Phase, subject: string) {
  return (cause: unknown): never => {
    if (cause instanceof Waiting || cause instanceof Failure) throw cause;
    const faltered =
      cause instanceof NoAnswer || hasCode(cause, 429) || (cause instanceof KubeError && cause.code >= 500);
    throw new Failure(phase, `${subject}: ${messageOf(cause)}`, faltered ? "retry" : "recheck", { cause });
  };
}
