import pMap from "p-map";
import { isUnmanaged, UNMANAGED } from "../../shared/kube/nodes.ts";
import { defineCli, NODES, type Node, remove, timestamp } from "../../shared/sdk.ts";
import { hasShutdownTaint, isManaged, isUninitialised } from "./node-state.ts";
import { type Absence, keysOfNode, partitionOf, type Sighting } from "./records.ts";

export default defineCli({
  async explain({ table }, { cluster, resource, object }) {
    if (resource.kind !== NODES.kind) return undefined;
    const node = object as Node;
    if (!isManaged(node)) {
      const why = isUnmanaged(node) ? `it is annotated ${UNMANAGED}` : "it is terminating, or is not on EC2";
      return { facts: [`it is left alone, because ${why}`] };
    }
    const keys = keysOfNode(cluster.name, node.metadata.uid);
    const [sighting, absence] = await Promise.all([table.get<Sighting>(keys.seen), table.get<Absence>(keys.absent)]);
    return {
      facts: [
        isUninitialised(node) ? "it waits for initialisation, and takes no pods until then" : "it is initialised",
        sighting ? `EC2 has shown its instance ${sighting.instanceId}` : "EC2 has not shown its instance yet",
        ...(hasShutdownTaint(node) ? ["it has the shutdown taint, because its instance was stopped"] : []),
        ...(absence
          ? [`EC2 has not known its instance since ${timestamp(absence.since)}, which began deleteGracePeriod`]
          : []),
      ],
    };
  },

  instances: async ({ table }, cluster) =>
    (await table.query<Partial<Sighting>>(partitionOf(cluster))).flatMap(({ instanceId }) => instanceId ?? []),

  async release({ table }, cluster) {
    const items = () => table.query<object>(partitionOf(cluster));
    const run = async () => pMap(await items(), (item) => table.write(remove(item)), { concurrency: 8 });
    return (await items()).length > 0 ? [{ what: "forget its Nodes' instances", run }] : [];
  },
});
