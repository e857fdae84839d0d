import { type Command, Option } from "commander";
import { stringify } from "yaml";
import type { Crd } from "../../infra/cluster/crds.ts";
import { describeCrds, describeDeployment } from "../../infra/cluster/describe.ts";
import { connectManifests } from "../../infra/cluster/gitops.ts";
import { installationFor } from "../../infra/cluster/group-manifests.ts";
import { type Installation, installationOf, rbacFor } from "../../infra/cluster/manifests.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { UsageError } from "../../shared/errors.ts";
import { say } from "../../shared/terminal.ts";
import { some } from "../../shared/text.ts";
import { crdsOf, installationIn } from "../functions.ts";
import { explainingAws, locate, openTarget, optionsOf, type TargetOptions } from "../target.ts";

export function manifests(program: Command): void {
  program
    .command("manifests")
    .description("print a cluster's CRDs and RBAC")
    .option("--cluster <name>", "the cluster's name in the configuration, if there are several")
    .addOption(
      new Option("--group <name>", "for any EKS cluster that is discovered for this group; repeat it for more")
        .argParser((name: string, earlier: string[] = []) => [...earlier, name])
        .conflicts("cluster"),
    )
    .action(async (_: unknown, command: Command) => {
      const options: TargetOptions & { group?: string[] } = optionsOf(command);
      const installation = await (options.group ? findForGroups(options, options.group) : find(options));
      const { cluster, profile, crds } = installation;
      const objects = [...crds, ...rbacFor(installation), ...connectManifests(cluster, profile)];
      // kubectl reads YAML 1.1, where more words need quotes.
      say(objects.map((each) => stringify(each, { version: "1.1", aliasDuplicateObjects: false })).join("---\n"));
    });
}

/** With a file it needs neither a deployment nor AWS, so that a pipeline can render what is yet to be deployed. */
async function find(options: TargetOptions): Promise<Installation> {
  const { file, ...tried } = await locate(options);
  const mayHaveJoined =
    file?.groups?.length && options.cluster && !file.clusters.some(({ name }) => name === options.cluster);
  if (file && !mayHaveJoined) return installationOf(chosen(file, options), file);
  return explainingAws(tried, async () => {
    const target = await openTarget(tried, file, options);
    return installationIn(target, chosen(target.config, options).name);
  });
}

async function findForGroups(options: TargetOptions, groups: string[]): Promise<Installation> {
  const { file, ...tried } = await locate(options);
  if (file) {
    const { crds, byProfile } = describeCrds(file);
    const crdsAt = async (profiles: number[]) => profiles.flatMap((i) => byProfile[i] ?? []).map((i) => crds[i] as Crd);
    return installationFor(describeDeployment(file), groups, crdsAt);
  }
  return explainingAws(tried, async () => {
    const target = await openTarget(tried, file, options);
    return installationFor(target.description, groups, (profiles) => crdsOf(target, profiles));
  });
}

function chosen(config: Config, { cluster }: TargetOptions): ClusterConfig {
  const [first, second] = config.clusters;
  if (cluster !== undefined) return clusterNamed(config, cluster);
  if (first && !second) return first;
  throw new UsageError(
    `there are several clusters, so name one with --cluster: ${some(config.clusters.map(({ name }) => name))}`,
  );
}
