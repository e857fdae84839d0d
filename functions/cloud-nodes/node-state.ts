// What a Node says about itself.

import { locate } from "../../shared/ec2/provider-id.ts";
import { isUnmanaged, taintOf, UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import type { Key, Node } from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";

export const SHUTDOWN_TAINT = { key: "node.cloudprovider.kubernetes.io/shutdown", effect: "NoSchedule" };
export const PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip";

/**
 * A new Node is unready for a while. Two kinds of key keep a repeated hint about its arrival from costing an EC2
 * call: only `UNREADY` asks after the instance of a Node that is already initialised.
 */
export const NODE = "Node";
export const UNREADY = "UnreadyNode";

export function keyOf(node: Node): Key {
  const { name, uid } = node.metadata;
  return { kind: isReady(node) ? NODE : UNREADY, name, uid };
}

/** A Node with an invalid provider id is ours, so that it can be told what is wrong. */
export function isManaged(node: Node): boolean {
  if (node.metadata.deletionTimestamp || isUnmanaged(node)) return false;
  const locator = locate(node);
  return locator.by !== "nothing" || locator.why === "invalid provider id";
}

export function readyCondition(node: Node) {
  return node.status?.conditions?.find(({ type }) => type === "Ready");
}

export function isReady(node: Node): boolean {
  return readyCondition(node)?.status === "True";
}

export function isUninitialised(node: Node): boolean {
  return taintOf(node, UNINITIALIZED_TAINT) !== undefined;
}

/** How long the Node has waited for initialisation. */
export function waitedSeconds(node: Node): number {
  return Math.max(0, secondsSince(taintOf(node, UNINITIALIZED_TAINT)?.timeAdded ?? node.metadata.creationTimestamp));
}

export function isShutdownTaint({ key, effect }: { key: string; effect: string }): boolean {
  return key === SHUTDOWN_TAINT.key && effect === SHUTDOWN_TAINT.effect;
}

export function hasShutdownTaint(node: Node): boolean {
  return node.spec?.taints?.some(isShutdownTaint) ?? false;
}
