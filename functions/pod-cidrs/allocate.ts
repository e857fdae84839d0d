// Gives CIDRs to Nodes that were seen without any: claim first, then a fenced patch.
import pMap from "p-map";
import { getOrCreate } from "../../shared/collections.ts";
import type { Verified } from "../../shared/fleet/connection.ts";
import { isGone, isStale } from "../../shared/kube/errors.ts";
import { fixFor } from "../../shared/sdk/fixes.ts";
import { SWEEP } from "../../shared/sdk/key.ts";
import {
  count,
  done,
  failed,
  formatCidr,
  messageOf,
  NODES,
  type Outcome,
  observe,
  parseCidr,
  Waiting,
} from "../../shared/sdk.ts";
import { secondsSince } from "../../shared/time.ts";
import { blockersOf, openAdopted } from "./adoption.ts";
import type { Unsized } from "./cloud-sizes.ts";
import { AUDIT, type NetworkContext, warnOfStatus } from "./context.ts";
import { type Claim, ledgerKeys } from "./ledger/items.ts";
import { memberOf, type Network, networkKey, withMember } from "./ledger/network.ts";
import { inTransactions, LOCK_FROM } from "./ledger/transactions.ts";
import { metrics } from "./metrics.ts";
import { ADOPTED, ASSIGNED, type NodeFacts, POOL } from "./node.ts";
import { holdPool, type Offer, readOffer, readPools } from "./offer.ts";
import { type Cut, type Plan, plan, type Source } from "./plan.ts";
import { selects } from "./pools.ts";
import { requireNoHold } from "./second-allocator.ts";
import { clustersOfNetwork } from "./settings.ts";
import { explainShortage, type FullRange } from "./shortage.ts";
import { serviceRanges } from "./usage.ts";

const PATCHES_AT_ONCE = 16;

/** A Node that had no CIDRs at this version. One that is `hinted` has not been read, and may be long gone. */
export type PendingNode = Pick<NodeFacts, "name" | "uid" | "version"> & Partial<NodeFacts> & { hinted?: boolean };

/** "reread" means that the Node has to be read before anything more can be said. */
export type Allocation = Outcome | "reread" | "full";

/** Every version must have been seen before this call, because the fence is worth nothing otherwise. */
export async function allocate(context: NetworkContext, nodes: PendingNode[]): Promise<Map<string, Allocation>> {
  const results = new Map<string, Allocation>();
  if (nodes.length === 0) return results;
  const cuts = await cutsFor(context, nodes);
  const shortages = new Map<string, FullRange[]>();

  async function decide({ ledger, pools, excluded }: Opened, node: PendingNode): Promise<Plan | "reread" | "full"> {
    // A claim most likely means that the hint is a repeat.
    if (node.hinted && ledger.claim(node.uid)) return "reread";
    const matching = pools.filter((pool) => !pool.terminating && selects(pool, { labels: {}, ...node }));
    const own = cuts.get(node.uid) ?? [];
    const sources: Source[] = matching.map(({ name, cuts }) => ({ pool: name, cuts }));
    if (Array.isArray(own) && own.length > 0)
      sources.push({ cuts: own, lowest: context.settings.allocator === "cloud" });
    const chosen = await plan(ledger, node, sources, excluded);
    if (!Array.isArray(chosen)) return chosen;
    shortages.set(node.uid, chosen);
    return node.hinted ? "reread" : "full";
  }

  /** A Node whose sizes are not known has had only the pools to lock to. */
  function finishUnsized(node: PendingNode): void {
    const own = cuts.get(node.uid);
    if (!own || Array.isArray(own)) return;
    if (own.warning) warnOfStatus(context, node, "CIDRAssignmentFailed", own.warning);
    results.set(node.uid, own.outcome);
  }

  if (!context.settings.pools) nodes.forEach(finishUnsized);
  const ready = nodes.filter(({ uid }) => !results.has(uid));
  if (ready.length === 0) return results;
  const reads = { verified: context.connection.verify(0), offer: readOffer(context) };
  const settled = Promise.allSettled([reads.verified, reads.offer]);
  // A lone Node is served sooner if the table is read meanwhile, but a lock must not be spent waiting for the cluster.
  if (ready.length >= LOCK_FROM) await settled;
  if (context.dryRun) return rehearse(context, await open(context, ready, reads), ready, decide, results);
  const transactions = inTransactions(context, ready, (batch) => open(context, batch, reads), decide);
  let unregistered = false;
  let last: Opened | undefined;
  // One transaction's patches go out while the next is made.
  let patching: Promise<unknown> | undefined;
  try {
    for await (const { opened, results: plans } of transactions) {
      last = opened;
      await patching;
      const usable = await stillUsable(context, opened, plans);
      const carryOut = async ([node, chosen]: (typeof plans)[number]) => {
        if (typeof chosen === "string") results.set(node.uid, chosen);
        else results.set(node.uid, usable(chosen) ? await assign(context, node, chosen) : "reread");
      };
      patching = pMap(plans, carryOut, { concurrency: PATCHES_AT_ONCE });
      unregistered ||= !memberOf(opened.ledger.network, context.cluster.name)?.waiting;
    }
  } finally {
    await patching;
  }

  const unserved = () => ready.filter(({ uid }) => results.get(uid) === "full");
  unserved().forEach(finishUnsized);
  const full = unserved();
  if (full.length === 0) return results;
  if (last && !unregistered) {
    await warnOfShortages(context, last, full, shortages);
    return results;
  }
  // A release wakes only clusters that say they wait, so say it, and then try again in case one came between.
  await setWaiting(context, true);
  for (const { uid } of full) results.set(uid, "reread");
  return results;
}

async function warnOfShortages(
  context: NetworkContext,
  opened: Opened,
  nodes: PendingNode[],
  shortages: Map<string, FullRange[]>,
) {
  const keys = ledgerKeys(context.network, opened.ledger.network.epoch);
  const claims = await context.table.query<Claim>(keys.pk, keys.claimsOf());
  const explained = new Map<string, ReturnType<typeof explainShortage>>();
  for (const node of nodes) {
    const full = shortages.get(node.uid) ?? [];
    const id = full.map(({ range, prefix, pool }) => [formatCidr(range), prefix, pool]).join();
    const explain = () => explainShortage(full, claims, opened.excluded.map(formatCidr));
    warnOfStatus(context, node, "CIDRNotAvailable", getOrCreate(explained, id, explain));
  }
}

export async function setWaiting({ table, network: name, cluster }: NetworkContext, waiting: boolean): Promise<void> {
  await table.update<Network>(networkKey(name), (network) => {
    const member = memberOf(network, cluster.name);
    if (!network || !member || Boolean(member.waiting) === waiting) return undefined;
    return withMember(network, cluster.name, { ...member, waiting });
  });
}

/** What each Node may cut from the configured ranges. */
async function cutsFor(context: NetworkContext, nodes: PendingNode[]): Promise<Map<string, Cut[] | Unsized>> {
  const { settings } = context;
  const defaults = settings.clusterCidrs
    .map(parseCidr)
    .map((range) => ({ range, prefix: settings[`nodeMaskSizeIPv${range.family}`] }));
  if (settings.allocator !== "cloud") return new Map(nodes.map(({ uid }) => [uid, defaults]));
  // Only this allocator pays for loading the EC2 client.
  const { cloudCuts } = await import("./cloud-sizes.ts");
  return cloudCuts(context, nodes, defaults);
}

type Opened = Awaited<ReturnType<typeof open>>;

async function open(
  context: NetworkContext,
  batch: PendingNode[],
  { verified, offer }: { verified: Promise<Verified>; offer: Promise<Offer> },
) {
  const uids = batch.map(({ uid }) => uid);
  const [ledger, { pools, serviceCidrs }, latest] = await Promise.all([
    openAdopted(context, uids, verified),
    offer,
    context.latestConfig(),
  ]);
  const members = clustersOfNetwork(latest, context.network).map(({ name }) => name);
  if (!members.includes(context.cluster.name)) throw new Waiting(`the cluster has left the network ${context.network}`);
  if (!context.dryRun) requireNoHold(context, ledger.network);
  const blockers = context.dryRun ? [] : await blockersOf(context, latest, context.network, ledger.network);
  if (blockers.length > 0) {
    // An audit ends the adoption of a cluster that has left halfway through.
    await context.enqueue(blockers.map((cluster) => (members.includes(cluster) ? { ...SWEEP, cluster } : AUDIT)));
    const fix = "make that cluster reachable, or disconnect it; outboard doctor says why it is not";
    throw new Waiting(`the network ${context.network} waits for the adoption of ${blockers.join(", ")}`, { fix });
  }
  const excluded = [...serviceCidrs, ...serviceRanges(latest, context.network, ledger.network)].map(parseCidr);
  return { ledger, pools, excluded };
}

/** Looks at the pools again once the claims are written: either their finalizer sees a claim, or we see them go. */
async function stillUsable(context: NetworkContext, opened: Opened, plans: [PendingNode, Plan | string][]) {
  const names = new Set(plans.map(([, chosen]) => typeof chosen !== "string" && chosen.pool));
  const used = opened.pools.filter(({ name }) => names.has(name));
  const current = used.length > 0 ? (await readPools(context)).pools : [];
  const usable = new Set<string | undefined>([undefined]);
  for (const { name, object, terminating } of current) {
    if (terminating || !used.some((pool) => pool.object.metadata.uid === object.metadata.uid)) continue;
    if (await holdPool(context, object, true)) usable.add(name);
  }
  return ({ pool }: Plan) => usable.has(pool);
}

async function assign(
  context: NetworkContext,
  node: PendingNode,
  { cidrs, pool, superseded }: Plan,
): Promise<Allocation> {
  const annotations = { [ASSIGNED]: cidrs.join(), [POOL]: pool ?? null, [ADOPTED]: null };
  const metadata = { uid: node.uid, resourceVersion: node.version, annotations };
  try {
    const patched = await context.kube.patch(
      NODES,
      node,
      { metadata, spec: { podCIDR: cidrs[0], podCIDRs: cidrs } },
      { metadataOnly: true },
    );
    count(metrics.allocated, 1);
    observe(metrics.timeToCidr, secondsSince(patched.metadata.creationTimestamp));
    context.log.info("allocated", { object: node.name, cidrs, pool });
    return superseded ? "reread" : done;
  } catch (error) {
    // The claim stays whatever went wrong: this patch, or another with the same blocks, may have landed.
    if (isStale(error) || isGone(error, node.name)) return "reread";
    if (!(error instanceof Waiting)) {
      warnOfStatus(context, node, "CIDRAssignmentFailed", { cause: messageOf(error), fix: fixFor(error) });
    }
    return failed(error);
  }
}

/** A dry run plans in a ledger that it never commits. */
async function rehearse(
  context: NetworkContext,
  opened: Opened,
  nodes: PendingNode[],
  decide: (opened: Opened, node: PendingNode) => Promise<Plan | "reread" | "full">,
  results: Map<string, Allocation>,
) {
  for (const node of nodes) {
    const chosen = await decide(opened, node);
    if (typeof chosen !== "string")
      await context.mayWrite("assign pod CIDRs", { object: node.name, cidrs: chosen.cidrs });
    results.set(node.uid, typeof chosen === "string" ? chosen : done);
  }
  return results;
}
