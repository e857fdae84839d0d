// ServiceAccount tokens: how one is asked for, and what it says of itself.
import type { AuthenticationV1TokenRequest } from "@kubernetes/client-node";
import type { KubeClient } from "../kube/client.ts";
import { allow, type RbacRule } from "../kube/rbac.ts";
import { pathOf, type Raw, resource } from "../kube/resources.ts";
import { kebab } from "../names.ts";
import { SYSTEM_NAMESPACE } from "./marker.ts";

export const SERVICE_ACCOUNTS = resource("v1", "ServiceAccount", "serviceaccounts");

export const serviceAccountOf = (identity: string) => ({
  namespace: SYSTEM_NAMESPACE,
  name: `outboard-${kebab(identity)}`,
});

/** The right to ask for a token of the identity's own ServiceAccount. */
export function renewalRule(identity: string): RbacRule {
  const { namespace, name } = serviceAccountOf(identity);
  return { ...allow(SERVICE_ACCOUNTS, ["create"], "token"), resourceNames: [name], namespace };
}

/** Deleting this Secret revokes the tokens that are bound to it. */
export interface BoundSecret {
  name: string;
  uid?: string;
}

export interface Claims {
  /** In epoch milliseconds. */
  issuedAt: number;
  expiresAt: number;
  secret: BoundSecret;
}

/** Gives the value of an `Authorization` header. The server may grant less time than it is asked for. */
export async function requestToken(kube: KubeClient, identity: string, secret: BoundSecret, expirationSeconds: number) {
  const { status } = await kube.request<Raw<AuthenticationV1TokenRequest>>({
    method: "POST",
    path: pathOf(SERVICE_ACCOUNTS, serviceAccountOf(identity), "token"),
    body: { spec: { expirationSeconds, boundObjectRef: { apiVersion: "v1", kind: "Secret", ...secret } } },
  });
  if (!status?.token) throw new Error("the API server issued no token");
  return `Bearer ${status.token}`;
}

/** Undefined for anything but a token that is bound to a Secret. The signature is the API server's to check. */
export function claimsOf(authorization: string | undefined): Claims | undefined {
  try {
    const payload = JSON.parse(Buffer.from(authorization?.split(".")[1] ?? "", "base64url").toString());
    const { name, uid } = payload["kubernetes.io"].secret;
    const [issuedAt, expiresAt] = [1000 * payload.iat, 1000 * payload.exp];
    return expiresAt > issuedAt ? { issuedAt, expiresAt, secret: { name, uid } } : undefined;
  } catch {
    return undefined;
  }
}

/** From a third of the lifetime that the server granted, and for as long as the token can still ask for another. */
export function isDue(claims: Claims | undefined, now: number): claims is Claims {
  return (
    claims !== undefined && now >= claims.issuedAt + (claims.expiresAt - claims.issuedAt) / 3 && now < claims.expiresAt
  );
}
