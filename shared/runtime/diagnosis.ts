// How an error reads in a Warning Event or a condition. All of this is pure.
import { type Outcome, ReconcileError } from "../controller/outcome.ts";
import { messageOf, Waiting } from "../errors.ts";
import { ClusterUnavailable } from "../fleet/connection.ts";
import { Paused } from "../fleet/control.ts";
import { hasCode } from "../kube/errors.ts";
import type { Warning } from "./problems.ts";
import type { Progress } from "./retry.ts";
import { Yielded } from "./share.ts";

/** What passes within a few seconds is not worth anyone's attention. */
const WARN_FROM = { attempt: 2, waits: 4 };
const DEFAULT_FIX = "remove that cause; each sweep tries again, and outboard resync does so at once";

/** The cluster can take no Event or status then, and `doctor` reports these by themselves. */
export function concernsWholeCluster(error: unknown): boolean {
  return error instanceof Paused || error instanceof ClusterUnavailable || error instanceof Yielded;
}

export function warningFor(outcome: Outcome, { attempt, waits }: Progress): Warning | undefined {
  if (!("error" in outcome) || outcome.error === undefined || concernsWholeCluster(outcome.error)) return undefined;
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

/** The way out of an error: its own `fix`, or what follows from its kind. */
export function fixFor(error: unknown): string {
  if (!(error instanceof Error)) return DEFAULT_FIX;
  if ("fix" in error && typeof error.fix === "string") return error.fix;
  if (hasCode(error, 400, 403, 422, 500) && /admission webhook|AdmissionPolicy|calling webhook/i.test(error.message)) {
    return "make that admission policy or webhook admit Outboard's request";
  }
  if (hasCode(error, 403) && / cannot \w+ resource /.test(error.message)) {
    return "run outboard connect; if that does not help, the controller's rbac has to declare the right";
  }
  if (/UnauthorizedOperation|AccessDenied/.test(`${error.name} ${error.message}`)) {
    return "allow that call in the controller's iam, or in the cluster's roleArn and its trust policy";
  }
  return error.cause instanceof Error ? fixFor(error.cause) : DEFAULT_FIX;
}
