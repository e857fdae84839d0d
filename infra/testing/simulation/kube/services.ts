// Services in an IPv4 cluster: their defaults, and the addresses and ports that they are given.
import type { V1ServiceSpec as Spec } from "@kubernetes/client-node";
import ipaddr from "ipaddr.js";
import { type ApiObject, clone, isEmpty } from "./json.ts";
import { defineKind, type Kind } from "./kind.ts";
import { ATOMIC, keyedBy, struct } from "./schema.ts";
import { type Cause, duplicateValue, forbiddenValue, invalidValue, requiredValue } from "./status.ts";

export const SERVICE_RANGE = "10.96.0.0/16";

const specOf = (service: ApiObject) => service.spec as Spec;
const hasNodePorts = ({ type }: Spec) => type === "NodePort" || type === "LoadBalancer";
const isExternal = (spec: Spec) => hasNodePorts(spec) || (spec.type === "ClusterIP" && spec.externalIPs !== undefined);
const hasHealthCheck = (spec: Spec) => spec.type === "LoadBalancer" && spec.externalTrafficPolicy === "Local";

export const SERVICES: Kind = defineKind("v1", "Service", "services", {
  blank: { spec: {}, status: { loadBalancer: {} } },
  status: { initial: { loadBalancer: {} } },
  namePattern: /^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$/,
  createsOnUpdate: true,
  returnsDeleted: true,
  fields: {
    spec: struct({ selector: ATOMIC, ports: keyedBy(["port", "protocol"], struct({ protocol: { default: "TCP" } })) }),
    status: struct({ conditions: keyedBy(["type"]) }),
  },
  defaults(service) {
    const spec = clone(specOf(service));
    service.spec = spec;
    spec.type ??= "ClusterIP";
    spec.sessionAffinity ??= "None";
    const timeoutSeconds = spec.sessionAffinityConfig?.clientIP?.timeoutSeconds ?? 10_800;
    spec.sessionAffinityConfig = spec.sessionAffinity === "None" ? undefined : { clientIP: { timeoutSeconds } };
    if (spec.selector && isEmpty(spec.selector)) spec.selector = undefined;
    for (const port of spec.ports ?? []) {
      port.protocol ??= "TCP";
      port.targetPort ||= port.port;
    }
    if (isExternal(spec)) spec.externalTrafficPolicy ??= "Cluster";
    spec.internalTrafficPolicy = spec.type === "ExternalName" ? undefined : (spec.internalTrafficPolicy ?? "Cluster");
    if (spec.type === "LoadBalancer") spec.allocateLoadBalancerNodePorts ??= true;
  },
  admit(service, before, store) {
    if (service.spec === before?.spec) return [];
    const [spec, old] = [specOf(service), before ? specOf(before) : {}];
    if (before) carryOver(spec, old);
    const isOther = ({ metadata }: ApiObject) => metadata.uid !== before?.metadata.uid;
    const others = store.of(SERVICES).all(undefined, isOther).map(specOf);
    const causes = spec.type === "ExternalName" ? [] : assignAddress(spec, old, others, store.version);
    return [...causes, ...assignNodePorts(spec, others, store.version), ...portProblems(spec)];
  },
});

/** An update keeps what was allocated, and loses what only the old type had a use for. */
function carryOver(spec: Spec, old: Spec): void {
  const drop = (...fields: (keyof Spec)[]) => {
    for (const field of fields) if (String(spec[field]) === String(old[field])) spec[field] = undefined;
  };
  if (spec.type === "ExternalName") drop("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy");
  else {
    spec.clusterIP ??= old.clusterIP;
    spec.ipFamilyPolicy ??= old.ipFamilyPolicy;
  }
  if (spec.type !== "LoadBalancer") drop("allocateLoadBalancerNodePorts", "loadBalancerClass");
  if (!isExternal(spec)) drop("externalTrafficPolicy");
  if (hasHealthCheck(spec)) spec.healthCheckNodePort ??= old.healthCheckNodePort;
  else drop("healthCheckNodePort");
  for (const port of spec.ports ?? []) {
    if (hasNodePorts(spec)) port.nodePort ??= old.ports?.find(({ name }) => name === port.name)?.nodePort;
    else if (old.ports?.some(({ nodePort }) => nodePort === port.nodePort)) port.nodePort = undefined;
  }
}

/** The search starts from the store's version, so that what was just freed is not handed out again at once. */
function firstFree<T>(size: number, from: number, nth: (n: number) => T, used: Set<T | undefined>): T {
  for (let i = 0; i < size; i++) if (!used.has(nth((from + i) % size))) return nth((from + i) % size);
  throw new Error("the Services have used up their addresses or ports");
}

function assignAddress(spec: Spec, old: Spec, others: Spec[], from: number): Cause[] {
  const { clusterIP, ipFamilies = [] } = spec;
  if (old.clusterIP && clusterIP !== old.clusterIP) {
    return [invalidValue("spec.clusterIPs[0]", [clusterIP], "may not change once set")];
  }
  // A headless Service without a selector needs nothing of the cluster, and so may have any family.
  const isFree = clusterIP === "None" && !spec.selector;
  spec.ipFamilyPolicy ??= isFree ? "RequireDualStack" : "SingleStack";
  if (!isFree && spec.ipFamilyPolicy === "RequireDualStack") {
    const why = "this cluster is not configured for dual-stack services";
    return [invalidValue("spec.ipFamilyPolicy", spec.ipFamilyPolicy, why)];
  }
  if (!isFree && ipFamilies.includes("IPv6")) {
    return [invalidValue(`spec.ipFamilies[${ipFamilies.indexOf("IPv6")}]`, "IPv6", "not configured on this cluster")];
  }
  const families = [...new Set([...ipFamilies, "IPv4", "IPv6"])];
  spec.ipFamilies = families.slice(0, isFree && spec.ipFamilyPolicy !== "SingleStack" ? 2 : 1);
  const used = new Set(others.map((other) => other.clusterIP));
  if (clusterIP && clusterIP !== "None") {
    const isInRange = ipaddr.IPv4.isValid(clusterIP) && ipaddr.parse(clusterIP).match(ipaddr.parseCIDR(SERVICE_RANGE));
    const why = isInRange
      ? "provided IP is already allocated"
      : "the provided network does not match the current range";
    if (!isInRange || used.has(clusterIP)) {
      return [invalidValue("spec.clusterIPs", [clusterIP], `failed to allocate IP ${clusterIP}: ${why}`)];
    }
  }
  spec.clusterIP ??= firstFree(254 * 256, from, (n) => `10.96.${1 + (n >> 8)}.${n & 255}`, used);
  spec.clusterIPs = [spec.clusterIP];
  return [];
}

function assignNodePorts(spec: Spec, others: Spec[], from: number): Cause[] {
  const ports = spec.ports ?? [];
  const refuse = (isBad: (port: number) => boolean, cause: (field: string, port: number) => Cause) =>
    ports.flatMap(({ nodePort }, i) =>
      nodePort && isBad(nodePort) ? cause(`spec.ports[${i}].nodePort`, nodePort) : [],
    );
  if (!hasNodePorts(spec)) {
    return refuse(Boolean, (field) => forbiddenValue(field, `may not be used when \`type\` is '${spec.type}'`));
  }
  const portsOf = (each: Spec) => [each.healthCheckNodePort, ...(each.ports ?? []).map(({ nodePort }) => nodePort)];
  const used = new Set(others.flatMap(portsOf));
  const causes = refuse(
    (port) => used.has(port),
    (field, port) => invalidValue(field, port, "provided port is already allocated"),
  );
  const next = () => firstFree(2768, from, (n) => 30_000 + n, used.union(new Set(portsOf(spec))));
  if (spec.allocateLoadBalancerNodePorts !== false) for (const port of ports) port.nodePort ??= next();
  if (hasHealthCheck(spec)) spec.healthCheckNodePort ??= next();
  return causes;
}

function portProblems({ type, clusterIP, ports = [] }: Spec): Cause[] {
  if (ports.length === 0) return type === "ExternalName" || clusterIP === "None" ? [] : [requiredValue("spec.ports")];
  return ports.flatMap(({ name, port, protocol }, i) => {
    const earlier = ports.slice(0, i);
    if (!name && ports.length > 1) return requiredValue(`spec.ports[${i}].name`);
    if (earlier.some((other) => other.name === name)) return duplicateValue(`spec.ports[${i}].name`, name);
    const isTaken = earlier.some((other) => other.port === port && other.protocol === protocol);
    return isTaken ? duplicateValue(`spec.ports[${i}]`, { port, protocol }) : [];
  });
}
