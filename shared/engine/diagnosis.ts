// How an error reads in a Warning Event or a condition. All of this is pure.
import { isThrottled } from "../aws/client.ts";
import { messageOf, Waiting } from "../errors.ts";
import { ClusterUnavailable } from "../fleet/connection.ts";
import { Paused } from "../fleet/control.ts";
import { KubeError, NoAnswer } from "../kube/errors.ts";
import type { Warning } from "../sdk/context.ts";
import { fixFor } from "../sdk/fixes.ts";
import { FLEET } from "../sdk/key.ts";
import { type Outcome, ReconcileError } from "../sdk/outcome.ts";
import type { Progress } from "./retry.ts";

/** What passes within a few seconds is not worth anyone's attention. */
const WARN_FROM = { attempt: 2, waits: 4 };

/** The key's own cluster can take no Event or status then, and `doctor` reports these by themselves. */
export function concernsWholeCluster(error: unknown, cluster: string): boolean {
  const isOwn = (other: string | undefined) => cluster === FLEET || (other ?? cluster) === cluster;
  return (error instanceof Paused || error instanceof ClusterUnavailable) && isOwn(error.cluster);
}

export function warningFor(outcome: Outcome, { attempt, waits }: Progress, cluster: string): Warning | undefined {
  if (!("error" in outcome) || outcome.error === undefined || concernsWholeCluster(outcome.error, cluster))
    return undefined;
  const { error } = outcome;
  // An error with a reason of its own was foreseen, and is no passing fault.
  const isPassing =
    outcome.is === "retry" ? attempt < WARN_FROM.attempt : outcome.is === "again" && waits < WARN_FROM.waits;
  if (isPassing && !ownReason(error)) return undefined;
  return { reason: reasonFor(outcome), message: messageOf(error), fix: fixFor(error) };
}

export function reasonFor(outcome: Outcome): string {
  const own = "error" in outcome ? ownReason(outcome.error) : undefined;
  return own ?? (outcome.is === "again" ? "ReconcileDelayed" : "ReconcileFailed");
}

function ownReason(error: unknown): string | undefined {
  const reason =
    error instanceof ReconcileError || (error instanceof Waiting && "reason" in error) ? error.reason : undefined;
  return typeof reason === "string" && /^[A-Za-z]\w{0,127}$/.test(reason) ? reason : undefined;
}

export const hasFailed = ({ is }: Outcome) => is === "retry" || is === "terminal";

/** Whether a failure has lasted, and may be the fault of the controller's code. */
export function isSuspicious(outcome: Outcome, { attempt }: Progress): boolean {
  if (!hasFailed(outcome) || !("error" in outcome) || isOutage(outcome.error)) return false;
  // Three hangs would take minutes.
  return outcome.is === "terminal" || attempt >= WARN_FROM.attempt || reasonFor(outcome) === "DeadlineExceeded";
}

function isOutage(error: unknown): boolean {
  if (error instanceof KubeError) return error.code === 429 || error.code >= 500;
  if (error instanceof ClusterUnavailable || error instanceof NoAnswer || isThrottled(error)) return true;
  return error instanceof Error && isOutage(error.cause);
}
