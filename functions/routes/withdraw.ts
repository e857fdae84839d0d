// Takes back routes, and what else we changed for Nodes that are gone.
import type { Stored } from "../../shared/aws/item.ts";
import type { CheckRecord, Holder, Records, RouteRecord } from "../../shared/routes/records.ts";
import { forget, removeRoute, restoreCheck } from "../../shared/routes/removal.ts";
import { again, done, type Outcome } from "../../shared/runtime/outcome.ts";
import { count } from "../../shared/telemetry/metrics.ts";
import { claimants } from "./claims.ts";
import { quotaOf } from "./decide.ts";
import { metrics } from "./metrics.ts";
import { type Scope, wake } from "./scope.ts";

/** By then the invocation that wrote a record has ended, and EC2 shows the route that it made. */
const SETTLED_AFTER_MS = 120_000;
/** Not every pending route waits for room: some are on their way, and some are of Nodes that have gone. */
const SPARE_WAKES = 20;

export class Withdrawal {
  readonly #scope: Scope;
  /** Routes that a delete was sent for, or may have been. */
  readonly #hit: RouteRecord[] = [];
  readonly #deleted: RouteRecord[] = [];

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /** These are the records of one Node, which a read begun after theirs has shown to be gone. */
  async node({ routes, checks }: Records): Promise<Outcome> {
    const results = await Promise.allSettled(routes.map((record) => this.route(record)));
    for (const result of results) if (result.status === "rejected") throw result.reason;
    for (const record of checks) await this.#check(record, routes);
    const isSettled = results.every((result) => result.status === "fulfilled" && result.value);
    return isSettled ? done : again(SETTLED_AFTER_MS / 1000);
  }

  /** False if the record has to stay, because its route may yet appear. */
  async route(record: Stored<RouteRecord>): Promise<boolean> {
    const scope = this.#scope;
    const fields = { object: record.node, cidr: record.cidr, routeTable: record.tableId };
    if (!(await scope.mayWrite("delete a route", fields))) return true;
    const { routeTableIds } = scope.settings;
    if (routeTableIds.length > 0 && !routeTableIds.includes(record.tableId)) {
      scope.log.warn("left a stale route in a table that is no longer configured", fields);
      await forget(scope.table, record);
      return true;
    }
    this.#hit.push(record);
    try {
      if (await removeRoute(scope, record)) {
        this.#deleted.push(record);
        count(metrics.deleted, 1);
        scope.log.info("deleted a route", fields);
      } else if (Date.now() - record.at < SETTLED_AFTER_MS) return false;
      await forget(scope.table, record);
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
    const holders = [...(await claimants(this.#scope, cidrs)), ...served].filter(({ uid }) => !uids.has(uid));
    await wake(this.#scope, [...new Map(holders.map((holder) => [holder.uid, holder])).values()]);
  }

  async #check(record: Stored<CheckRecord>, removed: RouteRecord[]): Promise<void> {
    const scope = this.#scope;
    const fields = { object: record.node, instance: record.instanceId };
    if (!(await scope.mayWrite("restore the source/destination check", fields))) return;
    try {
      if (await restoreCheck(scope, record, removed)) scope.log.info("restored the source/destination check", fields);
      await forget(scope.table, record);
    } finally {
      await this.#wakeSuccessor(record);
    }
  }

  /** A new holder takes the record over before it changes anything, so this finds it even without a ledger. */
  async #wakeSuccessor(record: Stored<Holder>): Promise<void> {
    const now = await this.#scope.table.get<Holder>(record);
    if (now && now.version !== record.version) await wake(this.#scope, [now]);
  }
}
