import { CRDS } from "../../infra/cluster/manifests.ts";

/** As an older installer's are: one version, and a schema of its own. */
function foreignCrd(kind) {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1alpha1", served: true, storage: true, subresources: { status: {} }, schema }];
  const spec = { group: "multicluster.x-k8s.io", scope: "Namespaced", names: { kind, plural }, versions };
  return { apiVersion: CRDS.apiVersion, kind: CRDS.kind, metadata: { name: `${plural}.${spec.group}` }, spec };
}

export const FOREIGN_CRDS = ["ServiceExport", "ServiceImport"].map(foreignCrd);
