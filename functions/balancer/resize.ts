// The writing half of a reconcile.
import { type Context, count } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { BALANCERS, type Balancer, describeTarget } from "./api.ts";
import { Failure, failIn } from "./failure.ts";
import { balancerMetrics } from "./metrics.ts";
import { objection, Repeats } from "./rivals.ts";
import { replicasOf, type Workload, writeScale } from "./scales.ts";
import { all } from "./survey.ts";

export interface Move {
  workload: Workload;
  from: number;
  to: number;
}

const repeats = new Repeats();

export function movesFor(workloads: readonly Workload[], placement: ReadonlyMap<string, number>): Move[] {
  return workloads.flatMap((workload) => {
    const [from, to] = [replicasOf(workload.scale), placement.get(workload.target.name)];
    return to === undefined || to === from ? [] : [{ workload, from, to }];
  });
}

/** Grows targets, and shrinks others only once all have grown. Returns false if the decision is out of date. */
export async function resize(context: Context, balancer: Balancer, moves: readonly Move[]): Promise<boolean> {
  const { namespace, uid, generation } = balancer.metadata;
  const neighbours = await context.kube
    .list(BALANCERS, { namespace })
    .catch(failIn("ReplicaCountSetting", "the Balancers of the namespace"));
  if (!neighbours.some(({ metadata }) => metadata.uid === uid && metadata.generation === generation)) return false;
  const reason = objection(balancer, neighbours);
  if (reason) throw new Failure("ReplicaCountSetting", reason, "change");

  for (const wave of [moves.filter(({ from, to }) => to > from), moves.filter(({ from, to }) => to < from)]) {
    const applied = await all(wave, (move) => apply(context, balancer, move));
    if (applied.includes(false)) return false;
  }
  return true;
}

async function apply(context: Context, { metadata }: Balancer, { workload, from, to }: Move): Promise<boolean> {
  const subject = describeTarget(workload.target);
  const { uid } = workload.scale.metadata;
  if (repeats.tooMany(uid, to, clock.now())) {
    throw new Failure("ReplicaCountSetting", `something else keeps resizing ${subject}`, "change");
  }
  const applied = await writeScale(context, workload, to).catch(failIn("ReplicaCountSetting", subject));
  if (applied && !context.dryRun) {
    repeats.record(uid, to, clock.now());
    count(balancerMetrics.scaled, 1, { Cluster: context.cluster.name });
    const object = `${metadata.namespace}/${metadata.name}`;
    context.log.info("scaled a target", { object, target: workload.target.name, from, to });
  }
  return applied;
}
