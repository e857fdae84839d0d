import type { Options } from "../../shared/sdk/cli.ts";
import { type CliContext, compareCidrs, defineCli, NODES, type Node, parseCidr } from "../../shared/sdk.ts";
import { table, warn } from "../../shared/terminal.ts";
import { plural } from "../../shared/text.ts";
import { NETWORKS } from "../pod-cidrs/public.ts";
import { instanceRules, tableRules } from "./iam.ts";
import { routedNode } from "./node.ts";
import { podRangesOf } from "./ranges.ts";
import { readRecords, recordsOfCluster, routingNetworkOf } from "./records.ts";
import { removeRoutesOfCluster } from "./removal.ts";
import { settingsOf } from "./settings.ts";

type Route = Awaited<ReturnType<typeof readRoutes>>[number];

/** From the records, not from EC2. */
async function readRoutes({ table, config }: CliContext) {
  const stored = (await table.query<object>(NETWORKS)).map(({ sk }) => sk);
  const names = new Set([...stored, ...config.clusters.filter(settingsOf).map(routingNetworkOf)]);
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

function tally(routes: Route[]) {
  const byTable = [...Map.groupBy(routes, ({ tableId }) => tableId)].sort(([a], [b]) => a.localeCompare(b));
  return byTable.map(([tableId, own]) => {
    const created = own.filter(({ state }) => state === "created");
    const ipv6 = created.filter(({ cidr }) => cidr.includes(":")).length;
    return { tableId, ipv4: created.length - ipv6, ipv6, pending: own.length - created.length };
  });
}

function rowsOf(routes: Route[]) {
  const alike = Map.groupBy(routes, ({ cidr, cluster, node, instanceId }) => [cidr, cluster, node, instanceId].join());
  return [...alike.values()].flatMap((group) => {
    const tables = group.map(({ tableId, state }) => (state === "pending" ? `${tableId} (pending)` : tableId));
    return group
      .slice(0, 1)
      .map(({ cidr, cluster, node, instanceId }) => [cidr, cluster, node, instanceId, tables.join(", ")]);
  });
}

async function cidrs(context: CliContext, { cluster, summary }: Options) {
  const chosen = (await readRoutes(context)).filter((route) => (cluster ?? route.cluster) === route.cluster);
  const [routeTables, routes] = [tally(chosen), summary ? [] : chosen];
  const section: (...args: Parameters<typeof table>) => string[] = (header, rows) =>
    rows.length > 0 ? [table(header, rows)] : [];
  const sections = [
    ...section(["ROUTE TABLE", "IPV4", "IPV6", "PENDING"], routeTables.map(Object.values)),
    ...section(["ROUTE", "CLUSTER", "NODE", "INSTANCE", "TABLES"], rowsOf(routes)),
  ];
  return { data: { routeTables, routes }, text: sections.join("\n\n") };
}

export default defineCli({
  sections: { cidrs },

  async explain({ table }, { cluster, resource, object }) {
    if (resource.kind !== NODES.kind) return undefined;
    const node = routedNode(object as Node);
    if (!node) return { facts: ["it needs no route while it has no CIDR, or if it is not on EC2"] };
    const { routes, checks } = await readRecords(table, routingNetworkOf(cluster));
    const own = routes.filter(({ uid }) => uid === node.uid);
    const facts = [
      ...own.map(
        ({ cidr, tableId, instanceId, state }) => `the route for ${cidr} in ${tableId} to ${instanceId} is ${state}`,
      ),
      ...checks
        .filter(({ uid }) => uid === node.uid)
        .map(({ instanceId }) => `Outboard switched off the source/destination check of ${instanceId}`),
    ];
    const fix = "switch on cloudNodes, or give the kubelet a valid --provider-id";
    const obstacles =
      node.instance || node.unmanaged ? [] : [{ cause: "it waits for the Node to name its instance", fix }];
    return { facts: own.length > 0 ? facts : ["it has no route of Outboard's", ...facts], obstacles };
  },

  iam({ clusters }) {
    const routed = clusters.filter(settingsOf);
    const atHome = routed.filter(({ roleArn }) => !roleArn);
    // An operator only ever takes routes away.
    const rules = [...instanceRules(), ...atHome.flatMap(tableRules)].map((rule) => ({
      ...rule,
      actions: rule.actions.filter((action) => !/(Create|Replace)Route/.test(action)),
    }));
    return atHome.length > 0 ? rules : [];
  },

  instances: async ({ table }, cluster) =>
    (await recordsOfCluster(table, cluster)).routes.map(({ instanceId }) => instanceId),

  isCarriedOn: async ({ table }, cluster) => (await recordsOfCluster(table, cluster)).routes.length === 0,

  async release(context, cluster) {
    const { table, config } = context;
    const { routes, checks } = await recordsOfCluster(table, cluster);
    if (routes.length + checks.length === 0) return [];
    const ec2 = await context.ec2(cluster);
    const configured = config.clusters.find(({ name }) => name === cluster);
    const run = async () => {
      for (const kept of await removeRoutesOfCluster(table, ec2, cluster, configured && podRangesOf(configured)))
        warn(kept);
    };
    const account = ec2.account === "own" ? "" : ` of account ${ec2.account}`;
    return [{ what: `delete ${plural(routes.length, "route")} in ${ec2.region}${account}`, run }];
  },
});
