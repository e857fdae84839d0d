// What a Node is told when it cannot be initialised, kept up to date or deleted.

import { UNMANAGED } from "../../shared/kube/nodes.ts";
import { type Context, NODES, type Node } from "../../shared/sdk.ts";
import { isUninitialised } from "./node-state.ts";

export const NODE_CONTROLLER = "cloud-node-controller";
export const LIFECYCLE_CONTROLLER = "cloud-node-lifecycle-controller";

const OPT_OUT = `if the machine is not in that account and region, annotate the Node ${UNMANAGED}=true`;

export const FIXES = {
  elsewhere: `check the cluster's region and roleArn, and the kubelet's --provider-id; ${OPT_OUT}`,
  unproven: `if the machine is gone, delete the Node; otherwise check the cluster's region and roleArn; ${OPT_OUT}`,
  ended: "none if its kubelet has stopped, since an unready Node is then deleted; otherwise correct its provider id",
  addresses: "correct the kubelet's --node-ip, or cloudNodes.ipFamilies",
};

/** Whatever holds up a Node that has yet to be initialised has one reason, which users alert on. */
export function warnOf(context: Context, node: Node, reason: string, why: string, fix: string): void {
  const { metadata } = node;
  const told = isUninitialised(node)
    ? { reason: "InitializationFailed", message: `Node ${metadata.name} cannot be initialised: ${why}` }
    : { reason, message: `Node ${metadata.name}: ${why}` };
  context.warn(NODES, metadata, { ...told, fix, source: NODE_CONTROLLER });
}
