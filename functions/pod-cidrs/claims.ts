// Brings claims into line with what was seen: records CIDRs that Nodes hold, and releases those of Nodes that are gone.
import { count, NODES, overlaps, parseCidr, type Stored, Waiting } from "../../shared/sdk.ts";
import { AUDIT, type NetworkContext } from "./context.ts";
import { blocksOf, type Claim, ledgerKeys } from "./ledger/items.ts";
import { Ledger } from "./ledger/ledger.ts";
import { memberOf, type Network } from "./ledger/network.ts";
import { inTransactions } from "./ledger/transactions.ts";
import { metrics } from "./metrics.ts";
import { agrees, factsOf, type NodeFacts } from "./node.ts";
import { noteForeignCidrs } from "./second-allocator.ts";
import { serviceRanges } from "./usage.ts";

type Result = "unchanged" | "outdated" | "released" | "recorded" | "clashes";

/** Returns the observations that a newer claim has outdated, which need another look. */
export async function syncClaims(
  context: NetworkContext,
  { epoch }: Network,
  observations: Observation[],
): Promise<Observation[]> {
  const wrong = observations.filter(({ claim, node }) => !agrees(claim, node));
  if (wrong.length === 0) return [];
  // If another cluster has begun to answer under this name, every Node looked gone.
  await context.connection.verify(0);

  const foreign = new Set<string>();

  async function open(batch: Observation[]) {
    await context.throwIfStopped();
    const uids = batch.map(({ uid }) => uid);
    const ledger = await Ledger.open(context.table, context.network, context.cluster.name, uids);
    if (ledger?.network.epoch !== epoch) throw new Waiting("the network's ledger is being rebuilt");
    await ledger.tree.prefetch(
      batch.flatMap(({ claim, node }) => [...blocksOf(claim), ...(node?.cidrs ?? []).map(parseCidr)]),
    );
    return { ledger, services: serviceRanges(context.config, context.network, ledger.network).map(parseCidr) };
  }

  async function decide({ ledger, services }: Awaited<ReturnType<typeof open>>, seen: Observation): Promise<Result> {
    const { uid, node } = seen;
    const claim = ledger.claim(uid);
    if (agrees(claim, node)) return "unchanged";
    if (claim && claim.version !== seen.claim?.version) return "outdated";
    const member = memberOf(ledger.network, context.cluster.name);
    const foreignIn = !node?.assigned && member?.state === "adopted" ? member.epoch : undefined;
    if (node && foreignIn) foreign.add(uid);
    await ledger.set(uid, node && { node: node.name, cidrs: node.cidrs, pool: node.pool, foreignIn });
    if (!node) return "released";
    for (const block of node.cidrs.map(parseCidr)) {
      if (services.some((range) => overlaps(range, block)) || (await ledger.tree.isShared(block))) return "clashes";
    }
    return "recorded";
  }

  const outdated: Observation[] = [];
  let clashes = false;
  for await (const { results } of inTransactions(context, wrong, open, decide)) {
    // Of two workers that race to record one CIDR, only the winner counts it.
    const recorded = results.filter(([{ uid }, result]) => foreign.has(uid) && /^(recorded|clashes)$/.test(result));
    if (recorded.length > 0) await noteForeignCidrs(context, recorded.length);
    for (const [seen, result] of results) {
      const { claim, node } = seen;
      clashes ||= result === "clashes";
      if (result === "outdated") outdated.push(seen);
      else if (result === "released") {
        count(metrics.released, 1);
        context.log.info("released", { object: claim?.node, cidrs: claim?.cidrs });
      } else if (result !== "unchanged") context.log.info("recorded", { object: node?.name, cidrs: node?.cidrs });
    }
  }
  if (clashes) await context.enqueue([AUDIT]);
  return outdated;
}

// Looks at Nodes. Claims are always read first: only a look begun after that can prove a claim wrong.

export interface Observation {
  uid: string;
  /** As it was before the look. */
  claim: Stored<Claim> | undefined;
  /** Undefined if no Node has this UID. */
  node: NodeFacts | undefined;
}

export async function observeNode(context: NetworkContext, name: string, uid: string, claim: Observation["claim"]) {
  const node = await context.kube.get(NODES, { name: claim?.node ?? name });
  return { uid, claim, node: node?.metadata.uid === uid ? factsOf(node) : undefined };
}

/** Every Node and every claim of the cluster. */
export async function observeCluster(context: NetworkContext, { epoch }: Network): Promise<Observation[]> {
  const keys = ledgerKeys(context.network, epoch);
  const claims = await context.table.query<Claim>(keys.pk, keys.claimsOf(context.cluster.name));
  const byUid = new Map<string, Observation>(
    claims.map((claim) => [claim.uid, { uid: claim.uid, claim, node: undefined }]),
  );
  await context.kube.scan(NODES, {}, (node) => {
    const { uid } = node.metadata;
    byUid.set(uid, { uid, claim: byUid.get(uid)?.claim, node: factsOf(node) });
  });
  return [...byUid.values()];
}
