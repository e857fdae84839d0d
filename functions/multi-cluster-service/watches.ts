import { digest, type Seen, watch } from "../../shared/sdk.ts";
import { keyFor } from "./keys.ts";
import { FINALIZER, isClaimed, isSliceCopy, isSourceSlice, LABELS, originOf } from "./marks.ts";
import { isCrossCluster, MULTI_CLUSTER_SERVICES, SERVICES, type ServiceRef, SLICES } from "./resources.ts";
import { contentOf, isIntact } from "./slice-content.ts";

export function watchesFor(hub: string) {
  const multiClusterServices = watch({
    resource: MULTI_CLUSTER_SERVICES,
    view(object) {
      if (!isCrossCluster(object)) return undefined;
      const { generation, deletionTimestamp, finalizers, labels } = object.metadata;
      return [generation, deletionTimestamp, finalizers?.includes(FINALIZER), labels?.[LABELS.permanentId]];
    },
    keys: ({ namespace = "", name }) => [keyFor("plan", { namespace, name }, hub)],
  });

  const isNamed = (seen: Seen, { namespace, name }: ServiceRef) => seen(multiClusterServices, namespace, hub).has(name);

  const services = watch({
    resource: SERVICES,
    view: ({ metadata, spec }, cluster) => ({
      claimed: isClaimed(metadata),
      copy: originOf(metadata, cluster) !== undefined,
      state: digest([spec, metadata.labels, metadata.annotations, metadata.deletionTimestamp]),
    }),
    keys({ cluster, namespace = "", name, before, after }, seen) {
      const ref = { namespace, name };
      // Copies outlive their MultiClusterService, and nothing on the hub's Service shows that it still has some.
      if (cluster === hub && !after) return [keyFor("plan", ref, hub)];
      const marked = [before, after].some((view) => view?.claimed || view?.copy);
      return marked || isNamed(seen, ref) ? [keyFor(cluster === hub ? "plan" : "member", ref, cluster)] : [];
    },
  });

  const slices = watch({
    resource: SLICES,
    labelSelector: LABELS.serviceName,
    view(slice) {
      const { metadata } = slice;
      const service = metadata.labels?.[LABELS.serviceName];
      const copy = isSliceCopy(metadata);
      if (!service || !(copy || isSourceSlice(metadata))) return undefined;
      // Our updates take a copy from one intact state to another, and so publish nothing.
      const state = copy && isIntact(slice) ? "intact" : digest(contentOf(slice));
      return { service, copy, claimed: isClaimed(metadata), state };
    },
    keys: ({ cluster, namespace = "", before, after }, seen) =>
      [before, after].flatMap((view) => {
        if (!view) return [];
        const ref = { namespace, name: view.service };
        if (view.copy) return [keyFor("dispatch", ref, cluster)];
        // The marks in the member come first, so that endpoints keep flowing while the hub cannot be watched.
        const shared = view.claimed || seen(services, namespace).get(ref.name)?.claimed || isNamed(seen, ref);
        return shared ? [keyFor("collect", ref, cluster)] : [];
      }),
  });

  return { multiClusterServices, services, slices };
}
