// Groups give their controllers to the clusters whose labels they select. All of this is pure.
import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { messageOf } from "../errors.ts";
import { type Labels, labelRequirements, matches, parseSelector } from "../kube/selector.ts";
import {
  about,
  distinct,
  expecting,
  label,
  list,
  notEmpty,
  type Output,
  optional,
  type Path,
  text,
  withDefault,
} from "./fields.ts";
import type { ClusterConfig, Config } from "./schema.ts";

/** Among a group's accounts: the deployment's own. */
export const SELF = "self";
export const REGION = /^[a-z]{2,4}(-[a-z]+)+-\d+$/;
export const ROLE_ARN = /^arn:aws[a-z-]*:iam::\d{12}:role\/[\w+=,.@/-]+$/;
/** The name of a stand-in, which takes the place of the clusters that will join a group. */
export const STAND_IN = "outboard-joined-cluster";

function parsedBy<T>(parse: (value: T) => unknown) {
  return z.superRefine<T>((value, context) => {
    try {
      parse(value);
    } catch (error) {
      context.addIssue({ code: "custom", message: messageOf(error) });
    }
  });
}

/** A label selector as for `kubectl -l`. An empty one is refused, since it would select every cluster. */
export const selector = () => text("a label selector such as env=prod", /\S/).check(parsedBy(parseSelector));

export const labels = () =>
  z
    .record(z.string(), z.string(expecting("text; put a number or true in quotes")), expecting("a mapping"))
    .check(parsedBy((matchLabels: Record<string, string>) => labelRequirements({ matchLabels })));

export const groupFields = {
  name: about(label(48), "Lower-case letters, digits and hyphens, up to 48"),
  selector: about(selector(), "Which clusters it has, by their labels, as for `kubectl -l`"),
  accounts: about(
    withDefault(
      list(text("self, or the ARN of a role in the account", new RegExp(`^${SELF}$|${ROLE_ARN.source}`))).check(
        notEmpty("name an account"),
        distinct("an account"),
      ),
      [SELF],
    ),
    "Where its clusters may be: `self`, and for each other account the ARN of the role that functions assume there",
  ),
  regions: about(
    optional(
      list(text("an AWS region such as eu-west-1", REGION)).check(notEmpty("name a region"), distinct("a region")),
    ),
    "The regions that its clusters may be in",
    "the deployment's",
  ),
};

/** Its other keys are controllers' settings. */
export type Group = Output<z.ZodMiniObject<typeof groupFields>> & { [controller: string]: unknown };

/** What a cluster has that the table adds to the file's. */
export interface Joined {
  /** By controller, the group that gives it. A controller whose key is at the top level has the empty string. */
  runs: Record<string, string>;
  /** The controllers that have stopped there, and have not been pruned. */
  frozen?: string[] | undefined;
  /** It was discovered, and neither the operator nor the file has vouched for it. */
  isUnapproved?: boolean | undefined;
}

export const own = <T>(record: Readonly<Record<string, T>> | undefined, key: string) =>
  record && Object.hasOwn(record, key) ? record[key] : undefined;

export const controllersIn = (group: Group) => Object.keys(group).filter((key) => !(key in groupFields) && group[key]);

export const listedIn = ({ clusters }: Pick<Config, "clusters">) => clusters.filter(({ joined }) => !joined);

/** A stand-in has only the labels that its group's selector fixes, and may have any value for the others. */
export function selects(selector: string, { name, labels }: { name?: string; labels?: Labels | undefined }): boolean {
  const terms = parseSelector(selector);
  return matches(name === STAND_IN ? terms.filter(({ key }) => own(labels, key) !== undefined) : terms, labels);
}

/** Why the group may not have a cluster that is there. `home` is the deployment's region. */
export function outsideOf(
  { name, accounts, regions }: Group,
  { roleArn, region }: Pick<ClusterConfig, "roleArn" | "region">,
  home: string | undefined,
): string | undefined {
  if (!accounts.includes(roleArn ?? SELF)) {
    const account = roleArn ? `the account of ${roleArn}` : "the deployment's own account";
    return `the group ${name} selects it, but does not have ${account} among its accounts`;
  }
  const [where, allowed] = [region ?? home, regions ?? (home && [home])];
  if (!where || !allowed || allowed.includes(where)) return undefined;
  return `the group ${name} selects it, but does not have ${where} among its regions`;
}

export const disagreement = (controller: string, groups: readonly (string | undefined)[]) =>
  `the groups ${groups.join(" and ")} select it, and give it different settings for ${controller}`;

/** The keys that a listed cluster gets from its groups. Its own keys win. */
export function keysFromGroups(cluster: ClusterConfig, groups: Group[], report: (path: Path, message: string) => void) {
  const selecting = groups.filter(({ selector }) => selects(selector, cluster));
  for (const problem of selecting.flatMap((group) => outsideOf(group, cluster, undefined) ?? [])) report([], problem);
  const given = selecting.flatMap((group) => controllersIn(group).map((controller) => ({ controller, group })));
  const keys: Record<string, unknown> = {};
  for (const [controller, offers] of Map.groupBy(given, ({ controller }) => controller)) {
    if (own(cluster, controller)) continue;
    keys[controller] = offers[0]?.group[controller];
    if (offers.every(({ group }) => isDeepStrictEqual(group[controller], keys[controller]))) continue;
    const names = offers.map(({ group }) => group.name);
    report([], `${disagreement(controller, names)}; make them agree, or give the cluster its own key`);
  }
  return keys;
}

/** `fleetWide` are the controllers whose keys are at the top level. */
export function standInFor(group: Group, fleetWide: readonly string[] = []): ClusterConfig {
  const fixed = parseSelector(group.selector).filter(({ operator }) => operator === "Equals");
  const controllers = controllersIn(group);
  const runs = [...controllers.map((name) => [name, group.name]), ...fleetWide.map((name) => [name, ""])];
  return {
    ...Object.fromEntries(controllers.map((name) => [name, group[name]])),
    name: STAND_IN,
    events: "watch",
    labels: Object.fromEntries(fixed.map(({ key, values: [value = ""] }) => [key, value])),
    joined: { runs: Object.fromEntries(runs) },
  };
}

/** Each account and region of a group, as a cluster there would name them. */
export function placesOf({ accounts, regions }: Group): Pick<ClusterConfig, "roleArn" | "region">[] {
  return accounts.flatMap((account) =>
    (regions ?? [undefined]).map((region) => ({ roleArn: account === SELF ? undefined : account, region })),
  );
}

/** The listed clusters, and a stand-in for each group in each of its places. Functions, IAM and rules derive from this. */
export function withStandIns(config: Config): Config {
  const standIns = (config.groups ?? []).flatMap((group) => {
    // Any key of the top level may be a controller's, and the others do no harm.
    const standIn = standInFor(group, Object.keys(config));
    return placesOf(group).map((place) => ({ ...standIn, ...place }));
  });
  return { ...config, clusters: [...listedIn(config), ...standIns] };
}
