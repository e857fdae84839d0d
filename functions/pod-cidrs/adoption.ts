// Adopt before allocating: the ledger may be trusted for a cluster only once it holds all that cluster's CIDRs.
import pMap from "p-map";
import { put } from "../../shared/aws/item.ts";
import { retryConflicts } from "../../shared/aws/table.ts";
import { clustersOfNetwork } from "../../shared/config/lookup.ts";
import { Waiting } from "../../shared/errors.ts";
import type { Verified } from "../../shared/fleet/connection.ts";
import { MARKER, type Marker } from "../../shared/fleet/marker.ts";
import { Ledger } from "../../shared/ipam/ledger.ts";
import {
  beginAdoption,
  isAdopted,
  memberOf,
  type Network,
  networkKey,
  newEpoch,
  voided,
  withMember,
} from "../../shared/ipam/network.ts";
import { ADOPTED, factsOf } from "../../shared/ipam/node.ts";
import { isGone, isStale } from "../../shared/kube/errors.ts";
import { CONFIG_MAPS, NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { RANGES } from "./keys.ts";
import { type Observation, observeCluster } from "./observe.ts";
import { readOffer, storedForm } from "./offer.ts";
import type { Scope } from "./scope.ts";
import { settle } from "./settle.ts";

/** Restoring a table under the same name takes longer than this. */
const TABLE_ID_FOR_MS = 60_000;
const MAX_ROUNDS = 5;
/** Joining in at once would only repeat the first worker's patches. After this, it may be dead. */
const PATIENCE_MS = 4000;

/**
 * Opens the ledger, after adopting the cluster if that is due. The network and the marker are read after this call
 * begins, so a Node version seen before it either precedes any adoption, which voids it, or follows one that we see.
 * `verified` stands in for the read of the marker, and must have begun after those versions were seen too.
 */
export async function openAdopted(
  scope: Scope,
  uids: readonly string[] = [],
  verified?: Promise<Verified>,
): Promise<Ledger> {
  const { table, network: name, cluster } = scope;
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const [ledger, { marker }, tableId] = await Promise.all([
      Ledger.open(table, name, cluster.name, uids),
      (round === 0 && verified) || scope.connection.verify(0),
      table.id(TABLE_ID_FOR_MS),
      scope.mayGoOn(),
    ]);
    if (ledger?.network.tableId !== tableId) await createLedger(scope);
    else if (!scope.dryRun) {
      if (isAdopted(ledger.network, cluster.name, marker.epoch)) return ledger;
      await adopt(scope);
    } else {
      // Another allocator is at work, so leaving the dry run has to adopt afresh.
      const left = (network: Network | undefined) => voided(network, () => true);
      if (left(ledger.network)) await table.update<Network>(networkKey(name), left);
      return ledger;
    }
  }
  throw new Waiting("the cluster's adoption keeps being superseded");
}

function createLedger({ table, network: name, cluster, log }: Scope): Promise<void> {
  return retryConflicts(async () => {
    const [previous, tableId] = await Promise.all([table.get<Network>(networkKey(name)), table.id(0)]);
    if ((await Ledger.open(table, name, cluster.name, []))?.network.tableId === tableId) return;
    await Ledger.create(table, name, tableId, previous);
    log.info("started a new ledger", { network: name });
  });
}

/** Any number of workers may run this at once, and one that is cut short leaves its progress to the next. */
async function adopt(scope: Scope): Promise<void> {
  const { table, network: name, cluster } = scope;
  let begun = await begin(scope);
  for (
    const patience = Date.now() + PATIENCE_MS;
    begun?.byAnother && Date.now() < patience;
    begun = await begin(scope)
  ) {
    await pause(200, scope.signal);
  }
  const member = memberOf(begun?.network, cluster.name);
  if (!begun || member?.state !== "adopting" || !(await stamp(scope, begun.marker, member.epoch))) return;

  const listed = await observeCluster(scope, begun.network);
  const observations = await pMap(listed, (seen) => fence(scope, seen, member.epoch), { concurrency: 16 });
  if ((await settle(scope, begun.network, observations)).some(({ node }) => node)) return;
  const ranges = storedForm(await readOffer(scope));

  await table.update<Network>(networkKey(name), (network) => {
    const now = memberOf(network, cluster.name);
    if (!network || now?.state !== "adopting" || now.epoch !== member.epoch) return undefined;
    return withMember(network, cluster.name, { ...now, ...ranges, state: "adopted", replaces: undefined });
  });
  scope.log.info("adopted", { network: name, nodes: observations.filter(({ node }) => node).length });
  await scope.enqueue(clustersOfNetwork(scope.config, name).map((peer) => ({ ...RANGES, cluster: peer.name })));
}

function begin({ table, network: name, cluster, connection }: Scope) {
  return retryConflicts(async () => {
    // In this order, a marker that is newer than the item makes the write below fail.
    const stored = await table.get<Network>(networkKey(name));
    const { marker } = await connection.verify(0);
    if (!stored) return undefined;
    const next = beginAdoption(stored, cluster.name, marker.epoch, newEpoch());
    if (next) await table.write(put(stored, next, stored));
    return {
      network: next ?? stored,
      marker,
      byAnother: !next && memberOf(stored, cluster.name)?.state === "adopting",
    };
  });
}

/** False if someone else changed the marker first. */
async function stamp({ kube }: Scope, { resourceVersion, ...marker }: Marker, epoch: string): Promise<boolean> {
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
async function fence({ kube }: Scope, seen: Observation, epoch: string): Promise<Observation> {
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
