// What would silently misroute traffic, as the Warning Events that apply. All of this is pure.

import { getOrCreate } from "../../shared/collections.ts";
import { type Config, compareCidrs, type KubeEvent, overlaps, parseCidr } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import { networkOf, podCidrSettingsOf } from "../pod-cidrs/public.ts";
import { PREFER } from "./metadata.ts";
import { isReady, type Source } from "./slices.ts";

export interface Traffic {
  clusters: readonly string[];
  /** Every cluster's own slices that end up in some consumer's pool. */
  sources: readonly Source[];
  /** For each consumer, the address families that its Service has, and the sources from other clusters. */
  consumers: ReadonlyMap<string, { families: readonly string[] | undefined; remote: readonly Source[] }>;
  /** Whether an endpoint's DNS name is its host name alone, without its cluster. */
  sharesHostnames: boolean;
  internalTrafficPolicy: string | undefined;
  prefer: string | undefined;
}

/** An Event is named after its reason, so each reason has one, which lists its cases. */
export function warning(source: string, reason: string, cases: readonly string[], say: (cases: string) => string) {
  return cases.length > 0 ? [{ source, type: "Warning", reason, message: say(some(cases)) } satisfies KubeEvent] : [];
}

export function trafficWarnings(source: string, config: Config, traffic: Traffic): KubeEvent[] {
  const { clusters, sources, consumers, sharesHostnames, internalTrafficPolicy, prefer = "local" } = traffic;
  const cutOff = [...consumers].flatMap(([cluster, { families, remote }]) => {
    const types = remote.flatMap(({ content }) => (content.endpoints.length > 0 ? content.addressType : []));
    return families && types.length > 0 && !types.some((type) => families.includes(type)) ? cluster : [];
  });
  return [
    warning(
      source,
      "PodRangesOverlap",
      overlappingRanges(config, clusters),
      (pairs) => `The pod ranges of ${pairs} overlap; put them in one network`,
    ),
    warning(
      source,
      "DuplicateAddress",
      inSeveral(sources, ({ targetRef, addresses }) => targetRef?.kind === "Pod" && addresses[0]),
      (addresses) => `Pods in different clusters have one address, so only one of them is reached: ${addresses}`,
    ),
    warning(
      source,
      "DuplicateHostname",
      sharesHostnames ? inSeveral(sources, ({ hostname }) => hostname) : [],
      (names) => `Pods in different clusters have one host name, which resolves to all of them: ${names}`,
    ),
    warning(
      source,
      "AddressFamilyMismatch",
      cutOff,
      (names) => `No remote endpoint is of an IP family that the Service has in ${names}, so none is used there`,
    ),
    warning(
      source,
      "RemoteEndpointsUnused",
      internalTrafficPolicy === "Local" && clusters.length > 1 ? ["internalTrafficPolicy"] : [],
      (field) => `${field} is Local, so clients reach only pods on their own node, and never another cluster`,
    ),
    warning(
      source,
      "InvalidPreference",
      prefer === "local" ? [] : [JSON.stringify(prefer.slice(0, 80))],
      (value) => `${PREFER} is ${value}, which is ignored; its only value is local`,
    ),
  ].flat();
}

/** The values that ready endpoints of more than one cluster have. */
function inSeveral(
  sources: readonly Source[],
  valueIn: (endpoint: Source["content"]["endpoints"][number]) => string | false | undefined,
): string[] {
  const holders = new Map<string, Set<string>>();
  for (const { provider, content } of sources) {
    for (const value of content.endpoints.filter(isReady).map(valueIn)) {
      if (value) getOrCreate(holders, value, () => new Set()).add(provider);
    }
  }
  const shared = [...holders].filter(([, clusters]) => clusters.size > 1);
  return shared.map(([value, clusters]) => `${value} (${[...clusters].sort().join(" and ")})`).sort();
}

const sorted = new WeakMap<Config, ReturnType<typeof sortedRanges>>();

/**
 * Pairs among these clusters that can give two pods one address. Clusters of one network never do. Each range is paired
 * with one other at most, since a fleet with one default range has a pair for every two clusters.
 */
export function overlappingRanges(config: Config, clusters: readonly string[]): string[] {
  const [ranges, wanted] = [sorted.get(config) ?? sortedRanges(config), new Set(clusters)];
  sorted.set(config, ranges);
  const pairs: string[] = [];
  // The ranges that contain the present one. Of two networks, one always differs from its own.
  let around: typeof ranges = [];
  for (const range of ranges.filter(({ name }) => wanted.has(name))) {
    around = around.filter(({ cidr }) => overlaps(cidr, range.cidr));
    const rival = around.find(({ network }) => network !== range.network);
    if (rival) pairs.push(`${rival.label} and ${range.label}`);
    if (around.length === 0 || (around.length === 1 && rival)) around.push(range);
  }
  return pairs;
}

function sortedRanges({ clusters }: Config) {
  const ranges = clusters.flatMap((cluster) =>
    (podCidrSettingsOf(cluster)?.clusterCidrs ?? []).map((range) => ({
      name: cluster.name,
      label: `${cluster.name} (${range})`,
      network: networkOf(cluster),
      cidr: parseCidr(range),
    })),
  );
  return ranges.sort((a, b) => compareCidrs(a.cidr, b.cidr));
}
