// What the two controllers declare alike.

import { digest, type FleetContext, type Key, type Panel, type Seen, type Watch, watch } from "../../shared/sdk.ts";
import { type Api, type ServiceRef, SLICES, serviceKey } from "./api.ts";
import { reconcileKey } from "./reconcile.ts";
import { checkClusters, serves } from "./settings.ts";
import { contentOf, fingerprint, intactSeal, isSource, SERVICE_NAME, sourceName } from "./slices.ts";
import { sweep } from "./sweep.ts";

export function declarationOf<Facts>(api: Api<Facts>) {
  const { metrics } = api;
  const panels: Panel[] = [
    {
      title: `${api.root.kind}s`,
      series: [
        [metrics.objects, "Maximum"],
        [metrics.failing, "Maximum"],
        [metrics.cleanupsPending, "Maximum"],
      ],
    },
    {
      title: `${api.root.kind}: member health`,
      overview: true,
      series: [
        [metrics.membersReady, "Minimum"],
        [metrics.memberNotReady, "Maximum"],
        [metrics.membersExpired, "Maximum"],
      ],
    },
    { title: "Writes by job", series: [[metrics.writes, "Sum"]] },
    { title: "Failures by job", series: [[metrics.failures, "Sum"]] },
  ];
  return {
    name: api.name,
    scope: "fleet" as const,
    serves,
    validate: checkClusters(api.name),
    reconcileFleetKey: (key: Key, fleet: FleetContext) => reconcileKey(api, key, fleet),
    sweepFleet: (fleet: FleetContext, cursor: string | undefined) => sweep(api, fleet, cursor),
    table: { write: [`${api.partition}#*`], inDryRun: true },
    panels,
    // More would only queue in the API servers, where a busy member could not be told from a slow one.
    keysAtOnce: 8,
  };
}

interface SliceView {
  service: string;
  fingerprint: string;
  /** A source has a digest of its content, and so has a copy that somebody else has edited. */
  state: string;
  copyOf?: string;
}

export function sliceWatch<Facts>(api: Api<Facts>, isShared: (seen: Seen, service: ServiceRef) => unknown): Watch {
  const marks = api.slices;
  const slices: Watch<unknown, SliceView> = watch({
    resource: SLICES,
    labelSelector: SERVICE_NAME,
    view(slice): SliceView | undefined {
      const { metadata } = slice;
      const isCopy = marks.isCopy(metadata);
      const service = isCopy ? marks.serviceOf(metadata) : isSource(metadata) && metadata.labels?.[SERVICE_NAME];
      if (!service) return undefined;
      const content = contentOf(slice);
      const state = isCopy && intactSeal(marks, slice) ? "intact" : digest([content, isCopy && metadata.labels]);
      const copyOf = marks.providerOf(metadata) ?? "";
      return { service, state, fingerprint: fingerprint(content), ...(isCopy && { copyOf }) };
    },
    keys({ namespace = "", name, before, after }, seen) {
      // Our own write needs no second look, unless it has landed so late that its source is different by now.
      if (after?.state === "intact" && after.copyOf && (before ?? after).service === after.service) {
        const sources = seen(slices, namespace, after.copyOf, { ifAtHand: true });
        const source = sources.get(sourceName(marks, after.copyOf, name));
        if (source?.fingerprint === after.fingerprint && source.service === after.service) return [];
      }
      return [before, after].flatMap((view) => {
        const ref = view && { namespace, name: view.service };
        return ref && (view.copyOf !== undefined || isShared(seen, ref)) ? [serviceKey(api.root, ref)] : [];
      });
    },
  });
  return slices;
}
