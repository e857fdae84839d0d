// What the engine hands to a controller's code.
import pMap from "p-map";
import type { AwsClient, AwsClientClass } from "../aws/guarded.ts";
import type { State } from "../aws/state.ts";
import type { Table } from "../aws/table.ts";
import type { ClusterConfig, Config } from "../config/schema.ts";
import type { Connection } from "../fleet/connection.ts";
import type { Tenures } from "../fleet/tenure.ts";
import type { KubeClient } from "../kube/client.ts";
import type { NewCondition } from "../kube/conditions.ts";
import type { KubeEvent } from "../kube/events.ts";
import type { KubeObject, Ref, Resource } from "../kube/resources.ts";
import type { Log } from "../telemetry/log.ts";
import type { WithDryRun } from "./definition.ts";
import type { RoutedKey } from "./key.ts";
import { again, failed, type Outcome } from "./outcome.ts";

/** For work that belongs to no one cluster. */
export interface FleetContext<Settings = unknown> {
  /** The deployed configuration, with the clusters that have joined. It may be a few seconds old. */
  config: Config;
  /** The same, by a read that begins after this call. For a decision that must not miss a cluster that has just joined. */
  latestConfig(): Promise<Config>;
  /** The clusters where this controller runs. */
  clusters: ClusterConfig[];
  /** For the fleet, whether every one of them is in a dry run. */
  dryRun: boolean;
  /** The context of one of them. If the work's own cluster is paused or in a dry run, that holds there too. */
  in(cluster: string): Context<Settings>;
  /** Structured logs. Keep messages constant, and put what varies in the fields. */
  log: Log;
  /**
   * Aborts shortly before the function's timeout, or when a slow cluster has to make room for others. The key is then
   * tried again. This context's clients already obey it.
   */
  signal: AbortSignal;
  /** Durable values under conditional writes. Each cluster's context has its own, and so does the fleet's. */
  state: State;
  /** The partitions that the controller declares, for state that needs transactions. */
  table: Table;
  /** Sends keys to this controller's own queue. Without a `cluster`, a key belongs where this context does. */
  enqueue(keys: readonly RoutedKey[], delaySeconds?: number): Promise<void>;
  /** Throws while paused or out of time. Every write asks this by itself. */
  throwIfStopped(): Promise<void>;
  /** Ask before each change that goes through none of this context's clients. Logs and says no in a dry run. */
  mayWrite(action: string, fields?: object): Promise<boolean>;
  /**
   * A client in the deployment's account and region, as in `aws(SQSClient).send(command)`. A call that is no read
   * waits while the controller is paused, and in a dry run is logged and ends the reconcile.
   */
  aws<Client extends AwsClient>(client: AwsClientClass<Client>): Pick<Client, "send">;
  /** Puts one event on the deployment's bus. It needs `publishes`, which also decides the event's source. */
  publish(detailType: string, detail: object): Promise<void>;
  /** When the controller last took charge of each cluster. It needs `tracksTenure`. */
  tenures(): Promise<Tenures>;
  /** The text of one of the controller's `files`. */
  readFile(path: string): string;
  /** Runs `load` once for this context, which the keys of one invocation share. */
  once<T>(id: unknown, load: () => T): T;
}

/** For work in one cluster. */
export interface Context<Settings = unknown> extends FleetContext<Settings> {
  cluster: ClusterConfig;
  settings: WithDryRun<Settings>;
  /**
   * Throws `ClusterUnavailable` while the cluster is down or not ours, and `Paused` for a write while paused. Let
   * both pass: they make the key wait. In a dry run the server checks each write and stores none.
   */
  kube: KubeClient;
  /** For asking afresh whether the cluster answers, and is the one that its name is pinned to. */
  connection: Pick<Connection, "verify" | "verifyNow" | "hasJoined">;
  /** Like `aws`, but in the account and region of the cluster's instances. */
  clusterAws<Client extends AwsClient>(client: AwsClientClass<Client>): Pick<Client, "send">;
  /** Records a Kubernetes Event. It never throws: an Event is not worth failing the work for. */
  record(resource: Resource, about: About, event: KubeEvent): Promise<void>;
  /**
   * Says why an object is stuck. It gets one Warning Event for each reason, and `doctor` reports it, until a reconcile
   * of it or a sweep ends without this call. The engine does so by itself for errors.
   */
  warn(resource: Resource, about: About, warning: Warning): void;
  /** Ends an object's warnings, where it was put in order under another key than its own. */
  resolve(resource: Resource, about: About): void;
}

export type About = Ref & { uid?: string | undefined };

export interface Child {
  apiVersion: string;
  kind: string;
  /** For `children`: the cluster that it belongs in, if not its owner's. */
  cluster?: string | undefined;
  metadata: Ref & { labels?: Record<string, string>; annotations?: Record<string, string>; [field: string]: unknown };
  [field: string]: unknown;
}

/** A child of that kind, as in `ChildOf<typeof CONFIG_MAPS>`. A kind without a type allows any fields. */
export type ChildOf<Kind> = Kind extends { kind: infer Name; type?: infer Fields }
  ? unknown extends Fields
    ? Child
    : string extends Name
      ? Child
      : Pick<Child, "apiVersion" | "cluster" | "metadata"> & { kind: Name } & Partial<
            Omit<NonNullable<Fields>, "apiVersion" | "kind" | "metadata" | "status">
          >
  : never;

export type AnyStatus = Record<string, unknown>;

/** For `reconcile` and `finalize`. */
export interface ObjectContext<Settings = unknown, Status = AnyStatus> extends Context<Settings> {
  /**
   * Makes a child be as given, by server-side apply, and returns it as stored. It goes into the owner's namespace
   * unless it names another, and is deleted with its owner. An unchanged child is not written, and an object that
   * someone else made is taken over only by consent. What this makes is never pruned.
   */
  apply<Fields = Record<string, unknown>>(child: Child): Promise<KubeObject<Fields>>;
  /** Sets fields of the status, or with `undefined` removes them. It is written afterwards, and only if it changed. */
  setStatus(fields: Status): void;
  /** Sets a condition. Its `lastTransitionTime` and `observedGeneration` are filled in. */
  setCondition(condition: NewCondition): void;
  removeCondition(type: string): void;
}

/** For `children`. */
export interface ChildrenContext<Settings = unknown, Status = AnyStatus> extends ObjectContext<Settings, Status> {
  /** The owner's present children of that kind, each with the name of its cluster. */
  observed<Fields>(kind: Resource<Fields>): (KubeObject<Fields> & { cluster: string })[];
}

/** For `reconcileBatch`: reconciles keys one by one, so that an error in one is that key's alone. */
export function eachKey<K>(
  { signal }: Pick<FleetContext, "signal">,
  keys: readonly K[],
  reconcile: (key: K) => Promise<Outcome>,
  concurrency = 16,
): Promise<Outcome[]> {
  return pMap(keys, (key) => (signal.aborted ? again(0) : reconcile(key).catch(failed)), { concurrency });
}

export interface Warning {
  /** One word in CamelCase, such as `CIDRNotAvailable`. */
  reason: string;
  /** The cause. */
  message: string;
  /** The way out. */
  fix: string;
  /** The component that the Event names, if not the controller. */
  source?: string | undefined;
}
