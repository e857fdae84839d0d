import pMap from "p-map";
import { listNodes } from "../../shared/kube/nodes.ts";
import { stepForEach } from "../../shared/sdk/cli.ts";
import { defineCli, NODES, remove } from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import { MARKS, mark } from "./marks.ts";
import { isMarked } from "./scope.ts";
import type { Settings } from "./settings.ts";
import { ENTRY, partitionOf } from "./store.ts";

export default defineCli({
  async doctorCluster(_, cluster, kube) {
    const settings = cluster.drain as Settings | undefined;
    const marked = settings && !settings.dryRun ? [] : (await listNodes(kube)).filter(isMarked);
    if (marked.length === 0) return [];
    const names = some(marked.map(({ metadata }) => metadata.name));
    return [
      {
        check: "drain",
        cluster: cluster.name,
        problem: `drain is off or in a dry run, so nothing will undo its marks on ${names}`,
        fix: `switch it on, or undo what the Nodes' annotation ${MARKS} lists and remove that`,
      },
    ];
  },

  async disconnect(_, __, kube) {
    if (!(await listNodes(kube)).some(isMarked)) return [];
    const what = "undo our cordon and load balancer label on N";
    return [await stepForEach(kube, what, NODES, isMarked, (node) => mark(kube, node, () => "none"))];
  },

  instances: async ({ table }, cluster) =>
    (await table.query<object>(partitionOf(cluster), ENTRY)).map(({ sk }) => sk.slice(ENTRY.length)),

  async release({ table }, cluster) {
    const items = () => table.query<object>(partitionOf(cluster));
    const run = async () => pMap(await items(), (item) => table.write(remove(item)), { concurrency: 8 });
    return (await items()).length > 0 ? [{ what: "forget its drains", run }] : [];
  },
});
