// What a deployment says about itself. It is worked out at synthesis, so the CLI needs neither the file that was
// deployed nor its controllers' code.

import { canaryOf } from "../config/canary.ts";
import { readDeployedFile, requireEnv } from "../config/deployed.ts";
import { own, STAND_IN, selects } from "../config/groups.ts";
import type { Config } from "../config/schema.ts";
import type { RbacRule } from "../kube/rbac.ts";
import { merged } from "../kube/rbac.ts";
import type { Resource } from "../kube/resources.ts";
import type { Labels } from "../kube/selector.ts";
import { HEALTH_CONTROLLER, WATCHER } from "../names.ts";
import type { ShardPlan } from "./shards.ts";

export const DESCRIPTION_FILE = "description.json";
/** The CRDs are large, and few commands need them, so they are asked for apart. */
export const MANIFESTS_FILE = "manifests.json";

export interface Description {
  /** Of the package that it was synthesized with. */
  version: string;
  /** How markers name it. Only a function can say. */
  owner?: string | undefined;
  /** Its own region. Only a function can say. */
  region?: string | undefined;
  /** The customer managed key, if it has one. */
  keyArn?: string | undefined;
  shards?: ShardPlan | undefined;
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
  /** For each listed cluster, by position, the index of its profile. */
  profileOf: number[];
  /** What a cluster that joins can get. Version 0.2 gives none. */
  offers?: Offer[] | undefined;
}

/** One controller, as one group gives it. */
export interface Offer {
  controller: string;
  /** Empty if its key is at the top level, and for the `clusters` controller, which runs everywhere. */
  group: string;
  /** For a key at the top level: the clusters that it serves, if not all. */
  selector?: string | undefined;
  /** Two groups agree if this is equal. */
  digest: string;
  needsApproval: boolean;
  /** Why an EKS cluster cannot have it. */
  refusalOnEks?: string | undefined;
  /** The index of a profile that has only this controller. */
  profile: number;
  /** The same for a cluster that the controller's canary selects. */
  canaryProfile?: number | undefined;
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

export function profileIn(description: Description, name: string): Profile | undefined {
  const { config, profiles, profileOf } = description;
  const position = config.clusters.findIndex((cluster) => cluster.name === name);
  const { joined, labels } = config.clusters[position] ?? {};
  return joined ? profileWith(description, name, joined.runs, labels) : profiles[profileOf[position] ?? -1];
}

/** The indexes of the profiles behind a member's controllers. Without its labels, no canary selects it. */
export function partsOf({ offers = [], config }: Description, runs: Record<string, string>, labels?: Labels): number[] {
  return offers.flatMap(({ controller, group, profile, canaryProfile = profile }) => {
    if (controller !== HEALTH_CONTROLLER && own(runs, controller) !== group) return [];
    const canary = canaryOf(config, controller);
    return canary && labels && selects(canary.selector, { labels }) ? canaryProfile : profile;
  });
}

/** The profile of a member that runs these controllers. */
export function profileWith(
  description: Description,
  name: string,
  runs: Record<string, string>,
  labels?: Labels,
): Profile {
  const parts = partsOf(description, runs, labels).flatMap((index) => description.profiles[index] ?? []);
  return JSON.parse(JSON.stringify(joinProfiles(parts)).replaceAll(STAND_IN, name));
}

export function joinProfiles(parts: Profile[]): Profile {
  const byIdentity = Map.groupBy(
    parts.flatMap(({ rules }) => Object.entries(rules)),
    ([identity]) => identity,
  );
  return {
    controllers: parts.flatMap(({ controllers }) => controllers),
    rules: Object.fromEntries(
      [...byIdentity].map(([identity, all]) => [identity, merged(all.flatMap(([, rules]) => rules))]),
    ),
    reviewed: parts.flatMap(({ reviewed }) => reviewed),
    crds: [...new Set(parts.flatMap(({ crds }) => crds))],
    kinds: Object.assign({}, ...parts.map(({ kinds }) => kinds)),
    finalizers: parts.flatMap(({ finalizers }) => finalizers),
  };
}

/** The functions besides the controllers'. */
export function sourcesOf({ config, profiles }: Description): string[] {
  return [
    ...(profiles.some(({ rules }) => WATCHER in rules) ? [WATCHER] : []),
    ...(config.clusters.some(({ events }) => events !== "watch") ? ["webhook"] : []),
  ];
}

/** Only the `clusters` function has it. */
export function deployedDescription(): Description {
  const known = { owner: requireEnv("OUTBOARD_OWNER"), region: process.env.AWS_REGION };
  return { ...readDeployedFile<Description>(DESCRIPTION_FILE), ...known };
}
