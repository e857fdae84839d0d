// A cluster whose CRDs and RBAC come from Git. Connecting it takes a small role, with no right to read a Secret.

import type { V1APIResourceList } from "@kubernetes/client-node";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import type { Profile } from "../../shared/fleet/description.ts";
import { MARKER, SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { SERVICE_ACCOUNTS, serviceAccountOf } from "../../shared/fleet/token.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import { allow } from "../../shared/kube/rbac.ts";
import { CONFIG_MAPS, NAMESPACES, SECRETS } from "../../shared/kube/resources.ts";
import { some } from "../../shared/text.ts";
import type { Crd } from "./crds.ts";
import { requestTokens, type Tokens } from "./install.ts";
import { ACCESS_LABELS, type Manifest, NAME, rbacKind } from "./manifests.ts";
import { WEBHOOK, WEBHOOKS } from "./webhook.ts";

/**
 * Empty Secrets that tokens are bound to, in turn. Deleting one revokes its tokens, and the next sync brings it back
 * with another UID. Whoever could create a Secret in kube-system could have a token of any ServiceAccount there.
 */
const ANCHORS = [`${NAME}-token-a`, `${NAME}-token-b`] as const;
const ANCHOR_LABEL = "outboard.dev/anchor";
/** The colon keeps it apart from the names of identities. */
const CONNECT_ROLE = `${NAME}:connect`;
const SYNC = "apply the output of outboard manifests, or wait until it is synced";

/** Finds the tokens that a `connect` without `--skip-install` has issued. */
export const OTHER_TOKENS = `${Object.keys(ACCESS_LABELS)},!${ANCHOR_LABEL}`;

/** The anchors, and the role that `connect --skip-install` needs. It is bound to nobody. */
export function connectManifests({ eks, events }: ClusterConfig, { rules: identities }: Profile): Manifest[] {
  const accounts = Object.keys(identities).map((identity) => serviceAccountOf(identity).name);
  const forTokens = [
    { ...allow(SERVICE_ACCOUNTS, ["create"], "token"), resourceNames: accounts },
    { ...allow(SECRETS, ["delete"]), resourceNames: [...ANCHORS] },
  ];
  const rules = [
    { ...allow(NAMESPACES, ["get"]), resourceNames: [SYSTEM_NAMESPACE] },
    { ...allow(CONFIG_MAPS, ["get", "create", "patch", "update"]), resourceNames: [MARKER.name] },
    { ...allow(SERVICE_ACCOUNTS, ["get"]), resourceNames: accounts },
    ...(eks ? [] : forTokens),
  ];
  const labels = { ...ACCESS_LABELS, [ANCHOR_LABEL]: "true" };
  const forWebhook = [{ ...allow(WEBHOOKS, ["get", "create", "patch"]), resourceNames: [WEBHOOK.name] }];
  return [
    ...(eks ? [] : ANCHORS).map((name) => ({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name, namespace: SYSTEM_NAMESPACE, labels },
    })),
    { ...rbacKind("Role"), metadata: { name: CONNECT_ROLE, namespace: SYSTEM_NAMESPACE }, rules },
    ...(events === "watch"
      ? []
      : [{ ...rbacKind("ClusterRole"), metadata: { name: CONNECT_ROLE }, rules: forWebhook }]),
  ];
}

/** The functions check their own rights later. CRDs are looked for by discovery, which takes no right. */
export async function requireInstalled(kube: KubeClient, identities: string[], crds: Crd[]): Promise<void> {
  const missing: string[] = [];
  for (const account of identities.map(serviceAccountOf)) {
    // The role names the ServiceAccounts, so one that is older than the file refuses a new one.
    const found = await kube.get(SERVICE_ACCOUNTS, account).catch((error: unknown) => {
      if (!hasCode(error, 403)) throw error;
      throw new Error(`${error.message}; ${SYNC}, and bind the Role ${CONNECT_ROLE} to yourself`);
    });
    if (!found) missing.push(`the ServiceAccount ${account.name}`);
  }
  for (const crd of crds) if (!(await isServed(kube, crd))) missing.push(`the CRD ${crd.metadata.name}`);
  if (missing.length > 0) throw new Error(`it lacks ${some(missing)}; ${SYNC}`);
}

async function isServed(kube: KubeClient, { spec: { group, names, versions } }: Crd): Promise<boolean> {
  for (const { name } of versions.filter(({ served }) => served)) {
    const list = await kube
      .request<V1APIResourceList>({ method: "GET", path: `/apis/${group}/${name}` })
      .catch((error: unknown) => (hasCode(error, 404) ? undefined : Promise.reject(error)));
    if (list?.resources.some((resource) => resource.name === names.plural)) return true;
  }
  return false;
}

/** `inUse` is the anchor of the stored tokens. With `revoke`, the other anchor goes once the new tokens work. */
export async function issueAnchoredTokens(
  kube: KubeClient,
  identities: string[],
  { seconds, inUse, revoke }: { seconds: number; inUse: string | undefined; revoke: boolean },
): Promise<Tokens> {
  const [name, other] = inUse === ANCHORS[0] ? [ANCHORS[1], ANCHORS[0]] : ANCHORS;
  const proofs = await requestTokens(kube, identities, { name }, seconds).catch((error: unknown) => {
    if (!hasCode(error, 404) || error.status?.details?.name !== name) throw error;
    throw new Error(
      `it lacks the Secret ${SYSTEM_NAMESPACE}/${name}, which the last rotation may have deleted; ${SYNC}`,
    );
  });
  const revokeOthers = async () => {
    if (revoke) await kube.delete(SECRETS, { namespace: SYSTEM_NAMESPACE, name: other });
  };
  return { proofs, anchor: name, revokeOthers };
}
