// A cluster's ServiceAccount tokens, and the limits that the shipped RBAC and admission policy put on renewing them.
import { serviceAccountOf } from "../../../shared/fleet/token.ts";
import type { KubeRequest } from "../../../shared/kube/transport.ts";
import { kubeStatus } from "../api-proxy.ts";
import type { Reply } from "./cluster.ts";
import type { Scheduler } from "./scheduler.ts";

const REQUEST = /^\/api\/v1\/namespaces\/kube-system\/serviceaccounts\/([^/]+)\/token$/;

export class Tokens {
  /** As the API server's `--service-account-max-token-expiration`. */
  maxSeconds = Infinity;
  readonly #scheduler: Scheduler;
  /** By `Authorization` header. */
  readonly #issued = new Map<string | undefined, { user: string; expiresAt: number }>();
  #secret = { name: "", uid: "" };
  #allowedSeconds = 0;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  /** Revokes every token, as `connect` does. Later ones may be renewed for up to that long. */
  rotate(allowedSeconds: number): void {
    const id = this.#scheduler.random.id();
    this.#issued.clear();
    this.#secret = { name: `outboard-token-${id}`, uid: id };
    this.#allowedSeconds = allowedSeconds;
  }

  issue(user: string, seconds = this.#allowedSeconds): string {
    const iat = Math.floor(this.#scheduler.now / 1000);
    const claims = {
      sub: user,
      iat,
      exp: iat + Math.min(seconds, this.maxSeconds),
      "kubernetes.io": { secret: this.#secret },
    };
    const token = `simulated.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.unsigned`;
    this.#issued.set(`Bearer ${token}`, { user, expiresAt: 1000 * claims.exp });
    return token;
  }

  /** For a sign-in that is no ServiceAccount's, and never runs out. */
  admit(authorization: string, user: string): void {
    this.#issued.set(authorization, { user, expiresAt: Infinity });
  }

  /** Undefined for a token that has been revoked, or has run out. */
  userOf(authorization: string | undefined): string | undefined {
    const token = this.#issued.get(authorization);
    return token && token.expiresAt > this.#scheduler.now ? token.user : undefined;
  }

  /** Undefined for anything but a TokenRequest. */
  answer({ path, body }: KubeRequest, user: string): Reply | undefined {
    const [, account] = REQUEST.exec(path) ?? [];
    if (!account) return undefined;
    const { spec } = body as { spec: { expirationSeconds: number; boundObjectRef?: { uid?: string } } };
    if (account !== serviceAccountOf(user).name) return kubeStatus(403, "Forbidden");
    if (spec.expirationSeconds > this.#allowedSeconds || spec.boundObjectRef?.uid !== this.#secret.uid)
      return kubeStatus(422, "Invalid");
    return { status: 201, body: { spec, status: { token: this.issue(user, spec.expirationSeconds) } } };
  }
}
