// What belongs to no one cluster: routine probes, the health metrics, and items that a crash left behind.
import { type FleetContext, observe, WriteConflict } from "../../shared/sdk.ts";
import type { FleetHealth } from "./health.ts";
import { membersOf, settingsOf } from "./members.ts";
import { metrics } from "./metrics.ts";
import { overlappingRanges } from "./overlap.ts";
import { isLeaving } from "./plan.ts";
import { scheduleProbes } from "./probe.ts";
import { hasErrors } from "./report.ts";
import { idOf } from "./resources.ts";
import { clusterOfItem, Store, serviceOfItem, storedHealth } from "./store.ts";
import { skipUnknown } from "./sweep.ts";

export async function sweepFleet(fleet: FleetContext): Promise<void> {
  const { config } = fleet;
  const stored = await storedHealth(fleet.table);
  const health = new Map(stored.map((item) => [item.sk, item]));
  await scheduleProbes(fleet, health);
  observeHealth(membersOf(config), health);
  const pairs = overlappingRanges(config, membersOf(config));
  if (pairs.length > 0) fleet.log.warn("members' pod ranges overlap", { pairs: pairs.slice(0, 20) });

  try {
    const store = new Store(fleet);
    await tidy(fleet, store);
    await store.remove(stored.filter(({ sk }) => !config.clusters.some(({ name }) => name === sk)));
    if (!settingsOf(config).dryRun) await forgetDryRun(fleet);
  } catch (error) {
    // Somebody else is at that item, and the next sweep looks again.
    if (!(error instanceof WriteConflict)) throw error;
  }
}

function observeHealth(members: string[], health: FleetHealth): void {
  const inState = (state: string) => members.filter((name) => health.get(name)?.state === state);
  const expired = members.filter((name) => health.get(name)?.expired);
  observe(metrics.membersReady, inState("ready").length);
  for (const Cluster of inState("notReady")) observe(metrics.memberNotReady, 1, { Cluster });
  if (expired.length > 0) observe(metrics.membersExpired, expired.length);
}

async function tidy(fleet: FleetContext, store: Store): Promise<void> {
  const skip = skipUnknown(fleet);
  // Plans are read last. A cluster is in the plan before it writes an item, so no new item looks like an orphan.
  const [reports, collected] = await Promise.all([store.allReports(skip), store.allCollected(skip)]);
  let readable = true;
  const listed = await store.allPlans((error) => {
    readable = false;
    skip(error);
  });
  const plans = new Map(listed.map((plan) => [idOf(plan), plan]));

  const pending = reports.filter((report) => {
    const plan = plans.get(serviceOfItem(report));
    return plan && isLeaving(plan, clusterOfItem(report)) && hasErrors(report);
  });
  if (pending.length > 0) observe(metrics.cleanupsPending, pending.length);

  if (!readable) return;
  const items = [...reports, ...collected];
  await store.remove(items.filter((item) => !plans.get(serviceOfItem(item))?.involved.includes(clusterOfItem(item))));
}

async function forgetDryRun(fleet: FleetContext): Promise<void> {
  const store = new Store(fleet, true);
  const skip = skipUnknown(fleet);
  await store.remove(
    (await Promise.all([store.allPlans(skip), store.allReports(skip), store.allCollected(skip)])).flat(),
  );
}
