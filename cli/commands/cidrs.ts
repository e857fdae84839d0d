import type { Command } from "commander";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { compareCidrs, parseCidr } from "../../shared/net/cidr.ts";
import { readRecords, routingNetworkOf } from "../../shared/routes/records.ts";
import { type NetworkReport, readNetworks, renderRanges } from "../networks.ts";
import { report, table } from "../output.ts";
import { JSON_OPTION, operating, type Target, withTarget } from "../target.ts";

type RouteReport = Awaited<ReturnType<typeof readRoutes>>[number];

export function cidrs(program: Command): void {
  operating(program, "cidrs", "show how full each range is, who holds which block, and its routes")
    .option("--cluster <name>", "only this cluster's blocks and routes")
    .option("--summary", "leave out the blocks and the single routes")
    .option(...JSON_OPTION)
    .action(
      withTarget<{ cluster?: string; summary?: boolean }>(async (target, options) => {
        const all = await readNetworks(target);
        const allRoutes = await readRoutes(target, all);
        const { cluster, summary } = options;
        const chosen = (each: { cluster: string }) => (cluster ?? each.cluster) === each.cluster;
        const routes = allRoutes.filter(chosen);
        // A removed cluster is no longer configured, but may still have claims or routes.
        if (cluster && routes.length === 0 && !all.some(({ orphans }) => Object.hasOwn(orphans, cluster)))
          clusterNamed(target.config, cluster);
        const networks = all.map((network) => ({ ...network, blocks: summary ? [] : network.blocks.filter(chosen) }));
        report(options, { networks, routeTables: tally(routes), routes: summary ? [] : routes }, render);
      }),
    );
}

/** From the records, not from EC2. */
async function readRoutes({ table, config }: Target, networks: NetworkReport[]) {
  const routing = config.clusters.filter((cluster) => cluster.routes).map(routingNetworkOf);
  const names = new Set([...networks.map(({ name }) => name), ...routing]);
  const records = await Promise.all([...names].map((name) => readRecords(table, name)));
  return records
    .flatMap(({ routes }) => routes)
    .sort((a, b) => compareCidrs(parseCidr(a.cidr), parseCidr(b.cidr)) || a.tableId.localeCompare(b.tableId))
    .map(({ cidr, tableId, cluster, node, instanceId, state }) => ({
      cidr,
      tableId,
      cluster,
      node,
      instanceId,
      state,
    }));
}

function tally(routes: RouteReport[]) {
  const byTable = [...Map.groupBy(routes, ({ tableId }) => tableId)].sort(([a], [b]) => a.localeCompare(b));
  return byTable.map(([tableId, own]) => {
    const created = own.filter(({ state }) => state === "created");
    const ipv6 = created.filter(({ cidr }) => cidr.includes(":")).length;
    return { tableId, ipv4: created.length - ipv6, ipv6, pending: own.length - created.length };
  });
}

function render(data: { networks: NetworkReport[]; routeTables: ReturnType<typeof tally>; routes: RouteReport[] }) {
  const section: typeof table = (header, rows) => (rows.length > 0 ? table(header, rows) : "");
  const blocks = data.networks.flatMap((network) => network.blocks);
  const alike = Map.groupBy(data.routes, ({ cidr, cluster, node, instanceId }) =>
    [cidr, cluster, node, instanceId].join(),
  );
  const routes = [...alike.values()].flatMap((group) => {
    const tables = group.map(({ tableId, state }) => (state === "pending" ? `${tableId} (pending)` : tableId));
    return group
      .slice(0, 1)
      .map(({ cidr, cluster, node, instanceId }) => [cidr, cluster, node, instanceId, tables.join(", ")]);
  });
  return [
    renderRanges(data.networks),
    section(
      ["ROUTE TABLE", "IPV4", "IPV6", "PENDING"],
      data.routeTables.map(({ tableId, ipv4, ipv6, pending }) => [tableId, ipv4, ipv6, pending]),
    ),
    section(
      ["CIDRS", "CLUSTER", "NODE", "POOL"],
      blocks.map(({ cidrs, cluster, node, pool }) => [cidrs.join(","), cluster, node, pool]),
    ),
    section(["ROUTE", "CLUSTER", "NODE", "INSTANCE", "TABLES"], routes),
  ]
    .filter(Boolean)
    .join("\n\n");
}
