// The Balancer resource, as stored.
import type { V1Condition, V1LabelSelector, V1Pod } from "@kubernetes/client-node";
import type { Raw } from "../../shared/kube/resources.ts";
import { groupOf, type KubeObject, resource } from "../../shared/sdk.ts";

export const UNREADY_ANNOTATION = "outboard.dev/fallback-on-unready";
export const DEFAULT_MAX_REPLICAS = 1_000_000_000;
const MAX_INT32 = 2 ** 31 - 1;

export interface TargetRef {
  apiVersion?: string;
  kind: string;
  name: string;
}

export interface Target {
  name: string;
  scaleTargetRef: TargetRef;
  minReplicas?: number;
  maxReplicas?: number;
}

export interface Spec {
  replicas?: number;
  selector: V1LabelSelector;
  targets: Target[];
  policy: {
    policyName: string;
    priorities?: { targetOrder: string[] };
    proportions?: { targetProportions: Record<string, number> };
    fallback?: { startupTimeoutSeconds: number };
  };
}

export type Condition = Raw<V1Condition>;

export interface TargetStatus {
  name: string;
  desiredReplicas: number;
  replicas: number;
  blockedReplicas: number;
}

export interface Status {
  replicas: number;
  selector: string;
  observedGeneration?: number | undefined;
  conditions?: Condition[];
  targets?: TargetStatus[];
  fallbackReplicas?: number;
  unplacedReplicas?: number;
  nextStartupDeadline?: string;
}

export interface Fields {
  spec: Spec;
  status?: Status;
}

export type Balancer = KubeObject<Fields>;
export type Pod = KubeObject<V1Pod>;

export const BALANCERS = resource<Fields>("balancer.x-k8s.io/v1alpha1", "Balancer", "balancers");
export const PODS = resource<V1Pod>("v1", "Pod", "pods");

/** Identifies a workload within a namespace. The version is no part of that. */
export function workloadId({ apiVersion = "", kind, name }: TargetRef): string {
  return JSON.stringify([groupOf({ apiVersion }), kind, name]);
}

export function workloadsOf({ spec }: Balancer): string[] {
  return spec.targets.map(({ scaleTargetRef }) => workloadId(scaleTargetRef));
}

/** How a Balancer is known when it is another's target. */
export function asWorkload(name: string): string {
  return workloadId({ ...BALANCERS, name });
}

export function describeTarget({ name, scaleTargetRef: ref }: Target): string {
  return `target ${JSON.stringify(name)} (${ref.kind} ${ref.name})`;
}

export function totalOf({ replicas, targets }: Spec): number {
  return replicas ?? Math.min(MAX_INT32, Math.max(1, sum(targets.map(({ minReplicas = 0 }) => minReplicas))));
}

export function conditionOf(status: Status | undefined, type: string): Condition | undefined {
  return status?.conditions?.find((condition) => condition.type === type);
}

export function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}
