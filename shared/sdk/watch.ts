// Watches turn changes in a cluster into keys.
import type { ClusterConfig, Config } from "../config/schema.ts";
import { digest } from "../ids.ts";
import { isSetByOthers } from "../kube/ownership.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import type { Requirement } from "../kube/selector.ts";
import { type Controller, type Enabled, enabledIn, listFor } from "./definition.ts";
import type { RoutedKey } from "./key.ts";
import { namespaceOf, type Owned, type Primary, plainKind } from "./kinds.ts";
import { CONTROLLER_LABEL, finalizerOf, MARKS, managerOf, ownerIn } from "./marks.ts";
import { watchedOf } from "./sources.ts";

/** A filter over one kind. It runs in the watcher, so it must be quick and make no calls. */
export interface Watch<T = unknown, View = unknown> {
  resource: Resource<T>;
  namespace?: string | undefined;
  labelSelector?: string | undefined;
  fieldSelector?: string;
  /** A cluster that does not serve this kind is healthy all the same. */
  optional?: boolean;
  /** Its view needs nothing but the metadata, so nothing else is sent. */
  metadataOnly?: boolean;
  /** From `selectedBy`. Only the objects that some other object selects are read. `seen` cannot look into such a watch. */
  only?: Selector;
  /** The little that matters about an object, as JSON, or undefined to ignore it. Other changes are dropped. */
  view(object: KubeObject<T>, cluster: string): View | undefined;
  /** Called when a view appears, changes or goes. */
  keys(change: Change<View>, seen: Seen): RoutedKey[];
}

export interface Selector {
  source: Watch;
  labels(view: unknown): Requirement[] | undefined;
  /** How many connections it may take, where one label selector cannot cover all that is selected. */
  streams: number;
}

/**
 * For a watch's `only`. Each view of `source`, another of the controller's watches, selects the objects in its own
 * namespace that have these labels: all for `[]`, and none for undefined. While nothing is selected, nothing is read.
 * The controller is swept whenever more comes to be selected.
 */
export function selectedBy<View>(
  source: Watch<unknown, View>,
  labels: (view: View) => Requirement[] | undefined,
  streams = 1,
): Selector {
  return { source, labels: labels as Selector["labels"], streams };
}

export interface Change<View> {
  cluster: string;
  name: string;
  namespace: string | undefined;
  uid: string;
  /** Undefined when the object is gone. */
  version: string | undefined;
  before: View | undefined;
  after: View | undefined;
}

/**
 * The views that another of the controller's watches holds in a namespace, by name. The cluster defaults to the change's.
 * With `ifAtHand` the answer is empty, and costs nothing, where they would have to be fetched: in the webhook, and for a
 * cluster that another of the watcher's shards has.
 */
export type Seen = <View>(
  watch: Watch<unknown, View>,
  namespace: string | undefined,
  cluster?: string,
  options?: { ifAtHand?: boolean },
) => ReadonlyMap<string, View>;

/**
 * Infers the types of a watch.
 *
 * @example
 * watch({
 *   resource: SECRETS,
 *   labelSelector: "example.com/greeting",
 *   view: ({ metadata }) => ({ greeting: metadata.labels?.["example.com/greeting"], at: metadata.resourceVersion }),
 *   keys: ({ namespace, before, after }) =>
 *     [before, after].flatMap((view) => (view?.greeting ? [{ kind: "Greeting", namespace, name: view.greeting }] : [])),
 * });
 */
export function watch<T, View>(spec: Watch<T, View>): Watch<T, View> {
  return spec;
}

export function watchesOf(controller: Controller, enabled: Enabled): Watch[] {
  const { for: owner, owns = [] } = controller;
  const derived = owner
    ? [ownWatch(controller, owner), ...owns.map((kind) => childWatch(controller, owner, kind))]
    : [];
  return [...listFor(controller.watches, enabled), ...derived];
}

/** In the tombstone of an object that has left the watch, and so has either gone or stopped matching. */
export const LEFT = "left";

function ownWatch(controller: Controller, primary: Primary): Watch {
  const { namespace, labelSelector, fieldSelector, view } = primary;
  const finalizer = finalizerOf(controller);
  return watch({
    resource: plainKind(primary) as Resource<{ apiVersion?: string; kind?: string; status?: object }>,
    ...{ namespace, labelSelector, ...(fieldSelector && { fieldSelector }) },
    view(object) {
      const { metadata, apiVersion: _, kind: __, status, ...content } = object;
      const { generation, labels, annotations: { [finalizer]: enrolment, ...annotations } = {} } = metadata;
      // The controller's own status needs no reconcile.
      const theirs = Object.entries(status ?? {}).filter(([field]) => isSetByOthers(object, ["status", field]));
      const matters = view ? view(object) : [content, generation, labels, annotations, theirs];
      const held = metadata.finalizers?.includes(finalizer) ?? false;
      return { state: digest([matters, metadata.deletionTimestamp]), held };
    },
    keys({ namespace, name, before, after }) {
      const onlyGainedOurFinalizer = after?.held && before?.state === after.state;
      const left = !after && (labelSelector ?? fieldSelector) && { tombstone: { [LEFT]: "true" } };
      return onlyGainedOurFinalizer ? [] : [{ kind: primary.kind, namespace, name, ...left }];
    },
  });
}

export function childWatch(controller: Controller, primary: Primary, owned: Owned): Watch {
  return watch({
    resource: plainKind(owned),
    namespace: namespaceOf(owned, primary),
    labelSelector: `${CONTROLLER_LABEL}=${controller.name}`,
    metadataOnly: true,
    view({ metadata }) {
      const { labels, annotations, resourceVersion, managedFields = [] } = metadata;
      const owner = labels?.[CONTROLLER_LABEL] === controller.name ? ownerIn(metadata) : undefined;
      const isUntouched = managedFields.length === 1 && managedFields[0]?.manager === managerOf(controller);
      const isQuiet = isUntouched && annotations?.[MARKS.quiet] !== undefined;
      // An object under admission review still has its old version, but not its old field ownership.
      return owner && { owner, version: digest([resourceVersion, managedFields]), ...(isQuiet && { isQuiet }) };
    },
    keys: ({ before, after }) =>
      !before && after?.isQuiet
        ? []
        : [before, after].flatMap((view) => (view ? { kind: primary.kind, ...view.owner } : [])),
  });
}

export interface Subscription {
  controller: string;
  watch: Watch;
}

/** Every watch that the watcher serves in a cluster, and who wants it. */
export function subscriptions(
  controllers: readonly Controller[],
  cluster: ClusterConfig,
  config: Config,
): Subscription[] {
  return controllers.flatMap((controller) => {
    const enabled = enabledIn(controller, cluster, config);
    return enabled
      ? watchedOf(watchesOf(controller, enabled), cluster).map((watch) => ({ controller: controller.name, watch }))
      : [];
  });
}
