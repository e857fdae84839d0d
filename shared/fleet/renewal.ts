// Each function renews its own tokens. That is no controller's work, so neither a pause nor a dry run stops it.
import { DEFAULT_TOKEN_SECONDS } from "../config/schema.ts";
import { messageOf } from "../errors.ts";
import { KubeClient } from "../kube/client.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { clock } from "../time.ts";
import { type Credential, isExpiring } from "./credentials.ts";
import type { Deployment } from "./deployment.ts";
import { claimsOf, isDue, requestToken } from "./token.ts";

/**
 * A renewal stores nothing later than this after it has read the token that it replaces. Parameter Store has no
 * conditional writes, so `connect` waits this out, and then repairs what a renewal may have overwritten.
 */
export const RENEWAL_MS = 10_000;

/** It never throws, since the next sweep tries again. */
export async function renewToken(deployment: Deployment, cluster: string): Promise<void> {
  let credential: Credential | undefined;
  try {
    credential = await deployment.connection(cluster).credential();
    if (dueIn(credential)) return await renew(deployment, cluster);
  } catch (error) {
    if (credential) logger.warn("could not renew the token", { cluster, error: messageOf(error) });
  }
  if (!credential || !isExpiring(credential)) return;
  count(runtimeMetrics.tokenExpiring, 1, { Cluster: cluster });
  logger.warn("the token is near its end, or past it; run outboard connect", { cluster });
}

function dueIn(credential: Credential) {
  if (credential.state !== "connected" || !credential.tokenSeconds) return undefined;
  const { uid, endpoint, tokenSeconds } = credential;
  const claims = claimsOf(endpoint.authorization);
  return isDue(claims, clock.now()) ? { uid, tokenSeconds, secret: claims.secret, proxy: endpoint.proxy } : undefined;
}

async function renew(deployment: Deployment, cluster: string): Promise<void> {
  const { credentials, identity, config } = deployment;
  const connection = deployment.connection(cluster);
  await connection.verify();
  const deadline = clock.now() + RENEWAL_MS;
  // Another process may have renewed it already.
  const due = dueIn(await connection.credential(0));
  if (!due) return;
  // The cluster's policy is as of the last connect, or under GitOps as of the last sync.
  const seconds = Math.min(due.tokenSeconds, config.tokenLifetime ?? DEFAULT_TOKEN_SECONDS);
  const kube = new KubeClient((request) => connection.send({ ...request, timeoutMs: RENEWAL_MS / 2 }));
  const authorization = await requestToken(kube, identity, due.secret, seconds);
  if (!claimsOf(authorization)) throw new Error("the API server issued a token that is not bound to the Secret");
  await credentials.writeProof(
    cluster,
    identity,
    { uid: due.uid, proof: { authorization, proxy: due.proxy } },
    deadline,
  );
  logger.info("renewed the token", { cluster });
}
