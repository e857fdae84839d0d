// What to write to a Node, given what EC2 says. Pure.
import { isDeepStrictEqual } from "node:util";
import { UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import { formatProviderId, type Instance, type Node } from "../../shared/sdk.ts";
import { type Address, addressesFor, type Families } from "./addresses.ts";
import {
  hasShutdownTaint,
  isReady,
  isShutdownTaint,
  isUninitialised,
  readyCondition,
  SHUTDOWN_TAINT,
} from "./node-state.ts";

export interface Cloud {
  instance: Instance;
  region: string;
  families: Families;
  /** The zone id and the network topology, or undefined if they could not be had. */
  extraLabels: Labels | undefined;
}

export interface Plan {
  /** Written first. */
  addresses?: Address[] | undefined;
  /** One write, so that the Node loses its taint and gains its labels and provider id at once. */
  patch?: { labels: Labels; spec: object } | undefined;
  initialises: boolean;
  shutsDown: boolean;
  /** Why the addresses cannot be known, which also holds up initialisation. */
  problem?: string | undefined;
}

export function planFor(node: Node, cloud?: Cloud): Plan {
  const { instance } = cloud ?? {};
  const zone = instance?.Placement?.AvailabilityZone;
  const wanted = cloud && addressesFor(node, cloud.instance, cloud.families);
  const complete = Array.isArray(wanted) && cloud?.extraLabels !== undefined;
  const initialises = isUninitialised(node) && complete;
  const shutsDown = !isReady(node) && instance?.State?.Name === "stopped" && !hasShutdownTaint(node);

  const before = node.spec?.taints ?? [];
  const kept = before.filter(
    (taint) => !(initialises && taint.key === UNINITIALIZED_TAINT) && !(isReady(node) && isShutdownTaint(taint)),
  );
  const taints = shutsDown ? [...kept, SHUTDOWN_TAINT] : kept;
  const providerID =
    initialises && instance && !node.spec?.providerID && formatProviderId(zone ?? "", instance.InstanceId);
  const spec = { ...(providerID && { providerID }), ...(!isDeepStrictEqual(taints, before) && { taints }) };
  const placement = cloud && { type: instance?.InstanceType, zone, region: cloud.region };
  const labels = labelChanges(node, placement, cloud?.extraLabels);

  return {
    addresses: Array.isArray(wanted) && !isDeepStrictEqual(wanted, node.status?.addresses) ? wanted : undefined,
    patch: Object.keys({ ...labels, ...spec }).length > 0 ? { labels, spec } : undefined,
    initialises,
    shutsDown,
    problem: wanted && "problem" in wanted ? wanted.problem : undefined,
  };
}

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

// What to do about a Node whose instance EC2 does not know. Pure.

/** EC2 learns of a new instance within minutes. After that the sweep is often enough to ask. */
const EAGER_SECONDS = 600;

export type AbsenceDecision = { do: "delete" | "leave" } | { do: "wait"; seconds: number };

export function judgeAbsence(node: Node, absentSince: number, graceSeconds: number, now: number): AbsenceDecision {
  const absentFor = (now - absentSince) / 1000;
  const eager = isUninitialised(node) && absentFor < EAGER_SECONDS;
  const soon = eager ? Math.min(30, Math.max(1, absentFor / 4)) : Infinity;
  if (isReady(node)) return eager ? { do: "wait", seconds: soon } : { do: "leave" };

  // A Node that was ready in between was alive, whatever EC2 said before that.
  const unreadySince = Date.parse(readyCondition(node)?.lastTransitionTime ?? "") || 0;
  const left = graceSeconds - (now - Math.max(absentSince, unreadySince)) / 1000;
  return left > 0 ? { do: "wait", seconds: Math.min(left, soon) } : { do: "delete" };
}
