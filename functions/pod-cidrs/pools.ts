// ClusterCIDR objects: which are valid, which match a Node, and in what order. All of this is pure.
import type { V1NodeSelector } from "@kubernetes/client-node";
import { ADDRESS_BITS } from "../../shared/net/cidr.ts";
import {
  contains,
  type Family,
  formatSelector,
  type KubeObject,
  matches,
  messageOf,
  nodeRequirements,
  parseCidr,
  type Requirement,
  resource,
} from "../../shared/sdk.ts";
import type { NodeFacts } from "./node.ts";
import type { Cut } from "./plan.ts";

export interface Pool {
  name: string;
  object: ClusterCidr;
  terminating: boolean;
  hostBits: number;
  /** IPv4 first. */
  cuts: Cut[];
  /** Undefined for a catch-all. */
  requirements: Requirement[] | undefined;
}

export type InvalidPool = { object: ClusterCidr; problem: string };

export function parsePool(object: ClusterCidr): Pool | InvalidPool {
  const { ipv4, ipv6, perNodeHostBits: hostBits = -1, nodeSelector } = object.spec ?? {};
  try {
    const cuts = [...cutOf(ipv4, 4, hostBits), ...cutOf(ipv6, 6, hostBits)];
    if (cuts.length === 0) throw new Error("it has neither ipv4 nor ipv6");
    // Unlike the scheduler's, these terms are not alternatives: a Node must meet all of them.
    const terms = nodeSelector?.nodeSelectorTerms ?? [];
    const expressions = terms.flatMap((term) => [...(term.matchExpressions ?? []), ...(term.matchFields ?? [])]);
    const requirements = nodeSelector && nodeRequirements(expressions);
    const { name, deletionTimestamp } = object.metadata;
    return { name, object, terminating: deletionTimestamp !== undefined, hostBits, cuts, requirements };
  } catch (error) {
    return { object, problem: messageOf(error) };
  }
}

function cutOf(text: string | undefined, family: Family, hostBits: number): Cut[] {
  if (!text) return [];
  const range = parseCidr(text);
  const most = ADDRESS_BITS[family] - range.prefix;
  if (range.family !== family) throw new Error(`${text} is not an IPv${family} range`);
  if (hostBits < 0 || hostBits > most) throw new Error(`perNodeHostBits must be from 0 to ${most} for ${text}`);
  return [{ range, prefix: ADDRESS_BITS[family] - hostBits }];
}

function rankOf({ requirements, cuts, object }: Pool): (string | number)[] {
  // Upstream tries catch-alls in the order it loaded them, which is the order of their creation while it runs.
  if (!requirements) return [1, object.metadata.creationTimestamp ?? "", object.metadata.name];
  const blockBits = Math.min(...cuts.map(({ range, prefix }) => prefix - range.prefix));
  const range = object.spec?.ipv4 || object.spec?.ipv6 || "";
  const prefix = cuts[0]?.prefix ?? 0;
  return [0, -requirements.length, blockBits, -prefix, formatSelector(requirements), range, object.metadata.name];
}

export function byPreference(pools: readonly Pool[]): Pool[] {
  const ranked = pools.map((pool) => ({ pool, rank: rankOf(pool) }));
  ranked.sort((a, b) => {
    const at = a.rank.findIndex((value, i) => value !== b.rank[i]);
    return (a.rank[at] ?? 0) < (b.rank[at] ?? 0) ? -1 : 1;
  });
  return ranked.map(({ pool }) => pool);
}

export function selects({ requirements = [] }: Pool, { name, labels }: Pick<NodeFacts, "name" | "labels">): boolean {
  return matches(requirements, { "metadata.name": name, ...labels });
}

/** The pool that a Node's CIDRs count against. Ours say so themselves; an inherited Node may have been relabelled. */
export function poolOf(node: NodeFacts, preferred: readonly Pool[]): string | undefined {
  if (node.assigned || node.cidrs.length === 0) return node.pool;
  const blocks = node.cidrs.map(parseCidr);
  const holding = preferred.filter(({ cuts }) =>
    blocks.every((block) => cuts.some(({ range }) => contains(range, block))),
  );
  return (holding.find((pool) => selects(pool, node)) ?? holding[0])?.name;
}

interface Fields {
  spec?: { ipv4?: string; ipv6?: string; perNodeHostBits?: number; nodeSelector?: V1NodeSelector };
}

export type ClusterCidr = KubeObject<Fields>;

export const CLUSTER_CIDRS = resource<Fields>("networking.x-k8s.io/v1", "ClusterCIDR", "clustercidrs");
export const POOL_FINALIZER = "networking.x-k8s.io/cluster-cidr-finalizer";
