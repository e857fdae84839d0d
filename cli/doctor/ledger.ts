// Holds the table against a cluster's Nodes.
import { networkOf } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { memberOf, type Network, networkKey } from "../../shared/ipam/network.ts";
import { agrees, factsOf, type NodeFacts, needsCidrs } from "../../shared/ipam/node.ts";
import { bitsUnder, readSnapshot, wrongItems } from "../../shared/ipam/snapshot.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { formatCidr } from "../../shared/net/cidr.ts";
import { pause } from "../../shared/time.ts";
import type { Target } from "../target.ts";
import { type Finding, some } from "./finding.ts";

/** Work in progress looks like a fault, so only what is still wrong after this long counts. */
const SECOND_LOOK_MS = 2000;

const RESYNC = "outboard resync; if that does not mend it, look at the podCidrs function's log";
const KINDS = {
  foreign: {
    check: "second-allocator",
    problem: "something else has given CIDRs to the Nodes",
    fix: "set --allocate-node-cidrs=false on kube-controller-manager, then run outboard pause and resume to adopt them",
  },
  unrecorded: { check: "ledger", problem: "the table lacks the CIDRs of the Nodes", fix: RESYNC },
  leaked: { check: "ledger", problem: "the table has claims for the deleted Nodes", fix: RESYNC },
  bits: { check: "ledger", problem: "the bitmap disagrees with the claims in", fix: RESYNC },
  bare: {
    check: "ledger",
    problem: "there is no CIDR on the Nodes",
    fix: "see their Events, and outboard cidrs for a full range",
  },
} as const;

type Kind = keyof typeof KINDS;

export async function checkLedger(target: Target, cluster: ClusterConfig, kube: KubeClient): Promise<Finding[]> {
  const first = await compare(target, cluster, kube);
  if (first.length === 0) return [];
  await pause(SECOND_LOOK_MS);
  const before = new Set(first.map(String));
  const lasting = (await compare(target, cluster, kube)).filter((each) => before.has(String(each)));
  return [...Map.groupBy(lasting, ([kind]) => kind)].map(([kind, found]) => ({
    ...KINDS[kind],
    problem: `${KINDS[kind].problem} ${some(found.map(([, name]) => name))}`,
  }));
}

async function compare({ table }: Target, cluster: ClusterConfig, kube: KubeClient): Promise<[Kind, string][]> {
  const name = networkOf(cluster);
  const network = name && (await table.get<Network>(networkKey(name)));
  if (!network) return [];
  const snapshot = await readSnapshot(table, network);
  const claims = new Map(
    snapshot.claims.filter((claim) => claim.cluster === cluster.name).map((claim) => [claim.uid, claim]),
  );
  const nodes = new Map<string, NodeFacts>();
  await kube.scan(NODES, {}, (node) => nodes.set(node.metadata.uid, factsOf(node)));

  const found: [Kind, string][] = wrongItems(snapshot.bits, await bitsUnder(snapshot.claims)).map((item) => [
    "bits",
    formatCidr(item),
  ]);
  const allocates = !cluster.podCidrs?.dryRun;
  for (const node of nodes.values()) {
    if (!agrees(claims.get(node.uid), node)) found.push(["unrecorded", node.name]);
    if (allocates && needsCidrs(node)) found.push(["bare", node.name]);
  }
  for (const { uid, node, foreignIn } of claims.values()) {
    if (!nodes.has(uid)) found.push(["leaked", node]);
    else if (allocates && foreignIn && foreignIn === memberOf(network, cluster.name)?.epoch)
      found.push(["foreign", node]);
  }
  return found;
}
