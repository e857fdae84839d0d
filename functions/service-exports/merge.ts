// How the exports of one name, in all members, become one Service. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import { json, PREFER, portable, type Service, type Source, type Strings } from "../service-sharing/public.ts";
import type { ImportSpec, Port, ServiceExport, ServiceImport } from "./resources.ts";
import { KEY_LISTS } from "./resources.ts";

export interface Properties extends Omit<ImportSpec, "ips"> {
  labels: Strings;
  annotations: Strings;
}

/** One cluster's valid export. It is stored, so that it stands while its cluster is down. */
export interface Export {
  cluster: string;
  created: string;
  prefer?: string | undefined;
  properties: Properties;
}

export function exportFrom(cluster: string, { metadata, spec: own }: ServiceExport, { spec = {} }: Service): Export {
  const { sessionAffinity, sessionAffinityConfig, internalTrafficPolicy, trafficDistribution, ipFamilies } = spec;
  const properties: Properties = {
    type: spec.clusterIP === "None" ? "Headless" : "ClusterSetIP",
    ports: (spec.ports ?? []).map(({ name, protocol, appProtocol, port }) => ({ name, protocol, appProtocol, port })),
    ...{ sessionAffinity, sessionAffinityConfig, internalTrafficPolicy, trafficDistribution, ipFamilies },
    labels: portable(own?.exportedLabels),
    annotations: portable(own?.exportedAnnotations),
  };
  return json({
    cluster,
    created: metadata.creationTimestamp ?? "",
    prefer: metadata.annotations?.[PREFER],
    properties,
  });
}

/** After the loss of the table, an import that lists the cluster is all that is left of an unreachable export. */
export function exportBehind(cluster: string, { metadata, spec, status }: ServiceImport): Export | undefined {
  if (!spec || !status?.clusters?.some((each) => each.cluster === cluster)) return undefined;
  const given = (field: keyof typeof KEY_LISTS) => {
    const keys = metadata.annotations?.[KEY_LISTS[field]]?.split(",") ?? [];
    return Object.fromEntries(Object.entries(metadata[field] ?? {}).filter(([key]) => keys.includes(key)));
  };
  const { ips, ...properties } = spec;
  const created = metadata.creationTimestamp ?? "";
  return {
    cluster,
    created,
    properties: { ...properties, labels: given("labels"), annotations: given("annotations") },
  };
}

const unordered = (items: readonly unknown[] = []) => items.map((item) => JSON.stringify(item)).sort();

/** What each kind of conflict compares, in the order in which their reasons are joined. */
const COMPARED: Record<string, (properties: Properties) => unknown> = {
  Port: ({ ports }) =>
    unordered(ports.map(({ name, protocol, appProtocol, port }) => [name, protocol, appProtocol, port])),
  Type: ({ type }) => type,
  SessionAffinity: ({ sessionAffinity }) => sessionAffinity,
  SessionAffinityConfig: ({ sessionAffinityConfig }) => sessionAffinityConfig,
  Labels: ({ labels }) => labels,
  Annotations: ({ annotations }) => annotations,
  InternalTrafficPolicy: ({ internalTrafficPolicy }) => internalTrafficPolicy,
  TrafficDistribution: ({ trafficDistribution }) => trafficDistribution,
  IPFamily: ({ ipFamilies }) => unordered(ipFamilies),
};

export interface Merged {
  properties: Properties;
  /** Oldest first. */
  exports: Export[];
  /** Each with the clusters that differ from the oldest. */
  conflicts: { reason: string; clusters: string[] }[];
}

export function merge(all: readonly Export[]): Merged | undefined {
  // Timestamps have whole seconds, so the name breaks a tie.
  const age = ({ created, cluster }: Export) => `${created} ${cluster}`;
  const exports = all.toSorted((a, b) => (age(a) < age(b) ? -1 : 1));
  const [oldest] = exports;
  if (!oldest) return undefined;

  const ports: Port[] = [];
  for (const port of exports.flatMap(({ properties }) => properties.ports)) {
    if (!ports.some((each) => isNamedAlike(each, port) || isNumberedAlike(each, port))) ports.push(port);
  }
  // A member's family is seldom its user's choice, and one that the oldest lacks would cut its own clients off.
  const ipFamilies = [...new Set(exports.flatMap(({ properties }) => properties.ipFamilies ?? []))];
  const conflicts = Object.entries(COMPARED).flatMap(([what, valueIn]) => {
    const others = exports.filter(
      ({ properties }) => !isDeepStrictEqual(valueIn(properties), valueIn(oldest.properties)),
    );
    return others.length > 0 ? { reason: `${what}Conflict`, clusters: others.map(({ cluster }) => cluster) } : [];
  });
  return { properties: { ...oldest.properties, ports, ipFamilies }, exports, conflicts };
}

const isNamedAlike = (a: Port, b: Pick<Port, "name">) => (a.name ?? "") === (b.name ?? "");

const isNumberedAlike = (a: Port, b: Port) => a.protocol === b.protocol && a.port === b.port;

/** A Service that has several ports must name them all, though a union may hold one without a name. */
export function nameInService(port: Port, ports: readonly Port[]): string | undefined {
  if (port.name || ports.length === 1) return port.name;
  let name = `${port.protocol?.toLowerCase()}-${port.port}`;
  while (ports.some((each) => each.name === name)) name += "-0";
  return name;
}

const portsOf = (exports: readonly Export[], provider: string) =>
  exports.find(({ cluster }) => cluster === provider)?.properties.ports ?? [];

/** The proxy finds endpoints by the names of their ports, and ignores a slice that is labelled as headless. */
export function adapted(source: Source, { properties, exports }: Merged): Source {
  const own = portsOf(exports, source.provider);
  const ports = source.content.ports.flatMap((port) => {
    const exported = own.find((each) => isNamedAlike(each, port));
    // A port of the same name and another number is another port.
    const merged = exported && properties.ports.find((each) => isNumberedAlike(each, exported));
    return merged ? [{ ...port, name: nameInService(merged, properties.ports) ?? "" }] : [];
  });
  return { ...source, content: { ...source.content, ports, headless: properties.type === "Headless" } };
}

/** The last known slices of an unreachable exporter may name a port that has since come to mean another number. */
export function exposed(source: Source, { properties, exports }: Merged): Source {
  const own = portsOf(exports, source.provider);
  const lacking = properties.ports.filter((merged) => !own.some((each) => isNumberedAlike(each, merged)));
  const names = lacking.map((port) => nameInService(port, properties.ports) ?? "");
  const ports = source.content.ports.filter(({ name = "" }) => !names.includes(name));
  return { ...source, content: { ...source.content, ports } };
}
