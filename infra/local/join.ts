// Connects the configured clusters to a local stack, and keeps trying those that do not answer.

import { isDeepStrictEqual } from "node:util";
import pMap from "p-map";
import { remove } from "../../shared/aws/item.ts";
import { Table } from "../../shared/aws/table.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { DEFAULT_TOKEN_SECONDS } from "../../shared/config/schema.ts";
import { keysOf } from "../../shared/engine/keys.ts";
import { messageOf } from "../../shared/errors.ts";
import { addressOf } from "../../shared/fleet/address.ts";
import { type Credential, Credentials, type Stored } from "../../shared/fleet/credentials.ts";
import { footprintsOf, mergeFootprints, updateFootprints } from "../../shared/fleet/footprints.ts";
import { hasStarted, LEASE_KEY, readLeases } from "../../shared/fleet/lease.ts";
import { readClusterUid } from "../../shared/fleet/marker.ts";
import { type Claimant, type Consent, NotOurs, takeOwnership } from "../../shared/fleet/ownership.ts";
import { breakTenure } from "../../shared/fleet/tenure.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { hasCode } from "../../shared/kube/errors.ts";
import type { Endpoint } from "../../shared/kube/transport.ts";
import { HEALTH_CONTROLLER, resourceNames } from "../../shared/names.ts";
import { FLEET } from "../../shared/sdk/key.ts";
import { pause } from "../../shared/time.ts";
import { install, issueTokens, pruneIdentities, type Tokens } from "../cluster/install.ts";
import { proxyTo } from "../cluster/kubeconfig/cluster.ts";
import { endpointOf, loadKubeconfig, type OperatorEndpoint, withKube } from "../cluster/kubeconfig.ts";
import { installationOf } from "../cluster/manifests.ts";
import { setWebhook, type WebhookAddress } from "../cluster/webhook.ts";
import { controllersOf, deployedControllers } from "../controllers/registry.ts";
import { localOwner } from "./owner.ts";
import type { LocalStack } from "./stack.ts";

const RETRY_MS = 5000;
/** How many tries a cluster that someone has just made ours is left to their `outboard connect`. */
const TRIES_LEFT_TO_CONNECT = 6;
const JOINS_AT_ONCE = 16;

export interface JoinOptions extends Consent {
  install?: boolean | undefined;
  /** With `install`, the clusters that have a webhook are pointed here. */
  webhook?: WebhookAddress | undefined;
  /** Throws to keep a cluster out. */
  admit?(cluster: ClusterConfig, kube: KubeClient): Promise<void>;
  signal: AbortSignal;
  report(cluster: string, credential: Credential): void;
}

/** Starts the stack, and resolves once every cluster is watched or reported as unusable. */
export async function joinAndStart(stack: LocalStack, config: Config, options: JoinOptions): Promise<void> {
  const table = new Table(resourceNames(config.name).table, stack.aws);
  const claimant = { config, owner: localOwner(config.name), table };
  const credentials = new Credentials(config.name, stack.aws);
  const links = config.clusters.map((cluster) => link(claimant, cluster, credentials, options));

  // The last run's watcher is gone, and so are the queues that its checkpoints vouched for.
  for (const lease of await table.query<object>(LEASE_KEY.pk)) await table.write(remove(lease));
  await forgetRetries(table, config);
  await pMap(links, (refresh) => refresh(), { concurrency: JOINS_AT_ONCE });
  stack.start();
  for (const refresh of links) void repeat(refresh, options.signal);

  while (stack.functions.has("watcher") && !options.signal.aborted) {
    if ((await readLeases(table)).every((lease) => lease && hasStarted(lease))) return;
    await pause(50);
  }
}

/** Leases and pending retries speak of invocations and messages that ended with the last run. */
async function forgetRetries(table: Table, config: Config): Promise<void> {
  const clusters = [FLEET, ...config.clusters.map(({ name }) => name)];
  const partitions = deployedControllers(config).flatMap(({ controller }) =>
    clusters.map((cluster) => keysOf(controller.name, cluster)),
  );
  const forget = async (pk: string) =>
    pMap(await table.query<object>(pk), (item) => table.tryWrite(remove(item)), { concurrency: 4 });
  await pMap(partitions, forget, { concurrency: 8 });
}

async function repeat(refresh: () => Promise<void>, signal: AbortSignal): Promise<void> {
  for (await pause(RETRY_MS, signal); !signal.aborted; await pause(RETRY_MS, signal)) await refresh().catch(() => {});
}

/** Returns a step that joins the cluster if it has not joined yet, and renews the operator's credential if it has. */
function link(claimant: Claimant, cluster: ClusterConfig, credentials: Credentials, options: JoinOptions) {
  const kubeconfig = loadKubeconfig(cluster);
  const { config, table } = claimant;
  const installation = installationOf(cluster, config);
  const identities = Object.keys(installation.profile.rules);
  const acting = installation.profile.controllers.filter(({ name }) => name !== HEALTH_CONTROLLER);
  const onlyLooks = acting.length > 0 && acting.every(({ dryRun }) => dryRun);
  const tenured = controllersOf(config).flatMap(({ controller }) => (controller.tracksTenure ? controller.name : []));
  let stored: Stored | undefined;
  let reported: string | undefined;
  let triesLeft = TRIES_LEFT_TO_CONNECT;

  /** Without tokens of their own, all identities get the operator's proof. */
  function connected(uid: string, own: OperatorEndpoint, tokens?: Tokens): Stored {
    const { authorization, cert, key, impersonation, systemCa, server } = own;
    // The functions run on this machine, so they need its proxy. NO_PROXY may treat their address differently.
    const proxy = proxyTo(kubeconfig.cluster(), cluster.server ?? server);
    const proofs = identities.map((identity) => [
      identity,
      { proxy, ...(tokens?.proofs[identity] ?? { authorization, cert, key, impersonation }) },
    ]);
    const tokenSeconds = tokens && installation.tokenSeconds;
    return {
      credential: { state: "connected", uid, endpoint: { ...addressOf(own), systemCa }, identities, tokenSeconds },
      proofs: Object.fromEntries(proofs),
    };
  }

  async function next(): Promise<Stored> {
    const refusal = stored?.credential.state === "refused" && stored.credential.mismatched ? stored : undefined;
    const theirs = refusal && (await credentials.readAll(cluster.name));
    if (theirs?.credential.state === "connected") stored = theirs;
    if (stored?.credential.state === "connected" && options.install) return stored;
    const own = await endpointOf(kubeconfig);
    if (stored?.credential.state === "connected") {
      return connected(stored.credential.uid, own.renew && (await isRefused(own)) ? await own.renew() : own);
    }
    return withKube(own, async (kube) => {
      const admit = async () => options.admit?.(cluster, kube);
      const { uid, wasOurs } = await takeOwnership({ ...claimant, onlyLooks, admit }, cluster.name, kube, own, options);
      // Joining beside that command would revoke the tokens that it is about to store.
      if (refusal && wasOurs && triesLeft-- > 0) return refusal;
      if (!onlyLooks)
        await updateFootprints(kube, (recorded) => mergeFootprints(recorded, footprintsOf(installation.profile)));
      // Anything may have happened since the last run, and a state folder may be an old copy.
      await breakTenure(table, tenured, cluster.name);
      if (!options.install) return connected(uid, own);
      await install(kube, installation);
      const tokens = await issueTokens(kube, identities, config.tokenLifetime ?? DEFAULT_TOKEN_SECONDS);
      await Promise.all([tokens.revokeOthers(), pruneIdentities(kube, installation)]);
      if (options.webhook && cluster.events !== "watch") await setWebhook(kube, table, installation, options.webhook);
      return connected(uid, own, tokens);
    });
  }

  return async () => {
    const found = await next().catch((error: unknown): Stored => {
      return {
        credential: { state: "refused", reason: messageOf(error), mismatched: error instanceof NotOurs },
        proofs: {},
      };
    });
    const outcome = found.credential;
    // A credential that could not be renewed may work for a while yet.
    const latest = stored?.credential.state === "connected" && outcome.state !== "connected" ? stored : found;
    if (!isDeepStrictEqual(latest, stored)) await credentials.write(cluster.name, latest.credential, latest.proofs);
    stored = latest;
    const news = outcome.state === "refused" ? outcome.reason : outcome.state;
    if (news !== reported) options.report(cluster.name, outcome);
    reported = news;
  };
}

/** Only a request shows that a credential has been revoked. Any other failure is the functions' to report. */
function isRefused(endpoint: Endpoint): Promise<boolean> {
  return withKube({ ...endpoint, renew: undefined }, readClusterUid).then(
    () => false,
    (error: unknown) => hasCode(error, 401),
  );
}
