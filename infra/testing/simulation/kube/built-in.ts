// The built-in kinds that Outboard uses.
import type { V1EndpointSlice } from "@kubernetes/client-node";
import * as common from "../../../../shared/kube/common-kinds.ts";
import { CRDS } from "./crds.ts";
import { type ApiObject, equal, type Fields, valueAt } from "./json.ts";
import { DNS_LABEL, defineKind, type Kind } from "./kind.ts";
import { NODES } from "./nodes.ts";
import { POD_SPEC, PODS } from "./pods.ts";
import { ATOMIC, keyedBy, struct } from "./schema.ts";
import { SERVICES } from "./services.ts";
import { type Cause, forbiddenValue, invalidValue } from "./status.ts";

export const SYSTEM_NAMESPACES = ["default", "kube-system"];

const WITH_CONDITIONS = struct({ conditions: keyedBy(["type"]) });

function changed(draft: ApiObject, before: ApiObject | undefined, ...paths: string[]): string[] {
  return paths.filter((path) => before && !equal(valueAt(draft, path), valueAt(before, path)));
}

function immutable(draft: ApiObject, before: ApiObject | undefined, path: string): Cause[] {
  return changed(draft, before, path).map(() => invalidValue(path, valueAt(draft, path), "field is immutable"));
}

function sealed(draft: ApiObject, before: ApiObject | undefined): Cause[] {
  const paths = before?.immutable ? changed(draft, before, "immutable", "data", "binaryData") : [];
  return paths.map((path) => forbiddenValue(path, "field is immutable when `immutable` is set"));
}

export const NAMESPACES = defineKind("v1", "Namespace", "namespaces", {
  namespaced: false,
  namePattern: DNS_LABEL,
  blank: { spec: {}, status: {} },
  status: { initial: { phase: "Active" } },
  defaults({ metadata }) {
    metadata.labels = { ...metadata.labels, "kubernetes.io/metadata.name": metadata.name };
  },
  admit(namespace, before) {
    namespace.metadata.labels = {
      ...namespace.metadata.labels,
      "kubernetes.io/metadata.name": namespace.metadata.name,
    };
    namespace.spec = before?.spec ?? { finalizers: ["kubernetes"] };
    return [];
  },
});

const SECRETS = defineKind("v1", "Secret", "secrets", {
  selectable: ["type"],
  defaults(secret) {
    secret.type ??= "Opaque";
    for (const [key, text] of Object.entries(secret.stringData ?? {})) {
      secret.data = { ...(secret.data as Fields), [key]: Buffer.from(String(text)).toString("base64") };
    }
    secret.stringData = undefined;
  },
  admit: (secret, before) => [...immutable(secret, before, "type"), ...sealed(secret, before)],
});

const EVENTS = defineKind("v1", "Event", "events", {
  createsOnUpdate: true,
  selectable: ["reason", "type", ...["kind", "namespace", "name", "uid"].map((field) => `involvedObject.${field}`)],
  fields: { involvedObject: ATOMIC },
});

const SLICES = defineKind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", {
  generationOf: ({ metadata, endpoints, ports }) => [metadata.labels, endpoints, ports],
  defaults(slice) {
    const { endpoints, ports } = slice as Partial<V1EndpointSlice>;
    // These two lists are null when they are empty.
    slice.endpoints = endpoints?.map(({ addresses, ...rest }) => ({ addresses, conditions: {}, ...rest })) ?? null;
    slice.ports = ports?.map((port) => ({ name: "", protocol: "TCP", ...port })) ?? null;
  },
  admit(slice, before) {
    const { length } = (slice.endpoints ?? []) as unknown[];
    const message = `Too many: ${length}: must have at most 1000 items`;
    const tooMany = length > 1000 ? [{ reason: "FieldValueTooMany", message, field: "endpoints" }] : [];
    return [...immutable(slice, before, "addressType"), ...tooMany];
  },
});

export const BUDGETS = defineKind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", {
  blank: { spec: {}, status: {} },
  status: { initial: { disruptionsAllowed: 0, currentHealthy: 0, desiredHealthy: 0, expectedPods: 0 } },
  generationOf: ({ spec }) => spec,
  needsVersion: true,
  fields: { spec: struct({ selector: ATOMIC }), status: WITH_CONDITIONS },
});

function workload(kind: string): Kind {
  const isDeployment = kind === "Deployment";
  return defineKind("apps/v1", kind, `${kind.toLowerCase()}s`, {
    blank: { spec: {}, status: {} },
    status: { initial: isDeployment ? {} : { replicas: 0 } },
    scale: {
      specReplicasPath: ".spec.replicas",
      statusReplicasPath: ".status.replicas",
      labelSelectorPath: ".spec.selector",
    },
    generationOf: ({ spec, metadata }) => [spec, isDeployment && metadata.annotations],
    fields: { spec: struct({ selector: ATOMIC, template: struct({ spec: POD_SPEC }) }), status: WITH_CONDITIONS },
    defaults(object) {
      object.spec = { replicas: 1, ...(object.spec as Fields) };
    },
    admit: (object, before) => immutable(object, before, "spec.selector"),
  });
}

export const SERVICE_CIDRS = defineKind("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", { namespaced: false });

const MODELLED: Kind[] = [
  NAMESPACES,
  NODES,
  PODS,
  SERVICES,
  SECRETS,
  EVENTS,
  SLICES,
  BUDGETS,
  SERVICE_CIDRS,
  CRDS,
  defineKind("v1", "ConfigMap", "configmaps", { admit: sealed }),
  defineKind("v1", "PersistentVolume", "persistentvolumes", { namespaced: false }),
  defineKind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
  ...["Deployment", "ReplicaSet", "StatefulSet"].map(workload),
];

/** The SDK's other common kinds are stored as they are given, with no defaults and no validation. */
export const BUILT_IN: Kind[] = [
  ...MODELLED,
  ...Object.values(common)
    .filter(({ kind }) => !MODELLED.some((each) => each.kind === kind))
    .map(({ apiVersion, kind, plural }) =>
      defineKind(apiVersion, kind, plural, {
        namespaced: !/^(Cluster|PersistentVolume$)/.test(kind),
        ...(!/Role|Account|Range|Policy/.test(kind) && { status: { initial: {} } }),
      }),
    ),
];
