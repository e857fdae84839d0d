// What a controller declares, once. Its function, queue, rules, watches, RBAC, IAM, dashboard and alarms derive from it.
import { type AwsEvent, EVENT_SOURCE } from "../aws/events.ts";
import type { IamRule } from "../aws/policy.ts";
import type { StandardSchema } from "../config/controller-settings.ts";
import { selects } from "../config/groups.ts";
import type { ClusterConfig, Config, Configurable } from "../config/schema.ts";
import type { RbacRule } from "../kube/rbac.ts";
import type { KubeObject, Resource } from "../kube/resources.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import type { Alarm, Panel } from "../telemetry/metric.ts";
import type { Finding } from "./cli.ts";
import type { AnyStatus, Child, ChildOf, ChildrenContext, Context, FleetContext, ObjectContext } from "./context.ts";
import type { Key, RoutedKey } from "./key.ts";
import type { Owned, Primary } from "./kinds.ts";
import type { Outcome } from "./outcome.ts";
import type { Watch } from "./watch.ts";

/** A controller's own settings, and the one that every controller has. */
export type WithDryRun<Settings> = Settings & { dryRun: boolean };

/** A controller in one of the clusters where it runs. */
export interface Enabled<Settings = unknown> {
  settings: WithDryRun<Settings>;
  cluster: ClusterConfig;
  config: Config;
}

/** A list, or a function that gives it for each cluster. */
export type PerCluster<Settings, Item> = readonly Item[] | { of(enabled: Enabled<Settings>): readonly Item[] }["of"];

/** The fields of an object whose kind was given without a type. */
export interface UntypedFields {
  spec: Record<string, unknown>;
  status?: Record<string, unknown>;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a function without a return statement gives void, which means done
export type Returned = Outcome | void | Promise<Outcome | void>;

/** `false` and `undefined` in the list are skipped, so that a child can hang on a condition. */
export type Wanted<Children = Child> = readonly (Children | false | undefined)[] | Outcome;

export interface Schedule {
  /** The name of its key. */
  name: string;
  /** Five fields, as in `30 3 * * MON-FRI`. */
  cron: string;
  /** Such as `Europe/Berlin`. The default is UTC. */
  timeZone?: string | undefined;
}

/** Nothing once the sweep is complete, or else where it goes on. */
// biome-ignore lint/suspicious/noConfusingVoidType: a function without a return statement gives void
export type Swept = Promise<{ cursor: string } | void>;

export interface Controller<Settings = unknown, Fields = unknown, Status = AnyStatus, Children = Child>
  extends Configurable {
  /** The heading of its row on the dashboard. The default is the name. */
  title?: string;
  /** Checks what is under its key, apart from `dryRun`. It must be synchronous, and give plain JSON. */
  settings?: StandardSchema<Settings>;
  /** Its settings may hold a secret, so only functions that run its code get them. A user's controller always has this. */
  privateSettings?: boolean;
  /**
   * Whether a discovered cluster gets it only once the operator has approved the cluster. Say so wherever one cluster's
   * objects can affect another's. By default that is a controller that has `scope: "fleet"` or works on the whole fleet.
   */
  needsApproval?(settings: WithDryRun<Settings>): boolean;
  /**
   * With `scope: "fleet"` it runs in every cluster. This narrows that to all that the file lists, or to those that a
   * label selector selects and the listed ones with these names.
   */
  serves?(settings: WithDryRun<Settings>): "listed" | { selector: string; names?: string[] };
  /** YAML files, relative to the controller's own, that `outboard connect` installs. */
  crds?: PerCluster<Settings, string>;
  /** Text files, relative to the controller's own, that are bundled with it for `context.readFile`. */
  files?: readonly string[];

  /** The kind that `children` and `reconcile` receive. Any change to an object but the controller's own status wakes it. */
  for?: Primary<Fields>;
  /** The kinds that children may have. A child's change or deletion reconciles its owner. */
  owns?: readonly Owned[];
  /**
   * Gives all the children that an object should have. They are applied, and those that it gave earlier and no longer
   * gives are deleted. A throw, or `again(...)` in place of the list, changes nothing. It may be called more than once
   * for one change, so it should only compute.
   */
  children?(
    object: KubeObject<Fields>,
    context: ChildrenContext<Settings, Status>,
  ): Wanted<Children> | Promise<Wanted<Children>>;
  /**
   * Brings the world into line with one object. Return nothing when it is done, `again(seconds)` to be called later,
   * or `terminal(error)` if retrying cannot help. A throw is retried with backoff. No two invocations run it for one
   * object at once, and it must be safe to repeat.
   */
  reconcile?(object: KubeObject<Fields>, context: ObjectContext<Settings, Status>): Returned;
  /** Cleans up before the object goes. Declaring it adds the finalizer `outboard.dev/<name>`. */
  finalize?(object: KubeObject<Fields>, context: ObjectContext<Settings, Status>): Returned;

  /** Further kinds to watch, each with its own mapping from a change to keys. */
  watches?: PerCluster<Settings, Watch>;
  /** Reconciles a key that names no `for` object, one at a time as `reconcile` does. */
  reconcileKey?(key: Key, context: Context<Settings>): Returned;
  /** Reconciles a key whose `cluster` is `FLEET`, one at a time across the whole fleet. */
  reconcileFleetKey?(key: Key, fleet: FleetContext<Settings>): Returned;
  /**
   * Takes a cluster's keys many at a time, in place of `reconcile` and `reconcileKey`, and gives one outcome for each
   * by position. Two invocations may then hold one key at once, so every write needs a precondition.
   */
  reconcileBatch?(keys: Key[], context: Context<Settings>): Promise<Outcome[]>;
  /**
   * Each yields a key of the kind `SCHEDULE` for `reconcileKey` in every cluster, or with `scope: "fleet"` one for
   * `reconcileFleetKey`. Times that were missed in an outage yield one key afterwards.
   */
  schedules?: PerCluster<Settings, Schedule>;
  /** Kinds of key that read a whole cluster. Like a sweep, each gets an invocation that runs no other such work. */
  heavyKinds?: readonly string[];
  /** The kind of object that a key names, for its Warning Events, where that is not the watched kind of that name. */
  resourceOf?(key: Key): Resource | undefined;
  /** Turns a key that an earlier version queued into today's, or drops it. */
  migrateKey?(key: Key, cluster: string): RoutedKey | undefined;

  /**
   * Runs for each cluster every `sweepInterval`, and whenever a change may have been missed. It repairs, enqueues or
   * warns of whatever differs. The default reconciles every `for` object. A sweep that is too long for one invocation
   * returns a cursor, and is called again with it. No two sweeps of a cluster run at once.
   */
  sweep?(context: Context<Settings>, cursor: string | undefined): Swept;
  /** Runs once every `sweepInterval`. If there is neither `sweep` nor `for`, it also makes up for missed changes. */
  sweepFleet?(fleet: FleetContext<Settings>, cursor: string | undefined): Swept;
  /** Keeps a record of when it was off, paused or disconnected in each cluster, which `context.tenures()` gives. */
  tracksTenure?: boolean;

  /** EventBridge patterns for AWS's own events, by a name that becomes part of each rule's id. */
  awsEvents?: Record<string, object>;
  /** Receives those events, even while paused. A throw is retried with backoff, as for any key. */
  onEvent?(event: AwsEvent, fleet: FleetContext<Settings>): Promise<void>;
  /**
   * Whether it may call `publish`. With `ownSource` its events come from the source `outboard.<name>`, and its role may
   * use no other. With `true` they share the source `outboard` with hints.
   */
  publishes?: boolean | "ownSource";

  /** Kubernetes rights beyond those that follow from `for`, `owns` and `watches`. */
  rbac?: PerCluster<Settings, RbacRule>;
  /** AWS rights in the deployment's account, for `context.aws`. */
  iam?: readonly IamRule[] | { of(account: Account): readonly IamRule[] }["of"];
  /** AWS rights where these clusters' instances are, for `context.clusterAws` and `ec2For`. */
  clusterIam?(clusters: Enabled<Settings>[]): readonly IamRule[];
  /**
   * Partitions of the table for `context.table`, as patterns such as `widgets#*`. Most controllers need only
   * `context.state`. No other controller may write them, and others may read only those that are `shared`. A dry run
   * stores nothing there, unless `inDryRun` says that the controller sees to that itself.
   */
  table?: { write?: readonly string[]; shared?: readonly string[]; read?: readonly string[]; inDryRun?: boolean };

  /**
   * For `outboard doctor`: what is wrong in a cluster that only the function can tell, such as a right that its role
   * lacks. It runs in the function, even while paused, and must change nothing.
   */
  diagnose?(context: Context<Settings>): Promise<Finding[]>;
  panels?: readonly Panel[];
  alarms?: readonly Alarm[];
  /** A file, relative to the controller's own, whose default export is `defineCli(...)`. Only the CLI loads it. */
  cli?: string;

  /** In MB. The default is 1,024. */
  memorySize?: number;
  /** The function's timeout, from 10 to 900. The default is 60. A dead invocation holds its keys for this long. */
  timeoutSeconds?: number;
  /** How soon a failed invocation's messages return. The default is six timeouts, and the least is one. */
  redeliverySeconds?: number;
  /** How many keys of one cluster an invocation reconciles side by side. The default is 16. */
  keysAtOnce?: number;
}

/**
 * Declares a controller. Make it the default export of a file, and list that under `controllers` in `outboard.yaml`.
 *
 * @example
 * export default defineController({
 *   name: "greetings",
 *   for: customResource({ apiVersion: "example.com/v1", kind: "Greeting", plural: "greetings", spec }),
 *   owns: [CONFIG_MAPS],
 *   children: ({ metadata, spec }) => [
 *     { apiVersion: "v1", kind: "ConfigMap", metadata: { name: metadata.name }, data: { who: spec.who } },
 *   ],
 * });
 */
export function defineController<
  Settings = object,
  Fields = UntypedFields,
  Status = AnyStatus,
  const Owns extends readonly Owned[] = readonly Owned[],
>(
  controller: {
    settings?: StandardSchema<Settings>;
    for?: Primary<Fields> & { readonly statusType?: Status };
    owns?: Owns;
  } & NoInfer<
    Omit<Controller<WithDryRun<Settings>, Fields, Status, ChildOf<Owns[number]>>, "settings" | "for" | "owns">
  >,
): Controller<Settings, Fields> {
  return controller as unknown as Controller<Settings, Fields>;
}

/** The account and region that the deployment is in. */
export interface Account {
  /** Such as `arn("sqs", "orders-*")`. */
  arn(service: string, resource: string): string;
  config: Config;
}

type Placed<Settings> = Pick<Controller<Settings>, "name" | "scope" | "serves">;

/** Undefined where the controller does not run. */
export function enabledIn<Settings>(
  { name, scope, serves }: Placed<Settings>,
  cluster: ClusterConfig,
  config: Config,
): Enabled<Settings> | undefined {
  if (name === HEALTH_CONTROLLER) return { settings: { dryRun: false } as WithDryRun<Settings>, cluster, config };
  if (cluster.joined && !Object.hasOwn(cluster.joined.runs, name)) return undefined;
  const holder = scope === "fleet" ? config : cluster;
  if (!Object.hasOwn(holder, name) || !holder[name]) return undefined;
  const settings = holder[name] as WithDryRun<Settings>;
  const served = scope === "fleet" ? serves?.(settings) : undefined;
  const isServed =
    served === "listed"
      ? !cluster.joined
      : !served || served.names?.includes(cluster.name) || selects(served.selector, cluster);
  return isServed ? { settings, cluster, config } : undefined;
}

export function whereEnabled<Settings>(controller: Placed<Settings>, config: Config) {
  return config.clusters.flatMap((cluster) => enabledIn<Settings>(controller, cluster, config) ?? []);
}

export function listFor<Settings, Item>(list: PerCluster<Settings, Item> | undefined, enabled: Enabled<Settings>) {
  return typeof list === "function" ? list(enabled) : (list ?? []);
}

/** Whether the engine may put the controller's finalizer on its objects. */
export const usesFinalizer = ({ finalize, children }: Controller) => finalize !== undefined || children !== undefined;

/** The `source` of the events that the controller publishes. */
export const eventSourceOf = ({ name, publishes }: Partial<Pick<Controller, "name" | "publishes">>) =>
  publishes === "ownSource" ? `${EVENT_SOURCE}.${name}` : EVENT_SOURCE;
