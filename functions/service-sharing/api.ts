// The core that MultiClusterService and ServiceExport share.
//
// Each Service has one key across the fleet. A `Pass` over it reads the clusters side by side, lets the API decide what
// each should have, and writes the differences through a `Member`. The table holds one record for it, with only what
// cannot be read again. A member that keeps the others waiting is left out, and its own key catches it up.
import type { V1EndpointSlice, V1Pod, V1Service } from "@kubernetes/client-node";
import {
  type Config,
  FLEET,
  type FleetContext,
  type KubeObject,
  type Metric,
  type Resource,
  resource,
} from "../../shared/sdk.ts";
import type { Pass } from "./pass.ts";
import type { Settings } from "./settings.ts";
import type { SliceMarks } from "./slices.ts";
import type { ServiceRecord, Store } from "./store.ts";

export const SERVICES = resource<V1Service>("v1", "Service", "services");
export const SLICES = resource<V1EndpointSlice>("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
export const PODS = resource<V1Pod>("v1", "Pod", "pods");
export type Service = KubeObject<V1Service>;
export type Slice = KubeObject<V1EndpointSlice>;

/** Names a shared Service in every cluster. */
export interface ServiceRef {
  namespace: string;
  name: string;
}

/** The parts of a pass that fail, and are counted, apart. */
export type Job = "collect" | "service" | "slices";

/** One way of asking for a Service to be shared. `Facts` is what it has to remember of clusters that are down. */
export interface Api<Facts> {
  /** The controller's. */
  name: string;
  /** What users create. Its kind is also that of the keys. */
  root: Resource;
  /** The first word of its partitions in the table. */
  partition: string;
  settingsOf(config: Config): Settings;
  slices: SliceMarks;
  reconcile(pass: Pass<Facts>): Promise<void>;

  /** For the sweep: the kinds that `reconcile` gets from that cluster. */
  kindsIn(cluster: string, config: Config): Resource[];
  /** For the sweep: the clusters that decide what the others should have. */
  sourcesOf(facts: Facts | undefined, config: Config): string[];
  /** For the sweep: the name of the Service for which we have made or marked this object, if we have. */
  markedFor(kind: Resource, object: KubeObject, cluster: string, config: Config): string | undefined;
  isFailing(root: KubeObject): boolean;

  /** The items of an earlier release. */
  migration?: {
    /** Turns one Service's items, if it has any, into its record. */
    convert(fleet: FleetContext, store: Store<Facts>, ref: ServiceRef): Promise<ServiceRecord<Facts> | undefined>;
    /** Removes the items that nothing needs, and gives the Services that are still to convert. */
    sweep(fleet: FleetContext, converted: ReadonlySet<string>): Promise<string[]>;
  };

  /** The values of the `Job` dimension. */
  jobs: Record<Job, string>;
  metrics: Record<"writes" | "failures", Metric<"Job">> &
    Record<"objects" | "failing" | "cleanupsPending" | "membersReady" | "membersExpired", Metric<never>> & {
      memberNotReady: Metric<"Cluster">;
    };
}

/** The kind of key that probes one cluster and catches it up. */
export const MEMBER = "Member";

export const memberKey = (name: string) => ({ cluster: FLEET, kind: MEMBER, name });

/** The kind of key that compares one consumer's copies with the addresses that it uses itself. */
export const ADDRESSES = "Addresses";

export const addressesKey = (name: string) => ({ cluster: FLEET, kind: ADDRESSES, name });

export function serviceKey({ kind }: Resource, { namespace, name }: { namespace?: string | undefined; name: string }) {
  return { cluster: FLEET, kind, namespace, name };
}

export function idOf({ namespace, name }: { namespace?: string | undefined; name: string }): string {
  return `${namespace}/${name}`;
}

export function refOf(id: string): ServiceRef {
  const [namespace = "", name = ""] = id.split("/");
  return { namespace, name };
}

/** Drops undefined fields, so that the value compares equal to what a server sends. */
export function json<T>(value: T): T {
  return JSON.parse(JSON.stringify(value));
}

export function union(...lists: (readonly string[])[]): string[] {
  return [...new Set(lists.flat())].sort();
}
