// The pieces of work. Each touches one cluster and is queued under it, so a dead cluster holds up only its own.
import type { RoutedKey } from "../../shared/sdk.ts";
import type { ServiceRef } from "./resources.ts";

export const KINDS = {
  /** On the hub: plan from the MultiClusterService and its Service, and wake the members that are behind. */
  plan: "MultiClusterService",
  /** On the hub: a member's report changed. */
  status: "Status",
  /** On the hub: a member holds copies that no plan accounts for. */
  stray: "Stray",
  /** In a member: all three jobs. */
  member: "Service",
  collect: "Collect",
  dispatch: "Dispatch",
  health: "Health",
} as const;

export function keyFor(kind: keyof typeof KINDS, { namespace, name }: ServiceRef, cluster: string): RoutedKey {
  return { kind: KINDS[kind], namespace, name, cluster };
}

export function healthKey(cluster: string): RoutedKey {
  return { kind: KINDS.health, name: cluster, cluster };
}

/** The three jobs, and the names under which Events and metrics show them. */
export const JOBS = {
  service: "multiclusterservice-controller",
  collect: "endpointslice-collect-controller",
  dispatch: "endpointslice-dispatch-controller",
} as const;

export type Job = keyof typeof JOBS;
