// Asks a cluster which addresses it uses itself, as cheaply as the question allows.

import { isDefined } from "../../shared/collections.ts";
import { type Context, NODES } from "../../shared/sdk.ts";
import { Cached, clock } from "../../shared/time.ts";
import { PODS } from "./api.ts";
import {
  addressesOfNode,
  addressesOfPod,
  hostAt,
  NOBODY,
  type NodeAddresses,
  needsEveryPod,
  type Occupant,
  occupantsOf,
  type PodAddresses,
} from "./overlap.ts";

/** For more addresses than these, one list of every pod is cheaper than a list for each. */
const FEW = 8;
/** A list of Nodes is kept the longer the more it cost. The check that follows each sweep finds what that misses. */
const KEPT_MS_PER_NODE = 50;
const SHARED_FOR_MS = 1000;

const knownNodes = new Map<string, { nodes: NodeAddresses[]; until: number }>();

/** Right for these addresses at least. If one of them may be in use, it is right for all. */
export async function occupantsFor(context: Context, addresses: readonly string[]): Promise<Occupant> {
  const wanted = addresses.filter(hostAt);
  if (wanted.length === 0) return NOBODY;
  if (wanted.length > FEW) return allOccupants(context);
  const podsAt = (address: string) =>
    context.kube.list(PODS, { fieldSelector: `status.podIP=${address}`, cached: true });
  const [nodes, pods] = await Promise.all([recentNodes(context), Promise.all(wanted.map(podsAt))]);
  const hosts = wanted.map(hostAt).filter(isDefined);
  const isSuspect = pods.flat().some(addressesOfPod) || hosts.some((host) => needsEveryPod(nodes, host));
  return isSuspect ? allOccupants(context) : NOBODY;
}

/** Reads every Node and pod, once for all the keys of an invocation. */
export function allOccupants(context: Context): Promise<Occupant> {
  return context.once(allOccupants, async () => {
    const pods: PodAddresses[] = [];
    const scan = context.kube.scan(PODS, {}, (pod) => {
      const live = addressesOfPod(pod);
      if (live) pods.push(live);
    });
    const [nodes] = await Promise.all([readNodes(context), scan]);
    return occupantsOf(nodes, pods);
  });
}

async function recentNodes(context: Context): Promise<NodeAddresses[]> {
  const last = knownNodes.get(context.cluster.name);
  if (last && last.until > clock.now()) return last.nodes;
  return context.once(recentNodes, () => new Cached(() => readNodes(context))).get(SHARED_FOR_MS);
}

async function readNodes({ kube, cluster }: Context): Promise<NodeAddresses[]> {
  const nodes: NodeAddresses[] = [];
  await kube.scan(NODES, {}, (node) => nodes.push(addressesOfNode(node)));
  knownNodes.set(cluster.name, { nodes, until: clock.now() + nodes.length * KEPT_MS_PER_NODE });
  return nodes;
}
