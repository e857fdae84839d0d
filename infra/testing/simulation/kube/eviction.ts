// Evictions. A budget is computed from the pods, as if the disruption controller never lagged.
import type { V1DeleteOptions, V1PodDisruptionBudgetSpec } from "@kubernetes/client-node";
import { labelRequirements, matches } from "../../../../shared/kube/selector.ts";
import { BUDGETS } from "./built-in.ts";
import { checkPreconditions, deleteObject } from "./deletion.ts";
import { ownerOf } from "./garbage.ts";
import { type ApiObject, timeOf, valueAt } from "./json.ts";
import { isFinished, PODS, type Pod } from "./pods.ts";
import type { Caller, Registry } from "./registry.ts";
import { failure } from "./status.ts";

const DISRUPTION_TARGET = {
  type: "DisruptionTarget",
  status: "True",
  reason: "EvictionByEvictionAPI",
  message: "Eviction API: evicting",
};

const specOf = (budget: ApiObject) => budget.spec as V1PodDisruptionBudgetSpec;

function isReady({ status }: Pod): boolean {
  return status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function evict(registry: Registry, object: ApiObject, options: V1DeleteOptions, by: Caller): void {
  const pod = object as Pod;
  const isExempt = isFinished(pod) || pod.status?.phase === "Pending" || pod.metadata.deletionTimestamp;
  if (!isExempt) checkBudget(registry, pod);
  checkPreconditions(PODS, object, options);
  if (by.dryRun) return;
  const conditions = pod.status?.conditions ?? [];
  let target = object;
  if (!conditions.some(({ type }) => type === DISRUPTION_TARGET.type)) {
    const condition = { ...DISRUPTION_TARGET, lastTransitionTime: timeOf(registry.host.now()) };
    const status = { ...pod.status, conditions: [...conditions, condition] };
    target = registry.store.commit("MODIFIED", PODS, { ...object, status }, by.user);
  }
  deleteObject(registry, PODS, target, { ...options, preconditions: undefined }, by);
}

function selectorOf(budget: ApiObject): (pod: Pod) => boolean {
  const { selector } = specOf(budget);
  const requirements = selector && labelRequirements(selector);
  return ({ metadata }) => requirements !== undefined && matches(requirements, metadata.labels);
}

function checkBudget(registry: Registry, pod: Pod): void {
  const { namespace } = pod.metadata;
  const [budget, second] = registry.store.of(BUDGETS).all(namespace, (each) => selectorOf(each)(pod));
  if (!budget) return;
  if (second) {
    const message = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
    throw failure(500, undefined, message);
  }
  const pods: Pod[] = registry.store.of(PODS).all(namespace, selectorOf(budget));
  const healthy = pods.filter((each) => isReady(each) && !each.metadata.deletionTimestamp).length;
  const { expected, desired } = demandOf(registry, specOf(budget), pods);
  if (expected > 0 && healthy > desired) return;
  const isLenient = specOf(budget).unhealthyPodEvictionPolicy === "AlwaysAllow";
  if (!isReady(pod) && (isLenient || (desired > 0 && healthy >= desired))) return;
  const message = `The disruption budget ${budget.metadata.name} needs ${desired} healthy pods and has ${healthy} currently`;
  throw failure(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.", {
    causes: [{ reason: "DisruptionBudget", message }],
  });
}

/** Any budget but a plain `minAvailable` is relative to the replicas of the pods' controllers. */
function demandOf(registry: Registry, { minAvailable = 0, maxUnavailable }: V1PodDisruptionBudgetSpec, pods: Pod[]) {
  if (maxUnavailable === undefined && typeof minAvailable === "number") {
    return { expected: pods.length, desired: minAvailable };
  }
  const controllerOf = ({ metadata }: Pick<Pod, "metadata">) => {
    const reference = metadata.ownerReferences?.find(({ controller }) => controller);
    return reference && ownerOf(registry, reference, metadata.namespace);
  };
  const workloads = pods
    .map(controllerOf)
    .map((owner) => (owner?.kind === "ReplicaSet" && controllerOf(owner)) || owner);
  const expected = [...new Set(workloads)].reduce((sum, each) => sum + Number(valueAt(each, "spec.replicas") ?? 0), 0);
  const count = (value: number | string) =>
    typeof value === "number" ? value : Math.ceil((Number.parseInt(value, 10) * expected) / 100);
  const desired = maxUnavailable === undefined ? count(minAvailable) : Math.max(0, expected - count(maxUnavailable));
  return { expected, desired };
}
