// What the operator tells running functions through the table: pauses, new credentials and breaks in tenure.
import type { ItemKey, Stored } from "../aws/item.ts";
import type { Table } from "../aws/table.ts";
import { Waiting } from "../errors.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import { Cached } from "../time.ts";
import { type StoredTenures, type Tenures, tenureKey } from "./tenure.ts";

export const PAUSES_KEY = { pk: "control", sk: "pause" };
export const REVISIONS_KEY = { pk: "control", sk: "credentials" };
/** A warm function may act on what it last read for this long. */
export const KNOWN_FOR_MS = 4000;

/** What is paused. A missing field means all. */
export interface Scope {
  cluster?: string | undefined;
  controller?: string | undefined;
}

export interface Pauses {
  scopes: Scope[];
}

/** For each cluster, the revision of its stored credential. Reading this is far cheaper than reading that. */
export interface Revisions {
  revisions: Record<string, string>;
}

export function covers(outer: Scope, { controller, cluster }: Scope): boolean {
  return (outer.controller ?? controller) === controller && (outer.cluster ?? cluster) === cluster;
}

export function describeScope({ controller = "everything", cluster }: Scope): string {
  return cluster ? `${controller} in cluster ${cluster}` : controller;
}

export class Paused extends Waiting {
  /** Undefined if every cluster is. */
  readonly cluster: string | undefined;

  constructor(pause: Scope) {
    super(`${describeScope(pause)} is paused`, { fix: "run outboard resume" });
    this.cluster = pause.cluster;
  }
}

export class Control {
  readonly #items: Cached<Stored<object>[]>;

  constructor(table: Table) {
    this.#items = new Cached(() => table.query<object>(PAUSES_KEY.pk));
  }

  /** Undefined if the table cannot say, which is no reason to stop using a cluster. */
  async credentialRevision(cluster: string): Promise<string | undefined> {
    const { revisions = {} } = (await this.#item<Revisions>(REVISIONS_KEY).catch(() => undefined)) ?? {};
    return Object.hasOwn(revisions, cluster) ? revisions[cluster] : undefined;
  }

  async tenures(controller: string): Promise<Tenures> {
    return new Map((await this.#item<StoredTenures>(tenureKey(controller)))?.tenures);
  }

  async #item<T>(key: ItemKey): Promise<T | undefined> {
    return (await this.#items.get(KNOWN_FOR_MS)).find(({ sk }) => sk === key.sk) as T | undefined;
  }

  /** Throws if the operator has paused this work, or if that cannot be known. */
  async checkPause(controller: string, cluster?: string): Promise<void> {
    // It changes nothing outside the table, and its alarms matter most while the rest is paused.
    if (controller === HEALTH_CONTROLLER) return;
    const { scopes = [] } = (await this.#item<Pauses>(PAUSES_KEY)) ?? {};
    const pause = scopes.find((scope) => covers(scope, { controller, cluster }));
    if (pause) throw new Paused(pause);
  }
}
