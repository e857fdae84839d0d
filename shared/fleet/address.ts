// Where a cluster was reached. It outlives the credential and the configuration, so that the cluster can still be
// asked whether it is there.
import type { ClusterConfig } from "../config/schema.ts";
import { messageOf } from "../errors.ts";
import { KubeError } from "../kube/errors.ts";
import { type Endpoint, Transport } from "../kube/transport.ts";

export type Address = Pick<Endpoint, "server" | "tlsServerName" | "ca" | "insecure">;

export interface KnownAddresses extends Pick<ClusterConfig, "region" | "roleArn" | "eks" | "eksAccount"> {
  /** The operator's first, and then the functions' if that is another. */
  addresses: Address[];
}

export const KNOWN_ADDRESSES = "whereabouts";
export const knownAddressesKey = (cluster: string) => ({ pk: KNOWN_ADDRESSES, sk: cluster });

export function addressOf({ server, tlsServerName, ca, insecure }: Endpoint): Address {
  return { server, tlsServerName, ca, insecure };
}

/** The endpoint as functions use it. */
export function withOverrides(stored: Endpoint, cluster: ClusterConfig): Endpoint {
  const { server = stored.server, tlsServerName = stored.tlsServerName, serverCa } = cluster;
  return { ...stored, server, tlsServerName, ...(serverCa && { ca: serverCa, insecure: undefined }) };
}

export function knownAddressesOf(endpoint: Endpoint, cluster: ClusterConfig): KnownAddresses {
  const both = [endpoint, ...(cluster.server ? [withOverrides(endpoint, cluster)] : [])];
  const { region, roleArn, eks, eksAccount } = cluster;
  return { addresses: both.map(addressOf), region, roleArn, eks, eksAccount };
}

export interface Reply {
  answered: boolean;
  /** What was asked, and the answer or the error. */
  detail: string;
}

/** A server has spoken, and its certificate, if it came to that, was one that the cluster's CA had signed. */
const SPOKEN = /^(CERT_HAS_EXPIRED|CERT_NOT_YET_VALID|ERR_TLS_CERT_ALTNAME_INVALID|ERR_SSL_.*ALERT.*)$/;

/** Even a refusal is an answer. A server with a certificate from another CA is someone else. */
export function isAnswer(error: unknown): boolean {
  if (error instanceof KubeError || error instanceof SyntaxError) return true;
  if (!(error instanceof Error)) return false;
  return SPOKEN.test(String((error as NodeJS.ErrnoException).code)) || isAnswer(error.cause);
}

/** Asks without a credential, so that an expired one cannot hide a live cluster. */
export async function ping(address: Address): Promise<Reply> {
  const transport = new Transport(address);
  try {
    await transport.send({ method: "GET", path: "/version", timeoutMs: 5000 });
    return { answered: true, detail: `${address.server} gives its version` };
  } catch (error) {
    return { answered: isAnswer(error), detail: `${address.server}: ${messageOf(error)}` };
  } finally {
    void transport.close();
  }
}
