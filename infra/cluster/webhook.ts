// The webhook configuration that makes an API server tell us of changes.

import { randomBytes } from "node:crypto";
import type { Table } from "../../shared/aws/table.ts";
import type { Profile, Reviewed } from "../../shared/fleet/description.ts";
import { type Pin, pinKey, secretDigest } from "../../shared/fleet/pin.ts";
import { digest } from "../../shared/ids.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { groupOf, type KubeObject, type Resource } from "../../shared/kube/resources.ts";
import { parseSelector } from "../../shared/kube/selector.ts";
import { apply, requireOurs } from "./install.ts";
import { ACCESS_LABELS, type Installation, type Manifest, resourceOf } from "./manifests.ts";

const KIND = { apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingWebhookConfiguration" };
export const WEBHOOKS = resourceOf(KIND);
export const WEBHOOK = { name: "outboard" };
const SELECTS = "outboard.dev/selects";

/** Of a Node's status, what a heartbeat leaves as it was. */
const substance = (node: string) =>
  `[dyn(${node}.?status.?conditions.orValue([]).map(c, [c.type, c.status])), ${node}.?status.?addresses.orValue([])]`;
const NOT_A_HEARTBEAT =
  `request.resource.resource != 'nodes' || !has(request.subResource) || request.subResource != 'status' || ` +
  `${substance("object")} != ${substance("oldObject")}`;

export interface WebhookAddress {
  url: string;
  ca?: string | undefined;
}

/** Installs the configuration with a new secret. Without an address it only makes the webhook refuse the cluster. */
export async function setWebhook(
  kube: KubeClient,
  table: Table,
  { cluster: { name }, profile }: Installation,
  address: WebhookAddress | undefined,
): Promise<void> {
  const secret = randomBytes(32).toString("base64url");
  const webhook =
    address && webhookFor(profile.reviewed, `${address.url.replace(/\/+$/, "")}/${name}/${secret}`, address.ca);
  if (webhook) await requireOurs(kube, webhook);
  await table.update<Pin>(pinKey(name), (pin) => pin && { ...pin, webhookDigest: webhook && secretDigest(secret) });
  if (webhook) await apply(kube, webhook);
}

/** Unless someone has pointed it elsewhere since. */
export async function removeWebhook(kube: KubeClient, { url }: WebhookAddress): Promise<void> {
  const stored = await kube.get(WEBHOOKS as Resource<{ webhooks?: { clientConfig: { url?: string } }[] }>, WEBHOOK);
  if (stored?.webhooks?.[0]?.clientConfig.url?.startsWith(`${url}/`)) await kube.delete(WEBHOOKS, stored.metadata);
}

/** Whether the API server sends just what the profile selects. */
export function isCurrent(stored: KubeObject, { reviewed }: Profile): boolean {
  return stored.metadata.annotations?.[SELECTS] === digest(reviewed);
}

function webhookFor(reviewed: Reviewed[], url: string, ca?: string): Manifest {
  const webhooks = reviewed.map(({ resource, namespace, labelSelector = "" }, i) => ({
    name: `${resource.plural}-${i}.hints.outboard.dev`,
    clientConfig: { url, caBundle: ca && btoa(ca) },
    rules: [
      {
        apiGroups: [groupOf(resource)],
        apiVersions: resource.apiVersion.split("/").slice(-1),
        operations: ["CREATE", "UPDATE", "DELETE"],
        resources: ["", "/status", "/scale"].map((subresource) => resource.plural + subresource),
      },
    ],
    namespaceSelector: namespace ? { matchLabels: { "kubernetes.io/metadata.name": namespace } } : {},
    objectSelector: {
      matchExpressions: parseSelector(labelSelector).map((term) =>
        term.operator === "Equals" ? { ...term, operator: "In" } : term,
      ),
    },
    matchConditions: [{ name: "not-a-heartbeat", expression: NOT_A_HEARTBEAT }],
    admissionReviewVersions: ["v1"],
    sideEffects: "NoneOnDryRun",
    // Our being down must never keep a Node from registering.
    failurePolicy: "Ignore",
    timeoutSeconds: 3,
  }));
  return {
    ...KIND,
    metadata: { ...WEBHOOK, labels: ACCESS_LABELS, annotations: { [SELECTS]: digest(reviewed) } },
    webhooks,
  };
}
