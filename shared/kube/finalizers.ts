import type { KubeClient } from "./client.ts";
import { isGone, isStale } from "./errors.ts";
import type { KubeObject, Resource } from "./resources.ts";

const MAX_ATTEMPTS = 4;

/** Adds or removes one finalizer, and gives the object as it is then, or undefined if it is gone. */
export async function setFinalizer<T>(
  kube: KubeClient,
  resource: Resource<T>,
  seen: KubeObject<T>,
  finalizer: string,
  present: boolean,
): Promise<KubeObject<T> | undefined> {
  let object: KubeObject<T> | undefined = seen;
  for (let attempt = 1; object?.metadata.uid === seen.metadata.uid; attempt++) {
    const { name, uid, resourceVersion, finalizers: current = [] } = object.metadata;
    if (current.includes(finalizer) === present) return object;
    // The list can only be written whole, so the version keeps it from undoing another writer's change.
    const finalizers = present ? [...current, finalizer] : current.filter((each) => each !== finalizer);
    try {
      return await kube.patch(resource, object.metadata, { metadata: { uid, resourceVersion, finalizers } });
    } catch (error) {
      if (isGone(error, name)) return undefined;
      if (!isStale(error) || attempt === MAX_ATTEMPTS) throw error;
    }
    object = await kube.get(resource, seen.metadata);
    // An object that has begun to go takes no new finalizer.
    if (present && object?.metadata.deletionTimestamp) return undefined;
  }
  return undefined;
}
