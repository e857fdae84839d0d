import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import type { Command } from "commander";
import { apply, install, issueTokens, prune, pruneIdentities, requireOurs } from "../../infra/cluster/install.ts";
import { endpointOf, loadKubeconfig, withKube } from "../../infra/cluster/kubeconfig.ts";
import { type Consent, takeOwnership } from "../../infra/cluster/ownership.ts";
import { profileOf } from "../../infra/cluster/profile.ts";
import { WEBHOOKS, webhookFor } from "../../infra/cluster/webhook.ts";
import { describeDifference, differences } from "../../shared/config/drift.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { HEALTH_CONTROLLER } from "../../shared/controller/definition.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { addressOf } from "../../shared/fleet/address.ts";
import { profileIn } from "../../shared/fleet/description.ts";
import { type Pin, pinKey, secretDigest } from "../../shared/fleet/pin.ts";
import { breakTenure } from "../../shared/fleet/tenure.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Endpoint } from "../../shared/kube/transport.ts";
import { say, warn } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { AccessEntries } from "../eks.ts";
import { describeRights, probe, probeAs, webhookUrl } from "../functions.ts";
import { lossesIn } from "../losses.ts";
import { CLUSTER_OPTION, Queues } from "../queues.ts";
import { accessTo, operating, ownerOf, requireConfirmed, type Target, withTarget } from "../target.ts";

const SHORT_LIVED_MS = 300 * 24 * 3600_000;
/** Access entries, RBAC and secrets each take a moment to reach everyone. */
const PROBES = 5;

interface Options extends Consent {
  cluster?: string;
  replaceCrds?: boolean;
  webhookUrl?: string;
  webhookCa?: string;
}

export function connect(program: Command): void {
  operating(program, "connect", "install CRDs and RBAC, and store a new credential; run it again to rotate that")
    .option(...CLUSTER_OPTION)
    .option("--replace", "accept a rebuilt cluster under a known name")
    .option("--take-over", "take the cluster from the deployment that owns it")
    .option("--replace-crds", "overwrite CRDs that someone else installed under the same names")
    .option("--webhook-url <url>", "where the API server reaches the webhook, if through a proxy of yours")
    .option("--webhook-ca <file>", "that proxy's CA certificate")
    .action(withTarget<Options>(connectAll));
}

async function connectAll(target: Target, options: Options): Promise<void> {
  requireConfirmed(target);
  const { config, file } = target;
  if ((options.replace || options.takeOver) && !options.cluster && file.clusters.length > 1) {
    throw new UsageError("--replace and --take-over lift a safety check, so name the cluster with --cluster");
  }
  if (config.clusters.some(({ name }) => name === options.cluster)) accessTo(target, options.cluster ?? "");
  const clusters = options.cluster ? [clusterNamed(file, options.cluster)] : file.clusters;
  const kubeconfigs = clusters.map((cluster) => ({ cluster, kubeconfig: loadKubeconfig(cluster) }));
  const owner = await ownerOf(target);
  for (const { cluster, kubeconfig } of kubeconfigs) {
    try {
      const endpoint = await endpointOf(kubeconfig);
      await withKube(endpoint, (kube) => connectOne(target, { cluster, kube, endpoint, owner }, options));
      say(`${cluster.name}: connected; a deployed function reaches it, with every right it needs`);
    } catch (error) {
      warn(`${cluster.name}: ${messageOf(error)}`);
      process.exitCode = 1;
    }
  }
}

interface Joining {
  cluster: ClusterConfig;
  kube: KubeClient;
  endpoint: Endpoint;
  owner: string;
}

async function connectOne(target: Target, { cluster, kube, endpoint, owner }: Joining, options: Options) {
  const { config, file, table, credentials } = target;
  const { name } = cluster;
  if (!config.clusters.some((each) => each.name === name)) {
    throw new Error(`the deployment ${owner} does not have it; deploy first`);
  }
  refuseLosses(target, name);
  if (!(cluster.server ?? endpoint.server).startsWith("https:")) throw new Error("its server is not an https:// URL");
  const previous = await credentials.readAll(name);
  const stillReached = async () => (await probeAs(target, HEALTH_CONTROLLER, name)).state === "reachable";
  const uid = await takeOwnership({ config, owner, table, stillReached }, name, kube, endpoint, options);
  for (const crd of await install(kube, cluster, file, options)) {
    say(
      `${name}: someone else installed the CRD ${crd}, so it is used as it is; --replace-crds puts ours in its place`,
    );
  }

  const identities = Object.keys(profileOf(cluster, file).rules);
  const entries = await AccessEntries.of(target, cluster);
  const token = entries ? undefined : await issueTokens(kube, identities);
  // A controller that the file has, and the deployment has not yet, gets its entry from the next connect.
  const deployed = identities.filter((identity) => profileIn(target.description, name)?.rules[identity]);
  const proofs = token?.proofs ?? (await entries?.create(deployed)) ?? {};
  const isRotation = previous.credential.state === "connected" && previous.credential.uid === uid && !options.takeOver;
  if (!isRotation) await breakTenure(table, target.description.tenured, name);
  // Of the operator's kubeconfig, only the way to the server is kept.
  const way = { endpoint: addressOf(endpoint), eks: entries?.access, expiresAt: token?.expiresAt };
  await credentials.write(name, { state: "connected", uid, ...way, identities: Object.keys(proofs) }, proofs);

  const problem = await problemOf(target, cluster).catch(messageOf);
  if (problem && isRotation) await credentials.write(name, previous.credential, previous.proofs);
  if (problem) {
    const aftermath = isRotation
      ? "The old credential stays."
      : "Until it can, or you disconnect it, the cluster may block others that depend on it.";
    throw new Error(`a deployed function cannot use it: ${problem}. ${aftermath}`);
  }
  // Another operator may have stored earlier tokens since.
  if (isDeepStrictEqual((await credentials.readAll(name)).proofs, proofs)) {
    await token?.revokeOthers();
    await entries?.delete(previous, proofs);
    await pruneIdentities(kube, cluster, file);
  }
  if (token?.expiresAt && Date.parse(token.expiresAt) - Date.now() < SHORT_LIVED_MS) {
    warn(`${name}: the API server limits tokens, so connect it again before ${token.expiresAt}`);
  }
  await setWebhook(target, cluster, kube, options);
  await new Queues(target).resync({ cluster: name });
}

function refuseLosses({ file, config, description }: Target, name: string): void {
  const losses = lossesIn(name, file, description);
  if (losses.length === 0) return;
  const keys = differences(file, config).filter(({ cluster = name }) => cluster === name);
  throw new Error(
    `with this file the running deployment would lose ${losses.join("; and ")}. Deploy the file first, or use the ` +
      `one that is deployed:${keys.map((each) => `\n  - ${describeDifference(each)}`).join("")}`,
  );
}

async function problemOf(target: Target, cluster: ClusterConfig): Promise<string | undefined> {
  for (let attempt = 1; ; attempt++) {
    const result = await probe(target, cluster.name);
    if (result.state === "reachable" && result.denied.length === 0) return undefined;
    if (attempt === PROBES) return "reason" in result ? result.reason : `it may not ${describeRights(result.denied)}`;
    await pause(500 * attempt);
  }
}

async function setWebhook(target: Target, cluster: ClusterConfig, kube: KubeClient, options: Options): Promise<void> {
  const secret = cluster.events === "watch" ? undefined : randomBytes(32).toString("base64url");
  const base = secret && (options.webhookUrl ?? (await webhookUrl(target))).replace(/\/+$/, "");
  const ca = options.webhookCa && readFileSync(options.webhookCa, "utf8");
  const webhook = secret && webhookFor(cluster, target.file, `${base}/${cluster.name}/${secret}`, ca);
  if (webhook) await requireOurs(kube, webhook);
  await target.table.update<Pin>(
    pinKey(cluster.name),
    (pin) => pin && { ...pin, webhookDigest: secret && secretDigest(secret) },
  );
  await (webhook ? apply(kube, webhook) : prune(kube, WEBHOOKS));
}
