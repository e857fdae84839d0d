// What a cluster's own objects say about ranges: its pools, and its service ranges.
import { setFinalizer } from "../../shared/kube/finalizers.ts";
import { SERVICE_CIDRS } from "../../shared/kube/resources.ts";
import { formatCidr, formatSelector, tryParseCidr } from "../../shared/sdk.ts";
import type { NetworkContext } from "./context.ts";
import type { Ranges } from "./ledger/network.ts";
import {
  byPreference,
  CLUSTER_CIDRS,
  type ClusterCidr,
  type InvalidPool,
  POOL_FINALIZER,
  type Pool,
  parsePool,
} from "./pools.ts";

export interface Offer {
  serviceCidrs: string[];
  /** In order of preference, terminating ones included. */
  pools: Pool[];
  invalid: InvalidPool[];
}

export async function readOffer(context: NetworkContext): Promise<Offer> {
  const [serviceCidrs, pools] = await Promise.all([readServiceCidrs(context), readPools(context)]);
  return { serviceCidrs, ...pools };
}

export async function readPools({ kube, settings }: NetworkContext): Promise<Omit<Offer, "serviceCidrs">> {
  const parsed = settings.pools ? (await kube.list(CLUSTER_CIDRS)).map(parsePool) : [];
  return {
    pools: byPreference(parsed.filter((pool) => "cuts" in pool)),
    invalid: parsed.filter((pool) => "problem" in pool),
  };
}

async function readServiceCidrs({ kube }: NetworkContext): Promise<string[]> {
  // Kubernetes before 1.33 has no such kind.
  const texts = (await kube.listIfServed(SERVICE_CIDRS)).flatMap(({ spec }) => spec?.cidrs ?? []);
  return texts.flatMap((text) => tryParseCidr(text) ?? []).map(formatCidr);
}

export function storedForm({ serviceCidrs, pools }: Offer): Required<Ranges> {
  const summary = ({ name, cuts, hostBits, terminating, requirements = [] }: Pool) => {
    const cidrs = cuts.map(({ range }) => formatCidr(range));
    return { name, cidrs, hostBits, terminating, selector: formatSelector(requirements) };
  };
  return { serviceCidrs, pools: pools.map(summary) };
}

/** Says no if the pool has gone, or has begun to go and so takes no finalizer. */
export async function holdPool({ kube }: NetworkContext, pool: ClusterCidr, isHeld: boolean): Promise<boolean> {
  return (await setFinalizer(kube, CLUSTER_CIDRS, pool, POOL_FINALIZER, isHeld)) !== undefined;
}
