// Which changes are worth a pass. Those that a pass makes itself when it first shares a Service are not.
import { digest, type Seen, watch } from "../../shared/sdk.ts";
import {
  type Api,
  originOf,
  PREFER,
  SERVICES,
  type ServiceRef,
  serviceKey,
  sliceWatch,
  without,
} from "../service-sharing/public.ts";
import type { Plan } from "./plan.ts";
import { CLAIM_KEYS, FINALIZER, isClaimed, isCrossCluster, LABELS, MULTI_CLUSTER_SERVICES } from "./resources.ts";

export function watchesFor(api: Api<Plan>, hub: string) {
  const multiClusterServices = watch({
    resource: MULTI_CLUSTER_SERVICES,
    view(object) {
      if (!isCrossCluster(object)) return undefined;
      const { generation, deletionTimestamp, finalizers, labels, annotations } = object.metadata;
      const id = finalizers?.includes(FINALIZER) ? labels?.[LABELS.permanentId] : undefined;
      return { state: digest([generation, deletionTimestamp, annotations?.[PREFER]]), id };
    },
    keys({ namespace, name, before, after }) {
      const wasEnrolled = before && !before.id && before.state === after?.state;
      return wasEnrolled ? [] : [serviceKey(api.root, { namespace, name })];
    },
  });

  const isNamed = (seen: Seen, { namespace, name }: ServiceRef) => seen(multiClusterServices, namespace, hub).has(name);

  const services = watch({
    resource: SERVICES,
    view({ metadata, spec }, cluster) {
      const { labels, annotations, deletionTimestamp } = metadata;
      const claim = [
        CLAIM_KEYS.labels.map((key) => labels?.[key]),
        CLAIM_KEYS.annotations.map((key) => annotations?.[key]),
      ];
      const rest = [without(labels, CLAIM_KEYS.labels), without(annotations, CLAIM_KEYS.annotations)];
      return {
        claim: isClaimed(metadata) ? digest(claim) : undefined,
        origin: originOf(metadata, cluster),
        state: digest([spec, rest, deletionTimestamp]),
      };
    },
    keys({ cluster, namespace = "", name, before, after }, seen) {
      const ref = { namespace, name };
      const isOwnWrite =
        cluster === hub
          ? before && !before.claim && before.state === after?.state
          : !before && after?.origin === "created";
      if (isOwnWrite && isNamed(seen, ref)) return [];
      // Copies outlive their MultiClusterService, and nothing on the hub's Service shows that it still has some.
      const matters = (cluster === hub && !after) || [before, after].some((view) => view?.claim || view?.origin);
      return matters || isNamed(seen, ref) ? [serviceKey(api.root, ref)] : [];
    },
  });

  // The member's own marks come first, so that endpoints keep flowing while the hub cannot be watched.
  const slices = sliceWatch(
    api,
    (seen, ref) => seen(services, ref.namespace).get(ref.name)?.claim || isNamed(seen, ref),
  );
  return { multiClusterServices, services, slices };
}
