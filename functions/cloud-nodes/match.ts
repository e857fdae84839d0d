// Which instance a Node without a provider id is. All of this is pure.
import { isIPv4 } from "node:net";
import { clusterTagKey, hasClusterTag } from "../../shared/ec2/access.ts";
import type { Instance, Node } from "../../shared/sdk.ts";
import { isUninitialised, PROVIDED_IP } from "./node-state.ts";

export type Finding =
  | { is: "found"; instance: Instance }
  /** EC2 answered, and has no such instance. That alone does not say that there ever was one. */
  | { is: "missing"; why: string }
  /** No one instance fits. */
  | { is: "unclear"; why: string; fix: string }
  | { is: "error"; error: unknown };

export const GIVE_PROVIDER_ID = "give the kubelet --provider-id=aws:///<zone>/<instance id>";

/**
 * The private addresses that may be its instance's. A host name such as ip-10-1-2-3 spells one, whatever domain DHCP
 * has added. The Node's own count only while it asks for a cloud provider, since a machine elsewhere may have any.
 */
export function addressesToTry(node: Node): string[] {
  const { name, annotations } = node.metadata;
  const spelt = /^ip-(\d+-\d+-\d+-\d+)(\.|$)/.exec(name)?.[1]?.replaceAll("-", ".");
  if (spelt && isIPv4(spelt)) return [spelt];
  if (!isUninitialised(node)) return [];
  const reported = (node.status?.addresses ?? []).filter(({ type }) => type === "InternalIP");
  return [...(annotations?.[PROVIDED_IP]?.split(",") ?? []), ...reported.map(({ address }) => address)].filter(isIPv4);
}

/** `candidates` are the instances that have the Node's name as their private DNS name, or else one of its addresses. */
export function choose(name: string, candidates: readonly Instance[], clusterId: string, region: string): Finding {
  const [instance, ...others] = candidates.filter((each) => hasClusterTag(each, clusterId));
  if (others.length > 0) {
    return { is: "unclear", why: `several of the cluster's instances are named ${name}`, fix: GIVE_PROVIDER_ID };
  }
  if (instance) return { is: "found", instance };
  // A forgotten tag or a wrong `clusterId` must not cost a Node.
  if (candidates[0]) {
    const why = `instance ${candidates[0].InstanceId} lacks the tag ${clusterTagKey(clusterId)}`;
    return { is: "unclear", why, fix: "tag the instance, or correct cloudNodes.clusterId" };
  }
  return { is: "missing", why: `EC2 in ${region} knows no instance with the name or an address of ${name}` };
}
