// The table items. The hub writes plans; each member writes its own reports and collected slices.
import {
  type FleetContext,
  type ItemKey,
  remove,
  type Stored,
  type Table,
  type UnknownFormat,
  WriteConflict,
} from "../../shared/sdk.ts";
import type { CollectedItem } from "./collected.ts";
import type { FleetHealth, Health } from "./health.ts";
import { settingsOf } from "./members.ts";
import type { Plan } from "./plan.ts";
import type { Report } from "./report.ts";
import { idOf, type ServiceRef } from "./resources.ts";

const HEALTH = "mcs#health";

export function healthItem(cluster: string): ItemKey {
  return { pk: HEALTH, sk: cluster };
}

export function storedHealth(table: Table): Promise<Stored<Health>[]> {
  return table.query<Health>(HEALTH);
}

export async function readHealth(table: Table): Promise<FleetHealth> {
  return new Map((await storedHealth(table)).map((health) => [health.sk, health]));
}

/** Sort keys run `namespace/name/cluster/`, and none of the three can hold a slash. */
const prefixOf = (ref: ServiceRef, cluster?: string) => `${idOf(ref)}/${cluster ? `${cluster}/` : ""}`;

export function serviceOfItem({ sk }: ItemKey): string {
  return sk.split("/", 2).join("/");
}

export function clusterOfItem({ sk }: ItemKey): string {
  return sk.split("/")[2] ?? "";
}

export class Store {
  readonly #table: Table;
  readonly #pk: Record<"plans" | "reports" | "slices", string>;

  /** A dry run has items of its own, so that it cannot lose the record of real copies. */
  constructor({ table, config }: FleetContext, dryRun = settingsOf(config).dryRun) {
    const prefix = dryRun ? "mcs#dry-run#" : "mcs#";
    this.#table = table;
    this.#pk = { plans: `${prefix}plans`, reports: `${prefix}reports`, slices: `${prefix}slices` };
  }

  planKey(ref: ServiceRef): ItemKey {
    return { pk: this.#pk.plans, sk: prefixOf(ref) };
  }

  reportKey(ref: ServiceRef, cluster: string): ItemKey {
    return { pk: this.#pk.reports, sk: prefixOf(ref, cluster) };
  }

  headKey(ref: ServiceRef, provider: string): ItemKey {
    return { pk: this.#pk.slices, sk: prefixOf(ref, provider) };
  }

  plan(ref: ServiceRef) {
    return this.#table.get<Plan>(this.planKey(ref));
  }

  async planAndReport(ref: ServiceRef, cluster: string) {
    const [plan, report] = await this.#table.getMany<object>([this.planKey(ref), this.reportKey(ref, cluster)]);
    return { plan: plan as Stored<Plan> | undefined, report: report as Stored<Report> | undefined };
  }

  reports(ref: ServiceRef) {
    return this.#table.query<Report>(this.#pk.reports, prefixOf(ref));
  }

  collected(ref: ServiceRef, provider?: string): Promise<CollectedItem[]> {
    return this.#table.query(this.#pk.slices, prefixOf(ref, provider));
  }

  allPlans(onUnknown: OnUnknown) {
    return this.#table.query<Plan>(this.#pk.plans, "", onUnknown);
  }

  allReports(onUnknown: OnUnknown) {
    return this.#table.query<Report>(this.#pk.reports, "", onUnknown);
  }

  allCollected(onUnknown: OnUnknown): Promise<CollectedItem[]> {
    return this.#table.query(this.#pk.slices, "", onUnknown);
  }

  /**
   * In key order, so a head goes before its parts. Someone else at one cluster's items is no reason to keep another's,
   * so the conflict is thrown last.
   */
  async remove(items: readonly Stored<object>[]): Promise<void> {
    const contested = new Set<string>();
    for (const item of items) {
      const owner = `${item.pk} ${serviceOfItem(item)}/${clusterOfItem(item)}`;
      if (!contested.has(owner) && !(await this.#table.tryWrite(remove(item)))) contested.add(owner);
    }
    if (contested.size > 0) throw new WriteConflict("an item changed while it was being removed");
  }
}

type OnUnknown = (error: UnknownFormat) => void;

export function byCluster<T extends ItemKey>(items: readonly T[]): Map<string, T> {
  return new Map(items.map((item) => [clusterOfItem(item), item]));
}
