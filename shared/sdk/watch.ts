// Watches turn changes in a cluster into keys.

import type { ClusterConfig, Config } from "../config/schema.ts";
import { digest } from "../ids.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import type { Requirement } from "../kube/selector.ts";
import { kebab } from "../names.ts";
import { type Controller, type Enabled, enabledIn, listFor } from "./definition.ts";
import type { RoutedKey } from "./key.ts";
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

/** On every child, so that only children are watched. Its value is the controller's name. */
export const CONTROLLER_LABEL = "outboard.dev/controller";
/** On every child: its owner, as `namespace/name` or `name`. An owner reference does not say which of those it is. */
export const OWNER_ANNOTATION = "outboard.dev/owner";

export const finalizerOf = ({ name }: Pick<Controller, "name">) => `outboard.dev/${kebab(name)}`;

export function watchesOf(controller: Controller, enabled: Enabled): Watch[] {
  const { for: owner, owns = [] } = controller;
  const derived = owner
    ? [ownWatch(controller, owner), ...owns.map((kind) => childWatch(controller, owner, kind))]
    : [];
  return [...listFor(controller.watches, enabled), ...derived];
}

function ownWatch(controller: Controller, resource: Resource): Watch {
  return watch({
    resource: resource as Resource<{ apiVersion?: string; kind?: string; status?: unknown }>,
    view({ metadata, apiVersion: _, kind: __, status: ___, ...content }) {
      const { generation, labels, annotations, deletionTimestamp, finalizers } = metadata;
      const held = finalizers?.includes(finalizerOf(controller)) ?? false;
      return { state: digest([content, generation, labels, annotations, deletionTimestamp]), held };
    },
    keys({ namespace, name, before, after }) {
      const onlyGainedOurFinalizer = after?.held && before?.state === after.state;
      return onlyGainedOurFinalizer ? [] : [{ kind: resource.kind, namespace, name }];
    },
  });
}

function childWatch({ name: controller }: Controller, { kind }: Resource, resource: Resource): Watch {
  return watch({
    resource,
    labelSelector: `${CONTROLLER_LABEL}=${controller}`,
    metadataOnly: true,
    view({ metadata: { labels, annotations, resourceVersion, managedFields } }) {
      const owner = labels?.[CONTROLLER_LABEL] === controller ? annotations?.[OWNER_ANNOTATION] : undefined;
      // An object under admission review still has its old version, but not its old field ownership.
      return owner ? { owner, version: digest([resourceVersion, managedFields]) } : undefined;
    },
    keys: ({ before, after }) =>
      [...new Set([before?.owner, after?.owner])].flatMap((owner) => {
        const [, namespace, name] = /^(?:([^/]{1,63})\/)?([^/]{1,253})$/.exec(owner ?? "") ?? [];
        return name ? [{ kind, namespace, name }] : [];
      }),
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
