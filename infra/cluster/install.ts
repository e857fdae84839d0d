// Puts CRDs and RBAC into a cluster and issues tokens, with the operator's own access.

import pMap from "p-map";
import { UsageError } from "../../shared/errors.ts";
import type { Proof } from "../../shared/fleet/credentials.ts";
import { SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { type BoundSecret, requestToken, SERVICE_ACCOUNTS, serviceAccountOf } from "../../shared/fleet/token.ts";
import { randomId } from "../../shared/ids.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import { isManagedByUs } from "../../shared/kube/ownership.ts";
import { type Metadata, type Resource, SECRETS } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { CRD_LABELS } from "./crds.ts";
import {
  ACCESS_LABELS,
  FLOW_SCHEMA,
  IDENTITY_LABEL,
  type Installation,
  type Manifest,
  NAME,
  rbacFor,
  rbacKind,
  resourceOf,
} from "./manifests.ts";
import { POLICIES, POLICY_BINDINGS, TOKEN_SECRET } from "./token-policy.ts";

const AT_ONCE = { concurrency: 8 };
const ACCESS_SELECTOR = Object.entries(ACCESS_LABELS).map((label) => label.join("="))[0];
/** In an order that takes rights away before the things they refer to. */
export const RBAC_RESOURCES = [
  ...["RoleBinding", "ClusterRoleBinding", "Role", "ClusterRole"].map((kind) => resourceOf(rbacKind(kind))),
  SERVICE_ACCOUNTS,
  resourceOf(FLOW_SCHEMA),
  POLICY_BINDINGS,
  POLICIES,
];

/** Adds and updates. It returns the CRDs that were left as they are, because someone else installed them. */
export async function install(kube: KubeClient, installation: Installation, { replaceCrds = false } = {}) {
  const [{ crds }, rbac] = [installation, rbacFor(installation)];
  await pMap(rbac, (manifest) => requireOurs(kube, manifest), AT_ONCE);
  const foreign: string[] = [];
  for (const crd of crds) {
    if (replaceCrds || (await isOursToWrite(kube, crd))) await apply(kube, crd);
    else foreign.push(crd.metadata.name);
  }
  // The policy comes before the right that it limits. Someone who may not bind any role can bind only one that exists.
  const waveOf = ({ kind }: Manifest) => (kind.startsWith(POLICIES.kind) ? 0 : kind.endsWith("Binding") ? 2 : 1);
  for (const wave of [0, 1, 2]) {
    const due = rbac.filter((manifest) => waveOf(manifest) === wave);
    await pMap(due, (manifest) => apply(kube, manifest), AT_ONCE);
  }
  for (const crd of crds) await untilEstablished(kube, crd);
  return foreign;
}

/** Removes the identities that the cluster no longer needs. Functions may use them until they have new credentials. */
export async function pruneIdentities(kube: KubeClient, installation: Installation): Promise<void> {
  const rbac = rbacFor(installation);
  for (const resource of RBAC_RESOURCES) await prune(kube, resource, rbac);
}

export async function isOursToWrite(kube: KubeClient, manifest: Manifest): Promise<boolean> {
  const stored = await kube.get(resourceOf(manifest), manifest.metadata);
  const labels = Object.keys({ ...ACCESS_LABELS, ...CRD_LABELS });
  return !stored || isManagedByUs(stored) || labels.some((label) => stored.metadata.labels?.[label]);
}

export async function requireOurs(kube: KubeClient, manifest: Manifest): Promise<void> {
  if (await isOursToWrite(kube, manifest)) return;
  const { kind, metadata } = manifest;
  const name = [metadata.namespace, metadata.name].filter(Boolean).join("/");
  throw new Error(`someone else made the ${kind} ${name}, so it is not overwritten; rename or delete it`);
}

/** The cluster answers, and the fault is in what it was given. */
export class Rejected extends UsageError {}

/** Asks the API server whether it would take the CRDs, and stores none. */
export async function checkCrds(real: KubeClient, { crds }: Installation): Promise<void> {
  const kube = new KubeClient((request) => real.request({ ...request, query: { ...request.query, dryRun: "All" } }));
  for (const crd of crds) if (await isOursToWrite(real, crd)) await apply(kube, crd);
}

export async function apply(kube: KubeClient, manifest: Manifest): Promise<void> {
  const { kind, metadata } = manifest;
  await kube.patch(resourceOf(manifest), metadata, manifest, { type: "apply" }).catch((error: unknown) => {
    if (hasCode(error, 400, 422))
      throw new Rejected(
        `the API server rejects the ${kind} ${metadata.name}: ${error.status?.message ?? error.message}`,
      );
    if (!hasCode(error, 404) || error.status?.details?.kind !== "namespaces") throw error;
    throw new Error(`the ${kind} ${metadata.name} needs the namespace ${metadata.namespace}; create it first`);
  });
}

/** A copy that someone has made of one of ours has the label too, but another name. */
function hasOurName({ name, labels }: Metadata): boolean {
  const identity = labels?.[IDENTITY_LABEL];
  return identity ? name === serviceAccountOf(identity).name : new RegExp(`^(${NAME}|${TOKEN_SECRET})$`).test(name);
}

/** Deletes our objects of one kind, except those to keep. */
export async function prune(kube: KubeClient, resource: Resource, keep: Pick<Manifest, "kind" | "metadata">[] = []) {
  const namespace = resource === SECRETS ? SYSTEM_NAMESPACE : undefined;
  for (const { metadata } of await kube.list(resource, { namespace, labelSelector: ACCESS_SELECTOR })) {
    const kept = keep.some(
      ({ kind, metadata: ref }) =>
        kind === resource.kind && ref.name === metadata.name && ref.namespace === metadata.namespace,
    );
    if (!kept && hasOurName(metadata)) await kube.delete(resource, { ...metadata, resourceVersion: undefined });
  }
}

export interface Tokens {
  proofs: Record<string, Proof>;
  /** The Secret that they are bound to, if it is one from the manifests. */
  anchor?: string;
  revokeOthers(): Promise<void>;
}

/** A token for each identity. They are bound to one empty Secret, so that deleting the Secret revokes them. */
export async function issueTokens(kube: KubeClient, identities: readonly string[], seconds: number): Promise<Tokens> {
  const namespace = SYSTEM_NAMESPACE;
  const metadata = { namespace, name: `${NAME}-token-${randomId()}`, labels: ACCESS_LABELS };
  // Tokens that are issued after this are another operator's, who may be about to store them.
  const earlier = await kube.list(SECRETS, { namespace, labelSelector: ACCESS_SELECTOR });
  const { uid } = (await kube.create(SECRETS, { metadata })).metadata;
  return {
    proofs: await requestTokens(kube, identities, { name: metadata.name, uid }, seconds),
    async revokeOthers() {
      for (const { metadata } of earlier.filter((secret) => hasOurName(secret.metadata))) {
        await kube.delete(SECRETS, { ...metadata, resourceVersion: undefined });
      }
    },
  };
}

export async function requestTokens(
  kube: KubeClient,
  identities: readonly string[],
  secret: BoundSecret,
  seconds: number,
) {
  const issue = async (identity: string): Promise<[string, Proof]> => [
    identity,
    { authorization: await requestToken(kube, identity, secret, seconds) },
  ];
  return Object.fromEntries(await pMap(identities, issue, AT_ONCE));
}

async function untilEstablished(kube: KubeClient, crd: Manifest): Promise<void> {
  type Crd = { status?: { conditions?: { type: string; status: string }[] | null } };
  for (let tries = 0; tries < 300; tries++) {
    const stored = await kube.get(resourceOf(crd) as Resource<Crd>, crd.metadata);
    if (stored?.status?.conditions?.some(({ type, status }) => type === "Established" && status === "True")) return;
    await pause(100);
  }
  throw new Error(`the CRD ${crd.metadata.name} was not established within 30 s`);
}
