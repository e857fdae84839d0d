// What a network's claims add up to: how full each range is, and what clashes.
import { ADDRESS_BITS } from "../../shared/net/cidr.ts";
import { blockAt, type Cidr, type Config, compareCidrs, endOf, overlaps, parseCidr, sizeOf } from "../../shared/sdk.ts";
import { blocksOf, type Claim } from "./ledger/items.ts";
import type { Network } from "./ledger/network.ts";
import { clustersOfNetwork } from "./settings.ts";

/** Every service range of the network: those configured, and those that its members last showed. */
export function serviceRanges(config: Config, name: string, network: Network): string[] {
  const configured = clustersOfNetwork(config, name).flatMap(({ podCidrs }) => podCidrs?.serviceCidrs ?? []);
  const seen = Object.values(network.members).flatMap(({ serviceCidrs = [] }) => serviceCidrs);
  return [...new Set([...configured, ...seen])];
}

export interface RangeUsage {
  range: string;
  /** The size of the blocks that are counted. */
  prefix: number;
  pool?: string | undefined;
  clusters: string[];
  /** Blocks that cannot be handed out, whatever touches them. Text, because IPv6 outgrows a number. */
  used: string;
  total: string;
  percent: number;
}

export function rangeUsage(config: Config, name: string, network: Network, claims: readonly Claim[]): RangeUsage[] {
  const offers = clustersOfNetwork(config, name).flatMap(({ name: cluster, podCidrs }) => [
    ...(podCidrs?.clusterCidrs ?? []).map((range) => {
      const prefix = podCidrs?.[`nodeMaskSizeIPv${parseCidr(range).family}`] ?? 0;
      return { cluster, range, prefix, pool: undefined };
    }),
    ...(network.members[cluster]?.pools ?? []).flatMap(({ name: pool, cidrs, hostBits }) =>
      cidrs.map((range) => ({ cluster, range, prefix: ADDRESS_BITS[parseCidr(range).family] - hostBits, pool })),
    ),
  ]);
  const busy = [...claims.flatMap(blocksOf), ...serviceRanges(config, name, network).map(parseCidr)].sort(compareCidrs);
  const distinct = Map.groupBy(offers, ({ range, prefix, pool }) => [range, prefix, pool].join());
  return [...distinct.values()].flatMap((alike) =>
    alike.slice(0, 1).map(({ range, prefix, pool }) => {
      const cidr = parseCidr(range);
      const [used, total] = [blocksTouched(cidr, prefix, busy), 1n << BigInt(prefix - cidr.prefix)];
      const percent = Number((used * 10_000n) / total) / 100;
      const clusters = alike.map(({ cluster }) => cluster);
      return { range, prefix, pool, clusters, used: String(used), total: String(total), percent };
    }),
  );
}

export const NEARLY_FULL_PERCENT = 80;

/** The ranges that are nearly full, without those whose Nodes can all turn to a pool that is not. */
export function inNeedOfRoom(usage: readonly RangeUsage[], { members }: Network): RangeUsage[] {
  const isTight = ({ percent }: RangeUsage) => percent > NEARLY_FULL_PERCENT;
  const isRescued = ({ pool: own }: RangeUsage, cluster: string) => {
    const pools = members[cluster]?.pools ?? [];
    const self = pools.find(({ name }) => name === own);
    const hasRoom = (name: string) =>
      !usage.some((each) => each.pool === name && each.clusters.includes(cluster) && isTight(each));
    const takesThem = (selector?: string) => selector !== undefined && ["", self?.selector].includes(selector);
    return (
      self?.terminating || pools.some((each) => !each.terminating && takesThem(each.selector) && hasRoom(each.name))
    );
  };
  return usage.filter((each) => isTight(each) && !each.clusters.every((cluster) => isRescued(each, cluster)));
}

function blocksTouched(range: Cidr, prefix: number, sorted: readonly Cidr[]): bigint {
  let [addresses, counted] = [0n, range.first];
  for (const cidr of sorted.filter((each) => overlaps(each, range))) {
    const touched =
      cidr.prefix <= range.prefix ? range : blockAt(range.family, cidr.first, Math.min(prefix, cidr.prefix));
    // Sorted and aligned, so a block is either inside the last one counted or wholly after it.
    if (touched.first >= counted) [addresses, counted] = [addresses + sizeOf(touched), endOf(touched)];
  }
  return addresses / sizeOf({ family: range.family, prefix });
}

export interface Holding {
  cidr: string;
  /** Undefined for a service range. */
  claim?: Claim;
}

/** Pairs of a block and the widest other that overlaps it. Service ranges may overlap each other. */
export function clashes(claims: readonly Claim[], services: readonly string[]): [Holding, Holding][] {
  const holdings: Holding[] = [
    ...services.map((cidr) => ({ cidr })),
    ...claims.flatMap((claim) => claim.cidrs.map((cidr) => ({ cidr, claim }))),
  ];
  const sorted = holdings.map((holding) => ({ holding, block: parseCidr(holding.cidr) }));
  sorted.sort((a, b) => compareCidrs(a.block, b.block));
  const pairs: [Holding, Holding][] = [];
  // Aligned blocks nest, so in this order whatever overlaps a block lies inside the last outermost one.
  let outer: (typeof sorted)[number] | undefined;
  for (const next of sorted) {
    if (!outer || !overlaps(outer.block, next.block)) outer = next;
    else if (outer.holding.claim || next.holding.claim) pairs.push([outer.holding, next.holding]);
  }
  return pairs;
}

export function describeHolding({ cidr, claim }: Holding): string {
  return claim ? `${cidr} of Node ${claim.node} in cluster ${claim.cluster}` : `the service range ${cidr}`;
}

/** How many claims each cluster has that no longer allocates from this network. */
export function orphans(config: Config, name: string, claims: readonly Claim[]): Record<string, number> {
  const members = new Set(clustersOfNetwork(config, name).map((cluster) => cluster.name));
  const byCluster = [...Map.groupBy(claims, ({ cluster }) => cluster)].filter(([cluster]) => !members.has(cluster));
  return Object.fromEntries(byCluster.map(([cluster, held]) => [cluster, held.length]));
}
