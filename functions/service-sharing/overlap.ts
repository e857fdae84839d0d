// Which addresses lead somewhere inside a cluster, so that another cluster's endpoint cannot have them. All of this is pure.
import type { V1Pod } from "@kubernetes/client-node";
import { isDefined } from "../../shared/collections.ts";
import {
  type Cidr,
  contains,
  type Family,
  formatCidr,
  type KubeObject,
  type Node,
  tryParseCidr,
} from "../../shared/sdk.ts";
import type { Content } from "./slices.ts";

export interface NodeAddresses {
  name: string;
  addresses: Cidr[];
  podCidrs: Cidr[];
}

export interface PodAddresses {
  node: string | undefined;
  addresses: Cidr[];
}

/** Says what has the address inside the cluster, if anything does. */
export type Occupant = (address: string) => string | undefined;

export const NOBODY: Occupant = () => undefined;

/** Undefined for a host name. */
export const hostAt = (address: string) => tryParseCidr(`${address}/${address.includes(":") ? 128 : 32}`);

const hostsAt = (addresses: (string | undefined)[]) => addresses.flatMap((address) => hostAt(address ?? "") ?? []);

export function addressesIn({ endpoints }: Pick<Content, "endpoints">): string[] {
  return endpoints.flatMap(({ addresses }) => addresses);
}

export function addressesOfNode({ metadata, spec, status }: Node): NodeAddresses {
  const addresses = hostsAt((status?.addresses ?? []).map(({ address }) => address));
  const podCidrs = (spec?.podCIDRs ?? [spec?.podCIDR ?? ""]).map(tryParseCidr).filter(isDefined);
  return { name: metadata.name, addresses, podCidrs };
}

/** A pod that has finished still shows the address that it gave back. One on the host's network has its Node's. */
export function addressesOfPod({ spec, status }: KubeObject<V1Pod>): PodAddresses | undefined {
  if (status?.phase === "Succeeded" || status?.phase === "Failed") return undefined;
  const addresses = hostsAt(status?.podIPs?.map(({ ip }) => ip) ?? [status?.podIP]);
  return addresses.length > 0 ? { node: spec?.hostNetwork ? undefined : spec?.nodeName, addresses } : undefined;
}

/** Takes all of a cluster's Nodes and pods. */
export function occupantsOf(nodes: readonly NodeAddresses[], pods: readonly PodAddresses[]): Occupant {
  const holders = new Map<string, string>();
  for (const { addresses } of pods) for (const host of addresses) holders.set(formatCidr(host), "a pod");
  for (const { name, addresses } of nodes) for (const host of addresses) holders.set(formatCidr(host), `Node ${name}`);
  const routed = usesPodCidrs(nodes, pods) ? nodes : [];
  return (address) => {
    const host = hostAt(address);
    if (!host) return undefined;
    const owner = routed.find((node) => isInPodCidr(node, host));
    return holders.get(formatCidr(host)) ?? (owner && `the podCIDR of Node ${owner.name}`);
  };
}

/** Whether the Nodes alone give reason to look at every pod. */
export function needsEveryPod(nodes: readonly NodeAddresses[], host: Cidr): boolean {
  // The API server finds a pod only by the address of its first family.
  const isSecondFamily = (blocks: Cidr[], family: Family) =>
    blocks[0]?.family !== family && blocks.some((block) => block.family === family);
  return nodes.some(
    (node) =>
      isInPodCidr(node, host) ||
      node.addresses.some((own) => contains(own, host)) ||
      isSecondFamily([...node.podCidrs, ...node.addresses], host.family),
  );
}

const isInPodCidr = ({ podCidrs }: NodeAddresses, host: Cidr) => podCidrs.some((cidr) => contains(cidr, host));

/** Some CNIs ignore `podCIDR`, and then a few pods may still lie in their Node's by chance. */
function usesPodCidrs(nodes: readonly NodeAddresses[], pods: readonly PodAddresses[]): boolean {
  const byName = new Map(nodes.filter(({ podCidrs }) => podCidrs.length > 0).map((node) => [node.name, node]));
  const verdicts = pods.flatMap(({ node = "", addresses }) => {
    const own = byName.get(node);
    return own ? addresses.some((host) => isInPodCidr(own, host)) : [];
  });
  return verdicts.filter(Boolean).length > verdicts.length / 2;
}
