// One owner's children: finds those that exist, applies those that are wanted, and prunes the rest.

import pMap from "p-map";
import { getOrCreate } from "../collections.ts";
import { isCanaryFunction } from "../config/deployed.ts";
import { messageOf, Waiting } from "../errors.ts";
import { type KubeObject, pathOf, type Resource } from "../kube/resources.ts";
import type { Child, Context } from "../sdk/context.ts";
import type { Controller } from "../sdk/definition.ts";
import { fixFor } from "../sdk/fixes.ts";
import { isRetained, type Owned, type Primary } from "../sdk/kinds.ts";
import { MARKS } from "../sdk/marks.ts";
import { done, failed, type Outcome, ReconcileError } from "../sdk/outcome.ts";
import { some } from "../text.ts";
import { Applier, type ApplyState, invalidChild } from "./apply.ts";
import { childrenOf } from "./child-lists.ts";
import { concernsWholeCluster, reasonFor } from "./diagnosis.ts";
import {
  describe,
  idOf,
  isAdopted,
  isCanaryMade,
  isOurs,
  isWithinReach,
  type Owner,
  type Place,
  releasing,
} from "./ownership.ts";

const WRITES_AT_ONCE = 8;
/** Other children may need these. */
const GO_FIRST = ["Namespace", "CustomResourceDefinition"];

type Found = { place: Place; object: KubeObject };
type Wanted = { place: Place; child: Child };

/** Where the lists of the owner's own cluster come from. */
export interface Source {
  /** By kind, as a sweep has listed them. */
  listed?: ReadonlyMap<Owned, KubeObject[]> | undefined;
  cached: boolean;
  /** Called before anything is deleted. It throws if that must not rest on what was read. */
  beforeDelete(): void;
}

export class Children {
  readonly #controller: Controller;
  readonly #primary: Primary;
  readonly #owner: Owner;
  readonly #context: Context;
  readonly #state: ApplyState & Source;
  readonly #applier: Applier;
  readonly #lists = new Map<string, Promise<Found[]>>();
  readonly #found = new Map<string, Found>();
  readonly #applied = new Set<string>();
  /** By cluster. Nothing is pruned where something has failed. */
  readonly #failures = new Map<string, Outcome[]>();
  #hasObserved = false;

  constructor(controller: Controller, primary: Primary, owner: Owner, context: Context, state: ApplyState & Source) {
    this.#controller = controller;
    this.#primary = primary;
    this.#owner = owner;
    this.#context = context;
    this.#state = state;
    this.#applier = new Applier(controller, primary, owner, context, state);
  }

  /** The context's `apply`. */
  async applyOne(child: Child): Promise<KubeObject> {
    const place = await this.#applier.placeOf(child);
    if (place.cluster !== this.#owner.cluster)
      throw invalidChild(`the ${describe(place)} is for another cluster, so children has to return it`);
    if (!isWithinReach(this.#owner, place) && !this.#controller.finalize)
      throw invalidChild(`the ${describe(place)} is outside its owner's namespace, so finalize has to delete it`);
    const isRepeat = this.#applied.has(idOf(place));
    this.#applied.add(idOf(place));
    return this.#applier.apply(place, child, "apply", isRepeat ? undefined : await this.#listed(place));
  }

  /** Finds the children in the owner's cluster and in those others. */
  async observe(others: readonly string[]): Promise<void> {
    const listAll = (cluster: string) => Promise.all(this.#owns.map((owned) => this.#list(cluster, owned)));
    const elsewhere = others.filter((name) => name !== this.#owner.cluster && this.#runsIn(name));
    await Promise.all([
      listAll(this.#owner.cluster),
      pMap(elsewhere, (name) => this.#try(name, () => listAll(name)), { concurrency: 32 }),
    ]);
  }

  observed<Fields>(kind: Resource<Fields>) {
    this.#hasObserved = this.#state.hasLookedAround = true;
    const isOfKind = (owned: Resource) => pathOf(owned) === pathOf(kind);
    if (!this.#owns.some(isOfKind)) throw invalidChild(`observed was asked for ${kind.kind}, which is not among owns`);
    return [...this.#found.values()]
      .filter(({ place }) => isOfKind(place.owned))
      .sort((a, b) => (idOf(a.place) < idOf(b.place) ? -1 : 1))
      .map(({ place: { cluster }, object }) => ({ ...(structuredClone(object) as KubeObject<Fields>), cluster }));
  }

  /**
   * Makes the children be these. `enrol` is given the clusters where the owner has children that no owner reference
   * reaches, before any such child is made and again after the last is gone.
   */
  async reconcile(given: Child[], enrolled: string[], enrol: (clusters: string[]) => Promise<void>): Promise<Outcome> {
    const isBlind = this.#hasObserved && this.#failures.size > 0;
    const { first = [], rest = [] } = Object.groupBy(given, (child) =>
      GO_FIRST.includes(child?.kind) ? "first" : "rest",
    );
    const wanted = new Map<string, Wanted>();
    const far = () => [...wanted.values()].flatMap(({ place }) => (this.#needsFinalizer(place) ? place.cluster : []));
    for (const phase of [first, rest]) {
      const placed = await this.#place(phase, wanted);
      await enrol([...enrolled, ...far()]);
      await Promise.all(
        [...Map.groupBy(placed, ({ place }) => place.cluster).values()].map((each) => this.#applyAll(each)),
      );
    }
    // The controller may have left a child out only because it could not see another.
    if (isBlind) return this.#outcome;
    const { spared = [], unwanted = [] } = Object.groupBy(
      [...this.#found].flatMap(([id, found]) => (!wanted.has(id) && isPrunable(found.object) ? found : [])),
      ({ object }) => (isCanaryMade(object) && !isCanaryFunction() ? "spared" : "unwanted"),
    );
    await this.#prune(unwanted);
    if (spared.length > 0) this.#reportSpared(spared);
    const left = spared.flatMap(({ place }) => (this.#needsFinalizer(place) ? place.cluster : []));
    // A cluster where the controller no longer runs keeps its children, and is remembered in case it returns.
    await enrol([...far(), ...left, ...enrolled.filter((name) => this.#failures.has(name) || !this.#runsIn(name))]);
    return this.#outcome;
  }

  /** `all` includes the children that the garbage collector would delete with their owner. */
  async deleteAll(all: boolean): Promise<Outcome> {
    const doomed = [...this.#found.values()].filter(({ place }) => all || !isWithinReach(this.#owner, place));
    await this.#prune(doomed.filter(({ object }) => isPrunable(object)));
    return this.#outcome;
  }

  get #owns(): readonly Owned[] {
    return this.#controller.owns ?? [];
  }

  /** Going back from a canary deletes nothing, since what it made may hold data by now. */
  #reportSpared(spared: Found[]): void {
    const names = spared.map(
      ({ place }) => describe(place) + (place.cluster === this.#owner.cluster ? "" : ` in cluster ${place.cluster}`),
    );
    const message = `only the canary wants ${some(names)}, so that is neither updated nor pruned`;
    this.#context.warn(this.#primary, this.#owner, {
      reason: "LeftByCanary",
      message,
      fix: "delete it, or run the canary again",
    });
  }

  #runsIn(cluster: string): boolean {
    return this.#context.clusters.some(({ name }) => name === cluster);
  }

  #needsFinalizer(place: Place): boolean {
    return (
      place.cluster !== this.#owner.cluster || (!isWithinReach(this.#owner, place) && !isRetained(place.owned, false))
    );
  }

  #list(cluster: string, owned: Owned): Promise<Found[]> {
    return getOrCreate(this.#lists, `${cluster} ${pathOf(owned)}`, async () => {
      const { listed, cached } = this.#state;
      const objects =
        (cluster === this.#owner.cluster ? listed?.get(owned) : undefined) ??
        (await childrenOf(this.#context.in(cluster), this.#primary, owned, this.#owner.id, cached));
      const all = objects.map((object) => {
        const { namespace, name } = object.metadata;
        return {
          place: { cluster, owned, namespace, name },
          object: { apiVersion: owned.apiVersion, kind: owned.kind, ...object },
        };
      });
      const ours = all.filter(({ place, object }) => isOurs(this.#owner, place, object));
      for (const found of ours) this.#found.set(idOf(found.place), found);
      return ours;
    });
  }

  async #listed(place: Place): Promise<{ object: KubeObject | undefined }> {
    await this.#list(place.cluster, place.owned);
    return { object: this.#found.get(idOf(place))?.object };
  }

  async #place(children: Child[], wanted: Map<string, Wanted>): Promise<Wanted[]> {
    const placeOne = (child: Child) =>
      this.#try(child?.cluster ?? this.#owner.cluster, async () => {
        const place = await this.#applier.placeOf(child);
        if (wanted.has(idOf(place))) throw invalidChild(`children returned the ${describe(place)} twice`);
        wanted.set(idOf(place), { place, child });
        return { place, child };
      });
    return (await Promise.all(children.map(placeOne))).filter((each) => each !== undefined);
  }

  async #applyAll(wanted: Wanted[]): Promise<void> {
    const applyOne = ({ place, child }: Wanted) =>
      this.#try(place.cluster, async () => this.#applier.apply(place, child, "children", await this.#listed(place)));
    await pMap(wanted, applyOne, { concurrency: WRITES_AT_ONCE });
  }

  async #prune(unwanted: Found[]): Promise<void> {
    // A child that could not even be placed may be any of these.
    const isMistaken = [...this.#failures.values()].flat().some((each) => each.is === "terminal");
    const due = unwanted.filter(
      ({ place, object }) => !this.#failures.has(place.cluster) && !object.metadata.deletionTimestamp,
    );
    if (isMistaken || due.length === 0) return;
    this.#state.beforeDelete();
    const pruneOne = ({ place: { cluster, owned }, object }: Found) => {
      const { kube } = this.#context.in(cluster);
      return this.#try<unknown>(cluster, () =>
        isRetained(owned, isAdopted(object))
          ? kube.patch(owned, object.metadata, releasing(this.#owner, object))
          : kube.delete(owned, object.metadata),
      );
    };
    await pMap(due, pruneOne, { concurrency: WRITES_AT_ONCE });
  }

  /** One child's failure stops no other. */
  async #try<T>(cluster: string, step: () => Promise<T>): Promise<T | undefined> {
    try {
      return await step();
    } catch (error) {
      if (error instanceof ReadAgain || concernsWholeCluster(error, this.#owner.cluster)) throw error;
      getOrCreate(this.#failures, cluster, () => []).push(failed(error));
      return undefined;
    }
  }

  /** The failure that needs the soonest retry stands for all, and names every cause. */
  get #outcome(): Outcome {
    const all = [...this.#failures].flatMap(([cluster, outcomes]) =>
      outcomes.flatMap((outcome) => ("error" in outcome ? { cluster, outcome, error: outcome.error } : [])),
    );
    const worst = ["retry", "again", "terminal"]
      .map((is) => all.find(({ outcome }) => outcome.is === is))
      .find(Boolean);
    if (!worst || (all.length === 1 && worst.cluster === this.#owner.cluster)) return worst?.outcome ?? done;
    const texts = all.map(({ cluster, error }) => {
      const text = messageOf(error);
      return cluster === this.#owner.cluster || text.includes(`cluster ${cluster}`)
        ? text
        : `cluster ${cluster}: ${text}`;
    });
    const options = { reason: reasonFor(worst.outcome), fix: fixFor(worst.error), cause: worst.error };
    return { ...worst.outcome, error: new ReconcileError(some([...new Set(texts)]), options) };
  }
}

/** The reconcile began from data that may lag, and has come to a step that needs proof. */
export class ReadAgain extends Waiting {}

const isPrunable = ({ metadata }: KubeObject) => metadata.annotations?.[MARKS.madeBy] === "children";
