// What Lambda may lack in an account or a region. Synthesis and `doctor` both ask this.

import type { Config } from "../shared/config/schema.ts";
import { concurrencyOf } from "../shared/engine/fairness.ts";
import { type Description, sourcesOf } from "../shared/fleet/description.ts";
import { shardsOf } from "../shared/fleet/shards.ts";
import { WATCHER } from "../shared/names.ts";

/** What a new account may start with, instead of 1,000. */
export const NEW_ACCOUNT_CONCURRENCY = 10;
export const RAISE_CONCURRENCY = `ask for more of Lambda's "Concurrent executions" in Service Quotas`;

/** A canary that dies gives up a message sooner than the stable version would, so that its clusters go back in minutes. */
export const CANARY_QUEUE = { marginSeconds: 10, maxReceives: 2 };

/** A test holds this against cfn-lint's schemas. */
export const WITHOUT_FUNCTION_URLS = [
  ...["ap-east-2", "ap-south-2", "ap-southeast-4", "ap-southeast-5", "ap-southeast-6", "ap-southeast-7"],
  ...["ca-west-1", "cn-northwest-1", "eu-central-2", "eu-south-2", "il-central-1", "me-central-1", "mx-central-1"],
  ...["us-gov-east-1", "us-gov-west-1"],
];

/** With every queue busy. Each of the watcher's shards overlaps its successor, and the webhook counts as one more. */
export function peakConcurrency(description: Description): number {
  const { config, controllers, profiles, profileOf, shards } = description;
  const watcherShards = shards && sourcesOf(description).includes(WATCHER) ? shardsOf(shards, config).length : 0;
  const clustersOf = (name: string) =>
    profileOf.filter((i) => profiles[i]?.controllers.some((each) => each.name === name));
  return [...controllers, ...(config.canaries ?? []).map(({ controller }) => controller)].reduce(
    (total, name) => total + concurrencyOf(config, name, clustersOf(name).length),
    2 * (watcherShards + Number(sourcesOf(description).includes("webhook"))),
  );
}

export function functionUrlProblem({ clusters }: Config, region: string | undefined) {
  if (!WITHOUT_FUNCTION_URLS.includes(region ?? "") || clusters.every(({ events }) => events === "watch")) return;
  return {
    problem: `the webhook needs a Lambda function URL, and ${region} is not known to have those`,
    fix: "set events: watch on every cluster, or deploy to another region",
  };
}
