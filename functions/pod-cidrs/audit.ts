// Looks over a whole network: its bitmap, its usage, and what the operator has to hear of.

import pMap from "p-map";
import { chunks, count, type FleetContext, NODES, observe, remove, type Stored, SWEEP } from "../../shared/sdk.ts";
import { blockersOf, voidAfterBreaks } from "./adoption.ts";
import { eventSource, networkContext } from "./context.ts";
import type { Claim } from "./ledger/items.ts";
import { NETWORKS, type Network, networkKey, voided } from "./ledger/network.ts";
import { readSnapshot } from "./ledger/snapshot.ts";
import { metrics } from "./metrics.ts";
import { podCidrsOf } from "./node.ts";
import { repair } from "./repair.ts";
import { clustersOfNetwork, networkOf } from "./settings.ts";
import { clashes, describeHolding, type Holding, inNeedOfRoom, orphans, rangeUsage, serviceRanges } from "./usage.ts";

/** Each costs reads and Events. The metric counts the rest unconfirmed. */
const MAX_REPORTED = 50;

/** One network's failure does not stop the others. */
export async function auditFleet(fleet: FleetContext): Promise<void> {
  const stored = await fleet.table.query<Network>(NETWORKS, "", (error) => fleet.log.error(error.message));
  const names = new Set([
    ...stored.map(({ sk }) => sk),
    ...fleet.config.clusters.flatMap((each) => networkOf(each) ?? []),
  ]);
  await pMap(names, (name) => audit(fleet, name), { concurrency: 4, stopOnError: false });
}

export async function audit(fleet: FleetContext, name: string): Promise<void> {
  const { config, table, log } = fleet;
  const members = clustersOfNetwork(config, name);
  await voidAfterBreaks(fleet, name);
  // One that has moved to another network has to be adopted again if it returns.
  const hasLeft = (cluster: string) => !members.some((member) => member.name === cluster);
  const network = await table.update<Network>(networkKey(name), (stored) => voided(stored, hasLeft));
  const allocates = members.some(({ podCidrs }) => !podCidrs?.dryRun);
  for (const cluster of allocates ? await blockersOf(fleet, name, network) : []) {
    observe(metrics.blocking, 1, { Cluster: cluster });
    log.warn("not adopted yet, so its network allocates nothing", { cluster, network: name });
  }
  if (!network) return;

  const snapshot = await readSnapshot(table, network);
  const usage = rangeUsage(config, name, network, snapshot.claims);
  const nearlyFull = new Set(inNeedOfRoom(usage, network));
  for (const each of usage) {
    const dimensions = { Range: [name, each.range, each.pool].filter(Boolean).join(" ") };
    observe(metrics.usage, each.percent, dimensions);
    if (nearlyFull.has(each)) observe(metrics.nearlyFull, each.percent, dimensions);
  }
  for (const [cluster, claims] of Object.entries(orphans(config, name, snapshot.claims))) {
    observe(metrics.orphans, claims, { Cluster: cluster });
    log.warn("a cluster that left the network still has claims", { cluster, network: name, claims });
  }
  await reportClashes(fleet, network, snapshot.claims);

  const repaired = await repair(fleet, network, snapshot);
  count(metrics.repaired, repaired);
  if (repaired > 0) log.warn("repaired the bitmap; adopting again", { network: name, items: repaired });
  for (const member of repaired > 0 ? members : []) await fleet.in(member.name).enqueue([SWEEP]);
  // Another audit may be at the same items, and the next one takes what is left.
  await pMap(chunks(snapshot.obsolete, 25), (items) => table.write(...items.map(remove)).catch(() => {}), {
    concurrency: 2,
  });
}

async function reportClashes(fleet: FleetContext, network: Stored<Network>, claims: Claim[]): Promise<void> {
  const pairs = clashes(claims, serviceRanges(fleet.config, network.sk, network));
  const members = new Set(clustersOfNetwork(fleet.config, network.sk).map(({ name }) => name));

  /** A claim may be pending, or its Node just gone. A Node that cannot be read is taken to hold its block. */
  async function isHeld({ claim, cidr }: Holding): Promise<boolean> {
    if (!claim || !members.has(claim.cluster)) return true;
    return fleet
      .in(claim.cluster)
      .kube.get(NODES, { name: claim.node })
      .then(
        (node) => node?.metadata.uid === claim.uid && podCidrsOf(node).includes(cidr),
        () => true,
      );
  }

  async function report(pair: Holding[]): Promise<boolean> {
    if (!(await Promise.all(pair.map(isHeld))).every(Boolean)) return false;
    const message = pair.map(describeHolding).join(" overlaps ");
    for (const { claim } of pair) {
      if (!claim || !members.has(claim.cluster)) continue;
      const context = networkContext(fleet.in(claim.cluster));
      context.log.error("CIDRs overlap", { object: claim.node, error: message });
      const text = `${message}. To fix: drain and delete the newer Node, and let it register again`;
      const event = { source: eventSource(context), type: "Warning", reason: "CIDROverlap", message: text } as const;
      await context.record(NODES, { name: claim.node, uid: claim.uid }, event);
    }
    return true;
  }

  const confirmed = (await pMap(pairs.slice(0, MAX_REPORTED), report, { concurrency: 4 })).filter(Boolean).length;
  const total = confirmed + Math.max(0, pairs.length - MAX_REPORTED);
  if (total > 0) observe(metrics.overlaps, total, { Network: network.sk });
}
