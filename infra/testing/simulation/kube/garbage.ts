// What kube-controller-manager does about owner references and terminating namespaces.
import type { V1OwnerReference } from "@kubernetes/client-node";
import { NAMESPACES } from "./built-in.ts";
import { deleteObject } from "./deletion.ts";
import type { ApiObject } from "./json.ts";
import type { Kind } from "./kind.ts";
import { isHeld, type Registry, type Writer } from "./registry.ts";

const MANAGER = "kube-controller-manager";
const BY: Writer = { user: `system:${MANAGER}`, manager: MANAGER, subresource: undefined, dryRun: false };

function kindOf({ kinds }: Registry, { apiVersion, kind }: V1OwnerReference): Kind | undefined {
  return kinds.values().find((each) => each.kind === kind && each.apiVersion === apiVersion);
}

export function ownerOf(registry: Registry, reference: V1OwnerReference, namespace: string | undefined) {
  const kind = kindOf(registry, reference);
  const owner = kind && registry.store.get(kind, kind.namespaced ? namespace : undefined, reference.name);
  return owner?.metadata.uid === reference.uid ? owner : undefined;
}

export function collectGarbage(registry: Registry): void {
  const { store, kinds } = registry;
  for (const kind of kinds.values()) {
    for (const { metadata } of store.of(kind).all(undefined, (each) => each.metadata.ownerReferences !== undefined)) {
      const dependent = store.get(kind, metadata.namespace, metadata.name);
      if (dependent && !dependent.metadata.deletionTimestamp) collect(registry, kind, dependent);
    }
  }
  const terminating = store.of(NAMESPACES).all(undefined, ({ metadata }) => metadata.deletionTimestamp !== undefined);
  for (const namespace of terminating) sweep(registry, namespace);
}

function collect(registry: Registry, kind: Kind, dependent: ApiObject): void {
  const { namespace, ownerReferences = [] } = dependent.metadata;
  // An owner that cannot be looked up is not known to be gone.
  const canLookUp = (owner: Kind | undefined) => owner && (kind.namespaced || !owner.namespaced);
  if (!ownerReferences.every((reference) => canLookUp(kindOf(registry, reference)))) return;
  const living = ownerReferences.filter((reference) => ownerOf(registry, reference, namespace));
  if (living.length === ownerReferences.length) return;
  const metadata = { ...dependent.metadata, ownerReferences: living };
  if (living.length > 0) registry.update(kind, dependent, { ...dependent, metadata }, BY);
  else deleteObject(registry, kind, dependent, {}, BY);
}

function sweep(registry: Registry, namespace: ApiObject): void {
  const { store, kinds } = registry;
  const contents = (kind: Kind) => store.of(kind).all(namespace.metadata.name);
  for (const kind of kinds.values()) for (const object of contents(kind)) deleteObject(registry, kind, object, {}, BY);
  if (kinds.values().some((kind) => contents(kind).length > 0)) return;
  const swept = { ...namespace, spec: {} };
  if (!isHeld(NAMESPACES, swept)) store.commit("DELETED", NAMESPACES, namespace, BY.user);
  else if ((namespace.spec as { finalizers?: string[] }).finalizers)
    store.commit("MODIFIED", NAMESPACES, swept, BY.user);
}
