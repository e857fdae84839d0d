// Whether the volumes of evicted pods are still on their Node. If the instance ends before they are off, their next
// pods can wait six minutes to attach them.
import type { V1PersistentVolume, V1PersistentVolumeClaim } from "@kubernetes/client-node";
import pMap from "p-map";
import { type KubeClient, type Node, resource } from "../../shared/sdk.ts";
import { isFinished, mustGo, type Pod, podsOn } from "./pods.ts";
import { isReady } from "./scope.ts";

export const CLAIMS = resource<V1PersistentVolumeClaim>("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
export const VOLUMES = resource<V1PersistentVolume>("v1", "PersistentVolume", "persistentvolumes");

/** `cordoned` is when the Nodes were. An unready Node's kubelet would never report a change, so it has none. */
export async function hasVolumesToRelease(kube: KubeClient, nodes: readonly Node[], cordoned: number) {
  const inUse = nodes.filter(isReady).flatMap(({ status }) => status?.volumesInUse ?? []);
  if (inUse.length === 0) return false;
  const names = nodes.map(({ metadata }) => metadata.name);
  const staying = (await podsOn(kube, names, true)).filter((pod) => !mustGo(pod, cordoned) && !isFinished(pod));
  const kept = (await pMap(staying, (pod) => volumeIdsOf(kube, pod), { concurrency: 8 })).flat();
  // A name is `kubernetes.io/csi/<driver>^<handle>`, or ends in `/<volume id>` for the in-tree EBS plugin.
  return inUse.some((name) => !kept.some((id) => name.endsWith(`^${id}`) || name.endsWith(`/${id}`)));
}

async function volumeIdsOf(kube: KubeClient, { metadata: { name, namespace }, spec }: Pod): Promise<string[]> {
  const ids = (spec?.volumes ?? []).map(async (volume) => {
    const claimName = volume.ephemeral ? `${name}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
    const claim = claimName ? await kube.get(CLAIMS, { namespace, name: claimName }) : undefined;
    const bound = claim?.spec?.volumeName ? await kube.get(VOLUMES, { name: claim.spec.volumeName }) : undefined;
    const ebs = bound?.spec?.awsElasticBlockStore ?? volume.awsElasticBlockStore;
    return bound?.spec?.csi?.volumeHandle ?? ebs?.volumeID.split("/").at(-1) ?? [];
  });
  return (await Promise.all(ids)).flat();
}
