import { isDeepStrictEqual } from "node:util";
import { ParametersThrottled } from "../aws/parameters.ts";
import type { ClusterConfig } from "../config/schema.ts";
import { messageOf, Waiting } from "../errors.ts";
import { KubeClient } from "../kube/client.ts";
import { hasCode, NoAnswer } from "../kube/errors.ts";
import { type Endpoint, type KubeTransport, kubernetes, type Send } from "../kube/transport.ts";
import { Cached, clock, watchForFreeze, within } from "../time.ts";
import { type Address, addressOf, withOverrides } from "./address.ts";
import type { Control } from "./control.ts";
import { type Credential, type Credentials, type EksAccess, hasRunOut } from "./credentials.ts";
import { type Marker, readClusterUid, readMarker } from "./marker.ts";

const VERIFIED_FOR_MS = 5000;
const PROBE_TIMEOUT_MS = 4000;
// A new revision or a first failure reloads the credential at once, so these only matter if both go unnoticed.
const CREDENTIAL_FOR_MS = 30 * 60_000;
const FAILING_CREDENTIAL_FOR_MS = 10 * 60_000;
/** The store may give the old value for a moment after a write. */
const NEW_REVISION_MS = 30_000;
const REVISION_TIMEOUT_MS = 1000;
const EKS_TOKEN_FOR_MS = 10 * 60_000;

export type Unavailability = "disconnected" | "unreachable" | "mismatched";

export class ClusterUnavailable extends Waiting {
  readonly cluster: string;
  readonly state: Unavailability;
  readonly reason: string;

  constructor(cluster: string, state: Unavailability, reason: string) {
    super(`cluster ${cluster} is ${state}: ${reason}`);
    this.cluster = cluster;
    this.state = state;
    this.reason = reason;
  }
}

/** A failure, not a wait: the controller was switched on after the cluster was last connected. */
export class NoIdentity extends Error {
  readonly fix = "run outboard connect";
}

export interface Verified {
  transport: KubeTransport;
  uid: string;
  marker: Marker;
  /** Aborts when the credential is replaced or erased. */
  superseded: AbortSignal;
}

/** The way to one cluster. It lets a request through only while the pinned cluster answers and is ours. */
export class Connection {
  readonly #cluster: ClusterConfig;
  readonly #owner: string;
  readonly #identity: string;
  readonly #credential: Cached<Credential>;
  readonly #verified = new Cached(() => this.#verifyOrHoldOff());
  readonly #control: Control;
  #announced: { revision: string; at: number } | undefined;
  #open: { way: unknown; transport: KubeTransport; superseded: AbortController } | undefined;
  #down: { error: ClusterUnavailable; until: number } | undefined;

  constructor(cluster: ClusterConfig, owner: string, identity: string, credentials: Credentials, control: Control) {
    this.#identity = identity;
    this.#control = control;
    this.#cluster = cluster;
    this.#owner = owner;
    this.#credential = new Cached(() => credentials.read(cluster.name, identity));
  }

  /** Checks the pin and the marker. With a `maxAgeMs` of 0 both are read after this call begins. */
  async verify(maxAgeMs = VERIFIED_FOR_MS): Promise<Verified> {
    if (this.#down && clock.now() < this.#down.until) throw this.#down.error;
    return this.#verified.get(maxAgeMs);
  }

  /** Like `verify(0)`, but asks even a cluster that was just found down, so that a failure too is news. */
  verifyNow(): Promise<Verified> {
    return this.#verified.get(0);
  }

  /** For a caller that makes no calls for a long time: lets go of a credential that has been replaced or erased. */
  async refresh(): Promise<void> {
    if (this.#open && (await this.#isOutdated())) await this.verifyNow().catch(() => {});
  }

  /** The endpoint as this function would use it, without what proves who we are. */
  async address(): Promise<Address | undefined> {
    const credential = await this.#credential.get(0);
    return credential.state === "connected" ? addressOf(withOverrides(credential.endpoint, this.#cluster)) : undefined;
  }

  /** What is stored for this identity. A replacement by the operator is seen whatever the `maxAgeMs`. */
  async credential(maxAgeMs = CREDENTIAL_FOR_MS): Promise<Credential> {
    return this.#credential.get((await this.#isOutdated()) ? 0 : maxAgeMs);
  }

  /** Whether the cluster has joined the fleet, reachable or not. */
  async hasJoined(): Promise<boolean> {
    const known = await this.credential(FAILING_CREDENTIAL_FOR_MS);
    return known.state !== "disconnected" || (await this.#credential.get(0)).state !== "disconnected";
  }

  readonly send: Send = async (request) => {
    const { transport } = await this.verify();
    try {
      return await transport.send(request);
    } catch (error) {
      const isRefused = hasCode(error, 401);
      if (!(isRefused || error instanceof NoAnswer || hasCode(error, 502, 503, 504))) throw error;
      // One request can fail alone. Only a failed probe says that the cluster is down.
      const current = await this.verify(isRefused ? 0 : 100);
      if (isRefused && current.transport !== transport) return current.transport.send(request);
      throw error;
    }
  };

  close(): void {
    this.#open?.superseded.abort();
    void this.#open?.transport.close();
    this.#open = undefined;
  }

  async #isOutdated(): Promise<boolean> {
    const [revision, loaded] = await Promise.all([
      within(REVISION_TIMEOUT_MS, this.#control.credentialRevision(this.#cluster.name)),
      this.#credential.get(CREDENTIAL_FOR_MS),
    ]);
    if (revision === undefined || revision === loaded.revision) return false;
    if (revision !== this.#announced?.revision) this.#announced = { revision, at: clock.now() };
    return clock.now() - this.#announced.at < NEW_REVISION_MS;
  }

  async #verifyOrHoldOff(): Promise<Verified> {
    const credential = await this.credential(this.#down ? FAILING_CREDENTIAL_FOR_MS : CREDENTIAL_FOR_MS);
    const [started, wasFrozen] = [clock.now(), watchForFreeze()];
    try {
      const verified = await this.#probe(credential).catch(async (error: unknown) => {
        const latest = this.#down || error instanceof NoIdentity ? credential : await this.#credential.get(0);
        if (isDeepStrictEqual(latest, credential)) throw error;
        return this.#probe(latest);
      });
      this.#down = undefined;
      return verified;
    } catch (cause) {
      if (cause instanceof NoIdentity || cause instanceof ParametersThrottled) throw cause;
      if (wasFrozen()) throw new Waiting("the function was frozen while it asked the cluster");
      const error = cause instanceof ClusterUnavailable ? cause : this.#unavailable("unreachable", messageOf(cause));
      // A refusal costs little to ask again. A cluster that makes us wait is left alone for longer.
      this.#down = { error, until: clock.now() + Math.min(20_000, Math.max(500, 5 * (clock.now() - started))) };
      throw error;
    }
  }

  async #probe(credential: Credential): Promise<Verified> {
    if (credential.state !== "connected") this.close();
    if (credential.state === "disconnected") throw this.#unavailable("disconnected", "run outboard connect");
    if (credential.state === "refused") {
      throw this.#unavailable(credential.mismatched ? "mismatched" : "unreachable", credential.reason);
    }
    if (!credential.identities.includes(this.#identity)) {
      throw new NoIdentity(`${this.#identity} has no identity in cluster ${this.#cluster.name} yet`);
    }
    const { transport, superseded } = this.#transport(credential.endpoint, credential.eks);
    const kube = new KubeClient((request) => transport.send({ ...request, timeoutMs: PROBE_TIMEOUT_MS }));
    const [uid, marker] = await Promise.all([readClusterUid(kube), readMarker(kube)]).catch((error: unknown) => {
      if (!hasCode(error, 401) || !hasRunOut(credential.expiresAt)) throw error;
      throw this.#unavailable("unreachable", `its token ran out at ${credential.expiresAt}; run outboard connect`);
    });
    if (uid !== credential.uid) {
      throw this.#unavailable("mismatched", "another cluster answers under this name; if that is meant, use --replace");
    }
    if (!marker) throw this.#unavailable("mismatched", "its marker is missing; connect it again");
    if (marker.owner !== this.#owner || marker.cluster !== this.#cluster.name) {
      throw this.#unavailable("mismatched", `its marker gives it to ${marker.owner}, as ${marker.cluster}`);
    }
    return { transport, uid, marker, superseded: superseded.signal };
  }

  #transport(stored: Endpoint, eks: EksAccess | undefined) {
    const endpoint = withOverrides(stored, this.#cluster);
    if (!this.#open || !isDeepStrictEqual(this.#open.way, [endpoint, eks])) {
      this.close();
      // Only a fleet with EKS clusters pays for loading the signer.
      const token = eks && new Cached(async () => (await import("./eks-token.ts")).eksToken(eks));
      this.#open = {
        way: [endpoint, eks],
        superseded: new AbortController(),
        transport: kubernetes.connect(endpoint, token && (() => token.get(EKS_TOKEN_FOR_MS))),
      };
    }
    return this.#open;
  }

  #unavailable(state: Unavailability, reason: string): ClusterUnavailable {
    return new ClusterUnavailable(this.#cluster.name, state, reason);
  }
}
