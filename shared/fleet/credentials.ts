// How functions get into clusters. Parameter Store holds the way to each cluster, which every function may read, and
// one proof for each identity in it, which only that identity's function may.
//
// A cluster that was connected before there were identities has one shared credential in Secrets Manager instead. The
// built-in functions use that for as long as it is there.
import { GetSecretValueCommand, PutSecretValueCommand, SecretsManagerClient } from "@aws-sdk/client-secrets-manager";
import { DeleteParametersCommand, GetParametersCommand, PutParameterCommand, SSMClient } from "@aws-sdk/client-ssm";
import pMap from "p-map";
import { type AwsOptions, errorName, measured, withDeadlines } from "../aws/client.ts";
import { Table } from "../aws/table.ts";
import { chunks } from "../collections.ts";
import { randomId } from "../ids.ts";
import type { Endpoint } from "../kube/transport.ts";
import { resourceNames } from "../names.ts";
import { REVISIONS_KEY, type Revisions } from "./control.ts";

const FORMAT = 1;

/** In place of a stored token: the function signs one for each use. */
export interface EksAccess {
  cluster: string;
  region: string;
  /** A role to sign as, in a shared credential. Otherwise each function signs as its own. */
  roleArn?: string | undefined;
}

export type Credential = { revision?: string | undefined } & (
  | {
      state: "connected";
      /** Of the cluster's kube-system namespace. */
      uid: string;
      endpoint: Endpoint;
      eks?: EksAccess | undefined;
      issuedAt?: string | undefined;
      expiresAt?: string | undefined;
      /** The Secret from the manifests that its tokens are bound to, after `connect --skip-install`. */
      anchor?: string | undefined;
      /** Who has an identity in the cluster. Undefined in a shared credential. */
      identities?: string[] | undefined;
    }
  /** The cluster belongs to the fleet, but it must not be used. */
  | { state: "refused"; reason: string; mismatched: boolean }
  | { state: "disconnected" }
);

const EXPIRY_WARNING_MS = 30 * 86_400_000;

/** Whether its tokens are in their last 30 days, or in the last third of a shorter life than 90. */
export function isExpiring(credential: Credential, now = Date.now()): boolean {
  if (credential.state !== "connected" || !credential.expiresAt) return false;
  const end = Date.parse(credential.expiresAt);
  const lifetime = end - Date.parse(credential.issuedAt ?? "1970");
  return end - now < Math.min(EXPIRY_WARNING_MS, Math.max(0, lifetime / 3));
}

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

/** An earlier release reads this as a cluster that it may not use, and so still takes it for part of the fleet. */
const MOVED = {
  state: "refused",
  reason: "a later release has moved its credential; run outboard connect",
  mismatched: false,
};

export class Credentials {
  readonly #secrets: SecretsManagerClient | undefined;
  readonly #parameters: SSMClient;
  readonly #names: ReturnType<typeof resourceNames>;
  readonly #options: AwsOptions | undefined;
  readonly #keyArn: string | undefined;
  #table: Table | undefined;
  #announced: Promise<unknown> = Promise.resolve();

  /** Without `shared`, the credential in Secrets Manager is not looked for. `keyArn` encrypts what is written. */
  constructor(deployment: string, options?: AwsOptions, shared = true, keyArn?: string) {
    this.#keyArn = keyArn;
    this.#secrets = shared ? measured(new SecretsManagerClient(withDeadlines(options)), "SecretsManager") : undefined;
    // Parameter Store takes only a few writes a second.
    this.#parameters = measured(new SSMClient({ ...withDeadlines(options), maxAttempts: 8 }), "SSM");
    this.#names = resourceNames(deployment);
    this.#options = options;
  }

  /** With an identity, its proof is part of the endpoint, if it has one. */
  async read(cluster: string, identity?: string): Promise<Credential> {
    const secret = await this.#readSecret(cluster);
    return secret && !secret.moved ? secret : this.readParameters(cluster, identity);
  }

  /** For a report, by someone who may not read the secret, since that can hold a token. */
  peek(cluster: string): Promise<Credential> {
    return this.read(cluster).catch((error: unknown) =>
      errorName(error) === "AccessDeniedException" ? this.readParameters(cluster) : Promise.reject(error),
    );
  }

  /** Without a look for a shared credential. Unlike a secret, a parameter is free to read. */
  async readParameters(cluster: string, identity?: string): Promise<Credential> {
    const own = identity ? [this.#names.identityParameter(identity, cluster)] : [];
    const [credential, stored] = await this.#get([this.#names.clusterParameter(cluster), ...own]);
    const connected = (credential ?? { state: "disconnected" }) as Credential;
    if (connected.state !== "connected") return connected;
    // A replacement writes the proofs first, and none may be sent to the cluster that it is not for.
    const { uid, proof } = (stored ?? {}) as { uid?: string; proof?: Proof };
    return uid === connected.uid ? { ...connected, endpoint: { ...connected.endpoint, ...proof } } : connected;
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

  /** Warm functions hear of it within seconds. A shared credential goes back where it came from. */
  async write(cluster: string, credential: Credential, proofs: Stored["proofs"] = {}): Promise<void> {
    const revision = randomId().slice(0, 8);
    const [before] = await this.#get([this.#names.clusterParameter(cluster)]);
    const obsolete = identitiesIn(before as Credential | undefined).filter(
      (identity) => !Object.hasOwn(proofs, identity),
    );
    if (credential.state === "connected" && !credential.identities)
      await this.#writeSecret(cluster, { ...credential, revision });
    else {
      const uid = credential.state === "connected" ? credential.uid : undefined;
      const store = ([identity, proof]: [string, Proof]) =>
        this.#put(this.#names.identityParameter(identity, cluster), { uid, proof });
      await pMap(Object.entries(proofs), store, { concurrency: 3 });
      await this.#put(this.#names.clusterParameter(cluster), { ...credential, revision });
      const left = credential.state === "disconnected" ? { state: "disconnected" } : MOVED;
      const secret = await this.#readSecret(cluster);
      if (secret && !(secret.moved && secret.state === left.state))
        await this.#writeSecret(cluster, { ...left, moved: true });
    }
    const names = obsolete.map((identity) => this.#names.identityParameter(identity, cluster));
    if (credential.state === "disconnected") names.push(this.#names.clusterParameter(cluster));
    for (const Names of chunks(names, 10)) await this.#parameters.send(new DeleteParametersCommand({ Names }));
    await this.#announce(cluster, revision);
  }

  /** One item has every cluster's revision, so writes of this process take turns instead of racing for it. */
  #announce(cluster: string, revision: string): Promise<unknown> {
    this.#table ??= new Table(this.#names.table, this.#options);
    const table = this.#table;
    const update = () =>
      table.update<Revisions>(REVISIONS_KEY, (item) => ({ revisions: { ...item?.revisions, [cluster]: revision } }));
    this.#announced = this.#announced.then(update, update);
    return this.#announced;
  }

  async #readSecret(cluster: string): Promise<(Credential & { moved?: boolean }) | undefined> {
    const SecretId = this.#names.secret(cluster);
    try {
      const text = (await this.#secrets?.send(new GetSecretValueCommand({ SecretId })))?.SecretString;
      return text ? (parse(text, `the secret ${SecretId}`) as Credential) : undefined;
    } catch (error) {
      // The stack makes the secret without a value.
      if (errorName(error) === "ResourceNotFoundException") return undefined;
      throw error;
    }
  }

  async #writeSecret(cluster: string, value: object): Promise<void> {
    const SecretString = JSON.stringify({ ...value, format: FORMAT });
    await this.#secrets?.send(new PutSecretValueCommand({ SecretId: this.#names.secret(cluster), SecretString }));
  }

  /** By position. */
  async #get(names: string[]): Promise<(Record<string, unknown> | undefined)[]> {
    const found = new Map<string | undefined, string | undefined>();
    for (const Names of chunks(names, 10)) {
      const { Parameters = [] } = await this.#parameters.send(
        new GetParametersCommand({ Names, WithDecryption: true }),
      );
      for (const { Name, Value } of Parameters) found.set(Name, Value);
    }
    return names.map((name) => (found.has(name) ? parse(found.get(name) ?? "", `the parameter ${name}`) : undefined));
  }

  async #put(Name: string, value: object): Promise<void> {
    const Value = JSON.stringify({ ...value, format: FORMAT });
    // That is the free tier, unless a bundle of CA certificates makes the value larger than 4 KB.
    const kind = { Type: "SecureString", Tier: "Intelligent-Tiering", KeyId: this.#keyArn } as const;
    await this.#parameters.send(new PutParameterCommand({ Name, Value, Overwrite: true, ...kind }));
  }
}

function identitiesIn(credential: Credential | undefined): string[] {
  return (credential?.state === "connected" && credential.identities) || [];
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
