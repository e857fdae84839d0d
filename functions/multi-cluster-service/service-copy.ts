// What a member's copy of the hub's Service should be.
import { isDeepStrictEqual } from "node:util";
import {
  ANNOTATIONS,
  COPY_KEYS,
  claim,
  isClaimed,
  LABELS,
  type Origin,
  originMark,
  type Place,
  type Strings,
} from "./marks.ts";
import type { Service, ServiceRef } from "./resources.ts";

type ServiceSpec = NonNullable<Service["spec"]>;
type Port = NonNullable<ServiceSpec["ports"]>[number];

export interface Template {
  labels: Strings;
  annotations: Strings;
  spec: ServiceSpec;
}

export function templateOf(hub: Service, permanentId: string): Template {
  const { namespace = "", name, uid } = hub.metadata;
  const marks = claim(namespace, name, permanentId);
  const labels = { ...without(hub.metadata.labels, COPY_KEYS.labels), ...marks.labels, [LABELS.managed]: "true" };
  const annotations = {
    ...without(hub.metadata.annotations, COPY_KEYS.annotations),
    ...marks.annotations,
    [ANNOTATIONS.hubUid]: uid,
  };
  const keysOf = (strings: Strings) => Object.keys(strings).sort().join(",");
  const lists = { [ANNOTATIONS.managedLabels]: keysOf(labels), [ANNOTATIONS.managedAnnotations]: keysOf(annotations) };
  return { labels, annotations: { ...annotations, ...lists }, spec: portableSpec(hub) };
}

/** Leaves out what the hub allocated for itself. */
function portableSpec(hub: Service): ServiceSpec {
  const { clusterIP, clusterIPs, healthCheckNodePort, ...spec } = hub.spec ?? {};
  return json({
    ...spec,
    ...(clusterIP === "None" && { clusterIP, clusterIPs }),
    // Whether there is a second family is for each cluster to say.
    ipFamilies: spec.ipFamilyPolicy === "PreferDualStack" ? spec.ipFamilies?.slice(0, 1) : spec.ipFamilies,
    ports: spec.ports?.map((port) => (choseNodePort(hub, port) ? port : { ...port, nodePort: undefined })),
  });
}

/** A node port that a user asked for has a field manager. One that the API server allocated has none. */
function choseNodePort({ metadata }: Service, { port, protocol }: Port): boolean {
  type Fields = Record<string, Record<string, Record<string, Record<string, object>>>>;
  const key = `k:${JSON.stringify({ port, protocol })}`;
  return (metadata.managedFields ?? []).some(
    ({ fieldsV1 }) => (fieldsV1 as Fields | undefined)?.["f:spec"]?.["f:ports"]?.[key]?.["f:nodePort"],
  );
}

export type ServiceStep =
  | { do: "nothing" | "delete" }
  | { do: "refuse"; because: string }
  | { do: "create"; body: { metadata: ServiceRef } }
  | { do: "update"; body: Service }
  /** `release` hands an adopted Service back. `unclaim` leaves a copy whose MultiClusterService is gone. */
  | { do: "release" | "unclaim" };

export type Wanted =
  | { is: "copy"; template: Template }
  /** Left as it is, if it was copied from this Service. */
  | { is: "kept"; hubUid: string }
  | { is: "absent" };

export function serviceStep(
  place: Place & ServiceRef,
  wanted: Wanted,
  existing: Service | undefined,
  origin: Origin | undefined,
): ServiceStep {
  if (wanted.is === "copy") return copyStep(place, wanted.template, existing, origin);
  if (!existing || !origin || existing.metadata.deletionTimestamp) return { do: "nothing" };
  if (wanted.is === "kept" && existing.metadata.annotations?.[ANNOTATIONS.hubUid] === wanted.hubUid) {
    return { do: isClaimed(existing.metadata) ? "unclaim" : "nothing" };
  }
  return { do: origin === "created" ? "delete" : "release" };
}

export const CONFLICT = `it has a Service of its own by that name, and ${ANNOTATIONS.conflictResolution} is abort`;

export function forbidsTakeover({ annotations }: Template): boolean {
  return annotations[ANNOTATIONS.conflictResolution] === "abort";
}

export function isForeign(existing: Service | undefined, origin: Origin | undefined): boolean {
  return existing !== undefined && !origin && existing.metadata.labels?.[LABELS.managed] !== "true";
}

function copyStep(
  place: Place & ServiceRef,
  template: Template,
  existing: Service | undefined,
  origin: Origin | undefined,
): ServiceStep {
  const { labels, spec } = template;
  const mark = originMark(existing ? (origin ?? "adopted") : "created", place);
  const annotations = { ...template.annotations, [ANNOTATIONS.origin]: mark };
  if (!existing) {
    const body = { metadata: { namespace: place.namespace, name: place.name, labels, annotations }, spec };
    return { do: "create", body };
  }
  if (forbidsTakeover(template) && isForeign(existing, origin)) return { do: "refuse", because: CONFLICT };
  if (existing.metadata.deletionTimestamp) return { do: "refuse", because: "its Service is being deleted" };
  const fixed = immutableDifference(spec, existing.spec ?? {});
  if (fixed && origin === "created") return { do: "delete" };
  if (fixed) return { do: "refuse", because: `its own Service differs in ${fixed}, which cannot be changed` };

  const current = existing.metadata;
  const given = (list: string) => current.annotations?.[list]?.split(",") ?? [];
  const body = {
    ...existing,
    metadata: {
      ...current,
      labels: { ...without(current.labels, given(ANNOTATIONS.managedLabels)), ...labels },
      annotations: { ...without(current.annotations, given(ANNOTATIONS.managedAnnotations)), ...annotations },
    },
    spec: withAllocations(spec, existing.spec ?? {}),
  };
  return isDeepStrictEqual(body, existing) ? { do: "nothing" } : { do: "update", body };
}

function immutableDifference(wanted: ServiceSpec, current: ServiceSpec): string | undefined {
  if (wanted.type === "ExternalName" || current.type === "ExternalName") return undefined;
  if ((wanted.clusterIP === "None") !== (current.clusterIP === "None")) return "being headless";
  if (wanted.clusterIP !== "None" && wanted.ipFamilies?.[0] !== current.ipFamilies?.[0]) return "its primary IP family";
  const reclassed = wanted.loadBalancerClass && wanted.loadBalancerClass !== current.loadBalancerClass;
  return reclassed && current.type === "LoadBalancer" ? "its load balancer class" : undefined;
}

/** Keeps what the member allocated, wherever the new spec still has a use for it. */
function withAllocations(wanted: ServiceSpec, current: ServiceSpec): ServiceSpec {
  if (wanted.type === "ExternalName") return wanted;
  const balanced = wanted.type === "LoadBalancer";
  const preferDual = [wanted, current].every(({ ipFamilyPolicy }) => ipFamilyPolicy === "PreferDualStack");
  const nodePortOf = ({ port, protocol }: Port) =>
    current.ports?.find((each) => each.port === port && each.protocol === protocol)?.nodePort;
  return json({
    ...wanted,
    clusterIP: wanted.clusterIP ?? current.clusterIP,
    clusterIPs: wanted.clusterIPs ?? current.clusterIPs?.slice(0, wanted.ipFamilyPolicy === "SingleStack" ? 1 : 2),
    ...(preferDual && { ipFamilies: current.ipFamilies }),
    // Load balancer controllers set the class on admission.
    ...(balanced && { loadBalancerClass: wanted.loadBalancerClass ?? current.loadBalancerClass }),
    ...(balanced && wanted.externalTrafficPolicy === "Local" && { healthCheckNodePort: current.healthCheckNodePort }),
    ...((balanced || wanted.type === "NodePort") && {
      ports: wanted.ports?.map((port) => ({ ...port, nodePort: port.nodePort ?? nodePortOf(port) })),
    }),
  });
}

function without(strings: Strings = {}, keys: readonly string[]): Strings {
  return Object.fromEntries(Object.entries(strings).filter(([key]) => !keys.includes(key)));
}

/** Drops undefined fields, so that the value compares equal to what a server sends. */
function json<T>(value: T): T {
  return JSON.parse(JSON.stringify(value));
}
