// What a controller's function keeps between invocations.
import { getOrCreate } from "../collections.ts";
import type { ClusterConfig } from "../config/schema.ts";
import type { Deployment } from "../fleet/deployment.ts";
import type { Resource } from "../kube/resources.ts";
import { type Controller, type Enabled, listFor, type Schedule, whereEnabled } from "../sdk/definition.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { watchesOf } from "../sdk/watch.ts";
import { AllClear } from "./all-clear.ts";
import { concurrencyOf, Slots } from "./fairness.ts";
import { EVENT } from "./hint.ts";
import type { ObjectRef } from "./problems.ts";
import { Requeuer } from "./requeue.ts";
import { Activities } from "./throttle.ts";

export class Engine {
  readonly controller: Controller;
  readonly deployment: Deployment;
  /** Where the controller runs, by the cluster's name. */
  readonly enabled: ReadonlyMap<string, Enabled>;
  readonly clusters: ClusterConfig[];
  /** The text of each file that the controller declares, by its path. */
  readonly files: ReadonlyMap<string, string>;
  readonly requeuer: Requeuer;
  readonly slots: Slots;
  readonly allClear: AllClear;
  readonly activities = new Activities();
  readonly #isAllDry: boolean;
  readonly #watched = new Map<string, Resource[]>();

  constructor(controller: Controller, deployment: Deployment, files: Record<string, string> = {}) {
    const { config, table } = deployment;
    const enabled = whereEnabled(controller, config);
    this.controller = controller;
    this.deployment = deployment;
    this.files = new Map(Object.entries(files));
    this.enabled = new Map(enabled.map((each) => [each.cluster.name, each]));
    this.clusters = enabled.map(({ cluster }) => cluster);
    this.requeuer = new Requeuer(controller.name);
    this.slots = new Slots(table, controller.name, concurrencyOf(config, controller.name, enabled.length));
    this.allClear = new AllClear(deployment, controller);
    this.#isAllDry = enabled.every(({ settings }) => settings.dryRun);
  }

  /** Otherwise the fleet's sweep stands in for each cluster's. */
  get sweepsEachCluster(): boolean {
    return this.controller.sweep !== undefined || this.controller.for !== undefined;
  }

  /** The fleet is in a dry run if all of its clusters are. */
  isDry(cluster: string): boolean {
    return cluster === FLEET ? this.#isAllDry : (this.enabled.get(cluster)?.settings.dryRun ?? true);
  }

  /** A controller of the fleet's scope has its schedules once, and any other has them in each cluster. */
  schedulesIn(cluster: string): readonly Schedule[] {
    const { scope, schedules } = this.controller;
    if ((scope === "fleet") !== (cluster === FLEET)) return [];
    const enabled = cluster === FLEET ? this.enabled.values().next().value : this.enabled.get(cluster);
    return enabled ? listFor(schedules, enabled) : [];
  }

  watchedIn(cluster: string): Resource[] {
    const enabled = this.enabled.get(cluster);
    const list = () => (enabled ? watchesOf(this.controller, enabled).map(({ resource }) => resource) : []);
    return getOrCreate(this.#watched, cluster, list);
  }

  /** What a key is about. The resource is undefined if that is no Kubernetes object. */
  objectOf(cluster: string, key: Key): { object: ObjectRef; resource: Resource | undefined } {
    const isObject = this.enabled.has(cluster) && key.kind !== SWEEP.kind && key.kind !== EVENT;
    const resource = isObject
      ? (this.controller.resourceOf?.(key) ?? this.watchedIn(cluster).find(({ kind }) => kind === key.kind))
      : undefined;
    return { object: { ...key, kind: resource?.kind ?? key.kind }, resource };
  }
}
