// A problem is an object that a controller declined or failed to act on. It is told to the cluster as a Warning Event,
// and kept in the table for `outboard doctor`, until a reconcile or a sweep finds the object in order.
import { isDeepStrictEqual } from "node:util";
import pMap from "p-map";
import { put, remove, type Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { getOrCreate, isDefined } from "../collections.ts";
import type { KubeEvent } from "../kube/events.ts";
import type { Ref, Resource } from "../kube/resources.ts";
import type { Warning } from "../sdk/context.ts";
import { clock } from "../time.ts";

/** An API server drops an Event an hour after its last update. */
const REPEAT_EVENT_MS = 10 * 60_000;
const MAX_MESSAGE = 700;
const FEW = 4;

export interface ObjectRef extends Ref {
  kind: string;
  uid?: string | undefined;
}

export interface Problem extends ObjectRef {
  warnings: Warning[];
  /** In epoch milliseconds: when it was first found, when this item was written, and when its Events were. */
  since: number;
  updated: number;
  announced: number;
}

export const problemsOf = (controller: string, cluster: string) => `problems#${controller}#${cluster}`;

const idOf = ({ kind, namespace = "", name }: ObjectRef) => [kind, namespace, name].join("#");

/** Says whether the Event was stored. */
type Announce = (resource: Resource, about: ObjectRef, event: KubeEvent) => Promise<boolean>;

interface Raised {
  object: ObjectRef;
  /** Undefined for work that is about no Kubernetes object, which so gets no Event. */
  resource: Resource | undefined;
  warnings: Map<string, Warning>;
}

/** What one invocation has found in one cluster. Nothing is written until `flush`. */
export class Problems {
  readonly #table: Table;
  readonly #controller: string;
  readonly #pk: string;
  readonly #started = clock.now();
  readonly #raised = new Map<string, Raised>();
  readonly #resolved = new Map<string, ObjectRef>();
  readonly #undecided = new Set<string>();
  /** Set once a sweep has ended. Problems that were written after this time stay. */
  #sweptUpTo: number | undefined;

  constructor(table: Table, controller: string, cluster: string) {
    this.#table = table;
    this.#controller = controller;
    this.#pk = problemsOf(controller, cluster);
  }

  raise({ kind, namespace, name, uid }: ObjectRef, resource: Resource | undefined, warning: Warning): void {
    const object = { kind, namespace, name, uid };
    const { reason, message, fix, source = `outboard.dev/${this.#controller}` } = warning;
    const { warnings } = getOrCreate(this.#raised, idOf(object), () => ({ object, resource, warnings: new Map() }));
    warnings.set(reason, { reason, message: message.slice(0, MAX_MESSAGE).toWellFormed(), fix, source });
  }

  has(object: ObjectRef): boolean {
    return this.#raised.has(idOf(object));
  }

  /** The object is in order, unless this invocation has raised something. */
  resolve(object: ObjectRef): void {
    this.#resolved.set(idOf(object), object);
  }

  /** Another reconcile will tell, so a sweep's silence about the object says nothing. */
  defer(object: ObjectRef): void {
    this.#undecided.add(idOf(object));
  }

  /**
   * A sweep has ended, so whatever it neither raised nor deferred is in order. `began` is for a sweep that took several
   * invocations. What an earlier one raised has been written since then, or shortly before.
   */
  swept(began?: number): void {
    this.#sweptUpTo = began === undefined ? this.#started : began - REPEAT_EVENT_MS;
  }

  async flush(announce: Announce): Promise<void> {
    if (!this.#sweptUpTo && this.#raised.size + this.#resolved.size === 0) return;
    const unreadable = new Set<string>();
    const ids = [...this.#raised.keys(), ...this.#resolved.keys()];
    // A query of a partition that is nearly always empty is the cheapest, but thousands may be stuck.
    const items =
      !this.#sweptUpTo && ids.length <= FEW
        ? (await this.#table.getMany<Problem>(ids.map((sk) => ({ pk: this.#pk, sk })))).filter(isDefined)
        : await this.#table.query<Problem>(this.#pk, "", ({ key }) => unreadable.add(key.sk));
    const stored = new Map(items.map((item) => [item.sk, item]));
    const raised = [...this.#raised].filter(([id]) => !unreadable.has(id));
    const over = items.filter((item) => this.#isOver(item));
    await pMap(raised, ([id, each]) => this.#store(id, each, stored.get(id), announce), { concurrency: 16 });
    await pMap(over, (item) => this.#table.tryWrite(remove(item)), { concurrency: 16 });
  }

  #isOver({ sk, uid, updated }: Stored<Problem>): boolean {
    // Whoever wrote it since this invocation began may have seen a later state.
    if (this.#raised.has(sk) || updated > this.#started) return false;
    const resolved = this.#resolved.get(sk);
    if (resolved && (resolved.uid ?? uid) === (uid ?? resolved.uid)) return true;
    return updated <= (this.#sweptUpTo ?? 0) && !this.#undecided.has(sk);
  }

  async #store(sk: string, raised: Raised, stored: Stored<Problem> | undefined, announce: Announce): Promise<void> {
    const { object, resource } = raised;
    const warnings = [...raised.warnings.values()];
    const now = clock.now();
    const before = stored?.uid === object.uid ? stored : undefined;
    const isRecent = before !== undefined && now - before.announced < REPEAT_EVENT_MS;
    const news = warnings.filter((each) => !isRecent || !before.warnings.some((old) => isDeepStrictEqual(old, each)));
    if (news.length === 0 && warnings.length === before?.warnings.length) return;

    let announced = now;
    for (const { source = "", reason, message, fix } of resource ? news : []) {
      const event: KubeEvent = { source, type: "Warning", reason, message: `${message}. To fix: ${fix}` };
      if (resource && !(await announce(resource, object, event))) announced = 0;
    }
    const problem: Problem = { ...object, warnings, since: before?.since ?? now, updated: now, announced };
    await this.#table.tryWrite(put({ pk: this.#pk, sk }, problem, stored));
  }
}
