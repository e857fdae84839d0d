// Whether a cluster's CoreDNS can answer for clusterset.local, and whether it is safe to ask it to.
import type { V1Deployment } from "@kubernetes/client-node";
import { SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { pathOf } from "../../shared/kube/resources.ts";
import { CONFIG_MAPS, type Finding, groupOf, type KubeClient, resource } from "../../shared/sdk.ts";
import { SERVICE_IMPORTS } from "./resources.ts";

const ZONE = "clusterset.local";
const FIRST_VERSION = "1.12.2";
const COREDNS = { namespace: SYSTEM_NAMESPACE, name: "coredns" };
const DEPLOYMENTS = resource<V1Deployment>("apps/v1", "Deployment", "deployments");
const REVIEWS = resource<{ status?: { allowed?: boolean } }>(
  "authorization.k8s.io/v1",
  "SubjectAccessReview",
  "subjectaccessreviews",
);

export async function checkCoreDns(kube: KubeClient): Promise<Finding[]> {
  const [configMap, deployment] = await Promise.all([kube.get(CONFIG_MAPS, COREDNS), kube.get(DEPLOYMENTS, COREDNS)]);
  const pod = deployment?.spec?.template.spec;
  const corefile = configMap?.data?.Corefile;
  const guide = "as docs/controllers/service-exports.md shows, under DNS";
  const unresolved = (problem: string, fix: string) => [
    { check: "dns", problem: `names in ${ZONE} will not resolve: ${problem}`, fix },
  ];
  if (corefile === undefined) {
    const problem = `it has no Corefile in the ConfigMap ${COREDNS.namespace}/${COREDNS.name}`;
    return unresolved(problem, `set up CoreDNS ${guide}`);
  }

  const version = (pod?.containers ?? [])
    .map(({ image = "" }) => /coredns:v?(\d+\.\d+\.\d+)/.exec(image)?.[1])
    .find(Boolean);
  const obstacles = [
    ...(await crdProblems(kube)),
    ...(await rightsProblems(kube, pod ? (pod.serviceAccountName ?? "default") : COREDNS.name)),
    ...versionProblems(version),
  ].join("; ");
  // With the option, CoreDNS is not ready until it has listed the imports, and an older one does not start at all.
  if (obstacles && /^[ \t]*multicluster\b[^{\n]*$/m.test(corefile.replace(/#.*/g, ""))) {
    const problem = `the Corefile was changed too early, which can stop all DNS in the cluster: ${obstacles}`;
    return [
      { check: "dns", problem, fix: `take multicluster out of the Corefile now, then follow the steps ${guide}` },
    ];
  }
  const [problem] = corefileProblems(corefile);
  if (!problem) return [];
  if (obstacles)
    return unresolved(
      `${problem}. Changing the Corefile is not safe yet: ${obstacles}`,
      `put that right first, ${guide}`,
    );
  const proviso = version ? "" : `, if CoreDNS is at ${FIRST_VERSION} or later, which its image does not tell`;
  return unresolved(`${problem}. Changing the Corefile is safe now${proviso}`, `change it ${guide}`);
}

async function crdProblems(kube: KubeClient): Promise<string[]> {
  try {
    await kube.request({ method: "GET", path: pathOf(SERVICE_IMPORTS), query: { limit: 1 } });
    return [];
  } catch (error) {
    if (!(await kube.isNotServed(SERVICE_IMPORTS, error))) throw error;
    return [`the cluster does not serve ServiceImports of ${SERVICE_IMPORTS.apiVersion}`];
  }
}

function corefileProblems(corefile: string): string[] {
  const hasZone = (words = "") => words.split(/\s+/).some((word) => word.replace(/\.$/, "") === ZONE);
  const text = corefile.replace(/#.*/g, "");
  const plugins = [...text.matchAll(/^[ \t]*kubernetes\b([^{\n]*)(?:\{([^}]*)\})?/gm)];
  const [, zones] = plugins.find(([, , options = ""]) => hasZone(/^\s*multicluster\b(.*)/m.exec(options)?.[1])) ?? [];
  if (zones === undefined) return [`CoreDNS's kubernetes plugin lacks the option multicluster ${ZONE}`];
  // A plugin that names no zone has those of its server block.
  const isServed = zones.trim() ? hasZone(zones) : /^[^\s].*\bclusterset\.local\b.*\{/m.test(text);
  return isServed ? [] : [`${ZONE} is not among the zones of CoreDNS's kubernetes plugin`];
}

function versionProblems(version: string | undefined): string[] {
  const isOld = version && version.localeCompare(FIRST_VERSION, "en", { numeric: true }) < 0;
  return isOld ? [`CoreDNS is at ${version}, and the multicluster option needs ${FIRST_VERSION}`] : [];
}

async function rightsProblems(kube: KubeClient, account: string): Promise<string[]> {
  const subject = {
    user: `system:serviceaccount:${SYSTEM_NAMESPACE}:${account}`,
    groups: ["system:authenticated", "system:serviceaccounts", `system:serviceaccounts:${SYSTEM_NAMESPACE}`],
  };
  const denied: string[] = [];
  for (const verb of ["list", "watch"]) {
    const resourceAttributes = { group: groupOf(SERVICE_IMPORTS), resource: SERVICE_IMPORTS.plural, verb };
    const review = await kube.create(REVIEWS, { metadata: {}, spec: { ...subject, resourceAttributes } });
    if (!review.status?.allowed) denied.push(verb);
  }
  return denied.length > 0 ? [`the ServiceAccount ${account} may not ${denied.join(" or ")} ServiceImports`] : [];
}
