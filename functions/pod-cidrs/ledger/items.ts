// The items of a network's ledger. Their keys hold the epoch, so that a rebuilt ledger shares nothing with the last.
import { type Cidr, formatCidr, type ItemKey, parseCidr } from "../../../shared/sdk.ts";

/** What one Node holds, or is about to. */
export interface Claim {
  cluster: string;
  uid: string;
  node: string;
  cidrs: string[];
  /** Blocks that were meant for the Node before. A patch with them may still land, so they stay taken. */
  superseded?: string[] | undefined;
  /** The ClusterCIDR that the blocks came from. */
  pool?: string | undefined;
  /** Someone else gave the Node its CIDRs during the adoption epoch of this name. */
  foreignIn?: string | undefined;
}

export function blocksOf(claim: Claim | undefined): Cidr[] {
  return [...(claim?.cidrs ?? []), ...(claim?.superseded ?? [])].map(parseCidr);
}

export const LEDGERS = "ipam#*";

export function ledgerKeys(network: string, epoch: string) {
  const pk = `ipam#${network}`;
  const key = (...parts: string[]): ItemKey => ({ pk, sk: [epoch, ...parts].join("#") });
  return {
    pk,
    all: key("").sk,
    allBits: key("bits", "").sk,
    claimsOf: (cluster?: string) => (cluster ? key("claim", cluster, "") : key("claim", "")).sk,
    bits: (item: Cidr) => key("bits", formatCidr(item)),
    claim: (cluster: string, uid: string) => key("claim", cluster, uid),
    cursor: (range: Cidr) => key("cursor", formatCidr(range)),
    freed: key("freed"),
    /** It sorts after every epoch, and belongs to none. */
    lock: { pk, sk: "~turn" },
  };
}

export type LedgerKeys = ReturnType<typeof ledgerKeys>;
