// What the allocator's ledger says about who holds a block.
import { NODES } from "../../shared/sdk.ts";
import { type Claim, clustersOfNetwork, ledgerKeys, memberOf, type Network, networkKey } from "../pod-cidrs/public.ts";
import type { RoutesContext } from "./context.ts";
import type { RoutedNode } from "./node.ts";
import { type Holder, type RouteRecord, routingNetworkOf } from "./records.ts";

const TABLE_ID_FOR_MS = 60_000;

/**
 * Whether a block has passed from the Node of a record to this one. A peer may be down, so the ledger speaks for
 * it, but a missing claim proves nothing while the ledger is being rebuilt or the peer is not adopted into it.
 */
export async function hasPassed(context: RoutesContext, record: RouteRecord, node: RoutedNode): Promise<boolean> {
  const { table, network: name, cluster } = context;
  if (record.cluster === cluster.name) {
    return (await context.kube.get(NODES, { name: record.node }))?.metadata.uid !== record.uid;
  }
  const network = await table.get<Network>(networkKey(name));
  if (network?.tableId !== (await table.id(TABLE_ID_FOR_MS))) return false;
  // The claims of a cluster that has left stay until the operator releases them.
  const { clusters } = await context.latestConfig();
  const isMember = clusters.some((each) => each.name === record.cluster && routingNetworkOf(each) === name);
  if (isMember && memberOf(network, record.cluster)?.state !== "adopted") return false;
  const keys = ledgerKeys(name, network.epoch);
  const [former, current] = await table.getMany<Claim>([
    keys.claim(record.cluster, record.uid),
    keys.claim(cluster.name, node.uid),
  ]);
  return former === undefined && current?.cidrs.includes(record.cidr) === true;
}

/** The blocks of the network's other clusters, or undefined while the ledger may lack some. */
export async function heldInNetwork({
  table,
  network: name,
  cluster,
  latestConfig,
}: RoutesContext): Promise<Set<string> | undefined> {
  const peers = clustersOfNetwork(await latestConfig(), name).filter((peer) => peer.name !== cluster.name);
  const network = await table.get<Network>(networkKey(name));
  if (network?.tableId !== (await table.id(TABLE_ID_FOR_MS))) return peers.length > 0 ? undefined : new Set();
  if (peers.some((peer) => memberOf(network, peer.name)?.state !== "adopted")) return undefined;
  const keys = ledgerKeys(name, network.epoch);
  const claims = await table.query<Claim>(keys.pk, keys.claimsOf());
  return new Set(claims.flatMap((claim) => (claim.cluster === cluster.name ? [] : claim.cidrs)));
}

/** The Nodes that have a claim on any of these blocks. There may be others that the ledger does not know yet. */
export async function claimants({ table, network: name }: RoutesContext, cidrs: readonly string[]): Promise<Holder[]> {
  const network = cidrs.length > 0 ? await table.get<Network>(networkKey(name)) : undefined;
  if (!network) return [];
  const keys = ledgerKeys(name, network.epoch);
  const claims = await table.query<Claim>(keys.pk, keys.claimsOf());
  return claims.filter((claim) => claim.cidrs.some((cidr) => cidrs.includes(cidr)));
}
