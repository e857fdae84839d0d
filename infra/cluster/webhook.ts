// The webhook configuration that makes an API server tell us of changes.
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { groupOf } from "../../shared/kube/resources.ts";
import { ACCESS_LABELS, type Manifest, resourceOf } from "./manifests.ts";
import { runningIn, watchesIn } from "./profile.ts";

const KIND = { apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingWebhookConfiguration" };
export const WEBHOOKS = resourceOf(KIND);
export const WEBHOOK = { name: "outboard" };

/** Of a Node's status, what a heartbeat leaves as it was. */
const substance = (node: string) =>
  `[dyn(${node}.?status.?conditions.orValue([]).map(c, [c.type, c.status])), ${node}.?status.?addresses.orValue([])]`;
const NOT_A_HEARTBEAT =
  `request.resource.resource != 'nodes' || !has(request.subResource) || request.subResource != 'status' || ` +
  `${substance("object")} != ${substance("oldObject")}`;

export function webhookFor(cluster: ClusterConfig, config: Config, url: string, ca?: string): Manifest {
  const watched = runningIn(cluster, config).flatMap(watchesIn);
  const resources = new Map(watched.map(({ resource }) => [`${resource.apiVersion} ${resource.plural}`, resource]));
  const rules = [...resources.values()].map((resource) => ({
    apiGroups: [groupOf(resource)],
    apiVersions: resource.apiVersion.split("/").slice(-1),
    operations: ["CREATE", "UPDATE", "DELETE"],
    resources: ["", "/status", "/scale"].map((subresource) => resource.plural + subresource),
  }));
  const webhook = {
    name: "hints.outboard.dev",
    clientConfig: { url, caBundle: ca && btoa(ca) },
    rules,
    matchConditions: [{ name: "not-a-heartbeat", expression: NOT_A_HEARTBEAT }],
    admissionReviewVersions: ["v1"],
    sideEffects: "NoneOnDryRun",
    // Our being down must never keep a Node from registering.
    failurePolicy: "Ignore",
    timeoutSeconds: 3,
  };
  return { ...KIND, metadata: { ...WEBHOOK, labels: ACCESS_LABELS }, webhooks: [webhook] };
}
