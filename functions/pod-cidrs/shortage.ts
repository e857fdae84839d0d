// Says why a Node got no block. All of this is pure.
import { compareCidrs, formatCidr, overlaps, parseCidr } from "../../shared/sdk.ts";
import type { Claim } from "./ledger/items.ts";
import type { Cut } from "./plan.ts";
import { describeHolding, type Holding } from "./usage.ts";

/** A range that has no free block of the size that was asked for. */
export interface FullRange extends Cut {
  pool?: string | undefined;
}

const ADD_ROOM = "widen podCidrs.clusterCidrs, or add a ClusterCIDR pool; outboard cidrs shows who holds what";

export function explainShortage(full: readonly FullRange[], claims: readonly Claim[], services: readonly string[]) {
  if (full.length === 0) {
    const fix = "add a ClusterCIDR pool that selects the Node, or set podCidrs.clusterCidrs";
    return { cause: "no pool selects it, and no range is configured", fix };
  }
  const holdings = [
    ...services.map((cidr): Holding => ({ cidr })),
    ...claims.flatMap((claim) => claim.cidrs.map((cidr) => ({ cidr, claim }))),
  ].map((holding) => ({ ...holding, block: parseCidr(holding.cidr) }));
  const found = full.map(({ range, prefix, pool }) => {
    // One holder that is larger than a block, and takes a quarter of the range or more, is the likely cause.
    const [hog] = holdings
      .filter(({ block }) => overlaps(block, range) && block.prefix < prefix && block.prefix <= range.prefix + 2)
      .sort((a, b) => a.block.prefix - b.block.prefix || compareCidrs(a.block, b.block));
    const where = `${formatCidr(range)}${pool ? ` of the pool ${pool}` : ""}`;
    return { hog, cause: `${where} has no free /${prefix}${hog ? `, and ${describeHolding(hog)} fills it` : ""}` };
  });
  const claim = found.find(({ hog }) => hog?.claim)?.hog?.claim;
  return {
    cause: found.map(({ cause }) => cause).join("; "),
    fix: claim
      ? `if its CIDR is a mistake, delete Node ${claim.node} in cluster ${claim.cluster}; or ${ADD_ROOM}`
      : ADD_ROOM,
  };
}
