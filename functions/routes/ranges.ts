// Which destinations a Node may have routed. A Node's CIDR is input, and may name any route of the VPC. Pure.
import { type ClusterConfig, contains, overlaps, parseCidr } from "../../shared/sdk.ts";
import { podCidrSettingsOf } from "../pod-cidrs/public.ts";
import type { RouteRecord } from "./records.ts";
import { settingsOf } from "./settings.ts";
import type { Route } from "./tables.ts";

/** Where no range is configured, the shortest prefix that is taken for one Node's block. */
const FLOOR = { 4: 20, 6: 56 } as const;

export interface PodRange {
  range: string;
  pool?: string | undefined;
}

/** A cluster's pod ranges. Undefined if its configuration gives none, and then only the floor applies. */
export type PodRanges = readonly PodRange[] | undefined;

export function podRangesOf(cluster: ClusterConfig, pools: readonly PodRange[] = []): PodRanges {
  const [routes, podCidrs] = [settingsOf(cluster), podCidrSettingsOf(cluster)];
  const configured = [...(routes?.clusterCidrs ?? []), ...(podCidrs?.clusterCidrs ?? [])];
  return configured.length > 0 || podCidrs ? [...configured.map((range) => ({ range })), ...pools] : undefined;
}

export type RangeCheck = Partial<PodRange> & { objection?: { why: string; fix: string } };

const REGISTER_AGAIN = "delete the Node and let it register with another CIDR";

/** `local` is the VPC's own ranges. */
export function judge(cidr: string, ranges: PodRanges, local: readonly string[]): RangeCheck {
  const block = parseCidr(cidr);
  const refuse = (why: string, fix = REGISTER_AGAIN) => ({ objection: { why: `${cidr} ${why}`, fix } });
  // Two halves override a default route as well as one whole does.
  if (block.prefix <= 1) return refuse("would be a default route");
  const vpc = local.find((range) => overlaps(parseCidr(range), block));
  if (vpc) return refuse(`overlaps the VPC's own range ${vpc}`);
  const widen = `if pods do use it, add its range to routes.clusterCidrs; otherwise ${REGISTER_AGAIN}`;
  if (!ranges) {
    const floor = FLOOR[block.family];
    return block.prefix < floor ? refuse(`is larger than a /${floor}, and no pod range is configured`, widen) : {};
  }
  const known = ranges.map(({ range }) => range).join(", ") || "none";
  return (
    ranges.find(({ range }) => contains(parseCidr(range), block)) ??
    refuse(`is outside the cluster's pod ranges (${known})`, widen)
  );
}

/**
 * Why a recorded route has to stay, if it does. A record proves little by itself, since it may have been adopted on a
 * Node's word alone. A route that was made inside a range which has been dropped since goes once it leads nowhere.
 */
export function reasonToKeep(record: RouteRecord, route: Route, ranges: PodRanges, local: readonly string[]) {
  const { cidr, range, pool } = record;
  const lapsed = range && (pool || route.blackhole) ? [{ range }] : undefined;
  return judge(cidr, lapsed ?? ranges, local).objection?.why;
}
