import type { V1CustomResourceDefinitionSpec } from "@kubernetes/client-node";
import type { ApiObject } from "./json.ts";
import { defineKind, type Kind } from "./kind.ts";
import { METADATA, type Schema } from "./schema.ts";
import { invalidValue, NotModelled } from "./status.ts";

export const CLEANUP_FINALIZER = "customresourcecleanup.apiextensions.k8s.io";

const specOf = (crd: ApiObject) => crd.spec as V1CustomResourceDefinitionSpec;

export const CRDS = defineKind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", {
  namespaced: false,
  needsVersion: true,
  status: { initial: { conditions: ["NamesAccepted", "Established"].map((type) => ({ type, status: "True" })) } },
  generationOf: ({ spec }) => spec,
  admit(crd) {
    const { group, names, conversion } = specOf(crd);
    if (conversion?.strategy === "Webhook") throw new NotModelled("conversion webhooks");
    if (crd.metadata.name === `${names.plural}.${group}`) return [];
    return [invalidValue("metadata.name", crd.metadata.name, 'must be spec.names.plural+"."+spec.group')];
  },
});

/** A kind for each version that a CRD serves. */
export function kindsOf(crd: ApiObject): Kind[] {
  const { group, names, scope, versions } = specOf(crd);
  return versions
    .filter(({ served }) => served)
    .map(({ name, schema, subresources }) => {
      const published = (schema?.openAPIV3Schema ?? {}) as Schema;
      const kind = defineKind(`${group}/${name}`, names.kind, names.plural, {
        namespaced: scope === "Namespaced",
        published,
        needsVersion: true,
        status: subresources?.status && { initial: undefined },
        scale: subresources?.scale,
        generationOf: ({ metadata, status, ...rest }) => [rest, !subresources?.status && status],
      });
      const properties = { ...published.properties, apiVersion: {}, kind: {}, metadata: METADATA };
      return { ...kind, schema: { ...published, properties } };
    });
}
