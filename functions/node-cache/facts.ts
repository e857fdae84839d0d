// What the cache takes from a Node and from a DynaKube.

import { taintOf } from "../../shared/kube/nodes.ts";
import { instanceIdOf, type KubeObject, type Node, resource } from "../../shared/sdk.ts";
import type { Reason } from "./entry.ts";
import type { DynatraceConfig } from "./settings.ts";

export interface NodeFacts {
  instanceId: string | undefined;
  ip: string | undefined;
  leaving: Reason | undefined;
}

export function factsOf(node: Node): NodeFacts {
  const ip = node.status?.addresses?.find(({ type, address }) => type === "InternalIP" && address)?.address;
  return { instanceId: instanceIdOf(node), ip, leaving: whyLeaving(node) };
}

function whyLeaving(node: Node): Reason | undefined {
  if (taintOf(node, "ToBeDeletedByClusterAutoscaler")) return "ClusterAutoscaler";
  // The second is the taint's name before Karpenter 1.0.
  if (taintOf(node, "karpenter.sh/disrupted") ?? taintOf(node, "karpenter.sh/disruption")) return "Karpenter";
  if (node.metadata.deletionTimestamp) return "Deleted";
  return node.spec?.unschedulable ? "Cordoned" : undefined;
}

interface DynaKubeFields {
  spec?: {
    apiUrl?: string;
    tokens?: string;
    skipCertCheck?: boolean;
    trustedCAs?: string;
    proxy?: { value?: string; valueFrom?: string };
    networkZone?: string;
  };
  status?: { oneAgent?: { instances?: Record<string, { ipAddress?: string } | null> } };
}

export type DynaKube = KubeObject<DynaKubeFields>;

export const dynaKubes = ({ version }: DynatraceConfig) =>
  resource<DynaKubeFields>(`dynatrace.com/${version}`, "DynaKube", "dynakubes");

/** The Nodes that a DynaKube monitors, with their IPs. */
export function hostsOf({ status }: DynaKube): Map<string, string | undefined> {
  const instances = Object.entries(status?.oneAgent?.instances ?? {});
  return new Map(instances.map(([node, host]) => [node, host?.ipAddress || undefined]));
}

export interface Owner {
  dynakube: string;
  ip: string | undefined;
}

/** By Node name. The first DynaKube that lists a Node owns it. */
export function ownersIn(all: readonly DynaKube[]): Map<string, Owner> {
  return new Map(
    all
      .toReversed()
      .flatMap((each) => [...hostsOf(each)].map(([node, ip]) => [node, { dynakube: each.metadata.name, ip }] as const)),
  );
}
