import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { type Command, Option } from "commander";
import { eksContextOf } from "../../infra/cluster/eks-context.ts";
import { issueAnchoredTokens, OTHER_TOKENS, requireInstalled } from "../../infra/cluster/gitops.ts";
import { install, issueTokens, prune, pruneIdentities, type Tokens } from "../../infra/cluster/install.ts";
import type { Kubeconfig } from "../../infra/cluster/kubeconfig/files.ts";
import { endpointOf, loadKubeconfig, withKube } from "../../infra/cluster/kubeconfig.ts";
import type { Installation } from "../../infra/cluster/manifests.ts";
import { describeSkipped } from "../../infra/cluster/manifests.ts";
import { setWebhook, WEBHOOKS } from "../../infra/cluster/webhook.ts";
import { publicForm } from "../../infra/private-settings.ts";
import { describeDifference, differences } from "../../shared/config/drift.ts";
import { listedIn } from "../../shared/config/groups.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig } from "../../shared/config/schema.ts";
import { DEFAULT_TOKEN_SECONDS } from "../../shared/config/schema.ts";
import { instanceIdOf } from "../../shared/ec2/provider-id.ts";
import { UsageError } from "../../shared/errors.ts";
import { addressOf } from "../../shared/fleet/address.ts";
import type { Credential } from "../../shared/fleet/credentials.ts";
import { profileIn } from "../../shared/fleet/description.ts";
import { readMarker, SYSTEM_NAMESPACE } from "../../shared/fleet/marker.ts";
import { type Consent, takeOwnership } from "../../shared/fleet/ownership.ts";
import { describeRights } from "../../shared/fleet/probe.ts";
import { breakTenure } from "../../shared/fleet/tenure.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import { listNodes } from "../../shared/kube/nodes.ts";
import type { Endpoint } from "../../shared/kube/transport.ts";
import { HEALTH_CONTROLLER, kebab } from "../../shared/names.ts";
import { say, warn } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { describeError } from "../aws-errors.ts";
import { AccessEntries } from "../eks.ts";
import { installationIn, probe, probeAs, webhookUrl } from "../functions.ts";
import { JOIN_FLAGS, Joining, type JoinOptions, withJoinOptions } from "../joining.ts";
import { recordedIn } from "../leftovers.ts";
import { askEc2, SKIP_AWS_OPTION, unanswered } from "../liveness.ts";
import { lossesIn } from "../losses.ts";
import { requireNoObjection } from "../plugins.ts";
import { pruneCluster, recordInstalled, reportLeftovers } from "../prune.ts";
import { CLUSTER_OPTION, Queues } from "../queues.ts";
import { accessTo, operating, ownerOf, requireConfirmed, type Target, withKubeconfig, withTarget } from "../target.ts";
import { outlastRenewals, warnOfShortTokens } from "../tokens.ts";

/** Access entries, RBAC and secrets each take a moment to reach everyone. */
const PROBES = 5;

interface Options extends Consent, JoinOptions {
  cluster?: string;
  skipInstall?: boolean;
  prune?: boolean;
  yes?: boolean;
  replaceCrds?: boolean;
  skipAwsChecks?: boolean;
  webhookUrl?: string;
  webhookCa?: string;
}

export function connect(program: Command): void {
  const what = "install CRDs and RBAC, and store new credentials; run it again to rotate them";
  withJoinOptions(withKubeconfig(operating(program, "connect", what)).option(...CLUSTER_OPTION))
    .addOption(
      new Option("--skip-install", "use the CRDs and RBAC that were applied from manifests").conflicts("replaceCrds"),
    )
    .addOption(
      // A mistyped label would otherwise stop a controller and prune it in one go.
      new Option("--prune", "also undo what controllers that no longer run there have left").conflicts([
        ...JOIN_FLAGS,
        "replace",
        "takeOver",
      ]),
    )
    .option("--yes", "with --prune: do not ask")
    .option("--replace", "accept a rebuilt cluster under a known name")
    .option(...SKIP_AWS_OPTION)
    .option("--take-over", "take the cluster from the deployment that owns it")
    .option("--replace-crds", "overwrite CRDs that someone else installed under the same names")
    .option("--webhook-url <url>", "where the API server reaches the webhook, if through a proxy of yours")
    .option("--webhook-ca <file>", "that proxy's CA certificate")
    .action(withTarget<Options>(connectAll));
}

async function connectAll(deployed: Target, options: Options): Promise<void> {
  requireConfirmed(deployed);
  const { config, file = config, access } = deployed;
  const only = options.cluster ?? access?.name;
  if ((options.replace || options.takeOver) && !only && listedIn(file).length > 1) {
    throw new UsageError("--replace and --take-over lift a safety check, so name the cluster with --cluster");
  }
  const isListed = (name: string) => [config, file].flatMap(listedIn).some((each) => each.name === name);
  const flag = JOIN_FLAGS.find((each) => options[each]);
  if (flag && (!options.cluster || isListed(options.cluster)))
    throw new UsageError(
      `--${kebab(flag)} is for a --cluster that the file does not list; a listed one takes keys in the file`,
    );
  if (only && !isListed(only) && !deployed.members.has(only) && !options.label) {
    if (!config.groups?.length) clusterNamed(file, only);
    throw new UsageError(
      `no cluster is named ${JSON.stringify(only)}; to have a new one join a group, give it a --label`,
    );
  }
  const names = only ? [only] : listedIn(file).map(({ name }) => name);
  if (names.length === 0) throw new UsageError("the file lists no cluster, so name one with --cluster");
  const kubeconfigs = names.map((name) => ({ name, kubeconfig: loadKubeconfig(accessTo(deployed, name)) }));
  for (const { name, kubeconfig } of kubeconfigs) {
    try {
      const joining = isListed(name) ? undefined : await Joining.of(deployed, name, kubeconfig, options);
      const target = joining?.target ?? deployed;
      const endpoint = await endpointOf(kubeconfig);
      if (!joining && !listedIn(config).some((each) => each.name === name))
        throw new Error(`the deployment ${ownerOf(target)} does not have it; deploy first`);
      const installation = await installationIn(target, name);
      if (!target.local) warnOfEks(installation.cluster, kubeconfig);
      await withKube(endpoint, (kube) => {
        const connect = () => connectOne(target, { installation, kube, endpoint, joining }, options);
        if (!options.prune) return connect();
        // A discovered cluster's rights are its owner's to give and take.
        const isDiscovered = deployed.members.get(name)?.discovered && joining;
        return pruneCluster(deployed, installation, kube, {
          yes: options.yes,
          connect: isDiscovered ? undefined : connect,
        });
      });
    } catch (error) {
      warn(`${name}: ${await describeError(error, deployed)}`);
      process.exitCode = error instanceof UsageError && !isListed(name) ? 2 : 1;
    }
  }
}

function warnOfEks({ name, eks }: ClusterConfig, kubeconfig: Kubeconfig): void {
  const found = eks ? undefined : eksContextOf(kubeconfig);
  if (!found) return;
  warn(
    `${name}: this is an EKS cluster, but it has no eks key, so it gets ServiceAccount tokens. EKS may end those ` +
      `within a day, and Outboard then stops working there. Add "eks: ${found.name ?? "CLUSTER"}", deploy, and connect again`,
  );
}

interface Connecting {
  /** Set if the file does not list the cluster. */
  joining: Joining | undefined;
  installation: Installation;
  kube: KubeClient;
  endpoint: Endpoint;
}

async function connectOne(target: Target, { installation, kube, endpoint, joining }: Connecting, options: Options) {
  const { config, table, credentials, description } = target;
  const { cluster, profile, tokenSeconds: seconds } = installation;
  const { name } = cluster;
  refuseLosses(target, name);
  if (!(cluster.server ?? endpoint.server).startsWith("https:")) throw new Error("its server is not an https:// URL");
  const previous = await credentials.readAll(name);
  const identities = Object.keys(profile.rules);
  const entries = await AccessEntries.of(target, cluster, endpoint.server);

  // With --skip-install, whatever can be missing is found before anything is written.
  let tokens: Tokens | undefined;
  if (options.skipInstall) await requireInstalled(kube, identities, installation.crds);
  if (options.skipInstall && seconds) {
    const inUse = previous.credential.state === "connected" ? previous.credential.anchor : undefined;
    tokens = await issueAnchoredTokens(kube, identities, {
      seconds,
      inUse,
      revoke: Boolean(inUse || options.takeOver),
    });
  }
  const signOfLife = () => signOfOldCluster(target, name, kube, options);
  const admit = async (isOurs: boolean) => {
    // A mere renewal must go through, or the tokens would run out.
    if (isOurs && previous.credential.state !== "disconnected" && !joining?.needsChecks) return;
    await requireNoObjection(target.file ?? config, cluster, kube);
  };
  const claimant = { config, owner: ownerOf(target), table, signOfLife, admit };
  const earlier = await recordedIn(kube, await readMarker(kube), previous.credential);
  const { uid, wasOurs } = await takeOwnership(claimant, name, kube, endpoint, options);
  await recordInstalled(target, installation, kube, earlier);
  for (const line of describeSkipped(installation)) say(line);
  for (const crd of options.skipInstall ? [] : await install(kube, installation, options)) {
    say(
      `${name}: someone else installed the CRD ${crd}, so it is used as it is; --replace-crds puts ours in its place`,
    );
  }
  // The local stack has no IAM roles that an EKS cluster could admit.
  if (!entries) tokens ??= await issueTokens(kube, identities, seconds ?? DEFAULT_TOKEN_SECONDS);

  // A controller that the file has, and the deployment has not yet, gets its entry from the next connect.
  const deployed = identities.filter((identity) => profileIn(description, name)?.rules[identity]);
  const proofs = tokens?.proofs ?? (await entries?.create(deployed)) ?? {};
  const isRotation =
    previous.credential.state === "connected" && previous.credential.uid === uid && wasOurs && !options.takeOver;
  await joining?.announce(isRotation);
  if (!isRotation) await breakTenure(table, description.tenured, name);
  // Of the operator's kubeconfig, only the way to the server is kept.
  const way = { endpoint: addressOf(endpoint), eks: entries?.access, tokenSeconds: seconds, anchor: tokens?.anchor };
  const credential = { state: "connected", uid, ...way, identities: Object.keys(proofs) } as const;
  await untilWritable(target, name);
  await credentials.write(name, credential, proofs);
  await outlastRenewals(target, name, previous, { credential, proofs });

  const problem = await problemOf(target, name, entries).catch((error: unknown) => describeError(error, target));
  if (problem && isRotation) {
    await untilWritable(target, name);
    await credentials.write(name, previous.credential, previous.proofs);
  }
  if (problem) {
    const aftermath = isRotation
      ? "The old credential stays."
      : joining
        ? "Until it can, no controller runs there."
        : "Until it can, or you disconnect it, the cluster may block others that depend on it.";
    const sync = options.skipInstall ? " Check that the output of outboard manifests is synced." : "";
    throw new Error(`a deployed function cannot use it: ${problem}.${sync} ${aftermath}`);
  }
  await joining?.admit();
  // Another operator may have stored earlier tokens since.
  if (isDeepStrictEqual((await credentials.readAll(name)).proofs, proofs)) {
    await tokens?.revokeOthers();
    await entries?.delete(previous, proofs);
    if (options.skipInstall) warnOfLeftovers(name, previous.credential, options);
    else await pruneIdentities(kube, installation);
  }
  warnOfShortTokens(config, name, proofs);
  await connectWebhook(target, installation, kube, options);
  await new Queues(target).resync({ cluster: name });
  say(`${name}: connected; a deployed function reaches it, with every right it needs`);
  if (!options.prune) await reportLeftovers(target, installation, kube, earlier);
}

async function untilWritable({ credentials, local }: Target, name: string): Promise<void> {
  const ms = local ? 0 : await credentials.waitBeforeWrite(name);
  if (ms > 0) say(`${name}: waiting ${Math.ceil(ms / 1000)} s, until Parameter Store takes its deleted names again`);
  await pause(ms);
}

/** A rebuilt cluster may have taken over the old one's instances, which then say nothing of the old one. */
async function signOfOldCluster(target: Target, name: string, kube: KubeClient, { skipAwsChecks }: Options) {
  if ((await probeAs(target, HEALTH_CONTROLLER, name)).state === "reachable") return "a deployed function reaches it";
  if (skipAwsChecks) return undefined;
  const reused = (await listNodes(kube).catch(() => [])).flatMap((node) => instanceIdOf(node) ?? []);
  return (await askEc2(target, name, reused).catch(unanswered)).find(({ answered }) => answered)?.detail;
}

function refuseLosses({ file, description }: Target, name: string): void {
  if (!file?.clusters.some((each) => each.name === name)) return;
  const losses = lossesIn(name, file, description);
  if (losses.length === 0) return;
  const keys = differences(publicForm(file), description.config).filter(({ cluster = name }) => cluster === name);
  throw new Error(
    `with this file the running deployment would lose ${losses.join("; and ")}. Deploy the file first, or use the ` +
      `one that is deployed:${keys.map((each) => `\n  - ${describeDifference(each)}`).join("")}`,
  );
}

async function problemOf(target: Target, name: string, entries?: AccessEntries): Promise<string | undefined> {
  for (let attempt = 1; ; attempt++) {
    const result = await probe(target, name);
    if (result.state === "reachable" && result.denied.length === 0) return undefined;
    if (attempt < PROBES || Date.now() < (entries?.settledAt ?? 0)) {
      if (attempt === PROBES) say(`${name}: waiting up to a minute for EKS to apply the new access entries`);
      await pause(500 * Math.min(attempt, PROBES));
    } else if (result.state === "reachable") return `it may not ${describeRights(result.denied)}`;
    else return (await entries?.repair()) ? problemOf(target, name, entries) : result.reason;
  }
}

/** The small role cannot find the tokens that were issued without it. */
function warnOfLeftovers(name: string, previous: Credential, { takeOver }: Options): void {
  if (!takeOver && (previous.state !== "connected" || previous.anchor || previous.eks)) return;
  const again = takeOver ? ", and after the next sync run connect --skip-install once more" : "";
  warn(
    `${name}: earlier tokens may still be valid. To revoke them, have an administrator run ` +
      `kubectl delete secrets -n ${SYSTEM_NAMESPACE} -l '${OTHER_TOKENS}'${again}`,
  );
}

async function connectWebhook(target: Target, installation: Installation, kube: KubeClient, options: Options) {
  if (installation.cluster.events === "watch") {
    await setWebhook(kube, target.table, installation, undefined);
    if (!options.skipInstall) await prune(kube, WEBHOOKS);
    return;
  }
  // A running outboard local looks after its own.
  if (target.local && !options.webhookUrl) return;
  const url = options.webhookUrl ?? (await webhookUrl(target));
  await setWebhook(kube, target.table, installation, {
    url,
    ca: options.webhookCa && readFileSync(options.webhookCa, "utf8"),
  });
}
