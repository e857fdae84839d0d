// What a controller declares, once. Rules, watches, manifests, policies, dashboards and alarms derive from it.
import type { ClusterConfig, Config } from "../config/schema.ts";
import { groupOf, type KubeObject, type Resource } from "../kube/resources.ts";
import type { Alarm, Panel } from "../telemetry/metric.ts";
import type { RoutedKey } from "./hint.ts";

export interface Controller {
  /** Its key in the configuration. Its code is in `functions/<kebab-case name>/handler.ts`. */
  name: keyof Config["concurrency"];
  title: string;
  /** Its settings in that cluster, or undefined where it does not run. */
  settings(cluster: ClusterConfig, config: Config): { dryRun?: boolean } | undefined;
  watches(cluster: ClusterConfig, config: Config): Watch[];
  rbac(cluster: ClusterConfig, config: Config): RbacRule[];
  /** Names of files in `infra/crds`. */
  crds?(cluster: ClusterConfig, config: Config): string[];
  /** Patterns of the partition keys that it may use, such as `ipam#*`. Writing includes reading. */
  table?: { read?: string[]; write?: string[] };
  /** Whether it puts events on the bus. */
  publishes?: boolean;
  /** AWS access beyond the table, the bus, its queue and its clusters' credentials. */
  iam?(config: Config): IamRule[];
  /** EventBridge patterns for AWS's own events, which its reconciler's `event` receives. */
  awsEvents?: Record<string, object>;
  dashboard: Panel[];
  alarms: Alarm[];
}

export interface IamRule {
  actions: string[];
  resources: string[];
  conditions?: Record<string, Record<string, string | string[]>>;
  /** Needed when a resource has a wildcard. */
  whyWildcard?: string;
}

export interface RbacRule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
  /** Confines the rule to one namespace. */
  namespace?: string;
}

export function allow(resource: Resource, verbs: string[], subresource?: string): RbacRule {
  const name = subresource ? `${resource.plural}/${subresource}` : resource.plural;
  return { apiGroups: [groupOf(resource)], resources: [name], verbs };
}

/** A filter over one kind. The right to list and watch it is granted from this. */
export interface Watch<T = unknown, View = unknown> {
  resource: Resource<T>;
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** A cluster that does not serve this kind is healthy all the same. */
  optional?: boolean;
  /** The little that matters about an object, or undefined to ignore it. Changes outside the view are dropped. */
  view(object: KubeObject<T>, cluster: string): View | undefined;
  /** Called when a view appears, changes or goes. */
  keys(change: Change<View>, seen: Seen): RoutedKey[];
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

/** The views that another watch holds in a namespace, by name. The cluster defaults to that of the change. */
export type Seen = <View>(
  watch: Watch<unknown, View>,
  namespace: string | undefined,
  cluster?: string,
) => ReadonlyMap<string, View>;

/** Infers the types of a watch. */
export function watch<T, View>(spec: Watch<T, View>): Watch<T, View> {
  return spec;
}

export function clustersOf(controller: Controller, config: Config): ClusterConfig[] {
  return config.clusters.filter((cluster) => controller.settings(cluster, config));
}

/** Whether the watcher has anything to do in a cluster. */
export function isWatched(controllers: Controller[], cluster: ClusterConfig, config: Config): boolean {
  return cluster.events !== "webhook" && subscriptions(controllers, cluster, config).length > 0;
}

export function controllersIn(controllers: Controller[], cluster: ClusterConfig, config: Config): Controller[] {
  return controllers.filter((controller) => controller.settings(cluster, config));
}

/** Every watch that a cluster needs, and who wants it. */
export function subscriptions(controllers: Controller[], cluster: ClusterConfig, config: Config) {
  return controllersIn(controllers, cluster, config).flatMap((controller) =>
    controller.watches(cluster, config).map((watch) => ({ controller: controller.name, watch })),
  );
}
