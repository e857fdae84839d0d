// Keeps slow, hung or busy clusters, and sweeps, from occupying all of a controller's invocations.
//
// Work that ends within half a second is not counted. Longer work needs a slot, and without one it yields: it is stopped
// as at a deadline, and its keys go back to the queue. One cluster may hold every slot while no other wants one.

import type { Table } from "../aws/table.ts";
import { isCanaryFunction } from "../config/deployed.ts";
import { listedIn } from "../config/groups.ts";
import type { Config } from "../config/schema.ts";
import { Cached, clock, pause } from "../time.ts";
import { keysOf } from "./keys.ts";
import { Lease, leasesIn } from "./leases.ts";

const BRIEF_MS = 500;
/** A slot is renewed while it is used, so a dead holder's is soon free. */
const RENEW_MS = 2000;
const SLOT_MS = 5000;
const KNOWN_FOR_MS = 1000;
/** A quiet mapping runs five invocations, and Lambda adds up to five a second. Half of that is counted on. */
const RAMP = { initial: 5, perSecond: 2.5 };

/** All sweeps together count as one tenant. */
export const SWEEPS = "~sweeps";

export interface Slot {
  holder: string;
  /** A cluster, or `SWEEPS`. */
  tenant: string;
  /** When its work began, and since when some slot has been held without a break. */
  since: number;
  busySince: number;
}

/** The template cannot follow the clusters that join. `concurrency` is for a fleet that outgrows this. */
const GROUPS_COUNT_AS = 50;

/** How many invocations of a controller may run at once. The fleet is sized for a fifth of its clusters being slow. */
export function concurrencyOf(config: Config, controller: string, running: number): number {
  const clusters = config.groups?.length ? listedIn(config).length + GROUPS_COUNT_AS : running;
  return config.concurrency[controller] ?? (clusters < 2 ? 4 : Math.min(200, 6 * Math.ceil(clusters / 5)));
}

/** The holders that may go on: each tenant's oldest, then each tenant's second, and so on, leaving a fifth free. */
export function admitted(slots: readonly Slot[], concurrency: number, now: number): string[] {
  const busySeconds = (now - Math.min(...slots.map(({ busySince }) => busySince))) / 1000;
  const available = Math.min(concurrency, Math.floor(RAMP.initial + RAMP.perSecond * Math.max(0, busySeconds - 1)));
  const capacity = available - Math.max(1, Math.floor(available / 5));
  const byAge = slots.toSorted((a, b) => a.since - b.since || (a.holder < b.holder ? -1 : 1));
  const ranked = [...Map.groupBy(byAge, ({ tenant }) => tenant).values()].flatMap((own) =>
    // Changes come first, so sweeps lose every tie.
    own.map(({ holder, tenant }, i) => ({ holder, rank: i + (tenant === SWEEPS ? 0.5 : 0) })),
  );
  return ranked
    .sort((a, b) => a.rank - b.rank)
    .slice(0, Math.max(1, capacity))
    .map(({ holder }) => holder);
}

/** One controller's slots, as one process knows them. */
export class Slots {
  readonly #table: Table;
  readonly #pk: string;
  readonly #concurrency: number;
  readonly #held = new Cached(() => leasesIn<Slot>(this.#table, this.#pk));

  constructor(table: Table, controller: string, concurrency: number) {
    this.#table = table;
    // A canary has invocations of its own, and must not take the stable version's slots when it hangs.
    this.#pk = keysOf(controller, isCanaryFunction() ? "~canary-slots" : "~slots");
    this.#concurrency = concurrency;
  }

  /** Runs the work. `stop` is called, before it begins or while it runs, if it has to make room. */
  async run(tenant: string, work: () => Promise<void>, stop: () => void): Promise<void> {
    const lease = new Lease<Omit<Slot, "holder">>(this.#table, this.#pk);
    const mine = { tenant, since: clock.now(), busySince: clock.now() };
    const ask = async () => {
      await lease.write(mine, clock.now() + SLOT_MS);
      const rivals = await lease.rivals();
      mine.busySince = Math.min(mine.busySince, ...rivals.map(({ busySince }) => busySince));
      const slots = [...rivals, { ...mine, holder: lease.holder }];
      return admitted(slots, this.#concurrency, clock.now()).includes(lease.holder);
    };
    const mayGoOn = async () => {
      // Fairness is not worth failing the work for.
      if (await ask().catch(() => true)) return true;
      stop();
      return false;
    };
    const ended = new AbortController();
    const hold = async () => {
      await pause(BRIEF_MS, ended.signal);
      while (!ended.signal.aborted && (await mayGoOn())) await pause(RENEW_MS, ended.signal);
    };
    // Code that ignores its signal cannot be stopped once it runs, so a tenant that is known to be slow asks first.
    const held = await this.#held.get(KNOWN_FOR_MS).catch(() => []);
    const isRefused = held.some((slot) => slot.tenant === tenant && slot.until > clock.now()) && !(await mayGoOn());
    const holding = isRefused ? undefined : hold();
    try {
      await work();
    } finally {
      ended.abort();
      await holding;
      await lease.release();
    }
  }
}
