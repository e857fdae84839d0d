import { existsSync } from "node:fs";
import type { Command } from "commander";
import { endpointOf, inCluster, loadKubeconfig, withKube } from "../../infra/cluster/kubeconfig.ts";
import { loadConfig } from "../../infra/config.ts";
import { LOCAL_OWNER_PREFIX, localOwner } from "../../infra/local/owner.ts";
import { findRunning } from "../../infra/local/running.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { KNOWN_FOR_MS } from "../../shared/fleet/control.ts";
import { readClusterUid, readMarker } from "../../shared/fleet/marker.ts";
import { type Pin, pinKey } from "../../shared/fleet/pin.ts";
import { breakTenure } from "../../shared/fleet/tenure.ts";
import { awsOwner, resourceNames } from "../../shared/names.ts";
import type { Step } from "../../shared/sdk/cli.ts";
import { say } from "../../shared/terminal.ts";
import { pause } from "../../shared/time.ts";
import { identityOf, isMissing } from "../aws-errors.ts";
import { AccessEntries } from "../eks.ts";
import { deployedDescription } from "../functions.ts";
import { clusterSteps, successorOf, tableSteps } from "../leave.ts";
import { agreeOn } from "../leftovers.ts";
import { askEc2, askEks, SKIP_AWS_OPTION, signsOfLife, unanswered } from "../liveness.ts";
import { fromEach, whereIs, withoutCode } from "../plugins.ts";
import { Queues } from "../queues.ts";
import {
  accessTo,
  DEFAULT_FILE,
  emptyDeployment,
  locate,
  offlineTarget,
  operating,
  optionsOf,
  ownerOf,
  requireConfirmed,
  type Target,
  type TargetOptions,
  withKubeconfig,
  withTarget,
} from "../target.ts";

interface Options {
  cluster: string;
  gone?: boolean;
  skipAwsChecks?: boolean;
  takeOver?: boolean;
  yes?: boolean;
}

export function disconnect(program: Command): void {
  withKubeconfig(
    operating(program, "disconnect", "remove Outboard from a cluster, or release what a destroyed one held"),
  )
    .requiredOption("--cluster <name>", "the cluster")
    .option("--gone", "the cluster no longer exists: release its claims and routes")
    .option(...SKIP_AWS_OPTION)
    .option("--take-over", "with --local: undo a trial that another machine has left")
    .option("--yes", "do not ask")
    .action(async (_: unknown, command: Command) => {
      const options = optionsOf(command) as Options & TargetOptions;
      const withDeployment = () => withTarget<Options>(run)(command);
      if (options.gone) return withDeployment();
      const path = options.config ?? DEFAULT_FILE;
      const hasFile = options.config !== undefined || existsSync(path);
      if (!hasFile && !options.deployment && (options.kubeconfig ?? options.context))
        return leaveAlone(undefined, options);
      if (options.local && existsSync(path) && !(await findRunning(path))) return leaveAlone(loadConfig(path), options);
      return withDeployment().catch(async (error: unknown) => {
        if (options.local || !isMissing((error as Error).cause)) throw error;
        const { file, name, aws } = await locate(options);
        // Something else than the deployment itself may be what is missing.
        if (!(await deployedDescription({ aws, names: resourceNames(name) }).then(() => false, isMissing))) throw error;
        const { account, region } = await identityOf({ aws }).catch(() => Promise.reject(error));
        return leaveAlone(file, options, { owner: awsOwner(account, region, name), error });
      });
    });
}

function run(target: Target, options: Options): Promise<void> {
  requireConfirmed(target);
  const unknown = withoutCode(target);
  if (unknown.length > 0) {
    throw new UsageError(
      `${unknown.join(", ")} may have something to undo, which takes the code; use a file that lists it under controllers`,
    );
  }
  return (options.gone ? forget : leave)(target, options);
}

async function leave(target: Target, options: Options): Promise<void> {
  // One that has been deployed away can still be cleaned, with the file that had it or with its kubeconfig.
  const isIn = (config: Config | undefined) => config?.clusters.some(({ name }) => name === options.cluster);
  const known = [target.config, target.file].find(isIn) ?? (target.access ? undefined : (target.file ?? target.config));
  const cluster: ClusterConfig = known
    ? clusterNamed(known, options.cluster)
    : { name: options.cluster, events: "watch", ...(await whereIs(target, options.cluster)) };
  const owner = ownerOf(target);
  const endpoint = await endpointOf(loadKubeconfig(accessTo(target, cluster.name)));
  const [pin, entries, stored] = await Promise.all([
    target.table.get<Pin>(pinKey(cluster.name)),
    AccessEntries.of(target, cluster, endpoint.server),
    target.credentials.readAll(cluster.name),
  ]);
  await withKube(endpoint, async (kube) => {
    const [uid, marker] = await Promise.all([readClusterUid(kube), readMarker(kube)]);
    if (pin && pin.uid !== uid)
      throw new Error(`another cluster answers as ${cluster.name}; check the context, or use --gone`);
    if (!pin && !marker) throw new Error(`cluster ${cluster.name} is not connected`);
    const isOurs = !marker || (marker.owner === owner && marker.cluster === cluster.name);
    if (!isOurs) say(`The cluster now belongs to ${marker.owner}, as ${marker.cluster}, so nothing in it is touched.`);
    await carryOut(
      [
        // The credential says which entries there are, so they go first.
        ...(entries ? [{ what: "delete our EKS access entries", run: () => entries.delete(stored) }] : []),
        cutOff(target, cluster.name),
        ...(isOurs ? await clusterSteps(target, kube, cluster, marker) : []),
        ...takeOut(target, cluster.name),
      ],
      options,
    );
  });
  // What it shared with other clusters ends now, and not at the next sweep.
  await new Queues(target).resync({});
  say("Its Nodes keep their CIDRs, so its claims and routes stay. Once it is destroyed, release them with --gone.");
}

/** The cluster's side alone, which takes only a kubeconfig. `destroyed` is a deployment that AWS does not have. */
async function leaveAlone(
  file: Config | undefined,
  options: Options & TargetOptions,
  destroyed?: { owner: string; error: unknown },
): Promise<void> {
  const { cluster: name } = options;
  const target = offlineTarget(file ?? emptyDeployment(options.deployment), options);
  const cluster: ClusterConfig =
    file && !target.access
      ? clusterNamed(file, name)
      : (file?.clusters.find((each) => each.name === name) ?? { name, events: "watch" });
  await inCluster(accessTo(target, name), async (kube) => {
    const marker = await readMarker(kube);
    if (!marker) throw new Error(`cluster ${name} is not connected`);
    const { owner = "" } = marker;
    const refusal = (advice: string) =>
      new Error(`cluster ${name} belongs to ${owner}, so nothing is touched; ${advice}`);
    const isTrial = owner.startsWith(LOCAL_OWNER_PREFIX);
    // A wrong profile or region looks just like a destroyed stack.
    if (destroyed && owner !== destroyed.owner) throw refusal(messageOf(destroyed.error));
    if (options.local && !isTrial) throw refusal("leave out --local");
    if (isTrial && owner !== localOwner(file?.name ?? owner.split("/").at(-1) ?? "") && !options.takeOver)
      throw refusal("if that trial is over, add --take-over");
    if (marker.cluster !== name) throw new Error(`its marker names it ${marker.cluster}; check the context`);
    if (destroyed) say(`The deployment ${owner} no longer exists, so only the cluster's side is undone.`);
    else if (!file) {
      const advice =
        "If it still exists, run this again with --deployment NAME, or it takes the cluster for unreachable";
      say(`No file names a deployment, so only the cluster's side is undone, and ${owner} is not told. ${advice}.`);
    }
    const steps = await clusterSteps(target, kube, cluster, marker);
    await carryOut(
      steps.filter(({ inTable }) => !inTable),
      options,
    );
  });
}

async function forget(target: Target, options: Options): Promise<void> {
  const name = options.cluster;
  const steps = await tableSteps(target, name);
  if (steps.length === 0 && !target.config.clusters.some((each) => each.name === name)) {
    throw new UsageError(`the deployment knows no cluster named ${JSON.stringify(name)}`);
  }

  const successor = await successorOf(target, name);
  if (successor) say(`It goes on as ${successor}, which holds its own claims on the same blocks.`);
  else {
    const replies = [
      ...(await signsOfLife(target, name)),
      ...(await fromEach(target, (plugin, context) => plugin.signsOfLife?.(context, name))),
    ];
    if (!options.skipAwsChecks && !replies.some(({ answered }) => answered))
      replies.push(...(await Promise.all([askEc2(target, name), askEks(target, name)]).catch(unanswered)).flat());
    const list = (some: typeof replies) => some.map(({ detail }) => `\n  - ${detail}`).join("");
    const answers = replies.filter(({ answered }) => answered);
    if (answers.length > 0) {
      const advice = "leave out --gone, or for a rebuilt cluster run outboard connect --replace";
      throw new Error(
        `cluster ${name} still answers, and releasing its CIDRs would hand them out twice; ${advice}${list(answers)}` +
          list(replies.filter(({ answered }) => !answered)),
      );
    }
    say(
      replies.length > 0 ? `Nothing of it answers:${list(replies)}` : "Its address is not known, so it was not asked.",
    );
    say("If any of its Nodes still runs, its CIDR will be handed out twice.");
  }
  // If the cluster came back before they had heard, they would record again what is released.
  const settle = { what: "wait until running functions know of that", run: () => pause(KNOWN_FOR_MS + 1000) };
  await carryOut([cutOff(target, name), settle, ...steps, ...takeOut(target, name)], options);
  await new Queues(target).resync({});
}

function cutOff({ credentials, table, description }: Target, name: string): Step {
  return {
    what: "erase its stored credential",
    async run() {
      await credentials.write(name, { state: "disconnected" });
      await table.update<Pin>(pinKey(name), (pin) =>
        pin?.webhookDigest ? { ...pin, webhookDigest: undefined } : undefined,
      );
      await breakTenure(table, description.tenured, name);
    },
  };
}

/** It comes last, so that a run that is cut short can be repeated. */
function takeOut({ members, memberStore, description }: Target, name: string): Step[] {
  const run = () => memberStore.update(description, name, () => undefined);
  return members.has(name) ? [{ what: "take it out of the fleet, and forget its labels", run }] : [];
}

async function carryOut(steps: Step[], { cluster, yes }: Options): Promise<void> {
  await agreeOn(cluster, steps, yes);
  for (const step of steps) await step.run();
  say(`${cluster}: disconnected`);
}
