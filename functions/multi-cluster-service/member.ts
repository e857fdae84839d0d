// Runs the jobs for one Service in one member, and reports to the hub how they went.
import {
  again,
  ClusterUnavailable,
  count,
  done,
  failed,
  hasCode,
  isGone,
  messageOf,
  type Outcome,
  Paused,
  put,
  terminal,
  Waiting,
} from "../../shared/sdk.ts";
import { applyService } from "./apply-service.ts";
import { type Batch, healthForMember } from "./batch.ts";
import { holds, lostRace, untilSettled } from "./changes.ts";
import { collect } from "./collect.ts";
import { dispatch } from "./dispatch.ts";
import { isDown } from "./health.ts";
import { JOBS, type Job, KINDS, keyFor } from "./keys.ts";
import { isOurSlice, originOf } from "./marks.ts";
import { settingsOf } from "./members.ts";
import { metrics } from "./metrics.ts";
import { startProbing } from "./probe.ts";
import type { Report } from "./report.ts";
import { SERVICES, type ServiceRef } from "./resources.ts";
import { sceneOf } from "./scene.ts";
import { Refused, Skipped, Visit } from "./visit.ts";

/** A refusal is tried again after these many seconds, and from then on by each sweep. */
const RETRY_DELAYS = [2, 10, 30, 90];

const JOBS_OF: Record<string, Job[]> = { [KINDS.collect]: ["collect"], [KINDS.dispatch]: ["dispatch"] };
const ALL_JOBS: Job[] = ["service", "collect", "dispatch"];

export function syncMember(context: Batch, ref: ServiceRef, kinds: ReadonlySet<string>): Promise<Outcome> {
  const { store } = context;
  const cluster = context.cluster.name;
  const jobs = new Set([...kinds].flatMap((kind) => JOBS_OF[kind] ?? ALL_JOBS));
  let revision: string | undefined;

  return untilSettled(async (first) => {
    const [{ plan, report: old }, health] = await Promise.all([
      store.planAndReport(ref, cluster),
      healthForMember(context, first),
    ]);
    if (!plan) {
      await store.remove([...(old ? [old] : []), ...(await store.collected(ref, cluster))]);
      if (!isDown(health.get(cluster))) await reportStrays(context, ref);
      return done;
    }
    revision ??= old?.revision;
    if (plan.revision !== revision) for (const job of ALL_JOBS) jobs.add(job);

    const visit = new Visit(context, sceneOf(context, plan, old, health));
    const { report, errors } = await runJobs(visit, jobs, first && kinds.has(KINDS.collect));
    if (!plan.involved.includes(cluster)) await store.remove(old ? [old] : []);
    else if (!holds(old, report)) {
      await context.table.write(put(store.reportKey(ref, cluster), report, old));
      await context.enqueue([keyFor("status", ref, settingsOf(context.config).hub)]);
      await followUp(visit, report, errors);
      // A real failure is tried again anyway. A skip may rest on health that has changed since.
      visit.wrote ||= errors.every((error) => error instanceof Skipped) && !context.dryRun;
    }
    return visit.wrote ? "wrote" : worst(errors.map(outcomeOf));
  });
}

/** One job's failure stops no other: a member that refuses the Service must still lose endpoints that are gone. */
async function runJobs(visit: Visit, jobs: ReadonlySet<Job>, announce: boolean) {
  const { plan, report: old } = visit.scene;
  const run = { service: applyService, collect: () => collect(visit, announce), dispatch };
  const report: Report = { ...old, revision: plan.revision, errors: { ...old?.errors } };
  const errors: unknown[] = [];
  for (const job of ALL_JOBS.filter((job) => jobs.has(job))) {
    try {
      Object.assign(report, await run[job](visit));
      delete report.errors[job];
    } catch (error) {
      if (lostRace(error) || error instanceof Paused || visit.context.signal.aborted) throw error;
      if (!(error instanceof Skipped)) count(metrics.failures, 1, { Job: JOBS[job] });
      // The reason for an outage differs from call to call, and each change would be a write.
      report.errors[job] =
        error instanceof ClusterUnavailable ? `it is ${error.state}` : messageOf(error).slice(0, 500);
      errors.push(error);
    }
  }
  return { report, errors };
}

/** Runs when a failure is first reported, and not on its repeats, so that retries cannot multiply. */
async function followUp({ context, scene, ref }: Visit, report: Report, errors: unknown[]): Promise<void> {
  if (holds(scene.report, { errors: report.errors })) return;
  if (errors.some((error) => error instanceof ClusterUnavailable)) await startProbing(context, scene.health);
  if (errors.some(isRefusal) && !Object.values(scene.report?.errors ?? {}).length) {
    await Promise.all(RETRY_DELAYS.map((delay) => context.enqueue([keyFor("member", ref, scene.cluster)], delay)));
  }
}

function isRefusal(error: unknown): boolean {
  return error instanceof Refused || (hasCode(error, 400, 403, 413, 422) && !isTerminating(error));
}

function isTerminating(error: unknown): boolean {
  return (
    hasCode(error, 403) && (error.status?.details?.causes ?? []).some(({ reason }) => reason === "NamespaceTerminating")
  );
}

function outcomeOf(error: unknown): Outcome {
  if (error instanceof Skipped) return done;
  if (error instanceof Waiting || isTerminating(error) || isMissing(error)) return again();
  return isRefusal(error) ? terminal(error) : failed(error);
}

/** The object or its namespace was deleted under the write. */
function isMissing(error: unknown): boolean {
  return hasCode(error, 404) && isGone(error, error.status?.details?.name ?? "");
}

function worst(outcomes: Outcome[]): Outcome {
  const order: Outcome["is"][] = ["retry", "again", "terminal"];
  return order.map((is) => outcomes.find((outcome) => outcome.is === is)).find(Boolean) ?? done;
}

/** A missing plan proves nothing, because the table may have been lost. Only the hub can say that copies must go. */
async function reportStrays({ kube, config, cluster, enqueue, listSlices }: Batch, ref: ServiceRef): Promise<void> {
  const { hub } = settingsOf(config);
  const [service, slices] = await Promise.all([kube.get(SERVICES, ref), listSlices(ref)]);
  const live = service && !service.metadata.deletionTimestamp;
  const hasCopy = cluster.name !== hub && live && originOf(service.metadata, cluster.name);
  if (hasCopy || slices.some(({ metadata }) => isOurSlice(metadata))) await enqueue([keyFor("stray", ref, hub)]);
}
