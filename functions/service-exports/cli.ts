import { stepForEach } from "../../shared/sdk/cli.ts";
import { type CliContext, defineCli, type KubeObject } from "../../shared/sdk.ts";
import { deleteCopies, deleteEach, membersOf, removalStep, SERVICES } from "../service-sharing/public.ts";
import { checkCoreDns } from "./coredns.ts";
import {
  derivedFrom,
  isImported,
  NAME,
  PARTITION,
  SERVICE_EXPORTS,
  SERVICE_IMPORTS,
  type ServiceExport,
  SLICE_MARKS,
} from "./resources.ts";

const isMember = ({ config }: CliContext, cluster: string) =>
  Boolean(config.serviceExports) && membersOf(config, NAME).includes(cluster);

const removal = (context: CliContext, cluster: string) =>
  context.config.serviceExports && context.config.clusters.some(({ name }) => name === cluster)
    ? [removalStep(context, PARTITION, cluster, "withdraw its exports from the other members")]
    : [];

export default defineCli({
  doctorCluster: async (context, { name }, kube) => (isMember(context, name) ? checkCoreDns(kube) : []),

  async disconnect(context, { name: cluster }, kube) {
    const imports = await deleteEach(kube, "delete N that we made", SERVICE_IMPORTS, (each) =>
      isImported(each, cluster),
    );
    // Elsewhere another implementation may have written them. Our imports show that a cluster was once a member.
    const hasOurStatus = ({ status }: ServiceExport) =>
      (isMember(context, cluster) || !imports.isEmpty) && status?.conditions;
    const clearStatus = ({ metadata }: KubeObject) =>
      kube.patch(SERVICE_EXPORTS, metadata, { status: { conditions: null } }, { subresource: "status" });
    return [
      ...removal(context, cluster),
      await deleteCopies(kube, SLICE_MARKS, "delete N that we imported"),
      await deleteEach(kube, "delete N that we derived", SERVICES, (each) => derivedFrom(each, cluster) !== undefined),
      await stepForEach(kube, "remove our conditions from N", SERVICE_EXPORTS, hasOurStatus, clearStatus),
      imports,
    ];
  },
  release: async (context, cluster) => removal(context, cluster),
});
