// Looks over a whole network: its bitmap, its usage, and what the operator has to hear of.
import pMap from "p-map";
import { SWEEP } from "../../shared/sdk/key.ts";
import { type Config, chunks, count, type FleetContext, observe, remove } from "../../shared/sdk.ts";
import { blockersOf, voidAfterBreaks } from "./adoption.ts";
import { NETWORKS, type Network, networkKey, voided } from "./ledger/network.ts";
import { readSnapshot } from "./ledger/snapshot.ts";
import { metrics } from "./metrics.ts";
import { reportOverlaps } from "./overlaps.ts";
import { repair } from "./repair.ts";
import { clustersOfNetwork, networkOf } from "./settings.ts";
import { inNeedOfRoom, orphans, rangeUsage } from "./usage.ts";

/** One network's failure does not stop the others. */
export async function auditFleet(fleet: FleetContext): Promise<void> {
  const stored = await fleet.table.query<Network>(NETWORKS, "", (error) => fleet.log.error(error.message));
  const names = new Set([
    ...stored.map(({ sk }) => sk),
    ...fleet.config.clusters.flatMap((each) => networkOf(each) ?? []),
  ]);
  const latest = await fleet.latestConfig();
  await pMap(names, (name) => audit(fleet, name, latest), { concurrency: 4, stopOnError: false });
}

export async function audit(fleet: FleetContext, name: string, latest?: Config): Promise<void> {
  const { table, log } = fleet;
  const config = latest ?? (await fleet.latestConfig());
  const members = clustersOfNetwork(config, name);
  await voidAfterBreaks(fleet, name);
  // One that has moved to another network has to be adopted again if it returns.
  const hasLeft = (cluster: string) => !members.some((member) => member.name === cluster);
  const network = await table.update<Network>(networkKey(name), (stored) => voided(stored, hasLeft));
  const allocates = members.some(({ podCidrs }) => !podCidrs?.dryRun);
  for (const cluster of allocates ? await blockersOf(fleet, config, name, network) : []) {
    observe(metrics.blocking, 1, { Cluster: cluster });
    log.warn("not adopted yet, so its network allocates nothing", { cluster, network: name });
  }
  if (!network) return;

  const snapshot = await readSnapshot(table, network);
  const usage = rangeUsage(config, name, network, snapshot.claims);
  const nearlyFull = new Set(inNeedOfRoom(usage, network));
  for (const each of usage) {
    const dimensions = { Range: [name, each.range, each.pool].filter(Boolean).join(" ") };
    observe(metrics.fullest, each.percent);
    if (each.percent >= 50) observe(metrics.usage, each.percent, dimensions);
    if (nearlyFull.has(each)) observe(metrics.nearlyFull, each.percent, dimensions);
  }
  for (const [cluster, claims] of Object.entries(orphans(config, name, snapshot.claims))) {
    observe(metrics.orphans, claims, { Cluster: cluster });
    log.warn("a cluster that left the network still has claims", { cluster, network: name, claims });
  }

  const repaired = await repair(fleet, network, snapshot);
  count(metrics.repaired, repaired);
  if (repaired > 0) log.warn("repaired the bitmap; adopting again", { network: name, items: repaired });
  if (repaired > 0) await fleet.enqueue(members.map((member) => ({ ...SWEEP, cluster: member.name })));
  // Another audit may be at the same items, and the next one takes what is left.
  await pMap(chunks(snapshot.obsolete, 25), (items) => table.write(...items.map(remove)).catch(() => {}), {
    concurrency: 2,
  });
  await reportOverlaps(fleet, network, snapshot.claims);
}
