import type { Command } from "commander";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { type NetworkReport, readNetworks, renderRanges } from "../networks.ts";
import { report, table } from "../output.ts";
import { JSON_OPTION, operating, withTarget } from "../target.ts";

export function cidrs(program: Command): void {
  operating(program, "cidrs", "show how full each range is, and who holds which block")
    .option("--cluster <name>", "only this cluster's blocks")
    .option("--summary", "leave out the blocks")
    .option(...JSON_OPTION)
    .action(
      withTarget<{ cluster?: string; summary?: boolean }>(async (target, options) => {
        const all = await readNetworks(target);
        const { cluster, summary } = options;
        // A removed cluster is no longer configured, but may still have claims.
        if (cluster && !all.some(({ orphans }) => Object.hasOwn(orphans, cluster)))
          clusterNamed(target.config, cluster);
        const networks = all.map((network) => ({
          ...network,
          blocks: summary ? [] : network.blocks.filter((block) => (cluster ?? block.cluster) === block.cluster),
        }));
        report(options, { networks }, ({ networks }) => render(networks));
      }),
    );
}

function render(networks: NetworkReport[]): string {
  const blocks = networks.flatMap((network) => network.blocks);
  const rows = blocks.map(({ cidrs, cluster, node, pool }) => [cidrs.join(","), cluster, node, pool]);
  return [renderRanges(networks), ...(rows.length > 0 ? [table(["CIDRS", "CLUSTER", "NODE", "POOL"], rows)] : [])].join(
    "\n\n",
  );
}
