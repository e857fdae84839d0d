// Two allocators in one cluster hand out the same blocks, so ours stops while another is at work.
import { observe, timestamp, Waiting } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { type NetworkContext, RANGES } from "./context.ts";
import { heldUntil, memberOf, type Network, networkKey, withForeign, withMember } from "./ledger/network.ts";
import { metrics } from "./metrics.ts";

export const STOP_THE_OTHER =
  "set --allocate-node-cidrs=false on every kube-controller-manager, and stop any other allocator";

class SecondAllocator extends Waiting {
  readonly reason = "SecondAllocator";
}

export async function noteForeignCidrs(context: NetworkContext, seen: number): Promise<void> {
  const { table, network: name, cluster } = context;
  const network = await table.update<Network>(networkKey(name), (stored) => {
    const member = memberOf(stored, cluster.name);
    return stored && member && withMember(stored, cluster.name, withForeign(member, seen, clock.now()));
  });
  const until = reportHold(context, network);
  if (until) await context.enqueue([RANGES], (until - clock.now()) / 1000 + 1);
}

/** Raises the alarm if allocation is stopped, and says until when. */
export function reportHold({ cluster }: NetworkContext, network: Network | undefined): number | undefined {
  const until = heldUntil(memberOf(network, cluster.name));
  if (until) observe(metrics.secondAllocator, 1, { Cluster: cluster.name });
  return until;
}

export function requireNoHold(context: NetworkContext, network: Network): void {
  const until = reportHold(context, network);
  if (!until) return;
  const message = `something else keeps giving CIDRs to this cluster's Nodes, so Outboard gives none before ${timestamp(until)}`;
  throw new SecondAllocator(message, { fix: STOP_THE_OTHER });
}
