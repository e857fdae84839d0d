import type { V1Condition, V1EndpointSlice, V1Service } from "@kubernetes/client-node";
import { type KubeObject, type Raw, resource } from "../../shared/sdk.ts";

export type Condition = Raw<V1Condition>;

export interface Spec {
  types: string[];
  ports?: { name?: string; port: number }[];
  providerClusters?: { name: string }[];
  consumerClusters?: { name: string }[];
  serviceProvisionClusters?: string[];
  serviceConsumptionClusters?: string[];
  range?: { clusterNames?: string[] };
}

export interface Fields {
  spec: Spec;
  status?: { conditions?: Condition[] };
}

export type MultiClusterService = KubeObject<Fields>;
export type Service = KubeObject<V1Service>;
export type Slice = KubeObject<V1EndpointSlice>;

/** Names a MultiClusterService, and with it the Service in every cluster. */
export interface ServiceRef {
  namespace: string;
  name: string;
}

export const MULTI_CLUSTER_SERVICES = resource<Fields>(
  "networking.karmada.io/v1alpha1",
  "MultiClusterService",
  "multiclusterservices",
);
export const SERVICES = resource<V1Service>("v1", "Service", "services");
export const SLICES = resource<V1EndpointSlice>("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");

export function idOf({ namespace, name }: { namespace?: string | undefined; name: string }): string {
  return `${namespace}/${name}`;
}

export function isCrossCluster({ spec }: MultiClusterService): boolean {
  return spec.types.includes("CrossCluster");
}

export function refOf(id: string): ServiceRef {
  const [namespace = "", name = ""] = id.split("/");
  return { namespace, name };
}
