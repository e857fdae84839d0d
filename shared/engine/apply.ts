// Server-side apply of one child. It takes over what someone else made only by consent.

import type { V1APIResourceList } from "@kubernetes/client-node";
import { getOrCreate } from "../collections.ts";
import { isCanaryFunction } from "../config/deployed.ts";
import { Waiting } from "../errors.ts";
import { retryOnConflict } from "../kube/conflicts.ts";
import { afterRepair, describeRepair, type Hold, holdOn } from "../kube/disputes.ts";
import { driftOf, fieldsAppliedBy } from "../kube/drift.ts";
import { hasCode, isAlreadyExists, isGone } from "../kube/errors.ts";
import { type KubeObject, pathOf, type Resource } from "../kube/resources.ts";
import type { Child, Context } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import { isRetained, namespaceOf, type Primary } from "../sdk/kinds.ts";
import { ADOPT, MARKS, managerOf } from "../sdk/marks.ts";
import { again, ReconcileError, terminal } from "../sdk/outcome.ts";
import { clock } from "../time.ts";
import {
  describe,
  idOf,
  isAdopted,
  isCanaryMade,
  isOurs,
  type Maker,
  marked,
  mayAdopt,
  type Owner,
  type Place,
} from "./ownership.ts";

/** No stored object has this version, so an apply that carries it can only create. */
const CREATE_ONLY = "1";

export class ChildNotOurs extends Waiting {
  readonly reason = "ChildNotOurs";
}

export const invalidChild = (message: string) =>
  terminal(new ReconcileError(message, { reason: "InvalidChild", fix: "correct the controller" }));

/** What a reconcile carries from one write to the next, and the engine from one reconcile to the next. */
export interface ApplyState {
  holds: Hold[];
  /** Whether the controller has read more than its object, and so might decide otherwise once a child exists. */
  hasLookedAround: boolean;
  /** Called before each write. It throws if the write must not rest on what was read. */
  beforeWrite(existing?: KubeObject): void;
}

/** Applies one owner's children. */
export class Applier {
  readonly #controller: Controller;
  readonly #primary: Primary;
  readonly #owner: Owner;
  readonly #context: Context;
  readonly #state: ApplyState;
  /** What a dry run has only pretended to create. */
  readonly #pretended: Place[] = [];

  constructor(controller: Controller, primary: Primary, owner: Owner, context: Context, state: ApplyState) {
    this.#controller = controller;
    this.#primary = primary;
    this.#owner = owner;
    this.#context = context;
    this.#state = state;
  }

  /** Checks a child, and says where it goes. */
  async placeOf(child: Child): Promise<Place> {
    const { apiVersion, kind, metadata, cluster = this.#owner.cluster } = child ?? {};
    const owned = this.#controller.owns?.find((each) => each.apiVersion === apiVersion && each.kind === kind);
    if (!owned) throw invalidChild(`a child is a ${kind} of ${apiVersion}, which is not among the controller's owns`);
    const name = metadata?.name;
    if (typeof name !== "string" || !name) throw invalidChild(`a ${kind} among the children has no metadata.name`);
    if (cluster !== this.#owner.cluster && !this.#context.clusters.some((each) => each.name === cluster))
      throw invalidChild(
        `the ${kind} ${name} is for the cluster ${cluster}, where the controller does not run, or one of the two clusters awaits outboard approve`,
      );
    const hasNamespace = await isNamespaced(this.#context.in(cluster), owned).catch((error: unknown) => {
      if (this.#pretended.some((place) => place.name.startsWith(`${owned.plural}.`))) return true;
      throw error;
    });
    const namespace = hasNamespace ? metadata.namespace || this.#owner.namespace || "" : undefined;
    if (namespace === "") throw invalidChild(`the ${kind} ${name} needs a namespace, since its owner has none`);
    const only = namespaceOf(owned, this.#primary);
    if (only && namespace !== only)
      throw invalidChild(`the ${kind} ${name} is outside the namespace ${only}; give its kind namespace: "*" in owns`);
    return { cluster, owned, namespace, name };
  }

  /** `listed` is the child as a list showed it, or undefined if the list had none. Without it, the child is read. */
  apply(place: Place, child: Child, maker: Maker, listed?: { object: KubeObject | undefined }): Promise<KubeObject> {
    const { kube } = this.#context.in(place.cluster);
    return retryOnConflict(async (attempt) => {
      // A create needs no read before it, since it fails if the name is taken.
      const existing = listed && attempt === 0 ? listed.object : await kube.get(place.owned, place);
      const adopted = existing !== undefined && this.#claim(place, existing);
      const byCanary = isCanaryFunction() && (!existing || isCanaryMade(existing));
      const desired = marked(this.#owner, place, child, maker, adopted, byCanary);
      const intent = desired.metadata.annotations?.[MARKS.applied] ?? "";
      const isAsLast = existing?.metadata.annotations?.[MARKS.applied] === intent;
      const drift = existing && isAsLast ? driftOf(desired, existing, managerOf(this.#controller)) : [];
      if (existing && isAsLast && drift.length === 0) return existing;

      this.#state.beforeWrite(existing);
      const repair = { object: idOf(place), intent, ...describeRepair(describe(place), drift, existing) };
      const hold = holdOn(this.#state.holds, repair, clock.now());
      if (hold) throw again((hold.until - clock.now()) / 1000, disputed(hold));
      const stored = await this.#write(place, desired, existing, adopted);
      if ((isAsLast || !existing) && !this.#context.dryRun)
        this.#state.holds = afterRepair(this.#state.holds, repair, clock.now());
      return stored;
    });
  }

  /** Says whether the object is an adopted one, and throws if it is someone else's. */
  #claim(place: Place, existing: KubeObject): boolean {
    if (isOurs(this.#owner, place, existing)) return isAdopted(existing);
    if (mayAdopt(this.#owner, place, existing)) return true;
    const fix = `delete or rename one of the two, or let it be taken over with the annotation ${ADOPT}=${this.#controller.name}`;
    throw new ChildNotOurs(`the ${describe(place)} exists, and was not made for this ${this.#owner.kind}`, { fix });
  }

  async #write(place: Place, desired: Child, existing: KubeObject | undefined, adopted: boolean): Promise<KubeObject> {
    const [context, manager] = [this.#context.in(place.cluster), managerOf(this.#controller)];
    const { kube, dryRun } = context;
    if (existing?.metadata.deletionTimestamp && place.owned.replace) throw beingReplaced(place);
    const before = existing && (await dropStringData(context, place, existing, desired, manager));
    const isQuiet = !existing && !this.#state.hasLookedAround && place.cluster === this.#owner.cluster;
    const metadata = {
      ...desired.metadata,
      annotations: { ...desired.metadata.annotations, ...(isQuiet && { [MARKS.quiet]: "true" }) },
      ...{ uid: before?.metadata.uid, resourceVersion: before?.metadata.resourceVersion ?? CREATE_ONLY },
    };
    try {
      const stored = await kube.patch(place.owned, place, { ...desired, metadata }, { type: "apply", manager });
      if (dryRun && !existing) this.#pretended.push(place);
      return stored;
    } catch (error) {
      if (dryRun && hasCode(error, 404) && this.#restsOnPretence(place, error)) return desired as unknown as KubeObject;
      const mayReplace = existing && place.owned.replace && !isRetained(place.owned, adopted);
      if (!mayReplace || !hasCode(error, 422) || !(await isValidAsNew(context, place, desired))) throw error;
      await kube.delete(place.owned, existing.metadata);
      throw beingReplaced(place);
    }
  }

  /** A dry run cannot try a child whose Namespace or CRD it has not really made. */
  #restsOnPretence({ cluster, namespace = "", owned }: Place, error: unknown): boolean {
    const isMissing = ({ name, owned: { kind } }: Place) =>
      kind === "Namespace" ? name === namespace && isGone(error, name) : name.startsWith(`${owned.plural}.`);
    return this.#pretended.some((each) => each.cluster === cluster && isMissing(each));
  }
}

const beingReplaced = (place: Place) =>
  again(1, new Error(`the ${describe(place)} cannot be changed, and is being replaced`));

function disputed({ message }: Hold): ReconcileError {
  const fix = "stop whatever changes it, or leave that field out of the child; Outboard tries again by itself";
  return new ReconcileError(message, { reason: "ChildDisputed", fix });
}

/** A child that is simply invalid is refused too, and must not cost the one that works. */
function isValidAsNew({ kube }: Context, { owned, namespace }: Place, body: Child): Promise<boolean> {
  const path = pathOf(owned, { namespace });
  return kube.request({ method: "POST", path, query: { dryRun: "All" }, body }).then(() => true, isAlreadyExists);
}

/** Version 0.2 applied `stringData` as it was given, and an apply cannot remove the keys that this left in `data`. */
async function dropStringData({ kube }: Context, place: Place, existing: KubeObject, desired: Child, manager: string) {
  const written = Object.keys(fieldsAppliedBy(existing, manager)?.["f:stringData"] ?? {}).map((key) => key.slice(2));
  const dropped = written.filter((key) => key && !Object.hasOwn(desired.data ?? {}, key));
  const { uid, resourceVersion } = existing.metadata;
  const patch = { metadata: { uid, resourceVersion }, data: Object.fromEntries(dropped.map((key) => [key, null])) };
  return place.owned.kind === "Secret" && dropped.length > 0 ? kube.patch(place.owned, place, patch) : existing;
}

const namespaced = new Map<string, Promise<boolean>>();

/** A kind keeps its scope, so only a failure is asked about again. */
function isNamespaced({ kube, cluster }: Context, { apiVersion, plural }: Resource): Promise<boolean> {
  const id = [cluster.name, apiVersion, plural].join();
  async function discover() {
    const path = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
    const found = (await kube.request<V1APIResourceList>({ method: "GET", path })).resources.find(
      ({ name }) => name === plural,
    );
    if (!found) throw new Error(`the cluster has no ${plural} in ${apiVersion}; check the plural in owns`);
    return found.namespaced;
  }
  return getOrCreate(namespaced, id, discover).catch((error: unknown) => {
    namespaced.delete(id);
    throw error;
  });
}
