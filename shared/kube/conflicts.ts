import type { KubeClient } from "./client.ts";
import { isGone, isStale } from "./errors.ts";
import type { KubeObject, Resource } from "./resources.ts";

/** The kubelet, the CIDR allocator and kube-controller-manager all write to a new Node. */
const MAX_ATTEMPTS = 8;

/** Repeats a read and a fenced write for as long as someone else changes the object in between, a few times at most. */
export async function retryOnConflict<Result>(step: (attempt: number) => Promise<Result>): Promise<Result> {
  for (let attempt = 0; ; attempt++) {
    try {
      return await step(attempt);
    } catch (error) {
      if (!isStale(error) || attempt + 1 === MAX_ATTEMPTS) throw error;
    }
  }
}

/**
 * Calls `write` with the object as it was seen, and after a conflict with the object as it is then. Gives undefined if
 * the object is gone, or another one has its name.
 */
export function updateObject<T, Result>(
  kube: Pick<KubeClient, "get">,
  resource: Resource<T>,
  seen: KubeObject<T>,
  write: (latest: KubeObject<T>) => Promise<Result>,
): Promise<Result | undefined> {
  return retryOnConflict(async (attempt) => {
    const latest = attempt === 0 ? seen : await kube.get(resource, seen.metadata);
    if (latest?.metadata.uid !== seen.metadata.uid) return undefined;
    return write(latest).catch((error: unknown) =>
      isGone(error, seen.metadata.name) ? undefined : Promise.reject(error),
    );
  });
}
