import pMap from "p-map";
import { instanceIn, mayConcern } from "../../shared/ec2/events.ts";
import {
  type AwsEvent,
  type Context,
  done,
  eachKey,
  type FleetContext,
  type Key,
  NODES,
  type Node,
  type Outcome,
} from "../../shared/sdk.ts";
import { isManaged, isReady, isUninitialised, UNREADY } from "./node-state.ts";
import { Pass } from "./pass.ts";
import { Records } from "./records.ts";
import type { Settings } from "./settings.ts";
import { update } from "./writes.ts";

export async function reconcileBatch(keys: Key[], context: Context<Settings>): Promise<Outcome[]> {
  // The Nodes are read first, so that only those which still need EC2 reach it, and all of them together.
  const asking = new Map<string, { node: Node; positions: number[] }>();
  const outcomes = await eachKey(context, [...keys.entries()], async ([position, { kind, name, uid }]) => {
    const node = await context.kube.get(NODES, { name });
    if (!node || (uid && uid !== node.metadata.uid) || !isManaged(node)) return done;
    if (isUninitialised(node) || (kind === UNREADY && !isReady(node))) {
      const { positions = [] } = asking.get(node.metadata.uid) ?? {};
      asking.set(node.metadata.uid, { node, positions: [...positions, position] });
    } else await update(context, node);
    return done;
  });

  const asked = [...asking.values()];
  const pass = await Pass.begin(
    context,
    asked.map(({ node }) => node),
  );
  for (const [i, outcome] of (await pass.run()).entries()) {
    for (const position of asked[i]?.positions ?? []) outcomes[position] = outcome;
  }
  return outcomes;
}

/** The event is only a hint: the state that counts is the one that EC2 gives when asked. */
export async function onEvent(event: AwsEvent, fleet: FleetContext): Promise<void> {
  const instanceId = instanceIn(event);
  const clusters = fleet.clusters.filter((cluster) => mayConcern(cluster, event));
  await pMap(
    clusters.map(({ name }) => fleet.in(name)),
    async (context) => {
      const nodes = await new Records(context).nodesOf(instanceId);
      await context.enqueue(nodes.map(({ name, uid }) => ({ kind: UNREADY, name, uid })));
    },
    { concurrency: 8 },
  );
}
