import { count, hasCode, isGone, isNotServed, type KubeObject, NAMESPACES, type Resource } from "../../shared/sdk.ts";
import type { Batch } from "./batch.ts";
import { isDown } from "./health.ts";
import { JOBS, type Job } from "./keys.ts";
import { metrics } from "./metrics.ts";
import { NO_SLICE_API } from "./report.ts";
import { idOf, SERVICES, type ServiceRef, type Slice } from "./resources.ts";
import { inConflict, mayConflict, type Scene } from "./scene.ts";
import type { Store } from "./store.ts";

/** The member cannot take this as it stands, and trying again at once will not change that. */
export class Refused extends Error {}

/** The cluster's health says that it is down. The probe that finds it back asks for a sweep. */
export class Skipped extends Error {}

/** One pass of the jobs over one Service in one member. */
export class Visit {
  readonly context: Batch;
  readonly store: Store;
  readonly scene: Scene;
  readonly ref: ServiceRef;
  /** Whether anything changed, so that the pass must be checked by another. */
  wrote = false;

  constructor(context: Batch, scene: Scene) {
    this.context = context;
    this.store = context.store;
    this.scene = scene;
    this.ref = { namespace: scene.plan.namespace, name: scene.plan.name };
  }

  get kube() {
    this.#skipIfDown();
    return this.context.kube;
  }

  #skipIfDown(): void {
    const health = this.scene.health.get(this.scene.cluster);
    if (isDown(health)) throw new Skipped(`it is ${health?.probe}`);
  }

  /** Counts a write. One that the server found to change nothing is left out, or no pass would be the last. */
  changed(job: Job, action: string, name: string, versions?: [KubeObject, KubeObject]): void {
    if (this.context.dryRun) return;
    if (versions && versions[0].metadata.resourceVersion === versions[1].metadata.resourceVersion) return;
    this.wrote = true;
    count(metrics.writes, 1, { Job: JOBS[job] });
    const level = job === "service" ? "info" : "debug";
    this.context.log[level]("wrote", { job: JOBS[job], action, object: idOf({ ...this.ref, name }) });
  }

  async inConflict(): Promise<boolean> {
    return mayConflict(this.scene) && inConflict(this.scene, await this.kube.get(SERVICES, this.ref));
  }

  async slices(): Promise<Slice[]> {
    this.#skipIfDown();
    try {
      return await this.context.listSlices(this.ref);
    } catch (error) {
      throw isNotServed(error) ? new Refused(NO_SLICE_API, { cause: error }) : error;
    }
  }

  /** Creates the namespace too, if need be. In a dry run that leaves nowhere to try the object. */
  async create<T>(resource: Resource<T>, body: { metadata: ServiceRef }): Promise<KubeObject<T> | undefined> {
    const { namespace } = this.ref;
    try {
      return await this.kube.create(resource, body);
    } catch (error) {
      // The hub's namespace is missing only because the user deleted it.
      if (!isGone(error, namespace) || !this.scene.wanted) throw error;
    }
    await this.kube.create(NAMESPACES, { metadata: { name: namespace } }).catch((error: unknown) => {
      if (!hasCode(error, 409)) throw error;
    });
    return this.context.dryRun ? undefined : this.kube.create(resource, body);
  }
}
