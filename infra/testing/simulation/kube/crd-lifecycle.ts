// What the API server's own controllers do when a CRD comes, changes and goes.
import { CLEANUP_FINALIZER, CRDS, kindsOf } from "./crds.ts";
import { deleteObject } from "./deletion.ts";
import { type ApiObject, equal } from "./json.ts";
import type { Kind } from "./kind.ts";
import type { Registry, Writer } from "./registry.ts";
import type { Change } from "./store.ts";

const BY: Writer = { user: "system:apiserver", manager: "kube-apiserver", subresource: undefined, dryRun: false };

/** `retired` hears of each kind that is no longer served as it was, and whose watches therefore end. */
export function followCrds(registry: Registry, change: Change, retired: (kind: Kind) => void): void {
  const { type, kind, object, before } = change;
  if (kind.published && type === "DELETED") release(registry, `${kind.plural}.${kind.group}`);
  if (kind !== CRDS) return;
  if (type === "DELETED" || !equal(object.spec, before?.spec)) {
    for (const [id, old] of registry.kinds) {
      if (`${old.plural}.${old.group}` !== object.metadata.name) continue;
      registry.kinds.delete(id);
      retired(old);
    }
    for (const next of type === "DELETED" ? [] : kindsOf(object)) {
      registry.kinds.set(`${next.apiVersion}/${next.plural}`, next);
    }
  }
  if (object.metadata.deletionTimestamp && !before?.metadata.deletionTimestamp) {
    for (const [served, each] of instancesOf(registry, object)) deleteObject(registry, served, each, {}, BY);
    release(registry, object.metadata.name);
  }
}

function instancesOf({ store }: Registry, crd: ApiObject): [Kind, ApiObject][] {
  const [kind] = kindsOf(crd);
  return kind ? Array.from(store.of(kind).all(), (object) => [kind, object]) : [];
}

/** A CRD that is being deleted goes with the last of its objects. */
function release(registry: Registry, name: string): void {
  const crd = registry.store.get(CRDS, undefined, name);
  if (!crd?.metadata.deletionTimestamp || instancesOf(registry, crd).length > 0) return;
  const finalizers = crd.metadata.finalizers?.filter((each) => each !== CLEANUP_FINALIZER);
  registry.update(CRDS, crd, { ...crd, metadata: { ...crd.metadata, finalizers } }, BY);
}
