// Whether a cluster's CoreDNS can answer for clusterset.local.
import type { V1Deployment } from "@kubernetes/client-node";
import { CONFIG_MAPS, type Finding, groupOf, type KubeClient, resource, SYSTEM_NAMESPACE } from "../../shared/sdk.ts";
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
  const problems =
    corefile === undefined
      ? [`it has no Corefile in the ConfigMap ${COREDNS.namespace}/${COREDNS.name}`]
      : [
          ...corefileProblems(corefile),
          ...(pod?.containers ?? []).flatMap(({ image = "" }) => imageProblem(image) ?? []),
          ...(await rightsProblems(kube, pod ? (pod.serviceAccountName ?? "default") : COREDNS.name)),
        ];
  const fix = "set up CoreDNS as docs/controllers/service-exports.md shows, under DNS";
  return problems.map((problem) => ({ check: "dns", problem: `names in ${ZONE} will not resolve: ${problem}`, fix }));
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

function imageProblem(image: string): string | undefined {
  const version = /coredns:v?(\d+\.\d+\.\d+)/.exec(image)?.[1];
  const isOld = version && version.localeCompare(FIRST_VERSION, "en", { numeric: true }) < 0;
  return isOld ? `CoreDNS is at ${version}, and the multicluster option needs ${FIRST_VERSION}` : undefined;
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
