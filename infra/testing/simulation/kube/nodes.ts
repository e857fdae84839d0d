import type { V1NodeSpec } from "@kubernetes/client-node";
import ipaddr from "ipaddr.js";
import type { Raw } from "../../../../shared/kube/resources.ts";
import { type ApiObject, equal } from "./json.ts";
import { defineKind } from "./kind.ts";
import { keyedBy, SET, struct } from "./schema.ts";
import { type Cause, duplicateValue, forbiddenValue, invalidValue } from "./status.ts";

const NOT_READY = { key: "node.kubernetes.io/not-ready", effect: "NoSchedule" };

const specOf = (node: ApiObject) => node.spec as Raw<V1NodeSpec>;

export const NODES = defineKind("v1", "Node", "nodes", {
  namespaced: false,
  blank: { spec: {}, status: {} },
  status: { initial: "given" },
  selectable: ["spec.unschedulable"],
  fields: {
    spec: struct({ podCIDRs: SET }),
    status: struct({ conditions: keyedBy(["type"]), addresses: keyedBy(["type"]) }),
  },
  defaults(node) {
    const spec = specOf(node);
    const { podCIDR, podCIDRs } = spec;
    if (podCIDR === podCIDRs?.[0]) return;
    // Where the two fields disagree, the older one wins.
    node.spec = podCIDR ? { ...spec, podCIDRs: [podCIDR] } : { ...spec, podCIDR: podCIDRs?.[0] };
  },
  admit(node, before) {
    const spec = specOf(node);
    const { taints = [] } = spec;
    // The TaintNodesByCondition admission plugin.
    if (!before && !taints.some((taint) => isSameTaint(taint, NOT_READY))) {
      node.spec = { ...spec, taints: [...taints, NOT_READY] };
    }
    const causes = taints.flatMap((taint, i) =>
      taints.findIndex((other) => isSameTaint(taint, other)) < i ? duplicateValue(`metadata.taints[${i}]`, taint) : [],
    );
    const old = before ? specOf(before) : {};
    if (spec.podCIDRs !== old.podCIDRs) causes.push(...cidrProblems(spec.podCIDRs ?? []));
    for (const field of ["podCIDRs", "providerID"] as const) {
      if (old[field] === undefined || equal(old[field], spec[field])) continue;
      const name = field.replace(/s$/, "");
      causes.push(forbiddenValue(`spec.${field}`, `node updates may not change ${name} except from "" to valid`));
    }
    return causes;
  },
});

function isSameTaint(a: typeof NOT_READY, b: typeof NOT_READY): boolean {
  return a.key === b.key && a.effect === b.effect;
}

function cidrProblems(cidrs: string[]): Cause[] {
  const causes = cidrs.flatMap((cidr, i) =>
    ipaddr.isValidCIDR(cidr) ? [] : invalidValue(`spec.podCIDRs[${i}]`, cidr, "must be a valid CIDR value"),
  );
  if (new Set(cidrs.map((cidr) => cidr.includes(":"))).size < cidrs.length) {
    causes.push(invalidValue("spec.podCIDRs", cidrs, "may specify no more than one CIDR for each IP family"));
  }
  return causes;
}
