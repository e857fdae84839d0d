// What is wrong with the networks, and with the table as held against a cluster's Nodes.
import {
  type CliContext,
  type ClusterConfig,
  type Finding,
  formatCidr,
  type KubeClient,
  NODES,
} from "../../../shared/sdk.ts";
import { plural, some } from "../../../shared/text.ts";
import { pause } from "../../../shared/time.ts";
import { memberOf, type Network, networkKey } from "../ledger/network.ts";
import { bitsUnder, readSnapshot, wrongItems } from "../ledger/snapshot.ts";
import { agrees, factsOf, type NodeFacts, needsCidrs } from "../node.ts";
import { STOP_THE_OTHER } from "../second-allocator.ts";
import { networkOf, settingsOf } from "../settings.ts";
import { readNetworks } from "./networks.ts";

/** Work in progress looks like a fault, so only what is still wrong after this long counts. */
const SECOND_LOOK_MS = 2000;

const RESYNC = "outboard resync; if that does not mend it, look at the podCidrs function's log";
const KINDS = {
  foreign: {
    check: "second-allocator",
    problem: "something else has given CIDRs to the Nodes",
    fix: `${STOP_THE_OTHER}; if they were set by hand, outboard pause and resume adopts them`,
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

export async function checkNetworks(context: CliContext): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const { name, unadopted, overlaps, orphans } of await readNetworks(context)) {
    for (const cluster of unadopted) {
      if (!(await context.isConnected(cluster))) continue;
      const fix = `make it reachable and run outboard resync, or run outboard disconnect --cluster ${cluster}`;
      findings.push({
        check: "adoption",
        cluster,
        problem: `it is not adopted, so network ${name} allocates nothing`,
        fix,
      });
    }
    for (const problem of overlaps) {
      findings.push({
        check: "overlaps",
        problem,
        fix: "drain and delete the Node, or the newer of the two, and let it register again",
      });
    }
    for (const [cluster, claims] of Object.entries(orphans)) {
      const fix = `if it is destroyed, run outboard disconnect --gone --cluster ${cluster}`;
      findings.push({
        check: "orphans",
        cluster,
        problem: `it left network ${name} and keeps ${plural(claims, "claim")}`,
        fix,
      });
    }
  }
  return findings;
}

export async function checkLedger(target: CliContext, cluster: ClusterConfig, kube: KubeClient): Promise<Finding[]> {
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

async function compare({ table }: CliContext, cluster: ClusterConfig, kube: KubeClient): Promise<[Kind, string][]> {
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
  const allocates = !settingsOf(cluster)?.dryRun;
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
