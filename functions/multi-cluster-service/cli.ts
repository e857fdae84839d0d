import { liftFinalizer, stepForEach } from "../../shared/sdk/cli.ts";
import { type CliContext, defineCli, type KubeObject } from "../../shared/sdk.ts";
import { deleteCopies, deleteEach, originOf, removalStep, SERVICES } from "../service-sharing/public.ts";
import * as karmada from "./resources.ts";

const isHub = ({ config }: CliContext, cluster: string) =>
  Boolean(config.multiClusterService) && karmada.settingsOf(config).hub === cluster;

function removal(context: CliContext, cluster: string) {
  const what = isHub(context, cluster)
    ? "end every MultiClusterService, since it is the hub: the members lose their copies of Services and slices"
    : "withdraw its endpoints from every MultiClusterService";
  return context.config.multiClusterService ? [removalStep(context, karmada.PARTITION, cluster, what)] : [];
}

export default defineCli({
  async disconnect(context, { name: cluster }, kube) {
    const origin = ({ metadata }: KubeObject) => originOf(metadata, cluster);
    // Once the controller's key is gone, only our finalizers show which cluster was the hub.
    const lifting = await liftFinalizer(kube, karmada.MULTI_CLUSTER_SERVICES, karmada.FINALIZER);
    const wasHub = context.config.multiClusterService ? isHub(context, cluster) : !lifting.isEmpty;
    // A hub's Services are its own, even those that began as copies.
    const isCreated = (service: KubeObject) => origin(service) === "created" && !wasHub;
    const unmark = (service: KubeObject) => {
      const marks = karmada.removing(origin(service) ? karmada.COPY_KEYS : karmada.CLAIM_KEYS);
      return kube.patch(SERVICES, service.metadata, { metadata: { uid: service.metadata.uid, ...marks } });
    };
    const isMarked = (service: KubeObject) => origin(service) || karmada.isClaimed(service.metadata);
    return [
      ...removal(context, cluster),
      await deleteCopies(kube, karmada.SLICE_MARKS, "delete N that we copied"),
      await deleteEach(kube, "delete N that we created", SERVICES, isCreated),
      await stepForEach(
        kube,
        "remove our labels from N",
        SERVICES,
        (each) => isMarked(each) && !isCreated(each),
        unmark,
      ),
      lifting,
    ];
  },
  release: async (context, cluster) =>
    context.config.clusters.some(({ name }) => name === cluster) ? removal(context, cluster) : [],
});
