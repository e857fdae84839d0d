// Nothing in the cluster marks a deadline, or the fix of some failures, so the queue has to.
//
// A timer is a delayed key. It is set by the pass that changes the status to call for it, and it renews itself only
// while that call stands. If each pass set its own, a busy Balancer would gather timers without end.
import type { Key } from "../../shared/runtime/hint.ts";
import { again, type Outcome } from "../../shared/runtime/outcome.ts";
import { type Balancer, conditionOf, type Status } from "./api.ts";
import type { Failure } from "./failure.ts";

const DEADLINE = "Deadline";
const RECHECK = "Recheck";

export interface Timer {
  key: Key;
  delaySeconds: number;
}

/** The timers to set before `status` is stored, by a pass for the key `cause`. */
export function timersFor(
  balancer: Balancer,
  status: Status,
  failure: Failure | undefined,
  cause: Key,
  now: number,
): Timer[] {
  const { namespace, name } = balancer.metadata;
  const timers: Timer[] = [];
  const deadline = status.nextStartupDeadline;
  if (deadline && deadline !== balancer.status?.nextStartupDeadline) {
    timers.push({
      key: { kind: DEADLINE, namespace, name, version: deadline },
      delaySeconds: justAfter(deadline, now),
    });
  }
  const [before, after] = [balancer.status, status].map((each) => conditionOf(each, "Balancing")?.message);
  if (failure?.remedy === "recheck" && before !== after && cause.kind !== RECHECK) {
    timers.push({ key: { kind: RECHECK, namespace, name }, delaySeconds: 1 });
  }
  return timers;
}

/** How a timer goes on, if it is still needed. One for a deadline comes early when the queue cannot delay that long. */
export function renewal(key: Key, status: Status, failure: Failure | undefined, now: number): Outcome | undefined {
  if (key.kind === RECHECK && failure?.remedy === "recheck") return again();
  const deadline = status.nextStartupDeadline;
  // Timers that were merged in a batch name no deadline.
  if (key.kind === DEADLINE && deadline && deadline === (key.version ?? deadline))
    return again(justAfter(deadline, now));
  return undefined;
}

function justAfter(deadline: string, now: number): number {
  return Math.max(0, Math.floor((Date.parse(deadline) - now) / 1000) + 1);
}
