// The two conditions, from what the members report.
import { type KubeEvent, timestamp } from "../../shared/sdk.ts";
import { JOBS, type Job } from "./keys.ts";
import { select } from "./members.ts";
import { behind, type HubState, isApiService, isLeaving, joinedMembers, type Plan, providersFor } from "./plan.ts";
import { type Condition, idOf, type MultiClusterService } from "./resources.ts";

const MAX_MESSAGE = 8000;

const SERVICE_APPLIED = {
  type: "ServiceApplied",
  success: "Service is propagated to target clusters.",
  event: "SyncService",
  source: JOBS.service,
};

const SLICES_DISPATCHED = {
  type: "EndpointSliceDispatched",
  success: "EndpointSlice are dispatched successfully",
  event: "DispatchEndpointSlice",
  source: JOBS.dispatch,
};

/** The conditions that must change, each with its Event. One that waits for a member's report stays as it is. */
export function conditionChanges(state: HubState, mcs: MultiClusterService, plan: Plan) {
  const { reports, health } = state;
  const current = (type: string) => mcs.status?.conditions?.find((condition) => condition.type === type);
  const waiting = behind(plan, reports).length > 0;
  const sharing = plan.providers.filter((name) => reports.get(name)?.hasSlices);
  const inTransit = plan.consumers.some((consumer) =>
    providersFor(plan, consumer, health).some(
      (name) => sharing.includes(name) && !reports.get(consumer)?.from?.includes(name),
    ),
  );
  const verdicts = [
    { ...SERVICE_APPLIED, failures: [...specFailures(state, mcs), ...failures(state, plan, ["service"])], waiting },
    {
      ...SLICES_DISPATCHED,
      failures: failures(state, plan, ["collect", "dispatch"]),
      waiting: waiting || inTransit || (sharing.length === 0 && !current(SLICES_DISPATCHED.type)),
    },
  ];

  return verdicts.flatMap(({ type, success, event, source, failures, waiting }) => {
    const ok = failures.length === 0;
    if (ok && waiting) return [];
    const [status, suffix] = ok ? ["True", "Succeed"] : ["False", "Failed"];
    const message = ok ? success : failures.join("; ").slice(0, MAX_MESSAGE);
    const [reason, observedGeneration, old] = [type + suffix, mcs.metadata.generation, current(type)];
    const same = old?.status === status && old.message === message && old.reason === reason;
    if (same && old.observedGeneration === observedGeneration) return [];
    const lastTransitionTime = old?.status === status ? old.lastTransitionTime : timestamp();
    const condition: Condition = { type, status, reason, message, observedGeneration, lastTransitionTime };
    const announcement: KubeEvent = { source, type: ok ? "Normal" : "Warning", reason: event + suffix, message };
    return [{ condition, event: announcement }];
  });
}

function specFailures(state: HubState, { spec }: MultiClusterService): string[] {
  if (isApiService(state.ref)) return ["the API server's own Service cannot be shared"];
  const nobody = Object.entries(select(spec, joinedMembers(state))).filter(([, { clusters }]) => clusters.length === 0);
  return [
    ...(state.service ? [] : [`the hub has no Service ${idOf(state.ref)}`]),
    ...nobody.map(([role, { unknown }]) => `none of the ${role} is a member: ${unknown.join(", ")}`),
  ];
}

/** A cluster that is on its way out fails no condition, so that dropping a dead one from the lists clears them. */
function failures({ reports, health }: HubState, plan: Plan, jobs: Job[]): string[] {
  return plan.involved.flatMap((cluster) => {
    if (isLeaving(plan, cluster)) return [];
    const { state, probe, expired } = health.get(cluster) ?? {};
    if (state === "notReady") {
      const withdrawn = expired && plan.providers.includes(cluster) ? ", and its endpoints are withdrawn" : "";
      return [`cluster ${cluster}: it is not ready (${probe === "answering" ? "recovering" : probe})${withdrawn}`];
    }
    // An error stands until the cluster reports again, whatever the revision.
    const errors = new Set(jobs.map((job) => reports.get(cluster)?.errors[job]));
    return [...errors].filter(Boolean).map((error) => `cluster ${cluster}: ${error}`);
  });
}
