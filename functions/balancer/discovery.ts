// Finds the resources behind a `scaleTargetRef`.
import type { V1APIGroupList, V1APIResourceList } from "@kubernetes/client-node";
import { getOrCreate } from "../../shared/collections.ts";
import { type Context, groupOf, type KubeClient, type Resource, resource } from "../../shared/sdk.ts";
import type { TargetRef } from "./api.ts";

// Only finds are kept, and only until they stop answering, so a new CRD or version is seen at once.
const known = new Map<string, Promise<Resource[]>>();

function idOf({ cluster }: Context, { apiVersion = "", kind }: TargetRef): string {
  return JSON.stringify([cluster.name, groupOf({ apiVersion }), kind]);
}

/** The namespaced resources of that group and kind that have `/scale`, the preferred version first. */
export async function scalableResources(context: Context, ref: TargetRef): Promise<Resource[]> {
  const group = groupOf({ apiVersion: ref.apiVersion ?? "" });
  try {
    const found = await getOrCreate(known, idOf(context, ref), () => discover(context.kube, group, ref.kind));
    if (found.length > 0) return found;
    const where = group ? `the API group ${group}` : "the core API group; does apiVersion name its group?";
    throw new Error(`no namespaced kind ${ref.kind} with a scale subresource is in ${where}`);
  } catch (error) {
    forget(context, ref);
    throw error;
  }
}

export function forget(context: Context, ref: TargetRef): void {
  known.delete(idOf(context, ref));
}

async function discover(kube: KubeClient, group: string, kind: string): Promise<Resource[]> {
  const versions = group ? await versionsOf(kube, group) : ["v1"];
  const lists = await Promise.allSettled(versions.map((version) => resourcesOf(kube, version, kind)));
  const found = lists.flatMap((list) => (list.status === "fulfilled" ? list.value : []));
  // One version whose server is down does not hide the others.
  const failed = lists.find((list) => list.status === "rejected");
  if (found.length === 0 && failed) throw failed.reason;
  return found;
}

async function versionsOf(kube: KubeClient, group: string): Promise<string[]> {
  if (!/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/.test(group)) throw new Error(`${JSON.stringify(group)} is not an API group`);
  const { groups } = await kube.request<V1APIGroupList>({ method: "GET", path: "/apis" });
  const { versions = [], preferredVersion } = groups.find(({ name }) => name === group) ?? {};
  return [...new Set([preferredVersion, ...versions].flatMap((version) => version?.groupVersion ?? []))];
}

async function resourcesOf(kube: KubeClient, apiVersion: string, kind: string): Promise<Resource[]> {
  const path = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
  const { resources = [] } = await kube.request<V1APIResourceList>({ method: "GET", path });
  const names = new Set(resources.map(({ name }) => name));
  return resources
    .filter((each) => each.kind === kind && each.namespaced && names.has(`${each.name}/scale`))
    .map(({ name }) => resource(apiVersion, kind, name));
}
