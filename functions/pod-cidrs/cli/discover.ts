// Finds a running cluster's ranges, wherever its installer left them.
import type { V1Pod } from "@kubernetes/client-node";
import { KUBERNETES_YAML, parseYaml } from "../../../shared/config/yaml.ts";
import { SYSTEM_NAMESPACE } from "../../../shared/fleet/marker.ts";
import { SERVICE_CIDRS } from "../../../shared/kube/resources.ts";
import {
  CONFIG_MAPS,
  formatCidr,
  hasCode,
  type KubeClient,
  messageOf,
  NODES,
  parseCidr,
  resource,
  tryParseCidr,
} from "../../../shared/sdk.ts";
import { podCidrsOf } from "../node.ts";

const PODS = resource<V1Pod>("v1", "Pod", "pods");

export interface Ranges {
  clusterCidrs: string[];
  serviceCidrs: string[];
  nodeMaskSizeIPv4?: number;
  nodeMaskSizeIPv6?: number;
}

export interface Discovery {
  ranges: Ranges;
  /** The places that could not be read, and so may hold a range that is missing. */
  unread: { place: string; cause: string }[];
  /** Whether that is all of them. */
  readNothing: boolean;
}

const RANGE_UNKNOWN = "so its pod range is unknown; put that right and run init --force, or add podCidrs by hand";

/** In a dry run, because the cluster's own allocator is still at work. */
export async function suggestSettings(kube: KubeClient, warn: (text: string) => void) {
  const discovery = await discoverRanges(kube);
  for (const warning of warningsAbout(discovery)) warn(warning);
  return discovery.ranges.clusterCidrs.length > 0 ? { ...discovery.ranges, dryRun: true } : undefined;
}

function warningsAbout({ ranges, unread, readNothing }: Discovery): string[] {
  const [first] = unread;
  const found = ranges.clusterCidrs.length > 0;
  if (!first) return found ? [] : ["found no pod range; add podCidrs.clusterCidrs if Outboard should allocate them"];
  if (readNothing) return [`could not read the cluster: ${first.cause}`, RANGE_UNKNOWN];
  const warnings = unread.map(({ place, cause }) => `could not read ${place}: ${cause}`);
  return [...warnings, found ? "so check podCidrs: its service ranges or mask sizes may be missing" : RANGE_UNKNOWN];
}

async function discoverRanges(kube: KubeClient): Promise<Discovery> {
  const unread: Discovery["unread"] = [];
  const places: string[] = [];
  function from<T>(place: string, read: Promise<T>): Promise<T | undefined> {
    places.push(place);
    return read.catch((error: unknown) => void unread.push({ place, cause: causeOf(error) }));
  }
  const [flags, kubeadm, kubeProxy, serviceCidrs, masks] = await Promise.all([
    from(
      "kube-controller-manager's flags",
      managerFlags(kube).then(([first]) => first),
    ),
    from("the ConfigMap kubeadm-config", yamlIn(kube, "kubeadm-config", "ClusterConfiguration")),
    from("the ConfigMap kube-proxy", yamlIn(kube, "kube-proxy", "config.conf")),
    // Older clusters do not have the kind.
    from("its ServiceCIDRs", kube.listIfServed(SERVICE_CIDRS)),
    from("its Nodes", nodeMasks(kube)),
  ]);
  const first = (...candidates: unknown[]) => candidates.map(cidrsIn).find((found) => found.length > 0) ?? [];
  const clusterCidrs = first(flags?.get("cluster-cidr"), kubeadm?.networking?.podSubnet, kubeProxy?.clusterCIDR);
  const listed = serviceCidrs?.flatMap(({ spec }) => spec?.cidrs ?? []).join();
  const ranges: Ranges = {
    clusterCidrs,
    serviceCidrs: first(flags?.get("service-cluster-ip-range"), kubeadm?.networking?.serviceSubnet, listed),
  };
  for (const { family } of clusterCidrs.map(parseCidr)) {
    const size =
      flags?.get(`node-cidr-mask-size-ipv${family}`) ?? flags?.get("node-cidr-mask-size") ?? masks?.get(family);
    if (size) ranges[`nodeMaskSizeIPv${family}`] = Number(size);
  }
  unread.sort((a, b) => places.indexOf(a.place) - places.indexOf(b.place));
  return { ranges, unread, readNothing: unread.length === places.length };
}

function cidrsIn(text: unknown): string[] {
  const parts = typeof text === "string" ? text.split(",") : [];
  return parts.flatMap((part) => tryParseCidr(part.trim()) ?? []).map(formatCidr);
}

function causeOf(error: unknown): string {
  const message = messageOf(error).replace(/\s+/g, " ").trim();
  if (hasCode(error, 401)) return `${message}; the kubeconfig's credential was refused, so log in again`;
  if (!hasCode(error, 404) || error.status) return message;
  return `${message}; that is not the API server's own answer, so check the server's URL and any proxy`;
}

/** For each kube-controller-manager that runs as a pod, its flags. One without a value is "true". */
async function managerFlags(kube: KubeClient): Promise<Map<string, string>[]> {
  const pods = await kube.list(PODS, { namespace: SYSTEM_NAMESPACE });
  const managers = pods.filter(
    ({ metadata, status }) =>
      metadata.name.startsWith("kube-controller-manager") && !/^(Failed|Succeeded)$/.test(status?.phase ?? ""),
  );
  return managers.map(({ spec }) => {
    const words = spec?.containers.flatMap(({ command = [], args = [] }) => [...command, ...args]) ?? [];
    const flags = words
      .join(" ")
      .replace(/["']/g, "")
      .matchAll(/--([\w-]+)(?:[= ](?!--)(\S+))?/g);
    return new Map([...flags].map(([, name = "", value = "true"]) => [name, value]));
  });
}

export function allocates(flags: ReadonlyMap<string, string>): boolean {
  const controllers = (flags.get("controllers") ?? "*").split(",");
  const names = ["nodeipam", "node-ipam-controller"];
  const isOn = names.some((name) => controllers.includes(name)) || controllers.includes("*");
  const isOff = names.some((name) => controllers.includes(`-${name}`));
  return /^(1|t|true)$/i.test(flags.get("allocate-node-cidrs") ?? "") && isOn && !isOff;
}

/** An operator who may not list pods learns nothing here. The function then notices the other allocator by its work. */
export async function objections(_: unknown, kube: KubeClient): Promise<string[]> {
  const managers = await managerFlags(kube).catch((error: unknown) =>
    hasCode(error, 403) ? [] : Promise.reject(error),
  );
  const advice = "set --allocate-node-cidrs=false on each, or give podCidrs dryRun: true until you have";
  return managers.some(allocates) ? [`its kube-controller-manager still allocates pod CIDRs; ${advice}`] : [];
}

type Document = { networking?: { podSubnet?: unknown; serviceSubnet?: unknown }; clusterCIDR?: unknown };

async function yamlIn(kube: KubeClient, name: string, key: string): Promise<Document | undefined> {
  const text = (await kube.get(CONFIG_MAPS, { namespace: SYSTEM_NAMESPACE, name }))?.data?.[key];
  return parseYaml(text ?? "", KUBERNETES_YAML)[0] as Document | undefined;
}

async function nodeMasks(kube: KubeClient): Promise<Map<number, number>> {
  const masks = new Map<number, number>();
  await kube.scan(NODES, {}, (node) => {
    for (const { family, prefix } of podCidrsOf(node).map(parseCidr)) masks.set(family, prefix);
  });
  return masks;
}
