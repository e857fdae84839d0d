// Adopt before allocating: the ledger may be trusted for a cluster only once it holds all that cluster's CIDRs.
import pMap from "p-map";
import type { Verified } from "../../shared/fleet/connection.ts";
import { MARKER, type Marker } from "../../shared/fleet/marker.ts";
import { isGone, isStale } from "../../shared/kube/errors.ts";
import {
  type ClusterConfig,
  ClusterUnavailable,
  CONFIG_MAPS,
  type Config,
  type FleetContext,
  NODES,
  put,
  retryConflicts,
  Waiting,
} from "../../shared/sdk.ts";
import { clock, pause } from "../../shared/time.ts";
import { type Observation, observeCluster, syncClaims } from "./claims.ts";
import { type NetworkContext, RANGES } from "./context.ts";
import { inheritClaims } from "./inherit.ts";
import { Ledger } from "./ledger/ledger.ts";
import {
  afterBreaks,
  afterQuiet,
  beginAdoption,
  discarded,
  isAdopted,
  isBehind,
  memberOf,
  type Network,
  networkKey,
  newEpoch,
  voided,
  withMember,
} from "./ledger/network.ts";
import { ADOPTED, factsOf } from "./node.ts";
import { readOffer, storedForm } from "./offer.ts";
import { clustersOfNetwork } from "./settings.ts";

/** Restoring a table under the same name takes longer than this. */
const TABLE_ID_FOR_MS = 60_000;
const MAX_ROUNDS = 8;
/** Joining in at once would only repeat the first worker's patches. After this, it may be dead. */
const PATIENCE_MS = 4000;

/**
 * Opens the ledger, after adopting the cluster if that is due. The network and the marker are read after this call
 * begins, so a Node version seen before it either precedes any adoption, which voids it, or follows one that we see.
 * `verified` stands in for the read of the marker, and must have begun after those versions were seen too.
 */
export async function openAdopted(
  context: NetworkContext,
  uids: readonly string[] = [],
  verified?: Promise<Verified>,
): Promise<Ledger> {
  const { table, network: name, cluster } = context;
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const [ledger, { marker }, tableId, tenures] = await Promise.all([
      Ledger.open(table, name, cluster.name, uids),
      (round === 0 && verified) || context.connection.verify(0),
      table.id(TABLE_ID_FOR_MS),
      // In this order, a pause that is seen to be over is seen among the tenures too.
      context.throwIfStopped().then(context.tenures),
    ]);
    if (ledger?.network.tableId !== tableId) await createLedger(context);
    else if (isBehind(ledger.network, marker.generation)) await discardIfBehind(context, marker);
    else if (ledger.network.inherits) await inheritClaims(context, ledger.network, ledger.network.inherits);
    else if (afterQuiet(ledger.network, cluster.name, clock.now()))
      await table.update<Network>(networkKey(name), (network) => afterQuiet(network, cluster.name, clock.now()));
    else if (afterBreaks(ledger.network, tenures)) await voidAfterBreaks(context, name);
    else if (!context.dryRun) {
      if (isAdopted(ledger.network, cluster.name, marker.epoch)) return ledger;
      await adopt(context);
    } else {
      // Another allocator is at work, so leaving the dry run has to adopt afresh.
      const left = (network: Network | undefined) => voided(network, () => true);
      if (left(ledger.network)) await table.update<Network>(networkKey(name), left);
      return ledger;
    }
  }
  throw new Waiting("the cluster's adoption keeps being superseded");
}

/** The clusters that this makes due are woken, since the network waits for them. */
export async function voidAfterBreaks(fleet: FleetContext, name: string): Promise<Network | undefined> {
  const tenures = await fleet.tenures();
  let changed = false;
  const network = await fleet.table.update<Network>(networkKey(name), (stored) => {
    const next = afterBreaks(stored, tenures);
    changed ||= next !== undefined;
    return next;
  });
  const due = clustersOfNetwork(fleet.config, name).filter(
    (peer) => changed && memberOf(network, peer.name)?.state === "due",
  );
  await fleet.enqueue(due.map((peer) => ({ ...RANGES, cluster: peer.name })));
  return network;
}

async function discardIfBehind({ table, network: name }: NetworkContext, { generation }: Marker): Promise<void> {
  await table.update<Network>(networkKey(name), (network) =>
    network && isBehind(network, generation) ? discarded(network) : undefined,
  );
}

function createLedger({ table, network: name, cluster, log }: NetworkContext): Promise<void> {
  return retryConflicts(async () => {
    const [previous, tableId] = await Promise.all([table.get<Network>(networkKey(name)), table.id(0)]);
    if ((await Ledger.open(table, name, cluster.name, []))?.network.tableId === tableId) return;
    await Ledger.create(table, name, tableId, previous);
    log.info("started a new ledger", { network: name });
  });
}

/** Any number of workers may run this at once, and one that is cut short leaves its progress to the next. */
async function adopt(context: NetworkContext): Promise<void> {
  const { table, network: name, cluster } = context;
  let begun = await begin(context);
  for (
    const patience = clock.now() + PATIENCE_MS;
    begun?.byAnother && clock.now() < patience;
    begun = await begin(context)
  ) {
    await pause(200, context.signal);
  }
  const member = memberOf(begun?.network, cluster.name);
  if (!begun || member?.state !== "adopting" || !(await stamp(context, begun.marker, member.epoch))) return;

  const listed = await observeCluster(context, begun.network);
  // The whole network waits for this, so one failed request among thousands is not worth starting again for.
  const fenceOne = (seen: Observation) =>
    fence(context, seen, member.epoch).catch((error: unknown) =>
      error instanceof Waiting ? Promise.reject(error) : fence(context, seen, member.epoch),
    );
  const observations = await pMap(listed, fenceOne, { concurrency: 16 });
  if ((await syncClaims(context, begun.network, observations)).some(({ node }) => node)) return;
  const ranges = storedForm(await readOffer(context));

  const adopted = await table.update<Network>(networkKey(name), (network) => {
    const now = memberOf(network, cluster.name);
    if (!network || now?.state !== "adopting" || now.epoch !== member.epoch) return undefined;
    return withMember(network, cluster.name, {
      ...now,
      ...ranges,
      state: "adopted",
      replaces: undefined,
      rechecking: undefined,
    });
  });
  context.log.info("adopted", { network: name, nodes: observations.filter(({ node }) => node).length });
  const peers = clustersOfNetwork(context.config, name);
  const isAwaited = ({ name: peer, joined }: ClusterConfig) =>
    joined && memberOf(adopted, peer)?.state !== "adopted" && !memberOf(adopted, peer)?.rechecking;
  // Of many that join together, only the last wakes the others. Otherwise the work would grow with their square.
  if (!peers.some(isAwaited)) await context.enqueue(peers.map((peer) => ({ ...RANGES, cluster: peer.name })));
}

function begin({ table, network: name, cluster, connection, tenures }: NetworkContext) {
  return retryConflicts(async () => {
    // In this order, a marker that is newer than the item makes the write below fail.
    const stored = await table.get<Network>(networkKey(name));
    const { marker } = await connection.verify(0);
    if (!stored) return undefined;
    const next = beginAdoption(stored, cluster.name, marker.epoch, newEpoch(), (await tenures()).get(cluster.name));
    if (next) await table.write(put(stored, next, stored));
    return {
      network: next ?? stored,
      marker,
      byAnother: !next && memberOf(stored, cluster.name)?.state === "adopting",
    };
  });
}

/** False if someone else changed the marker first. */
async function stamp(
  { kube }: NetworkContext,
  { resourceVersion, ...marker }: Marker,
  epoch: string,
): Promise<boolean> {
  try {
    if (marker.epoch !== epoch)
      await kube.patch(CONFIG_MAPS, MARKER, { metadata: { resourceVersion }, data: { epoch } });
    return true;
  } catch (error) {
    if (isStale(error)) return false;
    throw error;
  }
}

/** Moves a bare Node's version on, which voids patches in flight. The reply shows whether one landed first. */
async function fence({ kube }: NetworkContext, seen: Observation, epoch: string): Promise<Observation> {
  const { node, uid } = seen;
  if (!node || node.cidrs.length > 0 || node.adoptedIn === epoch) return seen;
  try {
    return {
      ...seen,
      node: factsOf(await kube.patch(NODES, node, { metadata: { uid, annotations: { [ADOPTED]: epoch } } })),
    };
  } catch (error) {
    if (!isGone(error, node.name) && !isStale(error)) throw error;
    // A conflict can also be plain contention, which leaves the Node unfenced.
    if ((await kube.get(NODES, node))?.metadata.uid === uid) throw error;
    return seen;
  }
}

/**
 * The clusters whose CIDRs the ledger may lack. While there is one, the network allocates nothing. `latest` must be
 * from `latestConfig`, since the context's own view may lack a cluster that has just joined.
 */
export async function blockersOf(
  fleet: FleetContext,
  latest: Config,
  name: string,
  network: Network | undefined,
): Promise<string[]> {
  // During a deployment, a function with the old configuration does not know a new member.
  const members = Object.entries(network?.members ?? {});
  const blockers = new Set(
    members.filter(([, each]) => each.state === "adopting" && !each.rechecking).map(([cluster]) => cluster),
  );
  // One that has left and come back may be adopted by the item, which does not know of the break yet.
  const current = afterBreaks(network, await fleet.tenures()) ?? network;
  const due = clustersOfNetwork(latest, name).filter((peer) => memberOf(current, peer.name)?.state !== "adopted");
  await Promise.all(
    due.map(async (peer) => {
      // A cluster is admitted to a group's network only once it is connected.
      if (!fleet.clusters.some((known) => known.name === peer.name)) return void blockers.add(peer.name);
      const { connection } = fleet.in(peer.name);
      // An adopted cluster that is down blocks nothing, and a pause that was lifted meanwhile does not change that.
      const isDown = (error: unknown) => error instanceof ClusterUnavailable && error.state === "unreachable";
      if (memberOf(current, peer.name)?.rechecking && (await connection.verify().then(() => false, isDown))) return;
      if (await connection.hasJoined()) blockers.add(peer.name);
    }),
  );
  return [...blockers].sort();
}
