// A network's item: which ledger is current, and how far each cluster is adopted into it. All of this is pure.
import { randomId } from "../../../shared/ids.ts";
import type { Tenure, Tenures } from "../../../shared/sdk.ts";
import { clock } from "../../../shared/time.ts";

export const NETWORKS = "networks";
export const networkKey = (network: string) => ({ pk: NETWORKS, sk: network });

export interface Network {
  /** Names the ledger. */
  epoch: string;
  /** The table that it was built in. */
  tableId: string;
  /** The epoch of an earlier ledger, until the claims that no adoption can find again have been copied from it. */
  inherits?: string | undefined;
  /** Sweeps count it up, and the clusters' markers follow it. Items that come back from a backup are behind them. */
  generation?: { count: number; at: number } | undefined;
  members: Record<string, Member>;
}

export interface Member extends Ranges {
  /** `due` covers a cluster that has left, because it has to be adopted again if it returns. */
  state: "due" | "adopting" | "adopted";
  /** Of its last adoption. The cluster's marker has it too. */
  epoch: string;
  /** What the marker said before, until the adoption is through. */
  replaces?: string | undefined;
  /** The allocator's tenure of the cluster, as it was when that adoption began. */
  began?: number | undefined;
  resumed?: number | undefined;
  /** It was adopted, and is being read again only because a pause was lifted. */
  rechecking?: boolean | undefined;
  /** It has Nodes that wait for a free block. */
  waiting?: boolean | undefined;
  /** The CIDRs that someone else has set since its adoption without a quiet time between, and when the last was seen. */
  foreign?: { count: number; at: number } | undefined;
}

/** What a cluster's own objects say, kept here for its peers and for reports. */
export interface Ranges {
  serviceCidrs?: string[] | undefined;
  pools?: PoolSummary[] | undefined;
}

export interface PoolSummary {
  name: string;
  cidrs: string[];
  hostBits: number;
  terminating: boolean;
  /** Empty if it takes every Node. Undefined until the cluster's next sweep has stored it. */
  selector?: string | undefined;
}

/** Epochs sort by age. */
export function newEpoch(): string {
  return `${clock.now().toString(36)}-${randomId().slice(0, 8)}`;
}

/** "constructor" is a valid cluster name. */
export function memberOf(network: Network | undefined, cluster: string): Member | undefined {
  return network && Object.hasOwn(network.members, cluster) ? network.members[cluster] : undefined;
}

export function withMember(network: Network, cluster: string, member: Member): Network {
  return { ...network, members: { ...network.members, [cluster]: member } };
}

export function isAdopted(network: Network, cluster: string, markerEpoch: string | undefined): boolean {
  const member = memberOf(network, cluster);
  return member?.state === "adopted" && member.epoch === markerEpoch;
}

/** Makes adoption due for the chosen members. Undefined if that changes nothing. */
export function voided(network: Network | undefined, chosen: (cluster: string, member: Member) => boolean) {
  const hit = Object.entries(network?.members ?? {}).filter(
    ([name, each]) => (each.state !== "due" || each.rechecking) && chosen(name, each),
  );
  if (!network || hit.length === 0) return undefined;
  return hit.reduce(
    (next, [name, member]) => withMember(next, name, { ...member, state: "due", rechecking: undefined }),
    network,
  );
}

/** Makes adoption due wherever another allocator may have stood in since the last. Undefined if that changes nothing. */
export function afterBreaks(network: Network | undefined, tenures: Tenures): Network | undefined {
  const isNewer = (field: "began" | "resumed", name: string, member: Member) =>
    (tenures.get(name)?.[field] ?? 0) > (member[field] ?? 0);
  let next = voided(network, (name, member) => isNewer("began", name, member));
  for (const [name, member] of Object.entries((next ?? network)?.members ?? {})) {
    if (!network || member.state === "due" || !isNewer("resumed", name, member)) continue;
    next = withMember(next ?? network, name, {
      ...member,
      state: "due",
      rechecking: member.state === "adopted" || member.rechecking,
    });
  }
  return next;
}

/** The network with the cluster's adoption begun, or undefined if it is under way or through. */
export function beginAdoption(
  network: Network,
  cluster: string,
  markerEpoch: string | undefined,
  epoch: string,
  { began, resumed }: Tenure = {},
) {
  const member = memberOf(network, cluster);
  const known =
    member && (markerEpoch === member.epoch || (member.state !== "adopted" && markerEpoch === member.replaces));
  if (known && member.state !== "due") return undefined;
  // A marker that this table never wrote shows that another table has been in use since, perhaps for peers too.
  const isStale = (_: string, peer: Member) => !known && markerEpoch !== undefined && peer.epoch < markerEpoch;
  const begun: Member = {
    ...member,
    state: "adopting",
    epoch,
    replaces: markerEpoch,
    began,
    resumed,
    rechecking: (known && member.rechecking) || undefined,
  };
  return withMember(voided(network, isStale) ?? network, cluster, begun);
}

/** A ledger that was built in another table is never used, so the function starts a new one. */
export const discarded = (network: Network): Network => ({ ...network, tableId: "discarded" });

/** Just under the default time between sweeps. No restore takes less. */
const GENERATION_MS = 4 * 60_000;

/** Undefined while the current generation is young. */
export function nextGeneration(network: Network | undefined, now: number): Network | undefined {
  const { count = -1, at = 0 } = network?.generation ?? {};
  return network && now - at >= GENERATION_MS ? { ...network, generation: { count: count + 1, at: now } } : undefined;
}

/** As a marker holds it. Nothing can be behind the first generation, so that is not written. */
export function generationOf(network: Network | undefined): string | undefined {
  return network?.generation?.count ? `${network.epoch} ${network.generation.count}` : undefined;
}

/** Whether a marker knows this ledger in a later state. It is proof only if the marker was read first. */
export function isBehind(network: Network, markerGeneration = ""): boolean {
  const [epoch, count] = markerGeneration.split(" ");
  return epoch === network.epoch && Number(count) > (network.generation?.count ?? 0);
}

export const QUIET_MS = 5 * 60_000;

export function withForeign(member: Member, seen: number, now: number): Member {
  const { count = 0, at = 0 } = member.foreign ?? {};
  return { ...member, foreign: { count: seen + (now - at < QUIET_MS || count > 1 ? count : 0), at: now } };
}

/** When allocation may go on, if a second allocator has stopped it. One CIDR that was set by hand stops nothing. */
export function heldUntil(member: Member | undefined): number | undefined {
  return member?.foreign && member.foreign.count > 1 ? member.foreign.at + QUIET_MS : undefined;
}

/** Makes a cluster's adoption due once a second allocator has been quiet for long enough. Undefined otherwise. */
export function afterQuiet(network: Network | undefined, cluster: string, now: number): Network | undefined {
  const member = memberOf(network, cluster);
  if (!network || !member || now < (heldUntil(member) ?? Infinity)) return undefined;
  return withMember(network, cluster, { ...member, state: "due", foreign: undefined });
}
