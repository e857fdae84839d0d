// The labels, annotations and finalizer by which our objects are known. The CLI imports this, so it stays light.

export const FINALIZER = "karmada.io/multiclusterservice-controller";

export const LABELS = {
  /** Not proof of a copy: Kubernetes passes a Service's labels on to the slices that it makes for it. */
  managed: "karmada.io/managed",
  claimedBy: "resourcetemplate.karmada.io/claimed-by",
  permanentId: "multiclusterservice.karmada.io/permanent-id",
  serviceName: "kubernetes.io/service-name",
  managedBy: "endpointslice.kubernetes.io/managed-by",
  headless: "service.kubernetes.io/headless",
} as const;

export const ANNOTATIONS = {
  name: "multiclusterservice.karmada.io/name",
  namespace: "multiclusterservice.karmada.io/namespace",
  hubUid: "resourcetemplate.karmada.io/uid",
  managedLabels: "resourcetemplate.karmada.io/managed-labels",
  managedAnnotations: "resourcetemplate.karmada.io/managed-annotations",
  conflictResolution: "work.karmada.io/conflict-resolution",
  provider: "endpointslice.karmada.io/provision-cluster",
  /** On a Service copy: its `originMark`. */
  origin: "outboard.dev/origin",
  /** On a slice copy: a digest of what we wrote. */
  digest: "outboard.dev/digest",
} as const;

const CLAIMANT = "MultiClusterService";
export const DISPATCHER = "endpointslice-dispatch-controller.karmada.io";
const KARMADA_IMPORTER = "endpointslice-controller.karmada.io";

export type Strings = Record<string, string>;

export interface Marks {
  labels?: Strings | undefined;
  annotations?: Strings | undefined;
}

type Keys = Record<keyof Marks, readonly string[]>;

/** What ties a Service, on the hub or in a member, to its MultiClusterService. */
export const CLAIM_KEYS: Keys = {
  labels: [LABELS.claimedBy, LABELS.permanentId],
  annotations: [ANNOTATIONS.name, ANNOTATIONS.namespace],
};

/** Every mark on a Service copy. */
export const COPY_KEYS: Keys = {
  labels: [...CLAIM_KEYS.labels, LABELS.managed],
  annotations: [
    ...CLAIM_KEYS.annotations,
    ANNOTATIONS.hubUid,
    ANNOTATIONS.managedLabels,
    ANNOTATIONS.managedAnnotations,
    ANNOTATIONS.origin,
  ],
};

export function claim(namespace: string, name: string, permanentId: string) {
  return {
    labels: { [LABELS.claimedBy]: CLAIMANT, [LABELS.permanentId]: permanentId },
    annotations: { [ANNOTATIONS.name]: name, [ANNOTATIONS.namespace]: namespace },
  };
}

export function isClaimed({ labels }: Marks): boolean {
  return labels?.[LABELS.claimedBy] === CLAIMANT;
}

/** The `metadata` of a merge patch that removes those marks. */
export function removing({ labels, annotations }: Keys) {
  const nulls = (keys: readonly string[]) => Object.fromEntries(keys.map((key) => [key, null]));
  return { labels: nulls(labels), annotations: nulls(annotations) };
}

/** Only a Service that we `created` may be deleted. One that we `adopted` is left, without its `COPY_KEYS`. */
export type Origin = "created" | "adopted";

/** Where a Service is: its cluster's name in the configuration, its namespace and its name. */
export interface Place {
  cluster: string;
  namespace?: string | undefined;
  name: string;
}

/** The mark names its place, so that a user's clone of a copy, elsewhere or under another name, is not ours. */
export function originMark(origin: Origin, { cluster, namespace, name }: Place): string {
  return `${origin} ${cluster}/${namespace}/${name}`;
}

export function originOf(metadata: Marks & Omit<Place, "cluster">, cluster: string): Origin | undefined {
  const place = { cluster, namespace: metadata.namespace, name: metadata.name };
  const mark = metadata.annotations?.[ANNOTATIONS.origin];
  return (["created", "adopted"] as const).find((origin) => mark === originMark(origin, place));
}

/** Whether we may update and delete this slice. Karmada's own copies count, so that they are taken over in place. */
export function isSliceCopy(marks: Marks): boolean {
  const { labels } = marks;
  return labels?.[LABELS.managed] === "true" && (labels[LABELS.managedBy] === DISPATCHER || isOurSlice(marks));
}

export function isOurSlice({ annotations }: Marks): boolean {
  return annotations?.[ANNOTATIONS.digest] !== undefined;
}

/** Whether the slice holds its own cluster's endpoints. Collecting any other would echo endpoints for ever. */
export function isSourceSlice(marks: Marks): boolean {
  const manager = marks.labels?.[LABELS.managedBy];
  return manager !== DISPATCHER && manager !== KARMADA_IMPORTER && !isOurSlice(marks);
}
