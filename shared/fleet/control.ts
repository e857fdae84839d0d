// What the operator tells running functions through the table: pauses, members, new credentials and breaks in tenure.
import type { Table } from "../aws/table.ts";
import { own } from "../config/groups.ts";
import { Waiting } from "../errors.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import { Cached } from "../time.ts";
import { type LegacyItem, legacyRevision, REVISIONS_KEY, TENURES_PREFIX, withLegacyTenures } from "./legacy.ts";
import { CHANGES_KEY, type Changes, type Entries, Roster } from "./roster.ts";
import type { Tenures } from "./tenure.ts";

export const PAUSES_KEY = { pk: "control", sk: "pause" };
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

/** The control partition's items, and the roster as of those. */
interface View {
  item<T>(sk: string): T | undefined;
  entries: Entries;
}

export class Control {
  readonly #view: Cached<View>;

  constructor(table: Table) {
    const roster = new Roster(table);
    this.#view = new Cached(async () => {
      const items = await table.query<object>(PAUSES_KEY.pk);
      const item = <T>(sk: string) => items.find((each) => each.sk === sk) as T | undefined;
      return { item, entries: await roster.after(item<Changes>(CHANGES_KEY.sk)) };
    });
  }

  async roster(maxAgeMs: number): Promise<{ entries: Entries; completeIn: string | undefined }> {
    const { entries, item } = await this.#view.get(maxAgeMs);
    return { entries, completeIn: item<Changes>(CHANGES_KEY.sk)?.completeIn };
  }

  /** Undefined if the table cannot say, which is no reason to stop using a cluster. */
  async credentialRevision(cluster: string): Promise<string | undefined> {
    const view = await this.#view.get(KNOWN_FOR_MS).catch(() => undefined);
    return view?.entries.get(cluster)?.revision ?? legacyRevision(view?.item<LegacyItem>(REVISIONS_KEY.sk), cluster);
  }

  async tenures(controller: string): Promise<Tenures> {
    const { entries, item } = await this.#view.get(KNOWN_FOR_MS);
    const tenures = new Map([...entries].map(([cluster, entry]) => [cluster, own(entry.tenures, controller) ?? {}]));
    return withLegacyTenures(tenures, item<LegacyItem>(TENURES_PREFIX + controller));
  }

  /** Throws if the operator has paused this work, or if that cannot be known. */
  async checkPause(controller: string, cluster?: string): Promise<void> {
    // It changes no workload, and its alarms matter most while the rest is paused.
    if (controller === HEALTH_CONTROLLER) return;
    const { scopes = [] } = (await this.#view.get(KNOWN_FOR_MS)).item<Pauses>(PAUSES_KEY.sk) ?? {};
    const pause = scopes.find((scope) => covers(scope, { controller, cluster }));
    if (pause) throw new Paused(pause);
  }
}
