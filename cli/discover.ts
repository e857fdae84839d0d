// Finds a running cluster's ranges, wherever its installer left them.
import type { V1Pod } from "@kubernetes/client-node";
import { parse } from "yaml";
import { SYSTEM_NAMESPACE } from "../shared/fleet/marker.ts";
import { podCidrsOf } from "../shared/ipam/node.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { hasCode } from "../shared/kube/errors.ts";
import { CONFIG_MAPS, NODES, resource, SERVICE_CIDRS } from "../shared/kube/resources.ts";
import { formatCidr, parseCidr, tryParseCidr } from "../shared/net/cidr.ts";

const PODS = resource<V1Pod>("v1", "Pod", "pods");

export interface Ranges {
  clusterCidrs: string[];
  serviceCidrs: string[];
  nodeMaskSizeIPv4?: number;
  nodeMaskSizeIPv6?: number;
}

export async function discoverRanges(kube: KubeClient): Promise<Ranges> {
  const [flags, kubeadm, kubeProxy, serviceCidrs, masks] = await Promise.all([
    ifServed(managerFlags(kube)),
    ifServed(yamlIn(kube, "kubeadm-config", "ClusterConfiguration")),
    ifServed(yamlIn(kube, "kube-proxy", "config.conf")),
    ifServed(kube.list(SERVICE_CIDRS)),
    ifServed(nodeMasks(kube)),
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
  return ranges;
}

function cidrsIn(text: unknown): string[] {
  const parts = typeof text === "string" ? text.split(",") : [];
  return parts.flatMap((part) => tryParseCidr(part.trim()) ?? []).map(formatCidr);
}

/** Each place is only a guess, and the operator may not be allowed to look there. */
function ifServed<T>(read: Promise<T>): Promise<T | undefined> {
  return read.catch((error: unknown) => (hasCode(error, 403, 404) ? undefined : Promise.reject(error)));
}

async function managerFlags(kube: KubeClient): Promise<Map<string, string>> {
  const pods = await kube.list(PODS, { namespace: SYSTEM_NAMESPACE });
  const manager = pods.find(({ metadata }) => metadata.name.startsWith("kube-controller-manager"));
  const words = manager?.spec?.containers.flatMap(({ command = [], args = [] }) => [...command, ...args]) ?? [];
  return new Map(
    [...words.join(" ").matchAll(/--([\w-]+)[= ](?!--)(\S+)/g)].map(([, name = "", value = ""]) => [name, value]),
  );
}

type Document = { networking?: { podSubnet?: unknown; serviceSubnet?: unknown }; clusterCIDR?: unknown };

async function yamlIn(kube: KubeClient, name: string, key: string): Promise<Document | undefined> {
  const text = (await kube.get(CONFIG_MAPS, { namespace: SYSTEM_NAMESPACE, name }))?.data?.[key];
  try {
    return parse(text ?? "", { logLevel: "error" }) ?? undefined;
  } catch {
    return undefined;
  }
}

async function nodeMasks(kube: KubeClient): Promise<Map<number, number>> {
  const masks = new Map<number, number>();
  await kube.scan(NODES, {}, (node) => {
    for (const { family, prefix } of podCidrsOf(node).map(parseCidr)) masks.set(family, prefix);
  });
  return masks;
}
