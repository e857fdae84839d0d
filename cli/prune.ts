// What `connect` does about controllers that no longer run in a cluster. Only `--prune` undoes what they have left.
import type { Installation } from "../infra/cluster/manifests.ts";
import { controllersOf } from "../infra/controllers/registry.ts";
import { clusterNamed } from "../shared/config/lookup.ts";
import { profileIn } from "../shared/fleet/description.ts";
import {
  type Footprints,
  footprintsOf,
  forgetFootprints,
  mergeFootprints,
  stoppedIn,
  updateFootprints,
} from "../shared/fleet/footprints.ts";
import { readClusterUid, readMarker } from "../shared/fleet/marker.ts";
import { frozenIn, resolveMember } from "../shared/fleet/members.ts";
import type { KubeClient } from "../shared/kube/client.ts";
import { say, warn } from "../shared/terminal.ts";
import { deployedDescription } from "./functions.ts";
import { agreeOn, recordedIn, undoSteps, upkeepState } from "./leftovers.ts";
import { controllersIn, Queues } from "./queues.ts";
import { ownerOf, type Target, withMembers } from "./target.ts";

/** Call this before the controllers get their rights. `earlier` is what the cluster had before it was claimed. */
export function recordInstalled(
  target: Target,
  { cluster, profile }: Installation,
  kube: KubeClient,
  earlier: Footprints,
) {
  const installed = footprintsOf(profile, cluster.joined ? [] : controllersIn(target, cluster.name));
  return updateFootprints(kube, (recorded) => mergeFootprints(earlier, recorded, installed));
}

/** Those that are neither running nor about to. */
async function stoppedBy(target: Target, { cluster: { name }, profile }: Installation, recorded: Footprints) {
  const kept = [...controllersIn(target, name), ...profile.controllers.map((each) => each.name)];
  const { frozen = [] } = clusterNamed(target.config, name).joined ?? {};
  const stopped = await stoppedIn(recorded, kept, upkeepState(target, name));
  return [...new Set([...stopped, ...frozen.filter((each) => !kept.includes(each))])];
}

/** After a plain `connect`, which has taken their rights: forgets the controllers that left nothing, and names the others. */
export async function reportLeftovers(
  target: Target,
  installation: Installation,
  kube: KubeClient,
  recorded: Footprints,
) {
  const { cluster } = installation;
  // A member stays frozen until it is pruned, and its own report says so.
  for (const name of cluster.joined ? [] : await stoppedBy(target, installation, recorded)) {
    // The small role for GitOps may not look.
    const steps = await undoSteps(target, kube, cluster, recorded, [name]).catch(() => undefined);
    if (steps?.every(({ isEmpty }) => isEmpty)) await forgetFootprints(kube, [name], upkeepState(target, cluster.name));
    else warn(`${cluster.name}: ${name} no longer runs there, and what it made is still in place; --prune undoes that`);
  }
}

/** Asks first. `connect` takes the stopped controllers' rights, so that they cannot restore what is then undone. */
export async function pruneCluster(
  target: Target,
  installation: Installation,
  kube: KubeClient,
  { yes, connect }: { yes: boolean | undefined; connect: (() => Promise<void>) | undefined },
): Promise<void> {
  const { cluster } = installation;
  const { name } = cluster;
  const [uid, marker, credential] = await Promise.all([
    readClusterUid(kube),
    readMarker(kube),
    target.credentials.read(name),
  ]);
  const isOurs = marker?.owner === ownerOf(target) && marker.cluster === name;
  if (!isOurs || credential.state !== "connected" || credential.uid !== uid)
    throw new Error(
      `this is not the cluster that is connected as ${name}, so nothing is pruned; check the context, or connect it first`,
    );
  const recorded = await recordedIn(kube, marker, credential);
  const stopped = await stoppedBy(target, installation, recorded);
  if (stopped.length === 0) {
    say(`${name}: no controller has stopped there, so there is nothing to prune`);
    return connect?.();
  }

  const steps = await undoSteps(target, kube, cluster, recorded, stopped);
  const forget = {
    what: `forget that ${stopped.join(", ")} ran there`,
    run: () => forgetAll(target, name, kube, stopped),
  };
  const known = controllersOf(target.file ?? {}).map(({ controller }) => controller.name);
  for (const each of stopped.filter((controller) => !known.includes(controller)))
    say(`${name}: no file at hand names the code of ${each}, so any disconnect hook of its own is not run`);
  const renew = connect ? [{ what: "connect it again, without the rights of what has stopped", run: connect }] : [];
  await agreeOn(name, [...renew, ...steps.filter(({ isEmpty }) => !isEmpty), forget], yes);
  await requireStillStopped(target, name, stopped);
  for (const step of [...renew, ...steps, forget]) await step.run();
  // What it shared with other clusters ends now, and not at the next sweep.
  await new Queues(target).resync({});
  say(`${name}: pruned ${stopped.join(", ")}. Its CRDs, objects, claims and routes stay`);
}

/** The label may have been corrected, or the file deployed again, while the operator was being asked. */
async function requireStillStopped(target: Target, name: string, stopped: string[]): Promise<void> {
  const [description, member] = await Promise.all([deployedDescription(target), target.memberStore.get(name)]);
  const now = withMembers({ config: description.config, description }, new Map(member ? [[name, member]] : []));
  const back = profileIn(now.description, name)?.controllers.find((each) => stopped.includes(each.name));
  if (back) throw new Error(`${back.name} runs there again, so nothing was changed`);
}

async function forgetAll(target: Target, name: string, kube: KubeClient, pruned: string[]): Promise<void> {
  const { description, memberStore } = target;
  await forgetFootprints(kube, pruned, upkeepState(target, name));
  if (!clusterNamed(target.config, name).joined) return;
  await memberStore.update(description, name, (member) => {
    if (!member) return undefined;
    const runs = resolveMember(description.config, name, member, description.region).joined?.runs ?? {};
    const frozen = frozenIn(member, runs).filter((each) => !pruned.includes(each));
    // Something else may do their job from now on, so they are asked for their objections before they return.
    const checked = member.checked?.filter((each) => !pruned.includes(each));
    return { ...member, runs, checked, frozen: frozen.length > 0 ? frozen : undefined };
  });
}
