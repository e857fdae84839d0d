// Which of a controller's watches the watcher serves in a cluster, and which the webhook. All of this is pure.
import type { ClusterConfig } from "../config/schema.ts";
import { SECRETS } from "../kube/resources.ts";
import { parseSelector } from "../kube/selector.ts";
import type { Watch } from "./watch.ts";

/** An API server sends a webhook whole objects, over the internet, and can narrow them only by namespace and labels. */
function isReviewable({ resource, only, fieldSelector, labelSelector = "" }: Watch): boolean {
  if (only || fieldSelector || (resource.apiVersion === "v1" && resource.plural === SECRETS.plural)) return false;
  try {
    return Array.isArray(parseSelector(labelSelector));
  } catch {
    // The watcher reports what is wrong with it.
    return false;
  }
}

/** One watch may consult another, so the watcher takes all of a controller's watches or none. */
export function watchedOf(watches: Watch[], { events }: ClusterConfig): Watch[] {
  return events === "webhook" && watches.every(isReviewable) ? [] : watches;
}

export function reviewedOf(watches: Watch[], { events }: ClusterConfig): Watch[] {
  if (events === "both") return watches.filter(isReviewable);
  return events === "webhook" && watches.every(isReviewable) ? watches : [];
}
