// The way from an instance to its Nodes.
import { type Context, instanceIdOf, NODES, type Node } from "../../shared/sdk.ts";
import { isMarked, isReady, trackedInstanceOf } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { launchesIn } from "./signals.ts";
import { addNode, keyOf, launchKeyOf, type Signals, signalsKey } from "./store.ts";

/** Those of the named Nodes that are the instance's right now. A name may have passed to another instance. */
export async function nodesOf({ kube }: Context, instance: string, names: readonly string[]): Promise<Node[]> {
  const nodes = await Promise.all(names.map((name) => kube.get(NODES, { name })));
  return nodes.filter((node): node is Node => node !== undefined && instanceIdOf(node) === instance);
}

/** This writes the entry and then reads the signals, and an event does the reverse, so one of them sees the other. */
export async function register(context: Context<Settings>, name: string): Promise<void> {
  const node = await context.kube.get(NODES, { name });
  const instance = node && instanceIdOf(node);
  if (!node || !instance) return;
  const isTracked = trackedInstanceOf(node, context.settings) !== undefined;
  if (isTracked) await addNode(context, instance, name);
  const signals = (await context.table.get<Signals>(signalsKey(instance)))?.signals;
  const isLaunching = launchesIn(signals ?? []).some(({ name }) => context.settings.lifecycleHooks.includes(name));
  const keys = [
    ...(isMarked(node) || (isTracked && signals) ? [keyOf(instance)] : []),
    ...(isLaunching && isReady(node) ? [launchKeyOf(instance)] : []),
  ];
  if (keys.length > 0) await context.enqueue(keys);
}
