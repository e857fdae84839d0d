import type { Command } from "commander";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { UsageError } from "../../shared/errors.ts";
import { type Entry, entriesOf } from "../../shared/node-cache/entry.ts";
import { timestamp } from "../../shared/time.ts";
import { report, table, warn } from "../output.ts";
import { JSON_OPTION, operating, type Target, withTarget } from "../target.ts";

interface Options {
  cluster?: string;
  all?: boolean;
}

type Row = ReturnType<typeof rowOf>;

export function nodes(program: Command): void {
  operating(program, "nodes", "show the node cache, and termination notices that are still owed")
    .option("--cluster <name>", "only this cluster")
    .option("--all", "also Nodes that were deleted within the last hour")
    .option(...JSON_OPTION)
    .action(withTarget<Options>(async (target, options) => report(options, await read(target, options), render)));
}

async function read({ config, table }: Target, { cluster, all }: Options): Promise<Row[]> {
  const clusters = (cluster ? [clusterNamed(config, cluster)] : config.clusters).filter(({ nodeCache }) => nodeCache);
  if (clusters.length === 0) {
    throw new UsageError(
      `${cluster ? `cluster ${cluster} has no` : "no cluster has a"} node cache; add the key nodeCache`,
    );
  }
  const rows = await Promise.all(
    clusters.map(async ({ name }) => {
      const entries = await table.query<Entry>(entriesOf(name), "", (error) => warn(error.message));
      const shown = entries.filter(({ gone, notices }) => all || gone === undefined || notices.length > 0);
      return shown.map((entry) => rowOf(name, entry));
    }),
  );
  return rows.flat();
}

function rowOf(cluster: string, entry: Entry) {
  const time = (ms: number | undefined) => (ms === undefined ? null : timestamp(ms));
  return {
    cluster,
    node: entry.name,
    uid: entry.uid,
    instanceId: entry.instanceId ?? null,
    ip: entry.ip ?? null,
    dynakube: entry.dynakube ?? null,
    seen: time(entry.seen),
    marked: time(entry.marked),
    reason: entry.reason ?? null,
    deleted: time(entry.gone),
    undelivered: [...new Set(entry.notices.flatMap(({ owedTo }) => owedTo))],
  };
}

function render(rows: Row[]): string {
  if (rows.length === 0) return "The cache holds no Nodes.";
  const cells = (row: Row) => [
    row.cluster,
    row.deleted ? `${row.node} (deleted)` : row.node,
    ...[row.instanceId, row.ip, row.dynakube, row.seen, row.marked, row.reason].map((cell) => cell ?? undefined),
    row.undelivered.join(",") || undefined,
  ];
  const header = ["CLUSTER", "NODE", "INSTANCE", "IP", "DYNAKUBE", "SEEN", "MARKED", "REASON", "UNDELIVERED"];
  return table(header, rows.map(cells));
}
