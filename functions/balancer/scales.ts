// Reads and writes the `/scale` of targets.

import type { V1Scale } from "@kubernetes/client-node";
import { retryOnConflict } from "../../shared/kube/conflicts.ts";
import { isStale } from "../../shared/kube/errors.ts";
import { type Context, hasCode, type KubeObject, type Resource } from "../../shared/sdk.ts";
import { describeTarget, type Target, type TargetRef, workloadId } from "./api.ts";
import { forget, scalableResources } from "./discovery.ts";
import { Failure, failIn } from "./failure.ts";
import type { Settings } from "./settings.ts";
import { watchedKinds } from "./watches.ts";

type Scale = KubeObject<V1Scale>;

export interface Workload {
  target: Target;
  resource: Resource;
  scale: Scale;
}

/** The API leaves a count of 0 out. */
export function replicasOf(scale: Scale): number {
  return scale.spec?.replicas ?? 0;
}

export async function readWorkload(
  context: Context<Settings>,
  namespace: string | undefined,
  target: Target,
): Promise<Workload> {
  const ref = target.scaleTargetRef;
  const found = await findScale(context, namespace, ref)
    .catch((error: unknown) => {
      if (!hasCode(error, 404)) throw error;
      // The version that discovery gave is no longer served.
      forget(context, ref);
      return findScale(context, namespace, ref);
    })
    .catch(failIn("ScaleSubresourcePolling", describeTarget(target)));
  if (found) return { target, ...found };
  const watched = watchedKinds(context.settings).some(
    (kind) => workloadId({ ...kind, name: ref.name }) === workloadId(ref),
  );
  throw new Failure(
    "ScaleSubresourcePolling",
    `${describeTarget(target)} does not exist`,
    watched ? "change" : "recheck",
  );
}

async function findScale(context: Context, namespace: string | undefined, ref: TargetRef) {
  const errors: unknown[] = [];
  for (const resource of await scalableResources(context, ref)) {
    try {
      const scale: Scale | undefined = await context.kube.get(resource, { namespace, name: ref.name }, "scale");
      if (scale) return { resource, scale };
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
  return undefined;
}

/** Returns false if someone else has resized or replaced the workload since it was read. */
export async function writeScale({ kube }: Context, { resource, scale }: Workload, replicas: number): Promise<boolean> {
  return retryOnConflict(async (attempt) => {
    // A workload's status moves its version all through a rollout, and that is no reason to decide again.
    const current: Scale | undefined = attempt === 0 ? scale : await kube.get(resource, scale.metadata, "scale");
    if (current?.metadata.uid !== scale.metadata.uid || replicasOf(current) !== replicasOf(scale)) return false;
    await kube.replace(resource, { ...current, spec: { replicas } }, "scale");
    return true;
  }).catch((error: unknown) => (isStale(error) ? false : Promise.reject(error)));
}
