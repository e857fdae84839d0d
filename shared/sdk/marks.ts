// The labels and annotations by which a controller knows its children and its objects. All of this is pure.
import { digest } from "../ids.ts";
import type { KubeObject, Ref } from "../kube/resources.ts";
import { kebab } from "../names.ts";

/** On every child, so that only children are watched. Its value is the controller's name. */
export const CONTROLLER_LABEL = "outboard.dev/controller";
/** On every child: `ownerIdOf` its owner, by which one owner's children are listed. */
export const OWNER_LABEL = "outboard.dev/owner-id";

/** On a child that a canary has created, until the stable version wants it too. The stable version does not prune it. */
export const CANARY_LABEL = "outboard.dev/canary";

export const MARKS = {
  /** The owner, as `namespace/name` or `name`. An owner reference does not say which of those it is. */
  owner: "outboard.dev/owner",
  /** `<deployment>/<the owner's cluster>/<the owner's kind>`. */
  origin: "outboard.dev/owner-origin",
  /** `sealOf` the child. A copy under another name or in another cluster has the wrong one, and so is not ours. */
  seal: "outboard.dev/seal",
  /** `children` on what that function made, which alone is pruned. */
  madeBy: "outboard.dev/made-by",
  adopted: "outboard.dev/adopted",
  /** A digest of what was last applied, which shows that a field has been dropped since. */
  applied: "outboard.dev/applied",
  /** On a new child whose owner has no need to hear of its creation. */
  quiet: "outboard.dev/quiet",
} as const;

/** Whoever owns an object lets a controller take it over with this annotation. Its value is the controller's name. */
export const ADOPT = "outboard.dev/adopt";

export const finalizerOf = ({ name }: { name: string }) => `outboard.dev/${kebab(name)}`;
export const managerOf = ({ name }: { name: string }) => `outboard-${kebab(name)}`;

/** Names an owner by all but its UID, which a restore from a backup changes. */
export interface OwnerName extends Ref {
  deployment: string;
  controller: string;
  cluster: string;
  kind: string;
}

export function ownerIdOf({ deployment, controller, cluster, kind, namespace = "", name }: OwnerName): string {
  return digest([deployment, controller, cluster, kind, namespace, name], 20);
}

export function sealOf(ownerId: string, cluster: string, kind: string, { namespace = "", name }: Ref): string {
  return digest([ownerId, cluster, kind, namespace, name], 20);
}

/** The key of a child's owner, as far as its marks tell. A child of version 0.2 names no cluster. */
export function ownerIn({ annotations = {} }: KubeObject["metadata"]): (Ref & { cluster?: string }) | undefined {
  const [, namespace, name] = /^(?:([^/]{1,63})\/)?([^/]{1,253})$/.exec(annotations[MARKS.owner] ?? "") ?? [];
  const [, cluster] = /^[^/]+\/([a-z0-9-]{1,63})\//.exec(annotations[MARKS.origin] ?? "") ?? [];
  return name ? { namespace, name, ...(cluster && { cluster }) } : undefined;
}

/** What a controller notes on an object, in an annotation that is named like its finalizer. */
export interface Enrolment {
  /** The clusters that may have children which no owner reference reaches. */
  clusters: string[];
  /** A digest of the selectors under which the object matched. */
  selector?: string | undefined;
}

export function enrolmentOf(controller: { name: string }, { metadata }: KubeObject): Enrolment {
  const words = (metadata.annotations?.[finalizerOf(controller)] ?? "").split(",");
  const selector = words.find((word) => word.startsWith("selector="))?.slice("selector=".length);
  return { clusters: words.filter((word) => /^[a-z0-9-]+$/.test(word)), selector };
}

export function formatEnrolment({ clusters, selector }: Enrolment): string | undefined {
  return [...new Set(clusters.toSorted()), ...(selector ? [`selector=${selector}`] : [])].join() || undefined;
}
