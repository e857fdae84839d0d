// The way from an instance to its Nodes.
import { type Context, instanceIdOf, NODES, type Node } from "../../shared/sdk.ts";
import { isMarked, trackedInstanceOf } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { addNode, keyOf, signalsKey } from "./store.ts";

/** Those of the named Nodes that are the instance's right now. A name may have passed to another instance. */
export async function nodesOf({ kube }: Context, instance: string, names: readonly string[]): Promise<Node[]> {
  const nodes = await Promise.all(names.map((name) => kube.get(NODES, { name })));
  return nodes.filter((node): node is Node => node !== undefined && instanceIdOf(node) === instance);
}

/** This writes the entry and then reads the signals, and an event does the reverse, so one of them sees the other. */
export async function register(context: Context<Settings>, name: string): Promise<void> {
  const node = await context.kube.get(NODES, { name });
  const instance = node && trackedInstanceOf(node, context.settings);
  if (!node || !instance) return;
  await addNode(context, instance, name);
  if (isMarked(node) || (await context.table.get(signalsKey(instance)))) await context.enqueue([keyOf(instance)]);
}
