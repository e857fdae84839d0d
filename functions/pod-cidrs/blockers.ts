import { clustersOfNetwork } from "../../shared/config/lookup.ts";
import { memberOf, type Network } from "../../shared/ipam/network.ts";
import type { FleetContext } from "../../shared/runtime/reconciler.ts";

/** The clusters whose CIDRs the ledger may lack. While there is one, the network allocates nothing. */
export async function blockersOf(fleet: FleetContext, name: string, network: Network | undefined): Promise<string[]> {
  // During a deployment, a function with the old configuration does not know a new member.
  const members = Object.entries(network?.members ?? {});
  const blockers = new Set(members.filter(([, { state }]) => state === "adopting").map(([cluster]) => cluster));
  const due = clustersOfNetwork(fleet.config, name).filter((peer) => memberOf(network, peer.name)?.state !== "adopted");
  await Promise.all(
    due.map(async (peer) => {
      if (await fleet.in(peer.name).connection.hasJoined()) blockers.add(peer.name);
    }),
  );
  return [...blockers].sort();
}
