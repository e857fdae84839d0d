import type { KubeClient } from "./client.ts";
import { updateObject } from "./conflicts.ts";
import type { KubeObject, Resource } from "./resources.ts";

/** Adds or removes one finalizer, and gives the object as it is then, or undefined if it is gone or going. */
export function setFinalizer<T>(
  kube: KubeClient,
  resource: Resource<T>,
  seen: KubeObject<T>,
  finalizer: string,
  present: boolean,
): Promise<KubeObject<T> | undefined> {
  return updateObject(kube, resource, seen, async (object) => {
    const { uid, resourceVersion, deletionTimestamp, finalizers: current = [] } = object.metadata;
    // An object that has begun to go takes no new finalizer, and nothing new may rest on one that it has.
    if (present && deletionTimestamp) return undefined;
    if (current.includes(finalizer) === present) return object;
    // The list can only be written whole, so the version keeps it from undoing another writer's change.
    const finalizers = present ? [...current, finalizer] : current.filter((each) => each !== finalizer);
    return kube.patch(resource, object.metadata, { metadata: { uid, resourceVersion, finalizers } });
  });
}
