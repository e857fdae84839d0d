// Karmada's kind, the marks by which its objects are known, and this controller's settings.
import { type Condition, type Config, fields, type KubeObject, resource } from "../../shared/sdk.ts";
import type { ServiceRef } from "../service-sharing/public.ts";
import {
  commonSettings,
  isSealed,
  KARMADA_DISPATCHER,
  MANAGED_BY,
  type Marks,
  ORIGIN,
  SERVICE_NAME,
  type Settings,
  type SliceMarks,
} from "../service-sharing/public.ts";

export { SERVICES, SLICES } from "../service-sharing/public.ts";

export const settings = fields.section({
  hub: fields.about(fields.label(48), "The cluster that holds the objects. It need not be a member"),
  ...commonSettings,
});
export const settingsOf = (config: Config) => config.multiClusterService as Settings & { hub: string };

export interface Spec {
  types: string[];
  ports?: { name?: string; port: number }[];
  providerClusters?: { name: string }[];
  consumerClusters?: { name: string }[];
  serviceProvisionClusters?: string[];
  serviceConsumptionClusters?: string[];
  range?: { clusterNames?: string[] };
}

export interface Fields {
  spec: Spec;
  status?: { conditions?: Condition[] };
}

export type MultiClusterService = KubeObject<Fields>;

export const MULTI_CLUSTER_SERVICES = resource<Fields>(
  "networking.karmada.io/v1alpha1",
  "MultiClusterService",
  "multiclusterservices",
);

export const isCrossCluster = ({ spec }: MultiClusterService) => spec.types.includes("CrossCluster");

export const PARTITION = "mcs";
export const FINALIZER = "karmada.io/multiclusterservice-controller";

/** The names under which Events and metrics show the jobs. */
export const JOBS = {
  service: "multiclusterservice-controller",
  collect: "endpointslice-collect-controller",
  slices: "endpointslice-dispatch-controller",
};

export const LABELS = {
  /** Not proof of a copy: Kubernetes passes a Service's labels on to the slices that it makes for it. */
  managed: "karmada.io/managed",
  claimedBy: "resourcetemplate.karmada.io/claimed-by",
  permanentId: "multiclusterservice.karmada.io/permanent-id",
} as const;

export const ANNOTATIONS = {
  name: "multiclusterservice.karmada.io/name",
  namespace: "multiclusterservice.karmada.io/namespace",
  /** On a member's own Service, with the value `CONSENT`: it may be overwritten. */
  adopt: "outboard.dev/adopt",
  hubUid: "resourcetemplate.karmada.io/uid",
  conflictResolution: "work.karmada.io/conflict-resolution",
  provider: "endpointslice.karmada.io/provision-cluster",
} as const;

export const CONSENT = "multiClusterService";

/** The annotations that list the keys which a copy was given. */
export const KEY_LISTS = {
  labels: "resourcetemplate.karmada.io/managed-labels",
  annotations: "resourcetemplate.karmada.io/managed-annotations",
};

type Keys = Record<keyof Marks, readonly string[]>;

/** What ties a Service, on the hub or in a member, to its MultiClusterService. */
export const CLAIM_KEYS: Keys = {
  labels: [LABELS.claimedBy, LABELS.permanentId],
  annotations: [ANNOTATIONS.name, ANNOTATIONS.namespace],
};

/** Every mark on a Service copy. */
export const COPY_KEYS: Keys = {
  labels: [...CLAIM_KEYS.labels, LABELS.managed],
  annotations: [...CLAIM_KEYS.annotations, ANNOTATIONS.hubUid, ...Object.values(KEY_LISTS), ORIGIN],
};

export function claim({ namespace, name }: ServiceRef, permanentId: string) {
  return {
    labels: { [LABELS.claimedBy]: MULTI_CLUSTER_SERVICES.kind, [LABELS.permanentId]: permanentId },
    annotations: { [ANNOTATIONS.name]: name, [ANNOTATIONS.namespace]: namespace },
  };
}

export const isClaimed = ({ labels }: Marks) => labels?.[LABELS.claimedBy] === MULTI_CLUSTER_SERVICES.kind;

/** The `metadata` of a merge patch that removes those marks. */
export function removing({ labels, annotations }: Keys) {
  const nulls = (keys: readonly string[]) => Object.fromEntries(keys.map((key) => [key, null]));
  return { labels: nulls(labels), annotations: nulls(annotations) };
}

export const SLICE_MARKS: SliceMarks = {
  prefix: "",
  of: (service, provider) => ({
    labels: { [SERVICE_NAME]: service, [MANAGED_BY]: KARMADA_DISPATCHER, [LABELS.managed]: "true" },
    annotations: { [ANNOTATIONS.provider]: provider },
  }),
  // Karmada's own copies count, so that they are taken over in place.
  isCopy: (metadata) =>
    metadata.labels?.[LABELS.managed] === "true" &&
    (metadata.labels[MANAGED_BY] === KARMADA_DISPATCHER || isSealed(metadata)),
  serviceOf: ({ labels }) => labels?.[SERVICE_NAME],
  providerOf: ({ annotations }) => annotations?.[ANNOTATIONS.provider],
};
