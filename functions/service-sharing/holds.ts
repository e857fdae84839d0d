// What Service sharing adds to a hold: the member and the job that it is about. All of this is pure.
import { type Hold as AnyHold, FIRST_HOLD_MS, FREE_REPAIRS, type Repair } from "../../shared/kube/disputes.ts";
import type { Job } from "./api.ts";

/** In place of an object, for a hold on creating any. */
export const NAMESPACE = "namespace";

export type Hold = AnyHold<Repair & { cluster: string; job: Job }>;

export function terminatingHold(cluster: string, job: Job, namespace: string, now: number): Hold {
  const message = `its namespace ${namespace} is terminating`;
  const until = now + FIRST_HOLD_MS;
  return { cluster, job, object: NAMESPACE, intent: "", fields: "", message, count: FREE_REPAIRS + 1, until };
}
