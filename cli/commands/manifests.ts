import type { Command } from "commander";
import { stringify } from "yaml";
import { connectManifests } from "../../infra/cluster/gitops.ts";
import { type Installation, installationOf, rbacFor } from "../../infra/cluster/manifests.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { UsageError } from "../../shared/errors.ts";
import { say } from "../../shared/terminal.ts";
import { some } from "../../shared/text.ts";
import { installationIn } from "../functions.ts";
import { explainingAws, locate, openTarget, optionsOf, type TargetOptions } from "../target.ts";

export function manifests(program: Command): void {
  program
    .command("manifests")
    .description("print a cluster's CRDs and RBAC")
    .option("--cluster <name>", "the cluster's name in the configuration, if there are several")
    .action(async (_: unknown, command: Command) => {
      const installation = await find(optionsOf(command));
      const { cluster, profile, crds } = installation;
      const objects = [...crds, ...rbacFor(installation), ...connectManifests(cluster, profile)];
      // kubectl reads YAML 1.1, where more words need quotes.
      say(objects.map((each) => stringify(each, { version: "1.1", aliasDuplicateObjects: false })).join("---\n"));
    });
}

/** With a file it needs neither a deployment nor AWS, so that a pipeline can render what is yet to be deployed. */
async function find(options: TargetOptions): Promise<Installation> {
  const { file, ...tried } = await locate(options);
  if (file) return installationOf(chosen(file, options), file);
  return explainingAws(tried, async () => {
    const target = await openTarget(tried, file, options);
    return installationIn(target, chosen(target.config, options).name);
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
