// The hub's word on one Service, which is stored so that members can go on while the hub is down. All of this is pure.
import {
  idOf,
  namespaceRefusal,
  PREFER,
  type Service,
  type ServiceRef,
  type Settings,
  union,
} from "../service-sharing/public.ts";
import { LABELS, type MultiClusterService, type Spec } from "./resources.ts";
import { type Template, templateOf } from "./service-copy.ts";

export interface Plan {
  /** Absent once the MultiClusterService is gone. */
  share?:
    | {
        /** Absent for every member. */
        providers?: string[] | undefined;
        consumers?: string[] | undefined;
        preferLocal?: boolean;
        template?: Template | undefined;
      }
    | undefined;
  /** Absent when the hub has no such Service. */
  hubUid?: string | undefined;
  /** Where the Service belongs. Once the MultiClusterService is gone, where its copies may stay. */
  holders?: string[] | undefined;
}

type Live = MultiClusterService & { metadata: { deletionTimestamp?: undefined } };

export function isLive(mcs: MultiClusterService | undefined): mcs is Live {
  return mcs !== undefined && !mcs.metadata.deletionTimestamp;
}

/** The UID is as random as any UUID, and as a label it survives a restore. */
export function permanentIdOf({ metadata }: MultiClusterService): string {
  return metadata.labels?.[LABELS.permanentId] || metadata.uid;
}

/** The clusters that the spec names for each role, and the deprecated field that they came from, if they did. */
export function listsIn(spec: Spec) {
  const from = (current: Spec["providerClusters"], older: "serviceProvisionClusters" | "serviceConsumptionClusters") =>
    [
      { names: current?.map(({ name }) => name) },
      { names: spec[older], deprecated: older },
      { names: spec.range?.clusterNames, deprecated: "range.clusterNames" },
    ].find(({ names }) => names?.length);
  return {
    providers: from(spec.providerClusters, "serviceProvisionClusters"),
    consumers: from(spec.consumerClusters, "serviceConsumptionClusters"),
  };
}

export function planFrom(mcs: MultiClusterService | undefined, service: Service | undefined, before?: Plan): Plan {
  const hubUid = service?.metadata.uid;
  if (!isLive(mcs)) return { hubUid, holders: before?.holders };
  const { providers, consumers } = listsIn(mcs.spec);
  const share = {
    providers: providers?.names,
    consumers: consumers?.names,
    preferLocal: mcs.metadata.annotations?.[PREFER] === "local",
    template: service && templateOf(service, permanentIdOf(mcs)),
  };
  return { share, hubUid };
}

/** Why the Service may not be shared, if so. */
export function refusalOf(ref: ServiceRef, settings: Settings): string | undefined {
  // Copying this one would point every member's pods at other clusters' API servers.
  if (idOf(ref) === "default/kubernetes") return "the API server's own Service cannot be shared";
  return namespaceRefusal(ref.namespace, settings);
}

export interface Roles {
  providers: string[];
  consumers: string[];
  /** Both together. */
  active: string[];
  holders: string[];
}

export function rolesIn({ share, holders }: Plan, members: readonly string[], isRefused: boolean): Roles {
  const among = (names: readonly string[] = members) => union(members.filter((name) => names.includes(name)));
  const [providers, consumers] = share && !isRefused ? [among(share.providers), among(share.consumers)] : [[], []];
  const active = union(providers, consumers);
  return { providers, consumers, active, holders: share ? active : among(holders) };
}
