import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import type { Command } from "commander";
import { apply, install, issueToken } from "../../infra/cluster/install.ts";
import { endpointOf, loadKubeconfig, withKube } from "../../infra/cluster/kubeconfig.ts";
import { type Consent, takeOwnership } from "../../infra/cluster/ownership.ts";
import { WEBHOOK, WEBHOOKS, webhookFor } from "../../infra/cluster/webhook.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { type Pin, pinKey, secretDigest } from "../../shared/fleet/pin.ts";
import { requireAdoption } from "../../shared/ipam/membership.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Endpoint } from "../../shared/kube/transport.ts";
import { pause } from "../../shared/time.ts";
import { eksAccessOf, setAccessEntry } from "../eks.ts";
import { describeRights, probe, webhookUrl } from "../functions.ts";
import { say, warn } from "../output.ts";
import { CLUSTER_OPTION, Queues } from "../queues.ts";
import { operating, ownerOf, type Target, withTarget } from "../target.ts";

const SHORT_LIVED_MS = 300 * 24 * 3600_000;
/** Access entries, RBAC and secrets each take a moment to reach everyone. */
const PROBES = 5;

interface Options extends Consent {
  cluster?: string;
  webhookUrl?: string;
  webhookCa?: string;
}

export function connect(program: Command): void {
  operating(program, "connect", "install CRDs and RBAC, and store a new credential; run it again to rotate that")
    .option(...CLUSTER_OPTION)
    .option("--replace", "accept a rebuilt cluster under a known name")
    .option("--take-over", "take the cluster from the deployment that owns it")
    .option("--webhook-url <url>", "where the API server reaches the webhook, if through a proxy of yours")
    .option("--webhook-ca <file>", "that proxy's CA certificate")
    .action(withTarget<Options>(connectAll));
}

async function connectAll(target: Target, options: Options): Promise<void> {
  const { config } = target;
  if ((options.replace || options.takeOver) && !options.cluster && config.clusters.length > 1) {
    throw new UsageError("--replace and --take-over lift a safety check, so name the cluster with --cluster");
  }
  const clusters = options.cluster ? [clusterNamed(config, options.cluster)] : config.clusters;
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
  const { config, table, credentials } = target;
  const { name } = cluster;
  if (!(await credentials.exists(name))) throw new Error(`the deployment ${owner} has no secret for it; deploy first`);
  if (!(cluster.server ?? endpoint.server).startsWith("https:")) throw new Error("its server is not an https:// URL");
  const previous = await credentials.read(name);
  const uid = await takeOwnership({ config, owner, table }, name, kube, options);
  await install(kube, cluster, config);

  const eks = await eksAccessOf(target, cluster);
  if (eks) await setAccessEntry(target, cluster, eks, true);
  const token = eks ? undefined : await issueToken(kube);
  const isRotation = previous.state === "connected" && previous.uid === uid && !options.takeOver;
  if (!isRotation) await requireAdoption(table, (member) => member === name);
  // Of the operator's kubeconfig, only the way to the server is kept.
  const { server, tlsServerName, ca, insecure } = endpoint;
  const stored = { server, tlsServerName, ca, insecure, authorization: token?.authorization };
  await credentials.write(name, { state: "connected", uid, endpoint: stored, eks, expiresAt: token?.expiresAt });

  const problem = await problemOf(target, cluster).catch(messageOf);
  if (problem && isRotation) await credentials.write(name, previous);
  if (problem) {
    const blocking = cluster.podCidrs ? " Until it can, or you disconnect it, the cluster blocks its network." : "";
    throw new Error(
      `a deployed function cannot use it: ${problem}.${isRotation ? " The old credential stays." : blocking}`,
    );
  }
  await token?.revokeOthers();
  if (token?.expiresAt && Date.parse(token.expiresAt) - Date.now() < SHORT_LIVED_MS) {
    warn(`${name}: the API server limits tokens, so connect it again before ${token.expiresAt}`);
  }
  await setWebhook(target, cluster, kube, options);
  await new Queues(target).resync({ cluster: name });
}

async function problemOf(target: Target, cluster: ClusterConfig): Promise<string | undefined> {
  for (let attempt = 1; ; attempt++) {
    const result = await probe(target, cluster);
    if (result.state === "reachable" && result.denied.length === 0) return undefined;
    if (attempt === PROBES) return "reason" in result ? result.reason : `it may not ${describeRights(result.denied)}`;
    await pause(500 * attempt);
  }
}

async function setWebhook(target: Target, cluster: ClusterConfig, kube: KubeClient, options: Options): Promise<void> {
  const secret = cluster.events === "watch" ? undefined : randomBytes(32).toString("base64url");
  const base = secret && (options.webhookUrl ?? (await webhookUrl(target))).replace(/\/+$/, "");
  const ca = options.webhookCa && readFileSync(options.webhookCa, "utf8");
  await target.table.update<Pin>(
    pinKey(cluster.name),
    (pin) => pin && { ...pin, webhookDigest: secret && secretDigest(secret) },
  );
  if (secret) await apply(kube, webhookFor(cluster, target.config, `${base}/${cluster.name}/${secret}`, ca));
  else await kube.delete(WEBHOOKS, WEBHOOK);
}
