// What a deployment says about itself. It is worked out at synthesis, so the CLI needs neither the file that was
// deployed nor its controllers' code.
import { readDeployedFile } from "../config/deployed.ts";
import type { Config } from "../config/schema.ts";
import type { RbacRule } from "../controller/definition.ts";

export const DESCRIPTION_FILE = "description.json";

export interface Description {
  config: Config;
  /** The names of those that have a function. */
  controllers: string[];
  /** The patterns of the AWS events that each of those takes. A deployment of an earlier version gives none. */
  events?: Record<string, object[]>;
  /** Those that track their tenure, deployed or not. */
  tenured: string[];
  /** Clusters that are alike share one. */
  profiles: Profile[];
  /** For each cluster of the configuration, by position, the index of its profile. */
  profileOf: number[];
}

/** What runs in a cluster, and what it needs there. */
export interface Profile {
  controllers: { name: string; dryRun: boolean }[];
  /** By identity. The watcher has one only where it watches. */
  rules: Record<string, RbacRule[]>;
  /** The plurals that the webhook is called for. */
  reviewed: string[];
  crds: string[];
}

export function profileIn({ config, profiles, profileOf }: Description, cluster: string): Profile | undefined {
  return profiles[profileOf[config.clusters.findIndex(({ name }) => name === cluster)] ?? -1];
}

/** Only the `clusters` function has it. */
export const deployedDescription = () => readDeployedFile<Description>(DESCRIPTION_FILE);
