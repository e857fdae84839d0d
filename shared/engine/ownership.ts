// Whose an object is, and what a child should be once it has its marks. All of this is pure.

import { digest } from "../ids.ts";
import type { KubeObject, Ref, Resource } from "../kube/resources.ts";
import type { Child } from "../sdk/context.ts";
import { isRetained, type Owned } from "../sdk/kinds.ts";
import {
  ADOPT,
  CANARY_LABEL,
  CONTROLLER_LABEL,
  MARKS,
  OWNER_LABEL,
  type OwnerName,
  ownerIdOf,
  sealOf,
} from "../sdk/marks.ts";

export type Owner = OwnerName & { id: string; uid: string; apiVersion: string };

/** Where a child is or will be. */
export interface Place extends Ref {
  cluster: string;
  owned: Owned;
}

export type Maker = "apply" | "children";

export function ownerOf(
  where: Pick<OwnerName, "deployment" | "controller" | "cluster">,
  kind: Resource,
  object: KubeObject,
): Owner {
  const { namespace, name, uid } = object.metadata;
  const named = { ...where, kind: kind.kind, namespace, name };
  return { ...named, id: ownerIdOf(named), uid, apiVersion: kind.apiVersion };
}

const pathOf = ({ namespace, name }: Ref) => [namespace, name].filter(Boolean).join("/");

export const idOf = (place: Place) => `${place.cluster} ${place.owned.apiVersion} ${describe(place)}`;
export const describe = (place: Place) => `${place.owned.kind} ${pathOf(place)}`;

/** The garbage collector would take a reference across namespaces or clusters for one to a deleted owner. */
export function isWithinReach(owner: Owner, { cluster, namespace }: Place): boolean {
  return cluster === owner.cluster && (owner.namespace === undefined || owner.namespace === namespace);
}

/**
 * Whether this owner made or adopted the object. The marks need no UID: an owner of that name exists, so whichever one
 * had the name before, as before a restore from a backup, is gone.
 */
export function isOurs(owner: Owner, place: Place, { metadata }: KubeObject): boolean {
  const { labels = {}, annotations = {}, ownerReferences = [] } = metadata;
  const controller = ownerReferences.find((each) => each.controller);
  if (controller && (controller.kind !== owner.kind || controller.name !== owner.name)) return false;
  const seal = annotations[MARKS.seal];
  if (seal) return seal === sealOf(owner.id, place.cluster, place.owned.kind, place);
  // A child of version 0.2 has no seal.
  const isMarked = labels[CONTROLLER_LABEL] === owner.controller && annotations[MARKS.owner] === pathOf(owner);
  return place.cluster === owner.cluster && (isMarked || controller?.uid === owner.uid);
}

/** An object that something else controls is never adopted, whoever consents. */
export function mayAdopt(owner: Owner, { owned }: Place, { metadata }: KubeObject): boolean {
  const isControlled = metadata.ownerReferences?.some((each) => each.controller) || metadata.labels?.[CONTROLLER_LABEL];
  return !isControlled && (owned.adopt === true || metadata.annotations?.[ADOPT] === owner.controller);
}

export const isAdopted = ({ metadata }: KubeObject) => metadata.annotations?.[MARKS.adopted] !== undefined;

export const isCanaryMade = ({ metadata }: KubeObject) => metadata.labels?.[CANARY_LABEL] !== undefined;

/** What only the API server sets. A child that was copied from another object has these too. */
const SERVER_SET = /^(uid|resourceVersion|generation|managedFields|selfLink|(creation|deletion)\w+)$/;
const OURS: string[] = [...Object.values(MARKS), ADOPT, "kubectl.kubernetes.io/last-applied-configuration"];

const without = <T>(map: Record<string, T> | undefined, isDropped: (key: string) => boolean) =>
  Object.fromEntries(Object.entries(map ?? {}).filter(([key]) => !isDropped(key)));

/** The body of the apply. */
export function marked(
  owner: Owner,
  place: Place,
  given: Child,
  maker: Maker,
  adopted: boolean,
  byCanary = false,
): Child {
  const { cluster: _, ...child } = withoutStringData(given);
  const { labels, annotations, ownerReferences = [] } = child.metadata;
  const { apiVersion, kind, name, uid } = owner;
  const goesWithOwner =
    (maker === "apply" && !adopted && !place.owned.deletionPolicy) || !isRetained(place.owned, adopted);
  const reference = goesWithOwner && isWithinReach(owner, place) && { apiVersion, kind, name, uid, controller: true };
  const metadata = {
    ...without(child.metadata, (key) => SERVER_SET.test(key)),
    namespace: place.namespace,
    labels: {
      ...labels,
      [CONTROLLER_LABEL]: owner.controller,
      [OWNER_LABEL]: owner.id,
      [CANARY_LABEL]: byCanary ? "true" : undefined,
    },
    annotations: {
      ...without(annotations, (key) => OURS.includes(key)),
      [MARKS.owner]: pathOf(owner),
      [MARKS.origin]: [owner.deployment, owner.cluster, kind].join("/"),
      [MARKS.seal]: sealOf(owner.id, place.cluster, place.owned.kind, place),
      [MARKS.madeBy]: maker,
      [MARKS.adopted]: adopted ? "true" : undefined,
    },
    ownerReferences: reference ? [reference, ...(ownerReferences as object[])] : child.metadata.ownerReferences,
  };
  const body = JSON.parse(JSON.stringify({ ...child, metadata }));
  body.metadata.annotations[MARKS.applied] = digest(body);
  return body;
}

/** The server moves `stringData` into `data` after it has noted who owns what, so a dropped key would stay. */
function withoutStringData(child: Child): Child {
  const { stringData, ...rest } = child;
  if (child.kind !== "Secret" || child.apiVersion !== "v1" || !stringData) return child;
  const given = Object.entries(stringData).filter(([, text]) => text !== undefined);
  const encoded = given.map(([key, text]) => [key, Buffer.from(String(text)).toString("base64")]);
  return { ...rest, data: { ...(child.data as object), ...Object.fromEntries(encoded) } };
}

/** The merge patch that lets a child go. The seal stays, so that the same owner can have it back. */
export function releasing(owner: Owner, { metadata: { uid, resourceVersion, ownerReferences } }: KubeObject) {
  const dropped = [MARKS.owner, MARKS.origin, MARKS.madeBy, MARKS.applied, MARKS.quiet];
  return {
    metadata: {
      ...{ uid, resourceVersion },
      labels: { [CONTROLLER_LABEL]: null, [OWNER_LABEL]: null, [CANARY_LABEL]: null },
      annotations: Object.fromEntries(dropped.map((key) => [key, null])),
      ownerReferences: ownerReferences?.filter(({ kind, name }) => kind !== owner.kind || name !== owner.name),
    },
  };
}
