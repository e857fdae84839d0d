// Which Nodes are ours to drain, and which are in service. All of this is pure.

import { isUnmanaged } from "../../shared/kube/nodes.ts";
import { instanceIdOf, matches, type Node, parseSelector } from "../../shared/sdk.ts";
import { MARKS } from "./marks.ts";
import type { Settings } from "./settings.ts";

/** These drain their own Nodes. */
const MANAGERS = [
  ["karpenter", "karpenter.sh/nodepool"],
  ["eksNodeGroups", "eks.amazonaws.com/nodegroup"],
] as const;

export function isOurs(node: Node, { nodeSelector = "", includeNodesOf }: Settings): boolean {
  const { labels = {} } = node.metadata;
  const isTheirs = MANAGERS.some(([manager, label]) => label in labels && !includeNodesOf.includes(manager));
  return !isTheirs && !isUnmanaged(node) && matches(parseSelector(nodeSelector), labels);
}

export function isMarked({ metadata }: Node): boolean {
  return metadata.annotations?.[MARKS] !== undefined;
}

/** The instance of a Node that is ours, or that still has our marks to be taken off. */
export function trackedInstanceOf(node: Node, settings: Settings): string | undefined {
  return isMarked(node) || isOurs(node, settings) ? instanceIdOf(node) : undefined;
}

export const readyConditionOf = ({ status }: Node) => status?.conditions?.find(({ type }) => type === "Ready");

export const isReady = (node: Node) => readyConditionOf(node)?.status === "True";

export const takesPods = (node: Node) => isReady(node) && !node.spec?.unschedulable;
