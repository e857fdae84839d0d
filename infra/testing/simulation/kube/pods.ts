import type { V1Pod } from "@kubernetes/client-node";
import type { KubeObject } from "../../../../shared/kube/resources.ts";
import type { ApiObject } from "./json.ts";
import { defineKind } from "./kind.ts";
import { keyedBy, struct } from "./schema.ts";
import { forbiddenValue } from "./status.ts";

export type Pod = KubeObject<V1Pod>;

export const POD_SPEC = struct({ containers: keyedBy(["name"]) });

export const PODS = defineKind("v1", "Pod", "pods", {
  blank: { spec: {}, status: {} },
  status: { initial: { phase: "Pending" } },
  generationOf: ({ spec }) => spec,
  selectable: ["spec.nodeName", "status.phase", "status.podIP"],
  returnsDeleted: true,
  fields: { spec: POD_SPEC, status: struct({ conditions: keyedBy(["type"]) }) },
  defaults(pod) {
    const { spec } = pod as Pod;
    if (spec?.terminationGracePeriodSeconds === undefined) pod.spec = { ...spec, terminationGracePeriodSeconds: 30 };
  },
  admit(pod, before) {
    const isMoved = before && (before as Pod).spec?.nodeName !== (pod as Pod).spec?.nodeName;
    return isMoved ? [forbiddenValue("spec", "pod updates may not change spec.nodeName")] : [];
  },
});

export const isFinished = ({ status }: Pod) => status?.phase === "Succeeded" || status?.phase === "Failed";

/** No kubelet has to stop a pod that has no Node or has finished. */
export function gracePeriodOf(object: ApiObject, asked: number | undefined): number {
  const pod = object as Pod;
  return !pod.spec?.nodeName || isFinished(pod) ? 0 : (asked ?? pod.spec.terminationGracePeriodSeconds ?? 0);
}
