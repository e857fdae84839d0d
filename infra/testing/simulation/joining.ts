// What the operator's commands write for a cluster that the file does not list.

import { admit, planFor, runsOf } from "../../../shared/fleet/admission.ts";
import { MemberStore } from "../../../shared/fleet/member-store.ts";
import { type Member, resolveFleet } from "../../../shared/fleet/members.ts";
import type { Labels } from "../../../shared/kube/selector.ts";
import { clock } from "../../../shared/time.ts";
import type { Crd } from "../../cluster/crds.ts";
import { describeCrds } from "../../cluster/describe.ts";
import { installationFor } from "../../cluster/group-manifests.ts";
import { CRDS } from "../../cluster/manifests.ts";
import type { Eks } from "./aws/eks.ts";
import type { SimulatedCluster } from "./cluster.ts";
import { connectCluster, type Target } from "./operator.ts";
import { accessEntryOf, serverOf } from "./world.ts";

export const storeOf = ({ config, table }: Target) => new MemberStore(config.name, table);

export function withMembers({ config, description, table }: Target, members: ReadonlyMap<string, Member>): Target {
  const { region } = description;
  return {
    table,
    config: resolveFleet(config, members, region),
    description: { ...description, config: resolveFleet(description.config, members, region) },
  };
}

/** As `outboard connect --label` does, in the same order. The labels replace those that the cluster had. */
export async function joinCluster(target: Target, cluster: SimulatedCluster, labels: Labels): Promise<void> {
  const [{ description }, { name }, store] = [target, cluster, storeOf(target)];
  const before = await store.get(name);
  const member = { joinedAt: clock.now(), runs: {}, ...before, labels };
  const { wanted, refusal } = planFor(description, member);
  if (refusal) throw new Error(refusal.problem);
  await store.update(description, name, (current) => current ?? member);
  // A cluster that only loses controllers keeps their rights, as after `outboard label`.
  if (!before || wanted.some(({ controller, group }) => before.runs[controller] !== group))
    await connectCluster(withMembers(target, new Map([[name, { ...member, runs: runsOf(wanted) }]])), cluster);
  const passed = new Map(wanted.map((offer) => [offer, undefined]));
  await store.update(description, name, (current = member) => {
    const checked = [...new Set([...(current.checked ?? []), ...Object.keys(runsOf(wanted))])];
    return admit(description, name, { ...current, labels, checked }, passed);
  });
}

/** The next sweep admits it. */
export async function approveCluster(target: Target, name: string): Promise<void> {
  await storeOf(target).update(
    target.description,
    name,
    (member) => member && { ...member, discovered: { ...member.discovered, approved: member.labels } },
  );
}

/** Has EKS show the cluster with these tags. */
export function showInEks(eks: Eks, { name }: SimulatedCluster, tags: Record<string, string>): void {
  const certificateAuthority = { data: Buffer.from("a CA").toString("base64") };
  eks.clusters.set(name, { name, tags, status: "ACTIVE", endpoint: serverOf(name), certificateAuthority });
}

/** What the owner of an EKS cluster does: the access entries, and the output of `outboard manifests --group`. */
export async function consent({ config, description }: Target, cluster: SimulatedCluster, groups: string[]) {
  const { crds: all, byProfile } = describeCrds(config);
  const crdsOf = async (profiles: number[]) => profiles.flatMap((i) => byProfile[i] ?? []).map((i) => all[i] as Crd);
  const { profile, crds } = await installationFor(description, groups, crdsOf);
  for (const crd of crds) if (!(await cluster.kube.get(CRDS, crd.metadata))) cluster.server.install(crd);
  for (const [user, rules] of Object.entries(profile.rules)) {
    cluster.server.authorize(user, rules);
    cluster.tokens.admit(accessEntryOf(user), user);
  }
}
