import { clusterNamed } from "../../../shared/config/lookup.ts";
import { liftFinalizer, type Options } from "../../../shared/sdk/cli.ts";
import { type CliContext, defineCli } from "../../../shared/sdk.ts";
import { table } from "../../../shared/terminal.ts";
import { INSTANCES } from "../context.ts";
import { CLUSTER_CIDRS, POOL_FINALIZER } from "../pools.ts";
import { objections, suggestSettings } from "./discover.ts";
import { checkLedger, checkNetworks } from "./doctor.ts";
import { explain } from "./explain.ts";
import { readNetworks, renderRanges } from "./networks.ts";
import { isCarriedOn, releaseSteps } from "./release.ts";
import { resetLedger } from "./reset.ts";

async function cidrs(context: CliContext, { cluster, summary }: Options) {
  const all = await readNetworks(context);
  // A removed cluster is no longer configured, but may still have claims or routes.
  if (
    typeof cluster === "string" &&
    !all.some(({ orphans }) => Object.hasOwn(orphans, cluster)) &&
    !(await context.isKnown(cluster))
  ) {
    clusterNamed(context.config, cluster);
  }
  const isChosen = (block: { cluster: string }) => !summary && (cluster ?? block.cluster) === block.cluster;
  const networks = all.map((network) => ({ ...network, blocks: network.blocks.filter(isChosen) }));
  const rows = networks.flatMap(({ blocks }) =>
    blocks.map(({ cidrs, cluster, node, pool }) => [cidrs.join(","), cluster, node, pool]),
  );
  const blocks = rows.length > 0 ? [table(["CIDRS", "CLUSTER", "NODE", "POOL"], rows)] : [];
  return { data: { networks }, text: [renderRanges(networks), ...blocks].join("\n\n") };
}

async function status(context: CliContext) {
  const networks = (await readNetworks(context)).map(({ blocks: _, ...network }) => network);
  return { data: { networks }, text: networks.length > 0 ? renderRanges(networks) : "" };
}

export default defineCli({
  commands: [
    {
      name: "cidrs",
      description: "show how full each range is, who holds which block, and its routes",
      options: [
        ["--cluster <name>", "only this cluster's blocks and routes"],
        ["--summary", "leave out the blocks and the single routes"],
      ],
      run: cidrs,
    },
    {
      name: "reset-ledger",
      description: "rebuild the record of pod CIDRs from the clusters, and leave the rest of the table as it is",
      options: [
        ["--network <name>", "only this network"],
        ["--yes", "do not ask"],
      ],
      run: resetLedger,
    },
  ],
  sections: { status },
  objections,
  instances: async ({ state }, cluster) => (await state(cluster).get<string[]>(INSTANCES)) ?? [],
  init: suggestSettings,
  doctor: checkNetworks,
  doctorCluster: checkLedger,
  explain,
  disconnect: async (_context, _cluster, kube) => [await liftFinalizer(kube, CLUSTER_CIDRS, POOL_FINALIZER)],
  release: releaseSteps,
  isCarriedOn,
});
