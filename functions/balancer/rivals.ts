// Two writers that each react to the other would resize a workload as fast as events travel, for ever.
import { asWorkload, type Balancer, conditionOf, describeTarget, workloadId, workloadsOf } from "./api.ts";

const MAX_REPEATS = 20;
const REPEAT_WINDOW_MS = 30_000;

/** A Balancer that fails before it writes has no claim on its targets. */
export function contends({ metadata, status }: Balancer): boolean {
  const balancing = conditionOf(status, "Balancing");
  return !metadata.deletionTimestamp && (balancing?.status !== "False" || balancing.reason === "ReplicaCountSetting");
}

/** Why this Balancer must leave its targets alone, given all of those in its namespace. */
export function objection(balancer: Balancer, neighbours: readonly Balancer[]): string | undefined {
  if (targetsItself(balancer, neighbours))
    return "this Balancer is its own target, directly or through other Balancers";
  const seniors = neighbours.filter((other) => contends(other) && rank(other) < rank(balancer));
  for (const target of balancer.spec.targets) {
    const owner = seniors.find((other) => workloadsOf(other).includes(workloadId(target.scaleTargetRef)));
    if (owner) return `${describeTarget(target)} is also a target of the older Balancer ${owner.metadata.name}`;
  }
  return undefined;
}

function rank({ metadata }: Balancer): string {
  return `${metadata.creationTimestamp} ${metadata.name}`;
}

function targetsItself(balancer: Balancer, neighbours: readonly Balancer[]): boolean {
  const targets = new Map(neighbours.map((each) => [asWorkload(each.metadata.name), workloadsOf(each)]));
  const reached = new Set(workloadsOf(balancer));
  for (const workload of reached) for (const next of targets.get(workload) ?? []) reached.add(next);
  return reached.has(asWorkload(balancer.metadata.name));
}

/** Notices a workload that something else keeps setting back. A fight keeps the function warm, so memory will do. */
export class Repeats {
  readonly #runs = new Map<string, { replicas: number; times: number; since: number }>();

  record(uid: string, replicas: number, now: number): void {
    for (const [id, { since }] of this.#runs) if (now - since >= REPEAT_WINDOW_MS) this.#runs.delete(id);
    const run = this.#runs.get(uid);
    if (run?.replicas === replicas) run.times++;
    else this.#runs.set(uid, { replicas, times: 1, since: now });
  }

  tooMany(uid: string, replicas: number, now: number): boolean {
    const run = this.#runs.get(uid);
    return run?.replicas === replicas && run.times >= MAX_REPEATS && now - run.since < REPEAT_WINDOW_MS;
  }
}
