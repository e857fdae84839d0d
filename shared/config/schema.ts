// The configuration's own keys. Each controller adds one more, whose content it checks itself.

import * as z from "zod/mini";
import { messageOf } from "../errors.ts";
import { HEALTH_CONTROLLER } from "../names.ts";
import { type Canary, controllerSources } from "./canary.ts";
import { type StandardSchema, settingsSchema } from "./controller-settings.ts";
import type { Path } from "./fields.ts";
import {
  about,
  choice,
  crossCheck,
  distinct,
  duration,
  expecting,
  integer,
  label,
  list,
  type Output,
  optional,
  quote,
  section,
  text,
  url,
  withDefault,
} from "./fields.ts";
import {
  type Group,
  groupFields,
  type Joined,
  keysFromGroups,
  labels,
  REGION,
  ROLE_ARN,
  SELF,
  STAND_IN,
  standInFor,
} from "./groups.ts";
import { vpc } from "./vpc.ts";

/** In the file. A test holds a list of this size against the limits of CloudFormation and IAM, several of which it nears. */
export const MAX_CLUSTERS = 300;
const MAX_GROUPS = 50;
const MAX_TOKEN_SECONDS = 3650 * 86_400;
export const DEFAULT_TOKEN_SECONDS = 30 * 86_400;

// YAML reads an id as a number, which is harmless unless that drops a leading zero.
const accountId = z.pipe(
  z.transform((value) => (typeof value === "number" ? String(value) : value)),
  text("the 12 digits of an AWS account, in quotes", /^\d{12}$/),
);

const KUBECTL = "what kubectl would use";

export const clusterFields = {
  name: about(label(48), "Lower-case letters, digits and hyphens, up to 48"),
  labels: about(optional(labels()), "What groups and `members` select it by"),
  kubeconfig: about(optional(text("the path of a kubeconfig file")), "Your own access, for the CLI only", KUBECTL),
  context: about(optional(text("the name of a kubeconfig context")), "The context in that kubeconfig", KUBECTL),
  eks: about(
    optional(text("the name of an EKS cluster", /^[0-9A-Za-z][\w-]{0,99}$/)),
    "The EKS cluster's name. Functions then sign in by IAM",
  ),
  eksAccount: about(optional(accountId), "That EKS cluster's account", "the deployment's"),
  server: about(
    optional(url(/^https:$/, "an https:// URL")),
    "Where functions reach the API server",
    "the kubeconfig's",
  ),
  tlsServerName: about(
    optional(text("a host name", /^[A-Za-z0-9.-]+$/)),
    "The name in the certificate at that address",
    "the kubeconfig's",
  ),
  // Loading replaces a path with the file's content.
  serverCa: about(
    optional(text("the path of a PEM file, or its content", /\S/)),
    "The CA of that address: a PEM file, or its content",
    "the kubeconfig's",
  ),
  region: about(
    optional(text("an AWS region such as eu-west-1", REGION)),
    "Where its instances are",
    "the deployment's",
  ),
  roleArn: about(
    optional(text("the ARN of an IAM role", ROLE_ARN)),
    "The role through which functions reach instances in another account",
  ),
  events: about(
    withDefault(choice(["watch", "webhook", "both"]), "watch"),
    "How its changes are noticed: `watch`, `webhook` or `both`",
  ),
};

const name = text(
  "a name of up to 32 letters, digits and inner hyphens that starts with a letter (at least 3)",
  /^[A-Za-z][A-Za-z0-9-]{1,30}[A-Za-z0-9]$/,
).check(z.refine((value) => value !== "default", "is the name of the account's own event bus; choose another"));

// Alarms span up to three intervals, and CloudWatch evaluates a query over three hours at most.
const sweepInterval = duration(60, 3600).check(
  z.refine((seconds) => seconds % 60 === 0, "must be whole minutes, because schedules are"),
);

const watcher = section({
  memorySize: about(
    optional(integer(256, 10_240)),
    "In MB. It also sets the watcher's share of a CPU, and most of the idle cost",
    "320; 384 with your own controllers; 1024 with groups or over 10 clusters in a shard",
  ),
  shards: about(
    optional(integer(1, 20)),
    "The least number of shards. More make each smaller, and a crash concern fewer clusters. Each is billed",
    "as few as will do",
  ),
});

const webhook = section({
  reservedConcurrency: about(
    optional(z.union([integer(1, 1000), z.literal("none")], expecting("a whole number from 1 to 1000, or none"))),
    "Caps the public webhook function, so that a flood cannot starve the controllers. `none` is for an account that has too little concurrency to reserve any",
    "10, or 2 for each cluster that calls it, up to 100",
  ),
});

const alarms = section({
  subscribers: about(
    withDefault(
      list(text("an email address or an https:// URL", /^([^\s@:/]+@[^\s@]+\.[^\s@]+|https:\/\/\S+)$/)).check(
        distinct("a subscriber"),
      ),
      [],
    ),
    "Email addresses and `https://` URLs that get the alarms. Each has to confirm its subscription",
  ),
});

const discovery = section({
  eks: section({
    tag: about(
      text("a tag as KEY=VALUE", /^[^=\s][^=]*=/),
      "The tag, as `KEY=VALUE`, of the EKS clusters to take in from the groups' accounts and regions",
    ),
    trustedAccounts: about(
      withDefault(
        list(z.union([z.literal(SELF), accountId], expecting("self, or the 12 digits of an AWS account, in quotes"))),
        [],
      ),
      "`self`, or account ids. Their clusters need no `outboard approve`",
    ),
  }),
});

const fleetFields = {
  name: about(
    withDefault(name, "outboard"),
    "The stack's name, and the prefix of its resources. Changing it makes another deployment",
  ),
  sweepInterval: about(
    withDefault(sweepInterval, 300),
    "How often each controller compares a whole cluster with what should be: whole minutes, from `1m` to `1h`",
  ),
  tokenLifetime: about(
    optional(duration(86_400, MAX_TOKEN_SECONDS)),
    "How long a stored token lasts, from `1d`. Its function renews it after a third of that",
    "`30d`",
  ),
  alarms: about(optional(alarms), "Who hears of alarms"),
  discovery: about(optional(discovery), "Finds clusters by an AWS tag"),
  watcher: withDefault(watcher, {}),
  webhook: withDefault(webhook, {}),
  vpc: about(optional(vpc), "Puts the functions in a VPC, for private API servers"),
};

/** No controller may have one of these names. */
export const OWN_KEYS = [
  ...Object.keys({ ...clusterFields, ...groupFields, ...fleetFields }),
  "groups",
  "joined",
  "concurrency",
  "controllers",
  "canaries",
  "withCanaries",
  "clusters",
];

/** The part of a controller's declaration that shapes the configuration. */
export interface Configurable {
  /** Its key in the configuration, such as `greetings`. Its AWS resources are named after it, so keep it fixed. */
  name: string;
  /**
   * Where its key goes. With `cluster`, the default, it runs in each cluster that has the key. With `fleet` the key is
   * at the top level, and it runs in every cluster.
   */
  scope?: "cluster" | "fleet";
  settings?: StandardSchema;
  /** Checks that span clusters. Only the clusters' names and this controller's settings are valid by then. */
  validate?(config: Config, report: (path: Path, message: string) => void): void;
}

/** Controllers' settings, by their names. `enabledIn` gives them with their types. */
type ByController = { [controller: string]: unknown };

export type ClusterConfig = Output<z.ZodMiniObject<typeof clusterFields>> & {
  /** Set if the file does not list it. */
  joined?: Joined | undefined;
} & ByController;

/** Plain JSON, with defaults filled in. Durations are in seconds and CIDRs are canonical. */
export type Config = Output<z.ZodMiniObject<typeof fleetFields>> & {
  /** In a function and in a command, the clusters that have joined follow those of the file. */
  clusters: ClusterConfig[];
  groups?: Group[] | undefined;
  concurrency: Record<string, number | undefined>;
  /** The files of the operator's own controllers, as absolute paths. A function does not get them. */
  controllers?: string[] | undefined;
  canaries?: Canary[] | undefined;
  /** The same file, read with each canary in place of its controller. A function does not get it. */
  withCanaries?: Config | undefined;
} & ByController;

export function configSchema(
  controllers: readonly Configurable[],
  schemaOf: (controller: Configurable) => z.ZodMiniType = settingsSchema,
) {
  const keysFor = (scope: string) =>
    Object.fromEntries(
      controllers
        .filter((each) => (each.scope ?? "cluster") === scope)
        .map((each) => [each.name, optional(schemaOf(each))]),
    );
  // An SQS event source mapping takes no maximum below 2.
  const concurrency = [HEALTH_CONTROLLER, ...controllers.map((each) => each.name)].map((key) => [
    key,
    optional(integer(2, 1000)),
  ]);
  const tooMany = `has more than ${MAX_CLUSTERS}, which is all that one stack is known to hold; let the others join a group`;
  const schema = section({
    ...fleetFields,
    concurrency: about(
      withDefault(section(Object.fromEntries(concurrency)), {}),
      "By controller, such as `{ clusters: 10 }`: how many invocations may run at once, from 2 to 1,000",
      "4 for one cluster, else 6 for every five, up to 200. Groups count as 50 clusters",
    ),
    controllers: controllerSources,
    clusters: withDefault(
      z
        .array(section({ ...clusterFields, ...keysFor("cluster") }), expecting("a list of clusters"))
        .check(z.maxLength(MAX_CLUSTERS, tooMany)),
      () => [],
    ),
    groups: optional(
      z
        .array(section({ ...groupFields, ...keysFor("cluster") }), expecting("a list of groups"))
        .check(z.maxLength(MAX_GROUPS, `has more than ${MAX_GROUPS}; merge some`)),
    ),
    ...keysFor("fleet"),
  }) as z.ZodMiniType<Config>;
  return schema.check(crossCheck<Config>((...args) => checkAcross(controllers, ...args)));
}

type Check = Parameters<Parameters<typeof crossCheck<Config>>[0]>;

/** It also gives each listed cluster the keys of its groups. */
function checkAcross(controllers: readonly Configurable[], ...[config, report, valid]: Check) {
  const { clusters, groups = [] } = config;
  if (!Array.isArray(clusters) || !Array.isArray(groups)) return;
  if (clusters.length + groups.length === 0) report(["clusters"], "is empty; add a cluster, or a group");
  if (config.discovery && groups.length === 0) report(["discovery"], "looks in the groups' accounts; add a group");
  for (const [i, each] of clusters.entries()) {
    if (!valid("clusters", i, "name")) continue;
    if (each.eksAccount && !each.eks) report(["clusters", i, "eksAccount"], "needs eks, the EKS cluster's name");
    if (each.name === STAND_IN) report(["clusters", i, "name"], "is reserved; choose another");
  }
  const areNamed = [checkNames("clusters", config, report, valid), checkNames("groups", config, report, valid)];
  if (areNamed.includes(false) || !valid("groups")) return;
  for (const [i, cluster] of clusters.entries()) {
    const blame = (path: Path, message: string) => report(["clusters", i, ...path], message);
    if (valid("clusters", i, "labels")) Object.assign(cluster, keysFromGroups(cluster, groups, blame));
  }

  const whole = { ...config, clusters: [...clusters, ...groups.map((group) => standInFor(group))] };
  const inFile = ([key, i, ...rest]: Path) =>
    key === "clusters" && typeof i === "number" && i >= clusters.length && ["groups", i - clusters.length, ...rest];
  for (const { name, validate } of controllers) {
    if (!valid(name) || !clusters.every((_, i) => valid("clusters", i, name))) continue;
    try {
      validate?.(whole, (path, message) => report(inFile(path) || path, message));
    } catch (error) {
      report([], `the validate function of ${name} threw: ${messageOf(error)}`);
    }
  }
}

/** Says whether each has a name of its own. */
function checkNames(key: "clusters" | "groups", ...[config, report, valid]: Check): boolean {
  const [all, names] = [config[key] ?? [], new Set<string>()];
  for (const [i, each] of all.entries()) {
    if (!valid(key, i, "name")) continue;
    if (names.has(each.name))
      report([key, i, "name"], `${quote(each.name)} is used twice; rename one ${key.slice(0, -1)}`);
    names.add(each.name);
  }
  return names.size === all.length;
}
