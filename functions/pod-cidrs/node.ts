// The little of a Node that allocation needs. A large cluster's Nodes would not fit in memory whole.
import { isDeepStrictEqual } from "node:util";
import { formatCidr, instanceIdOf, type Node, tryParseCidr } from "../../shared/sdk.ts";
import type { Claim } from "./ledger/items.ts";

/** Written with the CIDRs, and equal to them. It tells our writes from other allocators'. */
export const ASSIGNED = "outboard.dev/pod-cidrs";
export const POOL = "outboard.dev/cluster-cidr";
/** Written on Nodes without CIDRs by an adoption, whose epoch it holds. */
export const ADOPTED = "outboard.dev/adopted";

export interface NodeFacts {
  name: string;
  uid: string;
  version: string;
  created: string | undefined;
  terminating: boolean;
  /** In canonical form. */
  cidrs: string[];
  /** Whether Outboard set them. */
  assigned: boolean;
  pool: string | undefined;
  adoptedIn: string | undefined;
  labels: Record<string, string> | undefined;
  providerId: string | undefined;
  instanceId: string | undefined;
}

export function podCidrsOf({ spec }: Node): string[] {
  const texts = spec?.podCIDRs?.length ? spec.podCIDRs : [spec?.podCIDR ?? ""];
  return texts.flatMap((text) => tryParseCidr(text) ?? []).map(formatCidr);
}

export function factsOf(node: Node): NodeFacts {
  const { name, uid, resourceVersion, creationTimestamp, deletionTimestamp, labels, annotations } = node.metadata;
  const cidrs = podCidrsOf(node);
  return {
    name,
    uid,
    version: resourceVersion,
    created: creationTimestamp,
    terminating: deletionTimestamp !== undefined,
    cidrs,
    assigned: annotations?.[ASSIGNED] === cidrs.join(),
    pool: annotations?.[POOL],
    adoptedIn: annotations?.[ADOPTED],
    labels,
    providerId: node.spec?.providerID,
    instanceId: instanceIdOf(node),
  };
}

export function needsCidrs(node: NodeFacts | undefined): node is NodeFacts {
  return node !== undefined && node.cidrs.length === 0 && !node.terminating;
}

/** Whether a claim is as it should be. A Node without CIDRs keeps whatever is pending, since a patch may yet land. */
export function agrees(claim: Claim | undefined, node: NodeFacts | undefined): boolean {
  if (!node) return !claim;
  return node.cidrs.length === 0 || (isDeepStrictEqual(claim?.cidrs, node.cidrs) && !claim?.superseded);
}
