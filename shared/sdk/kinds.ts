// The kinds in a controller's `for` and `owns`, and what can be said about each.
import type { KubeObject, Resource } from "../kube/resources.ts";

/** The kind that a controller reconciles, such as `{ ...SERVICES, labelSelector: "example.com/expose" }`. */
export interface Primary<Fields = unknown> extends Resource<Fields> {
  /** These narrow the watch, the sweep and the finalizer. A namespace also narrows the controller's rights. */
  readonly namespace?: string;
  readonly labelSelector?: string;
  readonly fieldSelector?: string;
  /**
   * What becomes of an object that is edited so that it no longer matches. With `release`, the default, it loses the
   * finalizer and keeps its children. With `finalize` it is cleaned up as if it had been deleted.
   */
  readonly unmatched?: "release" | "finalize";
  /** The part of an object whose changes matter, as JSON. The default is all but the controller's own status. */
  view?(object: KubeObject<Fields>): unknown;
}

/** A kind of child, such as `{ ...JOBS, replace: true }`. */
export interface Owned<Fields = unknown> extends Resource<Fields> {
  /** Where such children may be, or `*` for anywhere. The default is the namespace of `for`, if it has one. */
  readonly namespace?: string;
  /** Takes over an existing object of a child's name without the annotation `outboard.dev/adopt`. */
  readonly adopt?: boolean;
  /** Deletes and makes again a child whose change the API server refuses, as it does for a Job or a Pod. */
  readonly replace?: boolean;
  /**
   * What becomes of a child that is no longer wanted. The default is `Retain` for adopted objects and for kinds whose
   * deletion destroys data, and `Delete` for the rest.
   */
  readonly deletionPolicy?: "Delete" | "Retain";
}

const HOLD_DATA = /^(Namespace|PersistentVolume(Claim)?|CustomResourceDefinition)$/;
/** The scope of other kinds is known only to a cluster. */
const CLUSTER_SCOPED = /^(Namespace|Node|PersistentVolume|CustomResourceDefinition|ClusterRole(Binding)?|\w+Class)$/;

export const plainKind = ({ apiVersion, kind, plural, limit }: Resource): Resource => ({
  ...{ apiVersion, kind, plural },
  ...(limit !== undefined && { limit }),
});

export function isRetained({ kind, deletionPolicy }: Owned, isAdopted: boolean): boolean {
  return deletionPolicy ? deletionPolicy === "Retain" : isAdopted || HOLD_DATA.test(kind);
}

/** The one namespace that such children are confined to, if any. */
export function namespaceOf({ namespace, kind }: Owned, primary: Primary): string | undefined {
  if (namespace) return namespace === "*" ? undefined : namespace;
  return CLUSTER_SCOPED.test(kind) ? undefined : primary.namespace;
}
