// The little of a Node that routing needs.
import type { InstanceRef } from "../../shared/ec2/instances.ts";
import { locate } from "../../shared/ec2/provider-id.ts";
import { isUnmanaged } from "../../shared/kube/nodes.ts";
import type { Key, Node } from "../../shared/sdk.ts";
import { podCidrsOf } from "../pod-cidrs/public.ts";

export const NODE = "Node";
export const CONDITION = "NetworkUnavailable";

/** A key has no UID: it covers the Node of that name, and whatever its predecessors left behind. */
export const keyOf = (name: string): Key => ({ kind: NODE, name });

export interface RoutedNode {
  name: string;
  uid: string;
  cidrs: string[];
  /** Undefined until the Node names its instance. */
  instance: InstanceRef | undefined;
  created: string | undefined;
  /** The operator has said that the machine is not ours to look after. */
  unmanaged: boolean;
  /** Whether its kubelet still reports, which a stopped instance's does not. */
  alive: boolean;
  /** `NetworkUnavailable` is false, whoever set that. */
  available: boolean;
  condition: { status: string; reason?: string | undefined } | undefined;
  /** When the condition took its status, or else when the Node was created. */
  since: string | undefined;
}

/** Undefined for a Node that needs no route: it has no CIDR yet, or is not on EC2. */
export function routedNode(node: Node): RoutedNode | undefined {
  const [cidrs, locator] = [podCidrsOf(node), locate(node)];
  if (cidrs.length === 0 || (locator.by === "nothing" && locator.why !== "invalid provider id")) return undefined;
  const conditionOf = (wanted: string) => node.status?.conditions?.find(({ type }) => type === wanted);
  const condition = conditionOf(CONDITION);
  return {
    name: node.metadata.name,
    uid: node.metadata.uid,
    cidrs,
    instance: locator.by === "id" ? locator : undefined,
    created: node.metadata.creationTimestamp,
    unmanaged: isUnmanaged(node),
    alive: conditionOf("Ready")?.status !== "Unknown",
    available: condition?.status === "False",
    condition,
    since: condition?.lastTransitionTime ?? node.metadata.creationTimestamp,
  };
}

/** Upstream's wording. */
export function conditionFor(routed: boolean) {
  return routed
    ? { status: "False", reason: "RouteCreated", message: "RouteController created a route" }
    : { status: "True", reason: "NoRouteCreated", message: "RouteController failed to create a route" };
}

export function says({ condition }: RoutedNode, routed: boolean): boolean {
  const { status, reason } = conditionFor(routed);
  return condition?.status === status && condition.reason === reason;
}
