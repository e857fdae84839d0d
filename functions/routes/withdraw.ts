// Takes back routes, and what else we changed for Nodes that are gone.
import { again, count, done, NODES, type Outcome, type Stored } from "../../shared/sdk.ts";
import { Cached, clock } from "../../shared/time.ts";
import { claimants } from "./claims.ts";
import { type RoutesContext, readPodRanges, wake } from "./context.ts";
import { quotaOf } from "./decide.ts";
import { metrics } from "./metrics.ts";
import type { PodRanges } from "./ranges.ts";
import type { CheckRecord, Holder, Records, RouteRecord } from "./records.ts";
import { forget, removeRoute, restoreCheck } from "./removal.ts";
import { clusterIdOf } from "./settings.ts";

/** By then the invocation that wrote a record has ended, and EC2 shows the route that it made. */
const SETTLED_AFTER_MS = 120_000;
/** Not every pending route waits for room: some are on their way, and some are of Nodes that have gone. */
const SPARE_WAKES = 20;

export class Withdrawal {
  readonly #context: RoutesContext;
  /** Routes that a delete was sent for, or may have been. */
  readonly #hit: RouteRecord[] = [];
  readonly #deleted: RouteRecord[] = [];
  readonly #kept = new Set<RouteRecord>();
  readonly #ranges: Cached<PodRanges>;

  constructor(context: RoutesContext) {
    this.#context = context;
    this.#ranges = new Cached(() => readPodRanges(context));
  }

  /** These are the records of one Node, which a read begun after theirs has shown to be gone. */
  async node({ routes, checks }: Records): Promise<Outcome> {
    const results = await Promise.allSettled(routes.map((record) => this.route(record)));
    for (const result of results) if (result.status === "rejected") throw result.reason;
    const removed = routes.filter((record) => !this.#kept.has(record));
    for (const record of checks) await this.#check(record, removed);
    const isSettled = results.every((result) => result.status === "fulfilled" && result.value);
    return isSettled ? done : again(SETTLED_AFTER_MS / 1000);
  }

  /** False if the record has to stay, because its route may yet appear. */
  async route(record: Stored<RouteRecord>): Promise<boolean> {
    const context = this.#context;
    const fields = { object: record.node, cidr: record.cidr, routeTable: record.tableId };
    if (!(await context.mayWrite("delete a route", fields))) return true;
    const { routeTableIds } = context.settings;
    if (routeTableIds.length > 0 && !routeTableIds.includes(record.tableId)) {
      this.#keep(record, "the table is no longer configured");
      await forget(context.table, record);
      return true;
    }
    this.#hit.push(record);
    try {
      const taggedFor = routeTableIds.length === 0 ? clusterIdOf(context.cluster) : undefined;
      const { deleted, kept } = await removeRoute(context, record, await this.#ranges.get(Infinity), taggedFor);
      if (kept) this.#keep(record, kept);
      else if (deleted) {
        this.#deleted.push(record);
        count(metrics.deleted, 1);
        context.log.info("deleted a route", fields);
      } else if (clock.now() - record.at < SETTLED_AFTER_MS) return false;
      await forget(context.table, record);
      return true;
    } finally {
      await this.#wakeSuccessor(record);
    }
  }

  /** Wakes whoever has a claim on a block whose route we deleted, and Nodes that wait for room in its table. */
  async finish({ routes }: Records): Promise<void> {
    const [hit, deleted] = [this.#hit.splice(0), this.#deleted.splice(0)];
    const cidrs = hit.map(({ cidr }) => cidr);
    const [uids, roomy] = [new Set(hit.map(({ uid }) => uid)), new Set(deleted.map(quotaOf))];
    const waiting = routes.filter((record) => record.state === "pending" && roomy.has(quotaOf(record)));
    const served = waiting.slice(0, deleted.length + SPARE_WAKES);
    const holders = [...(await claimants(this.#context, cidrs)), ...served].filter(({ uid }) => !uids.has(uid));
    await wake(this.#context, [...new Map(holders.map((holder) => [holder.uid, holder])).values()]);
  }

  #keep(record: RouteRecord, why: string): void {
    const { node: name, uid, cidr, tableId } = record;
    this.#kept.add(record);
    this.#context.log.warn("left a route in place", { object: name, cidr, routeTable: tableId, error: why });
    const message = `The route for ${cidr} in ${tableId} outlives its Node, because ${why}`;
    const fix = "delete it by hand if nothing needs it";
    this.#context.warn(NODES, { name, uid }, { source: "route_controller", reason: "RouteLeftInPlace", message, fix });
  }

  async #check(record: Stored<CheckRecord>, removed: RouteRecord[]): Promise<void> {
    const context = this.#context;
    const fields = { object: record.node, instance: record.instanceId };
    if (!(await context.mayWrite("restore the source/destination check", fields))) return;
    try {
      if (await restoreCheck(context, record, removed))
        context.log.info("restored the source/destination check", fields);
      await forget(context.table, record);
    } finally {
      await this.#wakeSuccessor(record);
    }
  }

  /** A new holder takes the record over before it changes anything, so this finds it even without a ledger. */
  async #wakeSuccessor(record: Stored<Holder>): Promise<void> {
    const now = await this.#context.table.get<Holder>(record);
    if (now && now.version !== record.version) await wake(this.#context, [now]);
  }
}
