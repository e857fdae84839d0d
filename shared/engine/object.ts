// The reconcile of a `for` object: whether it is ours to reconcile, its finalizer, the controller's code, and its status.
import { messageOf, Waiting } from "../errors.ts";
import { digest } from "../ids.ts";
import { KubeClient } from "../kube/client.ts";
import { updateObject } from "../kube/conflicts.ts";
import type { Hold } from "../kube/disputes.ts";
import { isStale } from "../kube/errors.ts";
import type { KubeObject } from "../kube/resources.ts";
import { matches, parseSelector } from "../kube/selector.ts";
import type { Child, ChildrenContext, Context } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import { fixFor } from "../sdk/fixes.ts";
import type { Key } from "../sdk/key.ts";
import type { Owned, Primary } from "../sdk/kinds.ts";
import { CONTROLLER_LABEL, enrolmentOf, finalizerOf, formatEnrolment, ownerIn } from "../sdk/marks.ts";
import { again, done, failed, isOutcome, type Outcome, outcomeOf, ReconcileError, terminal } from "../sdk/outcome.ts";
import { LEFT } from "../sdk/watch.ts";
import { invalidChild } from "./apply.ts";
import { Children, ReadAgain } from "./children.ts";
import { concernsWholeCluster } from "./diagnosis.ts";
import { ownerOf } from "./ownership.ts";
import { StatusWriter } from "./status.ts";
import type { Work } from "./work.ts";

/** An object and its children, as a sweep's lists had them. */
export interface Listed {
  object: KubeObject;
  children: ReadonlyMap<Owned, KubeObject[]>;
}

export interface ObjectJob {
  controller: Controller;
  kind: Primary;
  key: Key;
  context: Context;
  work: Work;
  listed: Listed | undefined;
  /** The reconcile updates these. */
  holds: Hold[];
  /** What the engine holds against a reconcile that has otherwise succeeded. */
  trouble(): Error | undefined;
}

/** How fresh the reads are. Each level is tried in turn, until one is good enough for what has to be done. */
type Reads = "listed" | "cached" | "live";

export async function reconcileObject(job: ObjectJob): Promise<Outcome> {
  for (const reads of [...(job.listed ? ["listed" as const] : []), "cached" as const]) {
    const outcome = await outcomeOf(() => start(job, reads));
    if (!("error" in outcome && outcome.error instanceof ReadAgain)) return outcome;
  }
  return start(job, "live");
}

async function start(job: ObjectJob, reads: Reads): Promise<Outcome> {
  const object = reads === "listed" ? job.listed?.object : await job.context.kube.get(job.kind, job.key);
  return object ? new ObjectReconcile(job, object, reads).run() : done;
}

class ObjectReconcile {
  readonly #job: ObjectJob;
  readonly #reads: Reads;
  readonly #status: StatusWriter;
  readonly #children: Children;
  readonly #own: ChildrenContext;
  #object: KubeObject;
  /** Set once the object has been let go, and so gets no status. */
  #isOver = false;

  constructor(job: ObjectJob, object: KubeObject, reads: Reads) {
    const { controller, kind, context, work } = job;
    // Where children are found by the object's finalizer, a list that lags could lose one for good.
    const cached = reads !== "live" && enrolmentOf(controller, object).clusters.length === 0;
    const state = {
      get holds() {
        return job.holds;
      },
      set holds(holds) {
        job.holds = holds;
      },
      hasLookedAround: false,
      listed: reads === "listed" && cached ? job.listed?.children : undefined,
      cached,
      beforeWrite: this.#beforeWrite,
      beforeDelete() {
        if (cached || reads === "listed") throw new ReadAgain("a deletion needs a live read");
      },
    };
    const where = { deployment: context.config.name, controller: controller.name, cluster: context.cluster.name };
    this.#job = job;
    this.#reads = reads;
    this.#object = object;
    this.#status = new StatusWriter(object);
    this.#children = new Children(controller, kind, ownerOf(where, kind, object), context, state);
    const { setStatus, setCondition, removeCondition } = this.#status;
    this.#own = {
      ...context,
      ...{ setStatus, setCondition, removeCondition },
      kube: new KubeClient((request) => {
        if (request.method === "GET") state.hasLookedAround = true;
        else this.#beforeWrite();
        return context.kube.request(request);
      }),
      apply: <Fields>(child: Child) => work.track(this.#children.applyOne(child)) as Promise<KubeObject<Fields>>,
      observed: (owned) => this.#children.observed(owned),
    };
  }

  readonly #beforeWrite = (existing?: KubeObject) => {
    if (this.#reads === "listed") throw new ReadAgain("a write needs a live read");
    if (existing) this.#job.work.read(existing);
  };

  async run(): Promise<Outcome> {
    const { context, kind, trouble } = this.#job;
    const outcome = await outcomeOf(() => this.#decide());
    const error = "error" in outcome ? outcome.error : undefined;
    if (error instanceof ReadAgain || concernsWholeCluster(error, context.cluster.name)) return outcome;
    // Someone changed an object under the controller's write, which says nothing about this one's health.
    if (outcome.is === "retry" && isStale(error)) return again(undefined, error as Error);
    if (this.#isOver) return outcome;
    if (context.signal.aborted) return error === undefined ? failed(context.signal.reason) : outcome;

    const fault = error === undefined ? trouble() : undefined;
    this.#status.setReady(fault ? terminal(fault) : outcome);
    try {
      await this.#status.write(context, kind, this.#object, this.#beforeWrite);
      return outcome;
    } catch (cause) {
      if (cause instanceof Waiting)
        return cause instanceof ReadAgain || outcome.is !== "retry" ? failed(cause) : outcome;
      const failure = new ReconcileError(messageOf(cause), { reason: "StatusNotUpdated", fix: fixFor(cause), cause });
      return outcome.is === "retry" ? outcome : failed(failure);
    }
  }

  async #decide(): Promise<Outcome> {
    const { controller, kind, key } = this.#job;
    const { deletionTimestamp, finalizers = [] } = this.#object.metadata;
    const isHeld = finalizers.includes(finalizerOf(controller));
    if (deletionTimestamp && !isHeld) return this.#letGo();
    if (await this.#matches()) return deletionTimestamp ? this.#finalize(false) : this.#reconcile();
    // A selector that has been changed must not clean up after every object that the old one matched.
    const wasEdited = enrolmentOf(controller, this.#object).selector === selectorOf(kind);
    if (isHeld && kind.unmatched === "finalize" && wasEdited) return this.#finalize(true);
    await this.#letGo();
    if (!isHeld && !key.tombstone?.[LEFT]) return done;
    const message = `It no longer matches the selector of ${controller.name}, which has let go of it and left its children`;
    const event = { source: `outboard.dev/${controller.name}`, type: "Normal", reason: "Released", message } as const;
    await this.#job.context.record(kind, this.#object.metadata, event);
    return done;
  }

  async #matches(): Promise<boolean> {
    const { controller, context, kind } = this.#job;
    const { metadata } = this.#object;
    // A copy that the controller has made from another cluster's object must not be copied in turn.
    const isChild = metadata.labels?.[CONTROLLER_LABEL] === controller.name;
    if (isChild && (ownerIn(metadata)?.cluster ?? context.cluster.name) !== context.cluster.name) return false;
    if (kind.namespace && metadata.namespace !== kind.namespace) return false;
    if (!matches(parseSelector(kind.labelSelector ?? ""), metadata.labels)) return false;
    if (!kind.fieldSelector || this.#reads === "listed") return true;
    // Only the API server knows how it reads each field.
    const fieldSelector = `metadata.name=${metadata.name.replace(/[\\,=]/g, "\\$&")},${kind.fieldSelector}`;
    return (
      (await context.kube.list(kind, { namespace: metadata.namespace, fieldSelector, metadataOnly: true })).length > 0
    );
  }

  async #reconcile(): Promise<Outcome> {
    const { controller } = this.#job;
    const { clusters } = enrolmentOf(controller, this.#object);
    // The finalizer is stored first, so that nothing which the controller makes can outlive the object.
    await this.#enrol(clusters);
    const own = controller.children ? await this.#reconcileChildren(clusters) : done;
    // `reconcile` comes last, so that it runs once even if the children had to be read again.
    return own.is === "done" && controller.reconcile ? this.#call(controller.reconcile) : own;
  }

  async #reconcileChildren(clusters: string[]): Promise<Outcome> {
    await this.#children.observe(clusters);
    let wanted: unknown;
    const outcome = await this.#call(async (object, context) => {
      wanted = await this.#job.controller.children?.(object, context);
      return wanted;
    });
    if (outcome.is !== "done" || isOutcome(wanted)) return outcome;
    if (!Array.isArray(wanted)) return invalidChild("children must return a list; to have none, return []");
    return this.#children.reconcile(wanted.filter(Boolean), clusters, (far) => this.#enrol(far));
  }

  /** `isStaying` is for an object that only stops matching, whose children no garbage collector will delete. */
  async #finalize(isStaying: boolean): Promise<Outcome> {
    const { controller } = this.#job;
    if (this.#reads !== "live" && (controller.children || this.#reads === "listed"))
      throw new ReadAgain("a deletion needs a live read");
    const outcome = controller.finalize ? await this.#call(controller.finalize) : done;
    if (outcome.is !== "done") return outcome;
    if (controller.children && !this.#object.metadata.finalizers?.includes("orphan")) {
      await this.#children.observe(enrolmentOf(controller, this.#object).clusters);
      const deletion = await this.#children.deleteAll(isStaying);
      if (deletion.is !== "done") return deletion;
    }
    return this.#letGo();
  }

  async #call(code: (object: KubeObject, context: ChildrenContext) => unknown): Promise<Outcome> {
    const { controller, work } = this.#job;
    // The controller gets a copy, so that the status is compared with what is really stored.
    const outcome = await outcomeOf(() => code.call(controller, structuredClone(this.#object), this.#own));
    await work.finishWrites();
    return work.uncaught && !("error" in outcome) ? failed(work.uncaught.error) : outcome;
  }

  async #enrol(clusters: string[]): Promise<void> {
    const { controller, kind } = this.#job;
    const selector = kind.unmatched === "finalize" ? selectorOf(kind) : undefined;
    const note = formatEnrolment({ clusters, selector });
    if (await this.#mark(controller.finalize !== undefined || note !== undefined, note)) return;
    this.#isOver = true;
    throw again(0);
  }

  async #letGo(): Promise<Outcome> {
    await this.#mark(false, undefined);
    this.#isOver = true;
    return done;
  }

  /** Sets the finalizer and its annotation. Says no if the object has gone, or has begun to. */
  async #mark(isHeld: boolean, note: string | undefined): Promise<boolean> {
    const { controller, context, kind } = this.#job;
    const name = finalizerOf(controller);
    const marked = await updateObject(context.kube, kind, this.#object, async (object) => {
      const { uid, resourceVersion, deletionTimestamp, annotations, finalizers: current = [] } = object.metadata;
      const others = current.filter((each) => each !== name);
      const hasIt = others.length < current.length;
      if (hasIt === isHeld && (annotations?.[name] === note || (deletionTimestamp && !hasIt))) return object;
      this.#beforeWrite();
      if (isHeld && deletionTimestamp) return undefined;
      // The list can only be written whole, so the version keeps it from undoing another writer's change.
      const finalizers = hasIt === isHeld ? undefined : [...others, ...(isHeld ? [name] : [])];
      const noted = annotations?.[name] !== note && { annotations: { [name]: note ?? null } };
      return context.kube.patch(kind, object.metadata, { metadata: { uid, resourceVersion, finalizers, ...noted } });
    });
    if (marked) this.#object = marked;
    return marked !== undefined;
  }
}

const selectorOf = ({ namespace, labelSelector, fieldSelector }: Primary) =>
  digest([namespace, labelSelector, fieldSelector], 8);
