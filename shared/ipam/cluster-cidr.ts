import type { V1NodeSelector } from "@kubernetes/client-node";
import { type KubeObject, resource } from "../kube/resources.ts";

interface Fields {
  spec?: { ipv4?: string; ipv6?: string; perNodeHostBits?: number; nodeSelector?: V1NodeSelector };
}

export type ClusterCidr = KubeObject<Fields>;

export const CLUSTER_CIDRS = resource<Fields>("networking.x-k8s.io/v1", "ClusterCIDR", "clustercidrs");
export const POOL_FINALIZER = "networking.x-k8s.io/cluster-cidr-finalizer";
