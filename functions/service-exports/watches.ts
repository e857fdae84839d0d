// Which changes are worth a pass.
import { digest, FLEET, NAMESPACES, type Seen, watch } from "../../shared/sdk.ts";
import { type Api, PREFER, SERVICES, type ServiceRef, serviceKey, sliceWatch } from "../service-sharing/public.ts";
import type { Export } from "./merge.ts";
import { derivedFrom, isImported, nameBehind, SERVICE_EXPORTS, SERVICE_IMPORTS } from "./resources.ts";

export function watchesFor(api: Api<Export[]>, members: readonly string[]) {
  const keyOf = ({ namespace = "", name }: { namespace: string | undefined; name: string }) =>
    serviceKey(api.root, { namespace, name });

  const exports = watch({
    resource: SERVICE_EXPORTS,
    view: ({ spec, metadata }) => digest([spec, metadata.deletionTimestamp, metadata.annotations?.[PREFER]]),
    keys: (change) => [keyOf(change)],
  });

  const isExported = (seen: Seen, { namespace, name }: ServiceRef) => seen(exports, namespace).has(name);

  const imports = watch({
    resource: SERVICE_IMPORTS,
    view({ spec, metadata }, cluster) {
      const { ips, ipFamilies, ...properties } = spec ?? {};
      const state = digest([properties, metadata.labels, metadata.annotations, metadata.deletionTimestamp]);
      return { isOurs: isImported({ metadata }, cluster), state, addresses: ips && digest([ips, ipFamilies]) };
    },
    keys(change) {
      const { before, after } = change;
      // A pass creates an import, and then gives it its addresses.
      const isOwnWrite =
        after?.isOurs && (!before || (!before.addresses && after.addresses && before.state === after.state));
      return isOwnWrite ? [] : [keyOf(change)];
    },
  });

  const services = watch({
    resource: SERVICES,
    view(service, cluster) {
      const { spec, metadata } = service;
      const derives = derivedFrom(service, cluster);
      return { derives, state: digest([spec, metadata.deletionTimestamp, derives && metadata.ownerReferences]) };
    },
    keys({ namespace = "", name, before, after }, seen) {
      // A Service of a member's own that has gone may have had the name that an import needs.
      const importName = before && (before.derives ?? (after ? undefined : nameBehind(name)));
      const names = [...(isExported(seen, { namespace, name }) ? [name] : []), ...(importName ? [importName] : [])];
      return names.map((name) => keyOf({ namespace, name }));
    },
  });

  const namespaces = watch({
    resource: NAMESPACES,
    view: ({ metadata }) => metadata.deletionTimestamp !== undefined,
    keys: ({ name: namespace }, seen) => [
      // This key finds the Services that have a record. One whose first pass is under way has none yet.
      { cluster: FLEET, kind: NAMESPACES.kind, name: namespace },
      ...members.flatMap((member) =>
        [...seen(exports, namespace, member, { ifAtHand: true }).keys()].map((name) => keyOf({ namespace, name })),
      ),
    ],
  });

  return [exports, imports, services, namespaces, sliceWatch(api, isExported)];
}
