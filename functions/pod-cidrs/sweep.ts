// Converges a whole cluster, from one list of its Nodes.

import { isDeepStrictEqual } from "node:util";
import { MARKER } from "../../shared/fleet/marker.ts";
import { isStale } from "../../shared/kube/errors.ts";
import { CONFIG_MAPS, done, messageOf, NODES, observe } from "../../shared/sdk.ts";
import { clock, secondsSince } from "../../shared/time.ts";
import { openAdopted } from "./adoption.ts";
import { allocate, setWaiting } from "./allocate.ts";
import { type Observation, observeCluster, syncClaims } from "./claims.ts";
import { eventSource, INSTANCES, type NetworkContext, NODE, RANGES } from "./context.ts";
import { generationOf, memberOf, type Network, networkKey, nextGeneration, withMember } from "./ledger/network.ts";
import { metrics } from "./metrics.ts";
import { type NodeFacts, needsCidrs } from "./node.ts";
import { holdPool, type Offer, readOffer, storedForm } from "./offer.ts";
import { CLUSTER_CIDRS, poolOf } from "./pools.ts";
import { reportHold } from "./second-allocator.ts";

const keyOf = ({ name, uid, version }: NodeFacts) => ({ kind: NODE, name, uid, version });

export async function sweep(context: NetworkContext): Promise<void> {
  const pending = await converge(context);
  const [oldest] = pending;
  if (oldest && !context.dryRun)
    observe(metrics.longestWait, secondsSince(oldest.created), { Cluster: context.cluster.name });
  await context.enqueue(pending.map(keyOf));
  if (!context.dryRun) await markGeneration(context);
}

/** The table's id does not change when a backup's items are copied into it, so the cluster has to be the witness. */
async function markGeneration({ table, network: name, connection, kube }: NetworkContext): Promise<void> {
  const network = await table.update<Network>(networkKey(name), (stored) => nextGeneration(stored, clock.now()));
  const generation = generationOf(network);
  if (generation && generation !== (await connection.verify()).marker.generation)
    await kube.patch(CONFIG_MAPS, MARKER, { data: { generation } });
}

/** Serves the longest-waiting Nodes first. */
export async function rangesChanged(context: NetworkContext): Promise<void> {
  const pending = await converge(context);
  const results = await allocate(context, pending);
  for (const node of pending) if (results.get(node.uid) === done) context.resolve(NODES, node);
  const unfinished = pending.filter(({ uid }) => results.get(uid) !== done && results.get(uid) !== "full");
  await context.enqueue(unfinished.map((node) => ({ ...keyOf(node), version: undefined })));
}

/** Settles every claim and pool, and returns the Nodes that need CIDRs, oldest first. */
async function converge(context: NetworkContext): Promise<NodeFacts[]> {
  const [{ network }, offer] = await Promise.all([openAdopted(context), readOffer(context)]);
  if (!context.dryRun) reportHold(context, network);
  // Both come before the list, so that a release after it finds them as they should be.
  const changed = await storeRanges(context, network, offer);
  const waited = memberOf(network, context.cluster.name)?.waiting;
  if (waited) await setWaiting(context, false);

  const observations = await observeCluster(context, network);
  const pending = observations.map(({ node }) => node).filter(needsCidrs);
  if (waited && pending.length > 0) await setWaiting(context, true);
  const outdated = await syncClaims(context, network, observations);
  await context.enqueue(
    outdated.map(({ uid, node, claim }) => ({ kind: NODE, uid, name: node?.name ?? claim?.node ?? uid })),
  );
  if (changed || observations.some(({ node }) => !node)) await wakePeers(context);
  await tendPools(context, offer, observations);
  const instances = observations.flatMap(({ node }) => node?.instanceId ?? []).sort();
  await context.state.update<string[]>(INSTANCES, () => (instances.length > 0 ? instances : undefined));
  return pending.sort((a, b) => (a.created ?? "").localeCompare(b.created ?? ""));
}

/** After a release: wakes the clusters that wait for a block, and our own if a pool waits for its last Node. */
export async function wakePeers({ table, network: name, cluster: own, enqueue }: NetworkContext): Promise<void> {
  const { members = {} } = (await table.get<Network>(networkKey(name))) ?? {};
  const woken = Object.entries(members).filter(
    ([cluster, { waiting, pools }]) => waiting || (cluster === own.name && pools?.some((pool) => pool.terminating)),
  );
  await enqueue(woken.map(([cluster]) => ({ ...RANGES, cluster })));
}

async function storeRanges(
  { table, network: name, cluster }: NetworkContext,
  read: Network,
  offer: Offer,
): Promise<boolean> {
  const updated = (network: Network | undefined) => {
    const member = memberOf(network, cluster.name) ?? { state: "due", epoch: "" };
    const next = { ...member, ...storedForm(offer) };
    return network && !isDeepStrictEqual(member, next) ? withMember(network, cluster.name, next) : undefined;
  };
  return updated(read) !== undefined && (await table.update<Network>(networkKey(name), updated)) !== undefined;
}

async function tendPools(
  context: NetworkContext,
  { pools, invalid }: Offer,
  observations: Observation[],
): Promise<void> {
  const live = pools.some(({ terminating }) => terminating) ? observations : [];
  const inUse = new Set(live.flatMap(({ node, claim }) => (node ? [claim?.pool, poolOf(node, pools)] : [])));
  const holders = new Map(
    live.flatMap(({ node, claim }) => (node ? [[claim?.pool ?? poolOf(node, pools), node.name]] : [])),
  );
  for (const { name, object } of pools.filter(({ name, terminating }) => terminating && inUse.has(name))) {
    const message = `The pool is being deleted, but Nodes such as ${holders.get(name) ?? "an inherited one"} still have blocks from it`;
    const fix = "replace those Nodes, which outboard cidrs lists; the pool goes with the last";
    context.warn(CLUSTER_CIDRS, object.metadata, {
      source: eventSource(context),
      reason: "ClusterCIDRInUse",
      message,
      fix,
    });
  }
  const failures = await Promise.allSettled([
    ...pools
      .filter(({ name, terminating }) => !(terminating && inUse.has(name)))
      .map(({ object, terminating }) => holdPool(context, object, !terminating)),
    ...invalid.map(({ object, problem }) => {
      if (object.metadata.deletionTimestamp) return holdPool(context, object, false);
      const fix = "delete the pool and create it again, since its spec cannot be changed";
      const warning = { source: eventSource(context), reason: "InvalidClusterCIDR", message: problem, fix };
      return context.warn(CLUSTER_CIDRS, object.metadata, warning);
    }),
  ]);
  // A pool that changed meanwhile, or cannot be written, should not keep Nodes from their CIDRs.
  const errors = failures.flatMap((each): unknown[] => (each.status === "rejected" ? [each.reason] : []));
  for (const error of errors.filter((each) => !isStale(each))) {
    context.log.warn("could not update a pool's finalizer; left to the sweep", { error: messageOf(error) });
  }
  // A change to its labels or annotations is no hint, and until the next look the pool would be unprotected or stuck.
  if (errors.some(isStale)) await context.enqueue([RANGES]);
}
