// How functions get into clusters. Parameter Store holds the way to each cluster, which every function may read, and
// one proof for each identity in it, which only that identity's function may.

import { DeleteParametersCommand, PutParameterCommand, SSMClient } from "@aws-sdk/client-ssm";
import pMap from "p-map";
import { type AwsOptions, aws, withDeadlines } from "../aws/client.ts";
import { ParameterReader } from "../aws/parameters.ts";
import { Table } from "../aws/table.ts";
import { chunks } from "../collections.ts";
import { randomId } from "../ids.ts";
import type { Endpoint } from "../kube/transport.ts";
import { resourceNames } from "../names.ts";
import { clock, timestamp } from "../time.ts";
import { type LegacyItem, legacyRevision, REVISIONS_KEY } from "./legacy.ts";
import { type Pin, pinKey } from "./pin.ts";
import { type Entry, entryKey, updateEntry } from "./roster.ts";
import { claimsOf } from "./token.ts";

const FORMAT = 1;

/** In place of a stored token: the function signs one for each use. */
export interface EksAccess {
  cluster: string;
  region: string;
}

export type Credential = { revision?: string | undefined } & (
  | {
      state: "connected";
      /** Of the cluster's kube-system namespace. */
      uid: string;
      endpoint: Endpoint;
      eks?: EksAccess | undefined;
      /** The lifetime that its tokens were asked for with. Set if they renew themselves, as those of 0.2 do not. */
      tokenSeconds?: number | undefined;
      /** Where tokens renew themselves, these two are not stored, and `read` gives those of the identity's token. */
      issuedAt?: string | undefined;
      expiresAt?: string | undefined;
      /** The Secret from the manifests that its tokens are bound to, after `connect --skip-install`. */
      anchor?: string | undefined;
      /** Who has an identity in the cluster. */
      identities: string[];
    }
  /** The cluster belongs to the fleet, but it must not be used. */
  | { state: "refused"; reason: string; mismatched: boolean }
  | { state: "disconnected" }
);

const EXPIRY_WARNING_MS = 30 * 86_400_000;

/** Whether its tokens are in their last 30 days, or in the last third of a shorter life than 90. */
export function isExpiring(credential: Credential, now = clock.now()): boolean {
  if (credential.state !== "connected" || !credential.expiresAt) return false;
  const end = Date.parse(credential.expiresAt);
  const lifetime = end - Date.parse(credential.issuedAt ?? "1970");
  return end - now < Math.min(EXPIRY_WARNING_MS, Math.max(0, lifetime / 3));
}

export const hasRunOut = (expiresAt: string | undefined) => Date.parse(expiresAt ?? "") <= clock.now();

/** The secret part of an endpoint. */
export type Proof = Pick<Endpoint, "authorization" | "cert" | "key" | "impersonation" | "proxy"> & {
  /** In EKS: the role that has the access entry. */
  principal?: string | undefined;
};

/** All that is stored for a cluster. Only the operator can read it. */
export interface Stored {
  credential: Credential;
  /** By identity. */
  proofs: Record<string, Proof>;
}

/** Parameter Store needs this long after a deletion before the name can be used again. */
const NAME_REUSE_MS = 30_000;
export const ERASURES = "erasures";
const MISSING = {
  state: "refused",
  reason: "it was never disconnected, but has no stored credential; run outboard connect",
  mismatched: false,
} as const;

export class Credentials {
  readonly #parameters: SSMClient;
  readonly #reader: ParameterReader;
  readonly #names: ReturnType<typeof resourceNames>;
  readonly #keyArn: string | undefined;
  readonly #table: Table;

  /** `keyArn` encrypts what is written. */
  constructor(deployment: string, options?: AwsOptions, keyArn?: string) {
    this.#keyArn = keyArn;
    // Parameter Store takes only a few writes a second.
    this.#parameters = aws.attach(new SSMClient({ ...withDeadlines(options), maxAttempts: 8 }), { service: "SSM" });
    this.#reader = new ParameterReader(this.#parameters);
    this.#names = resourceNames(deployment);
    this.#table = new Table(this.#names.table, options);
  }

  /** With an identity, its proof is part of the endpoint, if it has one. */
  async read(cluster: string, identity?: string): Promise<Credential> {
    const own = identity ? [this.#names.identityParameter(identity, cluster)] : [];
    const [found, stored] = await this.#get([this.#names.clusterParameter(cluster), ...own]);
    const credential = found as Credential | undefined;
    if (!credential) return (await this.#isMember(cluster)) ? MISSING : { state: "disconnected" };
    if (credential.state !== "connected") return credential;
    // A replacement writes the proofs first, and none may be sent to the cluster that it is not for.
    const { uid, proof } = (stored ?? {}) as { uid?: string; proof?: Proof };
    if (uid !== credential.uid) return credential;
    const claims = credential.tokenSeconds && claimsOf(proof?.authorization);
    const lifetime = claims && { issuedAt: timestamp(claims.issuedAt), expiresAt: timestamp(claims.expiresAt) };
    return { ...credential, ...lifetime, endpoint: { ...credential.endpoint, ...proof } };
  }

  async readAll(cluster: string): Promise<Stored> {
    const credential = await this.read(cluster);
    const identities = identitiesIn(credential);
    const stored = await this.#get(identities.map((identity) => this.#names.identityParameter(identity, cluster)));
    return {
      credential,
      proofs: Object.fromEntries(identities.flatMap((id, i) => (stored[i] ? [[id, stored[i].proof as Proof]] : []))),
    };
  }

  /** Warm functions hear of it within seconds. The proofs of identities that it no longer has are deleted. */
  async write(cluster: string, credential: Credential, proofs: Stored["proofs"] = {}): Promise<void> {
    const revision = randomId().slice(0, 8);
    const [before] = await this.#get([this.#names.clusterParameter(cluster)]);
    const obsolete = identitiesIn(before as Credential | undefined)
      .filter((identity) => !Object.hasOwn(proofs, identity))
      .map((identity) => this.#names.identityParameter(identity, cluster));
    const uid = credential.state === "connected" ? credential.uid : undefined;
    const store = ([identity, proof]: [string, Proof]) =>
      this.#put(this.#names.identityParameter(identity, cluster), { uid, proof });
    await pMap(Object.entries(proofs), store, { concurrency: 3 });
    const connected = credential.state !== "disconnected";
    if (connected) await this.#put(this.#names.clusterParameter(cluster), { ...credential, revision });
    else if (before) obsolete.push(this.#names.clusterParameter(cluster));
    await this.#table.update<Pin>(pinKey(cluster), (pin) =>
      pin && pin.connected !== connected ? { ...pin, connected } : undefined,
    );
    await this.#erase(cluster, obsolete);
    await this.#announce(cluster, revision);
  }

  /** Stores the way to an EKS cluster, and touches no proof. The `clusters` function may do this much. */
  async writeWay(cluster: string, credential: Credential & { state: "connected" }): Promise<void> {
    const revision = randomId().slice(0, 8);
    await this.#put(this.#names.clusterParameter(cluster), { ...credential, revision });
    await this.#announce(cluster, revision);
  }

  /** Stores a renewed token, but not after the deadline. Other processes go on with the old one, which stays valid. */
  async writeProof(cluster: string, identity: string, value: { uid: string; proof: Proof }, deadline: number) {
    const late = new AbortController();
    const abort = () => late.abort(new Error("the renewal took too long, so its token was not stored"));
    const cancel = clock.after(deadline - clock.now(), abort);
    if (clock.now() >= deadline) abort();
    await this.#put(this.#names.identityParameter(identity, cluster), value, late.signal).finally(cancel);
  }

  /** How long a write has to wait, in milliseconds, because it may use the name of a parameter that was just deleted. */
  async waitBeforeWrite(cluster: string): Promise<number> {
    const { at = 0 } = (await this.#table.get<{ at: number }>({ pk: ERASURES, sk: cluster })) ?? {};
    return Math.min(NAME_REUSE_MS, Math.max(0, at + NAME_REUSE_MS - clock.now()));
  }

  /** A missing parameter alone must not count as a disconnection, which withdraws what the cluster shares. */
  async #isMember(cluster: string): Promise<boolean> {
    const pin = await this.#table.get<Pin>(pinKey(cluster));
    if (!pin || pin.connected !== undefined) return pin?.connected ?? false;
    // For a pin without the field, an announced revision is the trace that `disconnect` has left.
    const legacy = legacyRevision(await this.#table.get<LegacyItem>(REVISIONS_KEY), cluster);
    return !(legacy ?? (await this.#table.get<Entry>(entryKey(cluster)))?.revision);
  }

  async #erase(cluster: string, names: string[]): Promise<void> {
    if (names.length === 0) return;
    for (const Names of chunks(names, 10)) await this.#parameters.send(new DeleteParametersCommand({ Names }));
    const at = clock.now();
    await this.#table.update({ pk: ERASURES, sk: cluster }, () => ({ at, ttl: Math.ceil(at / 1000) + 3600 }));
  }

  #announce(cluster: string, revision: string): Promise<void> {
    return updateEntry(this.#table, cluster, (entry) => ({ ...entry, revision }));
  }

  /** By position. */
  #get(names: string[]): Promise<(Record<string, unknown> | undefined)[]> {
    const read = async (name: string) => {
      const value = await this.#reader.read(name);
      return value === undefined ? undefined : parse(value, `the parameter ${name}`);
    };
    return Promise.all(names.map(read));
  }

  async #put(Name: string, value: object, abortSignal?: AbortSignal): Promise<void> {
    abortSignal?.throwIfAborted();
    const Value = JSON.stringify({ ...value, format: FORMAT });
    // That is the free tier, unless a bundle of CA certificates makes the value larger than 4 KB.
    const kind = { Type: "SecureString", Tier: "Intelligent-Tiering", KeyId: this.#keyArn } as const;
    await this.#parameters.send(new PutParameterCommand({ Name, Value, Overwrite: true, ...kind }), {
      ...(abortSignal && { abortSignal }),
    });
  }
}

function identitiesIn(credential: Credential | undefined): string[] {
  return credential?.state === "connected" ? credential.identities : [];
}

function parse(text: string, what: string): Record<string, unknown> {
  try {
    const stored = JSON.parse(text);
    if (stored.format === FORMAT) return stored;
  } catch {
    // The parser's message would quote the secret.
  }
  throw new Error(`${what} is not in format ${FORMAT}`);
}
