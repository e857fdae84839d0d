// How a pass reaches a real cluster.

import { getOrCreate } from "../../shared/collections.ts";
import { isNotServed } from "../../shared/kube/errors.ts";
import { schemaOf } from "../../shared/kube/schema.ts";
import { type Context, count, type KubeClient } from "../../shared/sdk.ts";
import { type Api, idOf, type ServiceRef, SLICES, type Slice } from "./api.ts";
import { type Access, Refused } from "./member.ts";
import { allOccupants, occupantsFor } from "./occupants.ts";
import { SERVICE_NAME } from "./slices.ts";

export const NO_SLICE_API = "it does not serve discovery.k8s.io/v1 EndpointSlice";
const DNS_LABEL = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;

export function accessTo<Facts>({ metrics, jobs }: Api<Facts>, context: Context, ref: ServiceRef): Access {
  const { kube, record, dryRun, log } = context;
  return {
    kube,
    record,
    dryRun,
    slices: context.once(sharedLists, () => sharedLists(kube)),
    schemaOf: (resource) => schemaOf(context, resource),
    occupants: (addresses) => (addresses === "all" ? allOccupants(context) : occupantsFor(context, addresses)),
    wrote(job, action, object) {
      if (dryRun) return;
      count(metrics.writes, 1, { Job: jobs[job] });
      log[job === "slices" ? "debug" : "info"]("wrote", { action, target: object, object: idOf(ref) });
    },
  };
}

interface Lane {
  running: Promise<unknown>;
  next?: { names: Set<string>; slices: Promise<Slice[]> } | undefined;
}

/**
 * A label selector makes the API server go through every slice of the namespace, so Services share their lists. A
 * caller joins only a list that has not begun, so its answer is as fresh as one of its own.
 */
function sharedLists(kube: Pick<KubeClient, "list">): Access["slices"] {
  const lanes = new Map<string, Lane>();
  return async ({ namespace, name }) => {
    // No Service has any other name, and it would not be safe in a selector.
    if (!DNS_LABEL.test(name)) return [];
    const lane = getOrCreate(lanes, namespace, (): Lane => ({ running: Promise.resolve() }));
    if (!lane.next) {
      const names = new Set<string>();
      const slices = lane.running.then(async () => {
        lane.next = undefined;
        try {
          return await kube.list(SLICES, { namespace, labelSelector: `${SERVICE_NAME} in (${[...names]})` });
        } catch (error) {
          throw isNotServed(error) ? new Refused(NO_SLICE_API, { cause: error }) : error;
        }
      });
      lane.next = { names, slices };
      lane.running = slices.catch(() => {});
    }
    lane.next.names.add(name);
    return (await lane.next.slices).filter(({ metadata }) => metadata.labels?.[SERVICE_NAME] === name);
  };
}
