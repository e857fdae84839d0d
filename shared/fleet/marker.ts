import type { KubeClient } from "../kube/client.ts";
import { CONFIG_MAPS, NAMESPACES } from "../kube/resources.ts";

export const SYSTEM_NAMESPACE = "kube-system";
export const MARKER = { namespace: SYSTEM_NAMESPACE, name: "outboard" };

/** The ConfigMap that says which deployment owns a cluster. */
export interface Marker {
  owner: string | undefined;
  /** The cluster's name in that deployment. */
  cluster: string | undefined;
  /** The epoch of its last adoption by the pod CIDR allocator. */
  epoch: string | undefined;
  /** How far the allocator's ledger had got at the cluster's last sweep. */
  generation: string | undefined;
  /** Its owner is an `outboard local` that changes nothing, so anyone may take the cluster. */
  dryRun: boolean;
  /** The controllers that have been installed there, for `parseFootprints`. */
  controllers: string | undefined;
  resourceVersion: string;
}

export async function readMarker(kube: KubeClient): Promise<Marker | undefined> {
  const map = await kube.get(CONFIG_MAPS, MARKER);
  if (!map) return undefined;
  const { owner, cluster, epoch, generation, dryRun, controllers } = map.data ?? {};
  return {
    owner,
    cluster,
    epoch,
    generation,
    controllers,
    dryRun: dryRun === "true",
    resourceVersion: map.metadata.resourceVersion,
  };
}

/** What a cluster's name is pinned to. */
export async function readClusterUid(kube: KubeClient): Promise<string> {
  const namespace = await kube.get(NAMESPACES, { name: SYSTEM_NAMESPACE });
  if (!namespace) throw new Error(`the cluster has no ${SYSTEM_NAMESPACE} namespace`);
  return namespace.metadata.uid;
}
