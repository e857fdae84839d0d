// A label selector makes the API server go through every slice of the namespace, so Services share their lists.
import { getOrCreate, type KubeClient } from "../../shared/sdk.ts";
import { LABELS } from "./marks.ts";
import { type ServiceRef, SLICES, type Slice } from "./resources.ts";

export type ListSlices = (service: ServiceRef) => Promise<Slice[]>;

interface Lane {
  running: Promise<unknown>;
  next?: { names: Set<string>; slices: Promise<Slice[]> } | undefined;
}

/** A caller joins only a list that has not begun, so its answer is as fresh as one of its own. */
export function sharedLists(kube: KubeClient): ListSlices {
  const lanes = new Map<string, Lane>();
  return async ({ namespace, name }) => {
    const lane = getOrCreate(lanes, namespace, (): Lane => ({ running: Promise.resolve() }));
    if (!lane.next) {
      const names = new Set<string>();
      const slices = lane.running.then(() => {
        lane.next = undefined;
        // Each name is a DNS label, which `reconcile` has checked, so it is safe in a selector.
        return kube.list(SLICES, { namespace, labelSelector: `${LABELS.serviceName} in (${[...names]})` });
      });
      lane.next = { names, slices };
      lane.running = slices.catch(() => {});
    }
    lane.next.names.add(name);
    return (await lane.next.slices).filter(({ metadata }) => metadata.labels?.[LABELS.serviceName] === name);
  };
}
