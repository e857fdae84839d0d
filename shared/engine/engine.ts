// What a controller's function keeps between invocations.

import { getOrCreate } from "../collections.ts";
import { canaryOf } from "../config/canary.ts";
import type { ClusterConfig, Config } from "../config/schema.ts";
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
import { Rollout } from "./rollout.ts";
import { Activities } from "./throttle.ts";

export class Engine {
  readonly controller: Controller;
  readonly deployment: Deployment;
  /** The text of each file that the controller declares, by its path. */
  readonly files: ReadonlyMap<string, string>;
  readonly requeuer: Requeuer;
  readonly slots: Slots;
  readonly allClear: AllClear;
  /** Set while the controller has a canary. */
  readonly rollout: Rollout | undefined;
  readonly activities = new Activities();
  // `#adopt` sets these.
  config!: Config;
  /** Where the controller runs, by the cluster's name. */
  enabled!: ReadonlyMap<string, Enabled>;
  clusters!: ClusterConfig[];
  #approved!: ClusterConfig[];
  #isAllDry!: boolean;
  #hasFollowed = false;
  readonly #watched = new Map<string, Resource[]>();

  constructor(controller: Controller, deployment: Deployment, files: Record<string, string> = {}) {
    const { config, table } = deployment;
    this.controller = controller;
    this.deployment = deployment;
    this.files = new Map(Object.entries(files));
    this.#adopt(config);
    this.requeuer = new Requeuer(controller.name);
    this.slots = new Slots(table, controller.name, concurrencyOf(config, controller.name, this.clusters.length));
    this.allClear = new AllClear(deployment, controller);
    const canary = canaryOf(config, controller.name);
    this.rollout = canary && new Rollout(this, canary);
  }

  /** Takes up the fleet's changes. A hint can outrun the news that its cluster has joined, so an unknown name asks anew. */
  async follow(hinted: readonly string[]): Promise<void> {
    // An old view is safe, and better than waiting for SQS to deliver the batch again.
    const keepOld = (error: unknown) => (this.#hasFollowed ? this.config : Promise.reject(error));
    this.#adopt(await this.deployment.refresh().catch(keepOld));
    this.#hasFollowed = true;
    await this.rollout?.refresh();
    if (hinted.some((name) => name !== FLEET && !this.enabled.has(name))) this.#adopt(await this.deployment.refresh(0));
  }

  #adopt(config: Config): void {
    if (config === this.config) return;
    const enabled = whereEnabled(this.controller, config);
    this.config = config;
    this.enabled = new Map(enabled.map((each) => [each.cluster.name, each]));
    this.clusters = enabled.map(({ cluster }) => cluster);
    this.#approved = this.clusters.filter(({ joined }) => !joined?.isUnapproved);
    this.#isAllDry = enabled.length > 0 && enabled.every(({ settings }) => settings.dryRun);
    this.#watched.clear();
  }

  /** One cluster's work never reaches a discovered cluster that is not approved, and such a cluster's reaches no other. */
  reachableFrom(home: string): ClusterConfig[] {
    if (home === FLEET) return this.clusters;
    const own = this.enabled.get(home)?.cluster;
    return own?.joined?.isUnapproved ? [own] : this.#approved;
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
