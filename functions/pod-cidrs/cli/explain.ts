// Where a Node's CIDRs came from, or why it has none.
import {
  type CliContext,
  type Explanation,
  NODES,
  type Node,
  type Obstacle,
  type Subject,
} from "../../../shared/sdk.ts";
import { type Claim, ledgerKeys } from "../ledger/items.ts";
import { type Network, networkKey } from "../ledger/network.ts";
import { agrees, factsOf } from "../node.ts";
import { networkOf } from "../settings.ts";
import { readNetworks } from "./networks.ts";

export async function explain(
  context: CliContext,
  { cluster, resource, object }: Subject,
): Promise<Explanation | undefined> {
  const name = networkOf(cluster);
  if (!name || resource.kind !== NODES.kind) return undefined;
  const node = factsOf(object as Node);
  const network = await context.table.get<Network>(networkKey(name));
  const claim =
    network && (await context.table.get<Claim>(ledgerKeys(name, network.epoch).claim(cluster.name, node.uid)));
  if (node.cidrs.length > 0) {
    const origin = node.assigned
      ? `Outboard gave it${node.pool ? `, from the pool ${node.pool},` : ""}`
      : "something else gave it";
    const unrecorded = { cause: `the ledger of network ${name} does not have that yet`, fix: "outboard resync" };
    return { facts: [`${origin} ${node.cidrs.join(" and ")}`], obstacles: agrees(claim, node) ? [] : [unrecorded] };
  }
  if (node.terminating) return { facts: ["it is terminating, and so gets no CIDR"] };

  const { unadopted = [], ranges = [] } = (await readNetworks(context)).find((each) => each.name === name) ?? {};
  const obstacles: Obstacle[] = [];
  for (const other of unadopted) {
    if (!(await context.isConnected(other))) continue;
    const fix = `make it reachable and run outboard resync, or run outboard disconnect --cluster ${other}`;
    obstacles.push({ cause: `cluster ${other} is not adopted, so network ${name} allocates nothing`, fix });
  }
  const usage = ranges
    .filter(({ clusters }) => clusters.includes(cluster.name))
    .map(
      ({ range, pool, used, total, prefix }) =>
        `${range}${pool ? ` of the pool ${pool}` : ""} ${used === total ? "is full:" : "has"} ${used} of ${total} /${prefix}s taken`,
    );
  return {
    facts: [claim ? `it has no CIDR yet, and ${claim.cidrs.join(" and ")} is kept for it` : "it has no CIDR", ...usage],
    obstacles,
  };
}
