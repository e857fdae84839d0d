// What a member's copy of the hub's Service should be. All of this is pure.

import { isDeepStrictEqual } from "node:util";
import { FIELD_MANAGER, managersOf } from "../../shared/kube/ownership.ts";
import {
  json,
  type Origin,
  originMark,
  overlay,
  portable,
  type Service,
  type ServiceRef,
  type Strings,
  without,
} from "../service-sharing/public.ts";
import { ANNOTATIONS, COPY_KEYS, claim, KEY_LISTS, LABELS } from "./resources.ts";

type ServiceSpec = NonNullable<Service["spec"]>;
type Port = NonNullable<ServiceSpec["ports"]>[number];

export interface Template {
  labels: Strings;
  annotations: Strings;
  spec: ServiceSpec;
  /** The hub's own addresses. A copy that had them would capture them in its cluster. */
  withheld: Pick<ServiceSpec, "externalIPs" | "loadBalancerIP">;
}

/** Leaves out what the hub allocated or defaulted for itself, and what belongs to it alone. */
export function templateOf(hub: Service, permanentId: string): Template {
  const { namespace = "", name, uid } = hub.metadata;
  const marks = claim({ namespace, name }, permanentId);
  const { clusterIP, clusterIPs, healthCheckNodePort, externalIPs, loadBalancerIP, ...spec } = hub.spec ?? {};
  const chosen = <T>(value: T, ...path: string[]) => (managersOf(hub, "spec", ...path).length > 0 ? value : undefined);
  const families = spec.ipFamilyPolicy === "PreferDualStack" ? spec.ipFamilies?.slice(0, 1) : spec.ipFamilies;
  const nodePortOf = ({ port, protocol, nodePort }: Port) =>
    chosen(nodePort, "ports", `k:${JSON.stringify({ port, protocol })}`, "nodePort");
  return json({
    labels: { ...without(portable(hub.metadata.labels), COPY_KEYS.labels), ...marks.labels, [LABELS.managed]: "true" },
    annotations: {
      ...without(portable(hub.metadata.annotations), [...COPY_KEYS.annotations, ANNOTATIONS.adopt]),
      ...marks.annotations,
      [ANNOTATIONS.hubUid]: uid,
    },
    spec: {
      ...spec,
      ...(clusterIP === "None" && { clusterIP, clusterIPs }),
      // On any other type it came with the external IPs, and is refused without them.
      externalTrafficPolicy: /^(NodePort|LoadBalancer)$/.test(spec.type ?? "") ? spec.externalTrafficPolicy : undefined,
      // Whether there is a second family is for each cluster to say, unless one is required.
      ipFamilies: chosen(families, "ipFamilies"),
      ipFamilyPolicy: chosen(spec.ipFamilyPolicy, "ipFamilyPolicy"),
      ports: spec.ports?.map((port) => ({ ...port, nodePort: nodePortOf(port) })),
    },
    withheld: { externalIPs, loadBalancerIP },
  });
}

export function copyOf(template: Template, ref: ServiceRef, cluster: string, existing?: Service, origin?: Origin) {
  const mark = originMark(existing ? (origin ?? "adopted") : "created", cluster, ref);
  const metadata = { ...existing?.metadata, ...ref, ...overlay(existing?.metadata, template, KEY_LISTS, mark) };
  return json({ ...existing, metadata, spec: existing ? withMembersOwn(template, existing) : template.spec });
}

export function immutableDifference({ spec: wanted }: Template, { spec: current = {} }: Service): string | undefined {
  if (wanted.type === "ExternalName" || current.type === "ExternalName") return undefined;
  if ((wanted.clusterIP === "None") !== (current.clusterIP === "None")) return "being headless";
  const family = wanted.ipFamilies?.[0];
  if (family && wanted.clusterIP !== "None" && family !== current.ipFamilies?.[0]) return "its primary IP family";
  const reclassed = wanted.loadBalancerClass && wanted.loadBalancerClass !== current.loadBalancerClass;
  return reclassed && current.type === "LoadBalancer" ? "its load balancer class" : undefined;
}

/** Keeps what the member allocated, defaulted or was given, wherever the new spec still has a use for it. */
function withMembersOwn({ spec: wanted, withheld }: Template, existing: Service): ServiceSpec {
  const current = existing.spec ?? {};
  if (wanted.type === "ExternalName") return wanted;
  const balanced = wanted.type === "LoadBalancer";
  const impliedPolicy = wanted.ipFamilies?.length === 2 ? "RequireDualStack" : current.ipFamilyPolicy;
  const ipFamilyPolicy = wanted.ipFamilyPolicy ?? impliedPolicy;
  const size = ipFamilyPolicy === "SingleStack" ? 1 : 2;
  const keepsFamilies = wanted.ipFamilies?.every((family, i) => family === current.ipFamilies?.[i]) ?? true;
  const nodePortOf = ({ port, protocol }: Port) =>
    current.ports?.find((each) => each.port === port && each.protocol === protocol)?.nodePort;
  // An earlier release copied the hub's addresses.
  const own = <Field extends keyof Template["withheld"]>(field: Field) =>
    isDeepStrictEqual(current[field], withheld[field]) && managersOf(existing, "spec", field).includes(FIELD_MANAGER)
      ? undefined
      : current[field];
  return {
    ...wanted,
    clusterIP: wanted.clusterIP ?? current.clusterIP,
    clusterIPs: wanted.clusterIPs ?? current.clusterIPs?.slice(0, size),
    ipFamilyPolicy,
    ipFamilies: keepsFamilies ? current.ipFamilies?.slice(0, size) : wanted.ipFamilies,
    externalIPs: own("externalIPs"),
    externalTrafficPolicy: wanted.externalTrafficPolicy ?? (own("externalIPs") && current.externalTrafficPolicy),
    // Load balancer controllers set the class on admission.
    ...(balanced && { loadBalancerClass: wanted.loadBalancerClass ?? current.loadBalancerClass }),
    ...(balanced && { loadBalancerIP: own("loadBalancerIP") }),
    ...(balanced && wanted.externalTrafficPolicy === "Local" && { healthCheckNodePort: current.healthCheckNodePort }),
    ...((balanced || wanted.type === "NodePort") && {
      ports: wanted.ports?.map((port) => ({ ...port, nodePort: port.nodePort ?? nodePortOf(port) })),
    }),
  };
}

/** Whether Kubernetes puts zone hints on the Service's own endpoints, and which. */
export function distributionOf({ spec, annotations }: Pick<Template, "spec" | "annotations">): string | undefined {
  const mode = ["topology-mode", "topology-aware-hints"].map((key) => annotations[`service.kubernetes.io/${key}`]);
  return spec.trafficDistribution ?? mode.find((value) => value?.toLowerCase() === "auto");
}
