// The configuration's own keys. Each controller adds one more, whose content it checks itself.

import * as z from "zod/mini";
import { type Controller, HEALTH_CONTROLLER } from "../controller/definition.ts";
import { settingsSchema } from "../controller/settings.ts";
import { messageOf } from "../errors.ts";
import {
  choice,
  crossCheck,
  duration,
  expecting,
  integer,
  label,
  type Output,
  optional,
  quote,
  section,
  text,
  url,
  withDefault,
} from "./fields.ts";
import { vpc } from "./vpc.ts";

/** One watcher holds up to nine connections to each, and Lambda allows 1,024 open files. */
const MAX_CLUSTERS = 100;
/** Also the default. */
export const MAX_TOKEN_SECONDS = 3650 * 86_400;

// YAML reads an id as a number, which is harmless unless that drops a leading zero.
const accountId = z.pipe(
  z.transform((value) => (typeof value === "number" ? String(value) : value)),
  text("the 12 digits of an AWS account, in quotes", /^\d{12}$/),
);

const clusterFields = {
  name: label(48),
  kubeconfig: optional(text("the path of a kubeconfig file")),
  context: optional(text("the name of a kubeconfig context")),
  eks: optional(text("the name of an EKS cluster", /^[0-9A-Za-z][\w-]{0,99}$/)),
  eksAccount: optional(accountId),
  server: optional(url(/^https:$/, "an https:// URL")),
  tlsServerName: optional(text("a host name", /^[A-Za-z0-9.-]+$/)),
  /** A PEM file when written, and its content once loaded. */
  serverCa: optional(text("the path of a PEM file, or its content", /\S/)),
  region: optional(text("an AWS region such as eu-west-1", /^[a-z]{2,4}(-[a-z]+)+-\d+$/)),
  roleArn: optional(text("the ARN of an IAM role", /^arn:aws[a-z-]*:iam::\d{12}:role\/[\w+=,.@/-]+$/)),
  events: withDefault(choice(["watch", "webhook", "both"]), "watch"),
};

const name = text(
  "a name of up to 32 letters, digits and inner hyphens that starts with a letter (at least 3)",
  /^[A-Za-z][A-Za-z0-9-]{1,30}[A-Za-z0-9]$/,
).check(z.refine((value) => value !== "default", "is the name of the account's own event bus; choose another"));

// Alarms span up to three intervals, and CloudWatch evaluates a query over three hours at most.
const sweepInterval = duration(60, 3600).check(
  z.refine((seconds) => seconds % 60 === 0, "must be whole minutes, because schedules are"),
);

const fleetFields = {
  name: withDefault(name, "outboard"),
  sweepInterval: withDefault(sweepInterval, 300),
  tokenLifetime: optional(duration(86_400, MAX_TOKEN_SECONDS)),
  watcher: withDefault(section({ memorySize: optional(integer(256, 10_240)), shards: optional(integer(1, 20)) }), {}),
  webhook: withDefault(section({ reservedConcurrency: optional(integer(1, 1000)) }), {}),
  vpc: optional(vpc),
};

export const controllerSources = optional(
  z.array(text("the path of a file, or the name of a package"), expecting("a list")),
);

/** No controller may have one of these names. */
export const OWN_KEYS = [
  ...Object.keys({ ...clusterFields, ...fleetFields }),
  "concurrency",
  "controllers",
  "clusters",
];

/** Controllers' settings, by their names. `enabledIn` gives them with their types. */
type ByController = { [controller: string]: unknown };

export type ClusterConfig = Output<z.ZodMiniObject<typeof clusterFields>> & ByController;

/** Plain JSON, with defaults filled in. Durations are in seconds and CIDRs are canonical. */
export type Config = Output<z.ZodMiniObject<typeof fleetFields>> & {
  clusters: ClusterConfig[];
  concurrency: Record<string, number | undefined>;
  /** The files of the operator's own controllers, as absolute paths. A function does not get them. */
  controllers?: string[] | undefined;
} & ByController;

export function configSchema(
  controllers: readonly Controller[],
  schemaOf: (controller: Controller) => z.ZodMiniType = settingsSchema,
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
  const tooMany = `has more than ${MAX_CLUSTERS}, which is all that one watcher can serve; split the fleet between deployments`;
  const schema = section({
    ...fleetFields,
    concurrency: withDefault(section(Object.fromEntries(concurrency)), {}),
    controllers: controllerSources,
    clusters: z
      .array(section({ ...clusterFields, ...keysFor("cluster") }), expecting("a list of clusters"))
      .check(z.minLength(1, "is empty; add a cluster"), z.maxLength(MAX_CLUSTERS, tooMany)),
    ...keysFor("fleet"),
  }) as z.ZodMiniType<Config>;
  return schema.check(crossCheck<Config>((...args) => checkAcross(controllers, ...args)));
}

function checkAcross(
  controllers: readonly Controller[],
  ...[config, report, valid]: Parameters<Parameters<typeof crossCheck<Config>>[0]>
) {
  if (!Array.isArray(config.clusters)) return;
  const names = new Set<string>();
  for (const [i, each] of config.clusters.entries()) {
    if (!valid("clusters", i, "name")) continue;
    if (names.has(each.name)) report(["clusters", i, "name"], `${quote(each.name)} is used twice; rename one cluster`);
    names.add(each.name);
    if (each.eksAccount && !each.eks) report(["clusters", i, "eksAccount"], "needs eks, the EKS cluster's name");
  }
  if (names.size < config.clusters.length) return;
  for (const { name, validate } of controllers) {
    if (!valid(name) || !config.clusters.every((_, i) => valid("clusters", i, name))) continue;
    try {
      validate?.(config, report);
    } catch (error) {
      report([], `the validate function of ${name} threw: ${messageOf(error)}`);
    }
  }
}
