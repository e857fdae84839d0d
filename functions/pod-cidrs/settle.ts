// Brings claims into line with what was seen: records CIDRs that Nodes hold, and releases those of Nodes that are gone.
import { Waiting } from "../../shared/errors.ts";
import { inTransactions } from "../../shared/ipam/batches.ts";
import { blocksOf } from "../../shared/ipam/items.ts";
import { Ledger } from "../../shared/ipam/ledger.ts";
import { memberOf, type Network } from "../../shared/ipam/network.ts";
import { agrees } from "../../shared/ipam/node.ts";
import { serviceRanges } from "../../shared/ipam/usage.ts";
import { overlaps, parseCidr } from "../../shared/net/cidr.ts";
import { count } from "../../shared/telemetry/metrics.ts";
import { AUDIT } from "./keys.ts";
import { metrics } from "./metrics.ts";
import type { Observation } from "./observe.ts";
import type { Scope } from "./scope.ts";

type Result = "unchanged" | "outdated" | "released" | "recorded" | "clashes";

/** Returns the observations that a newer claim has outdated, which need another look. */
export async function settle(scope: Scope, { epoch }: Network, observations: Observation[]): Promise<Observation[]> {
  const wrong = observations.filter(({ claim, node }) => !agrees(claim, node));
  if (wrong.length === 0) return [];
  // If another cluster has begun to answer under this name, every Node looked gone.
  await scope.connection.verify(0);

  async function open(batch: Observation[]) {
    await scope.mayGoOn();
    const uids = batch.map(({ uid }) => uid);
    const ledger = await Ledger.open(scope.table, scope.network, scope.cluster.name, uids);
    if (ledger?.network.epoch !== epoch) throw new Waiting("the network's ledger is being rebuilt");
    await ledger.tree.prefetch(
      batch.flatMap(({ claim, node }) => [...blocksOf(claim), ...(node?.cidrs ?? []).map(parseCidr)]),
    );
    return { ledger, services: serviceRanges(scope.config, scope.network, ledger.network).map(parseCidr) };
  }

  async function decide({ ledger, services }: Awaited<ReturnType<typeof open>>, seen: Observation): Promise<Result> {
    const { uid, node } = seen;
    const claim = ledger.claim(uid);
    if (agrees(claim, node)) return "unchanged";
    if (claim && claim.version !== seen.claim?.version) return "outdated";
    const member = memberOf(ledger.network, scope.cluster.name);
    const foreignIn = !node?.assigned && member?.state === "adopted" ? member.epoch : undefined;
    await ledger.set(uid, node && { node: node.name, cidrs: node.cidrs, pool: node.pool, foreignIn });
    if (!node) return "released";
    for (const block of node.cidrs.map(parseCidr)) {
      if (services.some((range) => overlaps(range, block)) || (await ledger.tree.isShared(block))) return "clashes";
    }
    return "recorded";
  }

  const outdated: Observation[] = [];
  let clashes = false;
  for await (const { results } of inTransactions(scope, wrong, open, decide)) {
    for (const [seen, result] of results) {
      const { claim, node } = seen;
      clashes ||= result === "clashes";
      if (result === "outdated") outdated.push(seen);
      else if (result === "released") {
        count(metrics.released, 1);
        scope.log.info("released", { object: claim?.node, cidrs: claim?.cidrs });
      } else if (result !== "unchanged") scope.log.info("recorded", { object: node?.name, cidrs: node?.cidrs });
    }
  }
  if (clashes) await scope.enqueue([AUDIT]);
  return outdated;
}
