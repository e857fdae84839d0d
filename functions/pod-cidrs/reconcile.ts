// Converges single Nodes, named by hints.
import pMap from "p-map";
import { again, done, failed, type Key, NODES, type Outcome, terminal } from "../../shared/sdk.ts";
import { openAdopted } from "./adoption.ts";
import { type Allocation, allocate, type PendingNode } from "./allocate.ts";
import { audit } from "./audit.ts";
import { type Observation, observeNode, syncClaims } from "./claims.ts";
import { AUDIT, type NetworkContext, NODE, RANGES } from "./context.ts";
import { needsCidrs } from "./node.ts";
import { rangesChanged, wakePeers } from "./sweep.ts";

const MAX_LOOKS = 3;
const AT_ONCE = { concurrency: 16 };

type Named = Pick<PendingNode, "name" | "uid">;

export async function reconcileBatch(keys: Key[], context: NetworkContext): Promise<Outcome[]> {
  const nodes = keys.filter(({ kind }) => kind === NODE);
  const ofNodes = await reconcileNodes(context, nodes).catch((error: unknown) => nodes.map(() => failed(error)));
  const outcomes = new Map(nodes.map((key, i) => [key, ofNodes[i]]));
  for (const key of keys) {
    if (key.kind === RANGES.kind) outcomes.set(key, await rangesChanged(context).then(() => done, failed));
    if (key.kind === AUDIT.kind) outcomes.set(key, await audit(context, context.network).then(() => done, failed));
  }
  return keys.map((key) => outcomes.get(key) ?? terminal(new Error(`unknown kind ${JSON.stringify(key.kind)}`)));
}

async function reconcileNodes(context: NetworkContext, keys: Key[]): Promise<Outcome[]> {
  const uids = await pMap(keys, (key) => key.uid ?? uidOf(context, key), AT_ONCE);
  const nodes = new Map<string, Key & Named>();
  for (const [i, key] of keys.entries()) if (typeof uids[i] === "string") nodes.set(uids[i], { ...key, uid: uids[i] });

  // Without pools or cloud sizes, the hint says all there is to know about a new Node.
  const trustsHints = !context.settings.pools && context.settings.allocator === "range" && !context.dryRun;
  const hinted = [...nodes.values()].flatMap(({ name, uid, version }) =>
    trustsHints && version ? [{ name, uid, version, hinted: true }] : [],
  );
  const results = new Map<string, Allocation>([...nodes.keys()].map((uid) => [uid, "reread"]));
  const having = (result: Allocation) => [...nodes.values()].filter(({ uid }) => results.get(uid) === result);

  await allocateInto(results, context, hinted);
  for (let looks = 0; looks < MAX_LOOKS && having("reread").length > 0; looks++)
    await look(context, having("reread"), results);
  // A waiting Node needs no retry: a release, a new pool or the sweep brings it back.
  return uids.map((uid) => {
    const result = typeof uid === "string" ? (results.get(uid) ?? done) : uid;
    return result === "reread" ? again() : result === "full" ? done : result;
  });
}

/** For a hint that was written by hand. */
function uidOf({ kube }: NetworkContext, { name }: Key): Promise<string | Outcome> {
  return kube.get(NODES, { name }).then((node) => node?.metadata.uid ?? done, failed);
}

/** A blocked network or a failing EC2 must not hold up the releases of the same batch. */
async function allocateInto(
  results: Map<string, Allocation>,
  context: NetworkContext,
  nodes: PendingNode[],
): Promise<void> {
  const allocated = await allocate(context, nodes).catch((error: unknown) =>
    nodes.map(({ uid }) => [uid, failed(error)] as const),
  );
  for (const [uid, result] of allocated) results.set(uid, result);
}

async function look(context: NetworkContext, nodes: Named[], results: Map<string, Allocation>): Promise<void> {
  const ledger = await openAdopted(
    context,
    nodes.map(({ uid }) => uid),
  );
  const observations: Observation[] = [];
  const observeOne = async ({ name, uid }: Named) => {
    try {
      observations.push(await observeNode(context, name, uid, ledger.claim(uid)));
      results.set(uid, done);
    } catch (error) {
      results.set(uid, failed(error));
    }
  };
  await pMap(nodes, observeOne, AT_ONCE);
  for (const { uid } of await syncClaims(context, ledger.network, observations)) results.set(uid, "reread");
  // Also when the claim was gone already: the attempt that released it may have died before this.
  if (observations.some(({ node, claim }) => !node || claim?.superseded)) await wakePeers(context);
  await allocateInto(results, context, observations.map(({ node }) => node).filter(needsCidrs));
}
