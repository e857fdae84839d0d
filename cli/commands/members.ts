// The commands for clusters that the file does not list.
import type { Command } from "commander";
import { eksGroupOf } from "../../infra/cluster/manifests.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { UsageError } from "../../shared/errors.ts";
import { admit, check, planFor } from "../../shared/fleet/admission.ts";
import { sourcesOf } from "../../shared/fleet/description.ts";
import type { Member } from "../../shared/fleet/members.ts";
import { WATCHER } from "../../shared/names.ts";
import { report, say, table } from "../../shared/terminal.ts";
import { confirm } from "../confirm.ts";
import { askProbe, roleOf } from "../functions.ts";
import { formatLabels, labelChanges, relabelled, reportChange, TAGS_ARE_LABELS } from "../joining.ts";
import { CLUSTER_OPTION, Queues } from "../queues.ts";
import { groupsOf } from "../status.ts";
import {
  JSON_OPTION,
  operating,
  requireConfirmed,
  type Target,
  type TargetOptions,
  withMembers,
  withTarget,
} from "../target.ts";

export function members(program: Command): void {
  operating(program, "label", "show the clusters' labels and groups, or change one cluster's labels")
    .argument("[changes...]", "KEY=VALUE sets a label, and KEY- removes one", labelChanges)
    .option(...CLUSTER_OPTION)
    .option(...JSON_OPTION)
    .action(
      withTarget<object>((target, options, ...changes) =>
        changes.length > 0 ? relabel(target, options, changes) : show(target, options),
      ),
    );
  operating(program, "approve", "let a discovered cluster, with its present tags, share with other clusters")
    .requiredOption("--cluster <name>", "the cluster")
    .option("--yes", "do not ask")
    .action(withTarget(approve));
  operating(program, "roles", "print the IAM roles that need an access entry in an EKS cluster")
    .option(...JSON_OPTION)
    .action(withTarget(roles));
}

async function show(target: Target, options: TargetOptions): Promise<void> {
  const { config, members } = target;
  const chosen = options.cluster === undefined ? config.clusters : [clusterNamed(config, options.cluster)];
  const clusters = chosen.map((cluster) => {
    const member = cluster.joined && members.get(cluster.name);
    const source = member ? (member.discovered ? "AWS tags" : "command") : "file";
    return {
      name: cluster.name,
      labels: member?.labels ?? cluster.labels ?? {},
      source,
      groups: groupsOf(target, cluster),
    };
  });
  const rows = clusters.map(({ name, labels, source, groups }) => [
    name,
    formatLabels(labels) || undefined,
    source,
    groups.join(", ") || undefined,
  ]);
  report(options, { clusters }, () => table(["CLUSTER", "LABELS", "SET BY", "GROUPS"], rows));
}

function memberNamed(target: Target, name: string | undefined, ifListed: string): [string, Member] {
  requireConfirmed(target);
  if (name === undefined) throw new UsageError("name the cluster with --cluster");
  const member = clusterNamed(target.config, name).joined && target.members.get(name);
  if (!member) throw new UsageError(`the file lists cluster ${name}, so ${ifListed}`);
  return [name, member];
}

async function relabel(target: Target, { cluster }: TargetOptions, terms: string[]): Promise<void> {
  const [name, member] = memberNamed(target, cluster, "change its labels there, and deploy");
  if (member.discovered) throw new UsageError(`${name}: ${TAGS_ARE_LABELS}`);
  const changes = terms.flatMap((term) => labelChanges(term));
  const labels = relabelled(member.labels, changes);
  const next = { ...member, labels };
  const { refusal } = planFor(target.description, next);
  if (refusal)
    throw new Error(`${name} keeps its labels, because with the new ones ${refusal.problem}; ${refusal.fix}`);
  const verdicts = await verdictsOn(target, name, next);
  // What it was waiting for anyway is no reason to refuse.
  const wanted = planFor(target.description, member).wanted;
  const [, obstacle] = [...verdicts].find(([offer, verdict]) => verdict && !wanted.includes(offer)) ?? [];
  if (obstacle)
    throw new Error(`${name} keeps its labels, because ${obstacle.problem}; ${obstacle.fix} --label ${terms.join()}`);
  await store(target, name, (current) =>
    admit(target.description, name, { ...current, labels: relabelled(current.labels, changes) }, verdicts),
  );
}

async function approve(target: Target, options: TargetOptions & { yes?: boolean }): Promise<void> {
  const [name, member] = memberNamed(target, options.cluster, "it needs no approval");
  if (!member.discovered) throw new UsageError(`an operator connected cluster ${name}, so it needs no approval`);
  // The tags may change again while the operator is reading, and it is these that are approved.
  const approved = (each: Member) => ({ ...each, discovered: { ...each.discovered, approved: member.labels } });
  const gains = planFor(target.description, member).withheld;
  const where = `${member.region ?? target.description.region}, in ${member.roleArn ? `the account of ${member.roleArn}` : "the deployment's account"}`;
  const what =
    `This approves the EKS cluster ${member.eks} (${where}) with the labels ${formatLabels(member.labels)}.\n` +
    `Controllers may then carry objects between it and other clusters${gains.length > 0 ? `, and it gets ${gains.join(", ")}` : ""}.`;
  if (options.yes) say(what);
  else await confirm(what);
  const verdicts = await verdictsOn(target, name, approved(member));
  await store(target, name, (current) => admit(target.description, name, approved(current), verdicts));
}

const verdictsOn = (target: Target, name: string, member: Member) =>
  check(target.description, name, member, (identity, request) => askProbe(target, identity, request));

async function store(target: Target, name: string, change: (member: Member) => Member): Promise<void> {
  const after = await target.memberStore.update(target.description, name, (current) => current && change(current));
  if (!after) throw new Error(`cluster ${name} was disconnected meanwhile`);
  reportChange(name, target.members.get(name), after);
  await new Queues({ ...target, ...withMembers(target, new Map([[name, after]])) }).resync({ cluster: name });
}

async function roles(target: Target, options: TargetOptions): Promise<void> {
  requireConfirmed(target);
  const { description } = target;
  const identities = [...description.controllers, ...sourcesOf(description).filter((name) => name === WATCHER)];
  const found = await Promise.all(
    identities.map(async (identity) => [identity, await roleOf(target, identity)] as const),
  );
  const byGroup = found.map(([identity, arn]) => [eksGroupOf(identity), arn]);
  const data = { roleArns: Object.fromEntries(found), byKubernetesGroup: Object.fromEntries(byGroup) };
  report(options, data, () => table(["KUBERNETES GROUP", "ROLE"], byGroup));
}
