import { clusterNamed } from "../../shared/config/lookup.ts";
import { UsageError } from "../../shared/errors.ts";
import type { Options } from "../../shared/sdk/cli.ts";
import { type CliContext, defineCli, NODES, timestamp } from "../../shared/sdk.ts";
import { table, warn } from "../../shared/terminal.ts";
import { type Entry, entriesOf, entryKey } from "./entry.ts";

type Row = ReturnType<typeof rowOf>;

export default defineCli({
  commands: [
    {
      name: "nodes",
      description: "show the node cache, and termination notices that are still owed",
      options: [
        ["--cluster <name>", "only this cluster"],
        ["--all", "also Nodes that were deleted within the last hour"],
      ],
      async run(context, options) {
        const rows = await read(context, options);
        return { data: rows, text: render(rows) };
      },
    },
  ],

  instances: async ({ table }, cluster) =>
    (await table.query<Entry>(entriesOf(cluster))).flatMap(({ instanceId }) => instanceId ?? []),

  async explain({ table }, { cluster, resource, object }) {
    if (resource.kind !== NODES.kind) return undefined;
    const entry = await table.get<Entry>(entryKey(cluster.name, object.metadata));
    if (!entry) return { facts: ["it is not in the cache yet"] };
    const { marked, reason, undelivered } = rowOf(cluster.name, entry);
    const cause = `its notice has not reached ${undelivered.join(", ")}`;
    return {
      facts: [
        marked
          ? `its termination was announced at ${marked}, for the reason ${reason}`
          : "no termination has been announced",
      ],
      obstacles:
        undelivered.length > 0 ? [{ cause, fix: "see outboard logs --controller nodeCache for the error" }] : [],
    };
  },
});

async function read({ config, table }: CliContext, { cluster, all }: Options): Promise<Row[]> {
  const clusters = (cluster ? [clusterNamed(config, String(cluster))] : config.clusters).filter(
    ({ nodeCache }) => nodeCache,
  );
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
