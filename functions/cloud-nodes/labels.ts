import type { Node } from "../../shared/kube/resources.ts";

export type Labels = Record<string, string>;

export const ZONE_ID = "topology.k8s.aws/zone-id";
export const networkLayer = (layer: number) => `topology.k8s.aws/network-node-layer-${layer}`;

const PAIRS = [
  ["type", "node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"],
  ["zone", "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
  ["region", "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
] as const;

export type Placement = Partial<Record<(typeof PAIRS)[number][0], string>>;

/**
 * The labels to write. What EC2 says overwrites both labels of a pair; without its word, the stable label follows
 * the beta one. `extra` labels never replace what is there.
 */
export function labelChanges(node: Node, placement: Placement = {}, extra: Labels = {}): Labels {
  const current = node.metadata.labels ?? {};
  const wanted = Object.entries(extra).filter(([key]) => current[key] === undefined);
  for (const [fact, stable, beta] of PAIRS) {
    const value = placement[fact] || current[beta];
    if (value !== undefined) wanted.push([stable, value], [beta, value]);
  }
  return Object.fromEntries(wanted.filter(([key, value]) => current[key] !== value));
}
