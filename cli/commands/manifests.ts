import type { Command } from "commander";
import { stringify } from "yaml";
import { manifestsFor } from "../../infra/cluster/manifests.ts";
import { loadConfig } from "../../infra/config.ts";
import { clusterNamed } from "../../shared/config/lookup.ts";
import { say } from "../../shared/terminal.ts";

export function manifests(program: Command): void {
  program
    .command("manifests")
    .description("print a cluster's CRDs and RBAC")
    .requiredOption("--cluster <name>", "the cluster's name in the configuration")
    .action(({ cluster }: { cluster: string }) => {
      const config = loadConfig(program.opts().config);
      const objects = manifestsFor(clusterNamed(config, cluster), config);
      // kubectl reads YAML 1.1, where more words need quotes.
      say(objects.map((each) => stringify(each, { version: "1.1", aliasDuplicateObjects: false })).join("---\n"));
    });
}
