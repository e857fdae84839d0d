// A marker of 0.2 has no record of controllers. The roles that were installed with it say much the same.
import type { V1APIGroup, V1APIResourceList, V1ClusterRole } from "@kubernetes/client-node";
import { type Footprints, mergeFootprints } from "../../shared/fleet/footprints.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import type { Resource } from "../../shared/kube/resources.ts";
import { controllersOf } from "../controllers/registry.ts";
import { IDENTITY_LABEL, rbacKind, resourceOf } from "./manifests.ts";

/** Gives each of the operator's own controllers the kinds that it may patch. It is empty for whoever may not list roles. */
export async function footprintsInRoles(kube: KubeClient): Promise<Footprints> {
  const builtIn = controllersOf({}).map(({ controller }) => controller.name);
  const list = (kind: string) =>
    kube
      .list(resourceOf(rbacKind(kind)) as Resource<V1ClusterRole>, { labelSelector: IDENTITY_LABEL })
      .catch((error: unknown) => (hasCode(error, 403) ? [] : Promise.reject(error)));
  const found: Footprints[] = [];
  for (const { metadata, rules } of [...(await list("ClusterRole")), ...(await list("Role"))]) {
    const identity = metadata.labels?.[IDENTITY_LABEL] ?? "";
    if (builtIn.includes(identity)) continue;
    for (const { apiGroups: [group = ""] = [], resources = [], verbs } of rules ?? []) {
      const plurals = resources.filter(
        (plural) => verbs.includes("patch") && plural !== "events" && !plural.includes("/"),
      );
      if (plurals.length > 0) found.push({ [identity]: { finalizes: await served(kube, group, plurals) } });
    }
  }
  return mergeFootprints(...found);
}

async function served(kube: KubeClient, group: string, plurals: string[]): Promise<Resource[]> {
  const get = <T>(path: string) =>
    kube
      .request<T>({ method: "GET", path })
      .catch((error: unknown) => (hasCode(error, 404) ? undefined : Promise.reject(error)));
  const versions = group
    ? (await get<V1APIGroup>(`/apis/${encodeURIComponent(group)}`))?.versions
    : [{ groupVersion: "v1" }];
  const kinds: Resource[] = [];
  for (const { groupVersion: apiVersion } of versions ?? []) {
    const { resources = [] } = (await get<V1APIResourceList>(`/${group ? "apis" : "api"}/${apiVersion}`)) ?? {};
    for (const { name, kind } of resources) if (plurals.includes(name)) kinds.push({ apiVersion, kind, plural: name });
  }
  return kinds;
}
