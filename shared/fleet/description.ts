// What a deployment says about itself. It is worked out at synthesis, so the CLI needs neither the file that was
// deployed nor its controllers' code.
import { readDeployedFile } from "../config/deployed.ts";
import type { Config } from "../config/schema.ts";
import type { RbacRule } from "../kube/rbac.ts";
import type { Resource } from "../kube/resources.ts";
import { WATCHER } from "../names.ts";

export const DESCRIPTION_FILE = "description.json";
/** The CRDs are large, and few commands need them, so they are asked for apart. */
export const MANIFESTS_FILE = "manifests.json";

export interface Description {
  /** Of the package that it was synthesized with. */
  version: string;
  /** How markers name it. Only a function can say. */
  owner?: string | undefined;
  /** The customer managed key, if it has one. */
  keyArn?: string | undefined;
  watcherShards?: number | undefined;
  /** The operator's own controllers that add to the CLI, and so are not all known without their code. */
  withOwnCli: string[];
  /** Those that have a `diagnose` function. */
  diagnosed: string[];
  /** Private settings are only digests here. */
  config: Config;
  /** The names of those that have a function. */
  controllers: string[];
  /** The patterns of the AWS events that each of those takes. */
  events: Record<string, object[]>;
  /** Those that track their tenure, deployed or not. */
  tenured: string[];
  /** By the name of each CRD that has any. */
  shortNames?: Record<string, string[]>;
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
  /** What the API server sends to the webhook. */
  reviewed: Reviewed[];
  crds: string[];
  /** By controller: the kind that it is `for`, or else those that it watches. */
  kinds: Record<string, Resource[]>;
  /** The finalizers that the runtime adds. */
  finalizers: { resource: Resource; finalizer: string }[];
}

export interface Reviewed {
  resource: Resource;
  namespace?: string | undefined;
  labelSelector?: string | undefined;
}

export function profileIn({ config, profiles, profileOf }: Description, cluster: string): Profile | undefined {
  return profiles[profileOf[config.clusters.findIndex(({ name }) => name === cluster)] ?? -1];
}

/** The functions besides the controllers'. */
export function sourcesOf({ config, profiles }: Description): string[] {
  return [
    ...(profiles.some(({ rules }) => WATCHER in rules) ? [WATCHER] : []),
    ...(config.clusters.some(({ events }) => events !== "watch") ? ["webhook"] : []),
  ];
}

/** Only the `clusters` function has it. */
export const deployedDescription = () => readDeployedFile<Description>(DESCRIPTION_FILE);
