// What the table says about each network, for the commands that report on it.

import { type CliContext, compareCidrs } from "../../../shared/sdk.ts";
import { bar, table } from "../../../shared/terminal.ts";
import { plural } from "../../../shared/text.ts";
import { blocksOf } from "../ledger/items.ts";
import { type Member, memberOf, NETWORKS, type Network } from "../ledger/network.ts";
import { readSnapshot } from "../ledger/snapshot.ts";
import { clustersOfNetwork } from "../settings.ts";
import { clashes, describeHolding, orphans, rangeUsage, serviceRanges } from "../usage.ts";

export type NetworkReport = Awaited<ReturnType<typeof readNetworks>>[number];

const isKnown = (member: Member | undefined) => member?.state === "adopted" || member?.rechecking === true;

export async function readNetworks({ table, config }: CliContext) {
  const networks = await table.query<Network>(NETWORKS);
  return Promise.all(
    networks.map(async (network) => {
      const name = network.sk;
      const { claims } = await readSnapshot(table, network);
      const allocating = clustersOfNetwork(config, name).filter(({ podCidrs }) => !podCidrs?.dryRun);
      const sorted = claims.flatMap((claim) =>
        blocksOf(claim)
          .slice(0, 1)
          .map((first) => ({ claim, first })),
      );
      sorted.sort((a, b) => compareCidrs(a.first, b.first));
      return {
        name,
        ranges: rangeUsage(config, name, network, claims),
        unadopted: allocating.map((each) => each.name).filter((each) => !isKnown(memberOf(network, each))),
        overlaps: clashes(claims, serviceRanges(config, name, network)).map((pair) =>
          pair.map(describeHolding).join(" overlaps "),
        ),
        orphans: orphans(config, name, claims),
        blocks: sorted.map(({ claim: { cidrs, cluster, node, uid, pool } }) => ({ cidrs, cluster, node, uid, pool })),
      };
    }),
  );
}

export function renderRanges(networks: Omit<NetworkReport, "blocks">[]): string {
  if (networks.length === 0) return "No network has been adopted yet.";
  const rows = networks.flatMap(({ name, ranges }) =>
    ranges.map(({ range, pool, prefix, used, total, percent }) => [
      name,
      range,
      pool,
      `${used} of ${total} /${prefix}s`,
      bar(percent),
    ]),
  );
  const notes = networks.flatMap(({ name, unadopted, overlaps, orphans }) =>
    [
      ...unadopted.map((cluster) => `cluster ${cluster} is not adopted`),
      ...overlaps,
      ...Object.entries(orphans).map(
        ([cluster, claims]) => `cluster ${cluster} has left, and keeps ${plural(claims, "claim")}`,
      ),
    ].map((note) => `! ${name}: ${note}`),
  );
  return [table(["NETWORK", "RANGE", "POOL", "BLOCKS", "USAGE"], rows), ...notes].join("\n");
}
