// Turns what a reconcile found into the Balancer's status, and changes of status into Events.
import { isDeepStrictEqual } from "node:util";
import { pruned, type Schema } from "../../shared/kube/schema.ts";
import {
  formatSelector,
  type KubeEvent,
  labelRequirements,
  type NewCondition,
  timestamp,
  type Warning,
} from "../../shared/sdk.ts";
import { type Balancer, type Condition, conditionOf, type Spec, type Status, sum } from "./api.ts";
import type { Failure } from "./failure.ts";
import type { Placement } from "./placement.ts";
import type { Surveyed } from "./survey.ts";
import { warningsOf } from "./warnings.ts";

const MISCONFIGURED = "Misconfigured";
/** Upstream's CRD drops `fallbackReplicas` and keeps conditions, so this is what remembers a fallback. */
const FALLING_BACK = "FallingBack";
/** The conditions that are present only while they are true. */
export const OCCASIONAL = [MISCONFIGURED, FALLING_BACK];

/** As far as a reconcile got. */
export interface Findings {
  targets?: Surveyed[];
  placement?: Placement;
  /** A pod that the Balancer selects and no target does. */
  unowned?: string | undefined;
  failure?: Failure;
}

type Fields = Omit<Status, "conditions">;

/** A field that is undefined has to go. */
export function statusOf(balancer: Balancer, findings: Findings) {
  const { metadata, spec, status: before } = balancer;
  const { targets, placement, failure } = findings;
  const fields: Fields = {
    replicas: targets ? sum(targets.map(({ pods }) => pods.total)) : (before?.replicas ?? 0),
    selector: publishedSelector(spec),
    observedGeneration: metadata.generation,
    ...{ targets: undefined, fallbackReplicas: undefined, unplacedReplicas: undefined, nextStartupDeadline: undefined },
    ...(targets && placement && details(targets, placement)),
  };
  const occasional = [...misconfigured(balancer, findings), ...fallingBack(placement?.fallback ?? standingIn(before))];
  return { fields, conditions: [balancing(failure), placed(findings), ...occasional] };
}

/** Whether the Balancer is Ready, and its stored status says all of this already, as far as the schema lets it. */
export function isReported(
  { status }: Balancer,
  { fields, conditions }: ReturnType<typeof statusOf>,
  schema?: Schema,
): boolean {
  const kept = pruned(schema, { status: fields }).status ?? {};
  const says = ({ type, ...verdict }: NewCondition) => {
    const { status: value, reason, message } = conditionOf(status, type) ?? {};
    return isDeepStrictEqual({ status: value, reason, message }, verdict);
  };
  return (
    Object.entries(kept).every(([field, value]) => isDeepStrictEqual(status?.[field as keyof Fields], value)) &&
    conditions.every(says) &&
    conditionOf(status, "Ready")?.status === "True" &&
    OCCASIONAL.every((type) => !conditionOf(status, type) || conditions.some((each) => each.type === type))
  );
}

function details(targets: Surveyed[], { replicas, fallback, overflow }: Placement): Partial<Fields> {
  const deadline = Math.min(...targets.map(({ pods }) => pods.deadline));
  return {
    targets: targets.map(({ target: { name }, pods }) => ({
      name,
      desiredReplicas: replicas.get(name) ?? 0,
      replicas: pods.total,
      blockedReplicas: pods.blocked,
    })),
    fallbackReplicas: fallback,
    unplacedReplicas: overflow,
    ...(deadline < Infinity && { nextStartupDeadline: timestamp(deadline) }),
  };
}

function publishedSelector({ selector }: Spec): string {
  try {
    return formatSelector(labelRequirements(selector)) || "<none>";
  } catch {
    return "<error>";
  }
}

function balancing(failure: Failure | undefined): NewCondition {
  const type = "Balancing";
  if (failure) return { type, status: "False", reason: failure.phase, message: failure.message };
  return { type, status: "True", reason: "Completed", message: "Balancer running OK" };
}

function placed({ placement, failure }: Findings): NewCondition {
  const type = "ReplicasPlaced";
  const { overflow = 0, missing = 0 } = placement ?? {};
  const problems = [
    overflow > 0 && `no target can take ${replicas(overflow)}`,
    missing > 0 && `the minimums add ${replicas(missing)} to spec.replicas`,
  ].filter(Boolean);
  if (problems.length > 0) {
    return {
      type,
      status: "False",
      reason: overflow > 0 ? "Overflow" : "MinimumsExceedTotal",
      message: problems.join("; "),
    };
  }
  if (failure) return { type, status: "Unknown", reason: "NotBalancing", message: "see the Balancing condition" };
  return { type, status: "True", reason: "AllPlaced", message: "every replica has a target" };
}

function misconfigured(balancer: Balancer, { targets = [], unowned }: Findings): NewCondition[] {
  const warnings = warningsOf(balancer, targets, unowned);
  const message = warnings.map((warning) => warning.message).join("; ");
  return warnings.slice(0, 1).map(({ reason }) => ({ type: MISCONFIGURED, status: "True", reason, message }));
}

function fallingBack(count: number): NewCondition[] {
  const message = `other targets have ${replicas(count)} more, in place of blocked pods`;
  return count > 0 ? [{ type: FALLING_BACK, status: "True", reason: "PodsBlocked", message }] : [];
}

/** The count in a condition's message, for when the CRD has dropped its field. */
const countIn = (condition: Condition | undefined) => Number(/\d+/.exec(condition?.message ?? "")?.[0] ?? 0);

export function standingIn(status: Status | undefined): number {
  return status?.fallbackReplicas ?? countIn(conditionOf(status, FALLING_BACK));
}

export function unplacedIn(status: Status | undefined): number {
  const condition = conditionOf(status, "ReplicasPlaced");
  return status?.unplacedReplicas ?? (condition?.reason === "Overflow" ? countIn(condition) : 0);
}

const SOURCE = "balancer-controller";

const FIXES: Record<string, string> = {
  ScaleSubresourcePolling: "create the target, or correct its scaleTargetRef",
  PodLabelsChecking: "make spec.selector match every pod of the targets",
  PodListing: "give the target a selector in its scale subresource",
  ApplyingBalancerPolicy: "correct spec.policy and spec.targets",
  ReplicaCountSetting: "let only this Balancer resize its targets, and admit its writes",
  Overflow: "raise a target's maxReplicas, add a target, or lower spec.replicas",
  MinimumsExceedTotal: "lower the targets' minReplicas, or raise spec.replicas",
  OverlappingTargets: "give each target a selector of its own",
  UnownedPods: "narrow spec.selector, or make those pods' workload a target",
  EmptySelector: "set spec.selector to labels that all of the targets' pods share",
  IgnoredAnnotation: "correct or remove the annotation",
};

/** One for each condition that is not as it should be. */
export function warningsIn(conditions: Pick<Condition, keyof NewCondition>[]): Warning[] {
  return Object.entries({ Balancing: "False", ReplicasPlaced: "False", Misconfigured: "True" }).flatMap(
    ([type, bad]) => {
      const { status: now, reason = "", message = "" } = conditions.find((each) => each.type === type) ?? {};
      const told = type === "Balancing" ? "UnableToBalance" : reason;
      return now === bad ? [{ source: SOURCE, reason: told, message, fix: FIXES[reason] ?? "see its conditions" }] : [];
    },
  );
}

function event(type: KubeEvent["type"], reason: string, message: string): KubeEvent {
  return { source: SOURCE, type, reason, message };
}

/** Events mark changes, so a Balancer that stays as it is records none. */
export function eventsBetween(before: Status | undefined, after: Status): KubeEvent[] {
  const events: KubeEvent[] = [];
  if (after.fallbackReplicas && standingIn(before) === 0) {
    const blocked = (after.targets ?? []).filter((target) => target.blockedReplicas > 0);
    const names = blocked.map(({ name }) => JSON.stringify(name)).join(", ");
    events.push(event("Warning", "FallbackStarted", `pods of ${names} did not start in time; other targets stand in`));
  }
  if (after.fallbackReplicas === 0 && standingIn(before) > 0) {
    events.push(event("Normal", "FallbackEnded", "the replicas that stood in for blocked pods are withdrawn"));
  }
  return events;
}

function replicas(count: number): string {
  return count === 1 ? "1 replica" : `${count} replicas`;
}
