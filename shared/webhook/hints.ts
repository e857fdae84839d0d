// Passes a reviewed change through the same filters as the watcher's. All of this is pure.
import type { ClusterConfig, Config } from "../config/schema.ts";
import { changesBetween, sighting } from "../engine/changes.ts";
import { causeOf, type Hint, MESSAGE_FORMAT, type Routing, toHints, type UnmappedChange } from "../engine/hint.ts";
import { groupOf } from "../kube/resources.ts";
import { matches, parseSelector } from "../kube/selector.ts";
import { type Controller, enabledIn } from "../sdk/definition.ts";
import type { RoutedKey } from "../sdk/key.ts";
import { reviewedOf } from "../sdk/sources.ts";
import { type Seen, type Watch, watchesOf } from "../sdk/watch.ts";
import type { Review } from "./review.ts";

/** A larger view is read again instead, since an event holds only so much. */
const MAX_VIEWS_BYTES = 32 * 1024;

/** The webhook can read no cluster, so what takes another object to map is left to the controller's own function. */
export function hintsFor(controller: Controller, cluster: ClusterConfig, config: Config, review: Review): Hint[] {
  const subject = review.after ?? review.before;
  if (!subject) return [];
  const { name, namespace, uid } = subject.metadata;
  const cause = causeOf({ uid, replaced: review.after && review.before?.metadata.resourceVersion });
  const keys: (RoutedKey & Routing)[] = [];
  const unmapped: UnmappedChange[] = [];
  const enabled = enabledIn(controller, cluster, config);
  const watches = enabled ? watchesOf(controller, enabled) : [];
  for (const watch of reviewedOf(watches, cluster).filter((each) => isReviewed(each, review, namespace))) {
    const about = { watch: watches.indexOf(watch), plural: review.plural, name, namespace, cause };
    if (review.isScale) {
      unmapped.push({ ...about, uid });
      continue;
    }
    const [before, after] = [review.before, review.after].map((object) =>
      object && matches(parseSelector(watch.labelSelector ?? ""), object.metadata.labels)
        ? sighting(object, watch.view(object, cluster.name))
        : undefined,
    );
    // The object has not been stored, so it has no version to vouch for.
    for (const change of changesBetween(
      { cluster: cluster.name, namespace, name, version: undefined },
      before,
      after,
    )) {
      let needsOthers = false;
      const seen: Seen = (_watch, _namespace, _cluster, options) => {
        needsOthers ||= !options?.ifAtHand;
        return new Map();
      };
      const mapped = watch.keys(change, seen);
      const views = { before: change.before, after: change.after };
      if (!needsOthers) keys.push(...mapped.map((key) => ({ ...key, causes: [cause] })));
      else unmapped.push({ ...about, uid: change.uid, ...(JSON.stringify(views).length <= MAX_VIEWS_BYTES && views) });
    }
  }
  const deferred = {
    format: MESSAGE_FORMAT,
    controller: controller.name,
    cluster: cluster.name,
    kind: "Change",
    keys: [],
    changes: unmapped,
  };
  return [...toHints(controller.name, cluster.name, keys), ...(unmapped.length > 0 ? [deferred] : [])].map((hint) => ({
    ...hint,
    early: true,
  }));
}

function isReviewed(
  { resource, namespace: only }: Watch,
  { group, plural }: Review,
  namespace: string | undefined,
): boolean {
  return groupOf(resource) === group && resource.plural === plural && (only ?? namespace) === namespace;
}
