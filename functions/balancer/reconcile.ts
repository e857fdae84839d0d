// Reads a Balancer's targets, places its replicas, resizes the targets and reports.

import { isGone, isStale } from "../../shared/kube/errors.ts";
import { again, count, done, failed, type ObjectContext, type Outcome, terminal } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { BALANCERS, type Balancer, totalOf } from "./api.ts";
import { Failure } from "./failure.ts";
import { balancerMetrics } from "./metrics.ts";
import { place } from "./placement.ts";
import { movesFor, resize } from "./resize.ts";
import type { Settings } from "./settings.ts";
import { eventsBetween, type Findings, OCCASIONAL, statusOf, warningsIn } from "./status.ts";
import { findUnowned, liveReader, podCounts, survey } from "./survey.ts";

export async function reconcile(balancer: Balancer, context: ObjectContext<Settings>): Promise<Outcome> {
  if (balancer.spec.replicas === undefined) {
    await storeDefault(balancer, context);
    if (!context.dryRun) return again(0);
  }

  const reader = liveReader(context, balancer);
  const findings: Findings = {};
  try {
    findings.targets = await survey(reader, balancer);
    findings.placement = place(balancer.spec, podCounts(findings.targets));
    const moves = movesFor(findings.targets, findings.placement.replicas);
    if (moves.length > 0 && !(await resize(context, balancer, moves))) return again(0);
    findings.unowned = await findUnowned(reader, balancer, findings.targets);
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    context.signal.throwIfAborted();
    findings.failure = error;
  }

  const { fields, conditions } = statusOf(balancer, findings);
  context.setStatus(fields);
  for (const condition of conditions) context.setCondition(condition);
  for (const type of OCCASIONAL) if (!conditions.some((each) => each.type === type)) context.removeCondition(type);
  for (const warning of warningsIn(conditions)) context.warn(BALANCERS, balancer.metadata, warning);
  for (const event of eventsBetween(balancer.status, fields)) {
    if (event.reason === "FallbackStarted") count(balancerMetrics.fallbacks, 1, { Cluster: context.cluster.name });
    await context.record(BALANCERS, balancer.metadata, event);
  }
  return outcomeOf(findings.failure, fields.nextStartupDeadline);
}

/** Nothing in the cluster marks a deadline, or the fix of some failures, so a requeue has to. */
function outcomeOf(failure: Failure | undefined, deadline: string | undefined): Outcome {
  if (failure?.remedy === "retry") return failed(failure);
  if (failure?.remedy === "recheck") return again(undefined, failure);
  if (deadline) return again(Math.max(1, Math.floor((Date.parse(deadline) - clock.now()) / 1000) + 1), failure);
  return failure ? terminal(failure) : done;
}

/** Going through `/scale` needs no right to edit Balancers. The version keeps it from undoing an autoscaler's write. */
async function storeDefault({ metadata, spec }: Balancer, { kube }: ObjectContext): Promise<void> {
  const { name, namespace, resourceVersion } = metadata;
  const scale = {
    apiVersion: "autoscaling/v1",
    kind: "Scale",
    metadata: { name, namespace, resourceVersion },
    spec: { replicas: totalOf(spec) },
  };
  await kube.replace(BALANCERS, scale, "scale").catch((error: unknown) => {
    if (!isStale(error) && !isGone(error, name)) throw error;
  });
}
