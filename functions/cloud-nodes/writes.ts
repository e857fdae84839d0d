// Every write carries the Node's UID and version, so none lands on a Node that has changed since it was judged.

import { isDeepStrictEqual } from "node:util";
import { locate } from "../../shared/ec2/provider-id.ts";
import { updateObject } from "../../shared/kube/conflicts.ts";
import { isStale } from "../../shared/kube/errors.ts";
import { fixFor } from "../../shared/sdk/fixes.ts";
import {
  again,
  type Context,
  count,
  done,
  messageOf,
  NODES,
  type Node,
  type Outcome,
  observe,
  Waiting,
} from "../../shared/sdk.ts";
import { metrics } from "./metrics.ts";
import { isManaged, waitedSeconds } from "./node-state.ts";
import { type Cloud, type Plan, planFor } from "./plan.ts";
import { LIFECYCLE_CONTROLLER, NODE_CONTROLLER } from "./warnings.ts";

/** Returns the plan that was carried out, or undefined if the Node is gone or no longer ours. */
export async function update(context: Context, seen: Node, cloud?: Cloud): Promise<Plan | undefined> {
  const changed = () => new Waiting(`Node ${seen.metadata.name} changed while it was being updated`);
  return updateObject(context.kube, NODES, seen, async (node) => {
    if (node !== seen && !isManaged(node)) return undefined;
    // What EC2 said holds only while the Node names the same instance.
    if (!isDeepStrictEqual(locate(node), locate(seen))) throw changed();
    return apply(context, node, planFor(node, cloud));
  }).catch((error: unknown) => Promise.reject(isStale(error) ? changed() : error));
}

async function apply(context: Context, node: Node, plan: Plan): Promise<Plan> {
  const { kube, log } = context;
  const { addresses, patch } = plan;
  let { name, uid, resourceVersion } = node.metadata;
  if (addresses) {
    const body = { metadata: { uid, resourceVersion }, status: { addresses } };
    ({ resourceVersion } = (await kube.patch(NODES, { name }, body, { subresource: "status" })).metadata);
  }
  if (patch) {
    await kube.patch(NODES, { name }, { metadata: { uid, resourceVersion, labels: patch.labels }, spec: patch.spec });
  }
  if (context.dryRun || !(addresses ?? patch)) return plan;

  log.info(plan.initialises ? "initialised a Node" : "updated a Node", { object: name, addresses, ...patch });
  if (plan.shutsDown) count(metrics.shutDown, 1);
  if (plan.initialises) {
    count(metrics.initialised, 1);
    observe(metrics.initialisationTime, waitedSeconds(node));
    const message = "Node synced successfully";
    await context.record(NODES, node.metadata, { source: NODE_CONTROLLER, type: "Normal", reason: "Synced", message });
  }
  return plan;
}

export async function deleteNode(context: Context, { metadata }: Node, why: string): Promise<Outcome> {
  const { name, uid, resourceVersion } = metadata;
  const source = LIFECYCLE_CONTROLLER;
  const message = `Deleting node ${name} because it does not exist in the cloud provider`;
  await context.record(NODES, metadata, { source, type: "Normal", reason: "DeletingNode", message });
  try {
    if ((await context.kube.delete(NODES, { name, uid, resourceVersion })) && !context.dryRun) {
      count(metrics.deleted, 1);
      context.log.info("deleted a Node", { object: name, why });
    }
    return done;
  } catch (error) {
    // It may have become ready, been opted out or been replaced, so it is judged afresh.
    if (isStale(error)) return again(0);
    if (!(error instanceof Waiting)) {
      const message = `Failed deleting node ${name}: ${messageOf(error)}`;
      context.warn(NODES, metadata, { source, reason: "DeletingNodeFailed", message, fix: fixFor(error) });
    }
    throw error;
  }
}
