import { defineCli, type KubeObject, liftFinalizer, type Resource, say, stepForEach } from "../../shared/sdk.ts";
import * as marks from "./marks.ts";
import { MULTI_CLUSTER_SERVICES, SERVICES, SLICES } from "./resources.ts";
import { settingsIn } from "./settings.ts";

export default defineCli({
  async disconnect({ config }, { name: cluster }, kube) {
    const isHub = settingsIn(config)?.hub === cluster;
    const drop =
      (resource: Resource) =>
      ({ metadata }: KubeObject) =>
        kube.delete(resource, { ...metadata, resourceVersion: undefined });
    const originOf = ({ metadata }: KubeObject) => {
      const origin = marks.originOf(metadata, cluster);
      // A hub's Services are its own, even those that began as copies.
      return isHub && origin ? "adopted" : origin;
    };
    const unmark = (service: KubeObject) => {
      const keys = originOf(service) ? marks.COPY_KEYS : marks.CLAIM_KEYS;
      return kube.patch(SERVICES, service.metadata, {
        metadata: { uid: service.metadata.uid, ...marks.removing(keys) },
      });
    };
    if (isHub) say("It is the hub: the members keep their copies until they are disconnected too.");
    return [
      await stepForEach(
        kube,
        "delete N that we copied",
        SLICES,
        ({ metadata }) => marks.isOurSlice(metadata),
        drop(SLICES),
      ),
      await stepForEach(
        kube,
        "delete N that we created",
        SERVICES,
        (service) => originOf(service) === "created",
        drop(SERVICES),
      ),
      await stepForEach(
        kube,
        "remove our labels from N",
        SERVICES,
        (service) => originOf(service) !== "created" && marks.isClaimed(service.metadata),
        unmark,
      ),
      await liftFinalizer(kube, MULTI_CLUSTER_SERVICES, marks.FINALIZER),
    ];
  },
});
