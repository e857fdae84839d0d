// Decides one pass on the hub. The sweep uses it too, to find what is out of date.
import { digest, type KubeEvent } from "../../shared/sdk.ts";
import { holds } from "./changes.ts";
import { conditionChanges } from "./conditions.ts";
import { CLAIM_KEYS, claim, FINALIZER, isClaimed, LABELS, removing } from "./marks.ts";
import { behind, type HubState, isApiService, isLive, isSamePlan, nextPlan, type Plan, permanentIdOf } from "./plan.ts";
import type { Condition } from "./resources.ts";
import { warningsFor } from "./warnings.ts";

/** In the order of doing. The patches are of `metadata`. */
export interface HubSteps {
  /** Comes before the plan, and so before any write in a member. */
  enrol: object | undefined;
  plan: Plan | undefined;
  planChanged: boolean;
  warnings: KubeEvent[];
  markService: object | undefined;
  conditions: Condition[] | undefined;
  /** One for each condition that changes. */
  events: KubeEvent[];
  release: object | undefined;
}

export function hubSteps(state: HubState, strays = false): HubSteps {
  const { mcs, reports } = state;
  const { finalizers = [], labels } = mcs?.metadata ?? {};
  const held = finalizers.includes(FINALIZER);
  // A deletion that finds no plan may follow the loss of the table, with copies still about.
  const lost = !state.plan && held && !isLive(mcs);
  const drafted = nextPlan(state, (strays && !state.plan) || lost);

  const warnings = drafted ? warningsFor(state, drafted) : [];
  const idOf = (event: KubeEvent) => digest([mcs?.metadata.uid, event], 8);
  const plan = drafted && { ...drafted, warned: warnings.map(idOf) };
  const changes = plan && isLive(mcs) ? conditionChanges(state, mcs, plan) : [];
  const conditions = [...(mcs?.status?.conditions ?? []), ...changes.map(({ condition }) => condition)];

  return {
    enrol:
      isLive(mcs) && !(held && labels?.[LABELS.permanentId])
        ? { finalizers: [...new Set([...finalizers, FINALIZER])], labels: { [LABELS.permanentId]: permanentIdOf(mcs) } }
        : undefined,
    plan,
    planChanged: !isSamePlan(state.plan, plan),
    warnings: warnings.filter((event) => !state.plan?.warned.includes(idOf(event))),
    markService: serviceMarks(state),
    conditions: changes.length > 0 ? [...new Map(conditions.map((each) => [each.type, each])).values()] : undefined,
    events: changes.map(({ event }) => event),
    // Every cluster has tried. What one could not delete stays in the plan, so a dead member blocks no deletion.
    release:
      held && !isLive(mcs) && behind(plan, reports).length === 0
        ? { finalizers: finalizers.filter((name) => name !== FINALIZER) }
        : undefined,
  };
}

export function hasWork({ enrol, planChanged, markService, conditions, release }: HubSteps): boolean {
  return Boolean(enrol || planChanged || markService || conditions || release);
}

function serviceMarks({ ref, mcs, service }: HubState): object | undefined {
  if (!service) return undefined;
  if (!isLive(mcs) || isApiService(ref)) return isClaimed(service.metadata) ? removing(CLAIM_KEYS) : undefined;
  const marks = claim(ref.namespace, ref.name, permanentIdOf(mcs));
  const { labels, annotations } = service.metadata;
  return holds(labels, marks.labels) && holds(annotations, marks.annotations) ? undefined : marks;
}
