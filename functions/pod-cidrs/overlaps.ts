// Tells the operator of claims that overlap, once their Nodes have been asked.
import pMap from "p-map";
import { ClusterUnavailable, type FleetContext, NODES, observe, type Stored } from "../../shared/sdk.ts";
import { eventSource, networkContext } from "./context.ts";
import type { Claim } from "./ledger/items.ts";
import type { Network } from "./ledger/network.ts";
import { metrics } from "./metrics.ts";
import { podCidrsOf } from "./node.ts";
import { clustersOfNetwork } from "./settings.ts";
import { clashes, describeHolding, type Holding, serviceRanges } from "./usage.ts";

/** Each costs reads and Events. The metric counts the rest unconfirmed. */
const MAX_REPORTED = 50;

/** Rejects if a request failed, since that proves no overlap, but only after reporting those that are proven. */
export async function reportOverlaps(fleet: FleetContext, network: Stored<Network>, claims: Claim[]): Promise<void> {
  const pairs = clashes(claims, serviceRanges(fleet.config, network.sk, network));
  const members = new Set(clustersOfNetwork(fleet.config, network.sk).map(({ name }) => name));
  const failures: unknown[] = [];

  /** A claim may be pending, or its Node just gone. A Node in a cluster that is down is taken to hold its block. */
  async function describeIfHeld(holding: Holding): Promise<string | undefined> {
    const { claim, cidr } = holding;
    if (!claim || !members.has(claim.cluster)) return describeHolding(holding);
    try {
      const node = await fleet.in(claim.cluster).kube.get(NODES, { name: claim.node });
      return node?.metadata.uid === claim.uid && podCidrsOf(node).includes(cidr) ? describeHolding(holding) : undefined;
    } catch (error) {
      if (error instanceof ClusterUnavailable) return `${describeHolding(holding)} (which cannot be asked now)`;
      failures.push(error);
      return undefined;
    }
  }

  async function report(pair: Holding[]): Promise<boolean> {
    const held = await Promise.all(pair.map(describeIfHeld));
    if (held.includes(undefined)) return false;
    const message = held.join(" overlaps ");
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
  if (failures.length > 0) throw failures[0];
}
