// What to write to a Node, given what EC2 says. Pure.
import { isDeepStrictEqual } from "node:util";
import type { Instance } from "../../shared/ec2/instances.ts";
import { formatProviderId } from "../../shared/ec2/provider-id.ts";
import { UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import type { Node } from "../../shared/kube/resources.ts";
import { type Address, addressesFor, type Families } from "./addresses.ts";
import { type Labels, labelChanges } from "./labels.ts";
import { hasShutdownTaint, isReady, isShutdownTaint, isUninitialised, SHUTDOWN_TAINT } from "./node-state.ts";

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
