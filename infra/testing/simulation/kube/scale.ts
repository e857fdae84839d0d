// The scale subresource.
import type { V1LabelSelector } from "@kubernetes/client-node";
import { formatSelector, labelRequirements } from "../../../../shared/kube/selector.ts";
import { type ApiObject, isFields, valueAt } from "./json.ts";
import type { Kind } from "./kind.ts";
import { mergePatch } from "./patch.ts";
import { invalid, invalidValue } from "./status.ts";

export function scaleOf({ scale }: Kind, object: ApiObject): ApiObject {
  const at = (path: string | undefined) => path && valueAt(object, path.slice(1));
  const { name, namespace, uid, resourceVersion, creationTimestamp } = object.metadata;
  const given = at(scale?.labelSelectorPath);
  const selector = isFields(given) ? formatSelector(labelRequirements(given as V1LabelSelector)) : given;
  return {
    kind: "Scale",
    apiVersion: "autoscaling/v1",
    metadata: { name, namespace, uid, resourceVersion, creationTimestamp },
    spec: { replicas: at(scale?.specReplicasPath) || undefined },
    status: { replicas: at(scale?.statusReplicasPath) ?? 0, selector: selector || undefined },
  };
}

/** The object with the replicas of a Scale, and with the version that the Scale asks for. */
export function scaled(kind: Kind, object: ApiObject, scale: ApiObject): ApiObject {
  const { name, resourceVersion } = scale.metadata;
  const replicas = Number(valueAt(scale, "spec.replicas") ?? 0);
  if (replicas < 0) {
    const cause = invalidValue("spec.replicas", replicas, "must be greater than or equal to 0");
    throw invalid({ group: "autoscaling", kind: "Scale" }, name, [cause]);
  }
  const path = kind.scale?.specReplicasPath.split(".").slice(1) ?? [];
  const patch = path.reduceRight<unknown>((inner, key) => ({ [key]: inner }), replicas);
  return { ...(mergePatch(object, patch) as ApiObject), metadata: { ...object.metadata, resourceVersion } };
}
