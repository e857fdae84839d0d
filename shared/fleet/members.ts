// A member is a cluster that the table adds to those of the file. All of this is pure.
import type { Joined } from "../config/groups.ts";
import { listedIn, outsideOf, selects } from "../config/groups.ts";
import type { ClusterConfig, Config } from "../config/schema.ts";
import type { Labels } from "../kube/selector.ts";

export interface Member extends Pick<ClusterConfig, "eks" | "region" | "roleArn" | "server" | "tlsServerName"> {
  /** In epoch milliseconds. */
  joinedAt: number;
  /** Set by the operator, or from the AWS tags. */
  labels: Labels;
  /** The controllers that it has been admitted to. */
  runs: Joined["runs"];
  /** Controllers that ran there, and have stopped. What they made is still in place. */
  frozen?: string[] | undefined;
  /** Controllers that have had no objection to the cluster, when asked with the operator's access. */
  checked?: string[] | undefined;
  /** Why it does not run all that its labels ask for. */
  waiting?: Obstacle | undefined;
  /** Set if discovery added it. */
  discovered?: Discovered | undefined;
}

export interface Discovered {
  /** Its labels when it was last vouched for. */
  approved?: Labels | undefined;
  /** EKS no longer shows it with the tag. */
  isMissing?: boolean | undefined;
}

export interface Obstacle {
  problem: string;
  fix: string;
}

/**
 * A controller runs in a member only once it is admitted, and only while the group that gave it still selects the
 * cluster. So a deployment can stop a controller at once, and can never start one unchecked.
 */
export function resolveMember(config: Config, name: string, member: Member, home: string | undefined): ClusterConfig {
  const { eks, region, roleArn, server, tlsServerName, labels, discovered } = member;
  const groups = (config.groups ?? []).filter(
    (each) => selects(each.selector, member) && !outsideOf(each, member, home),
  );
  const runs: Joined["runs"] = {};
  const keys: Record<string, unknown> = {};
  for (const [controller, from] of Object.entries(member.runs)) {
    const settings = from ? groups.find((group) => group.name === from)?.[controller] : groups[0] && config[controller];
    if (settings) runs[controller] = from;
    if (settings && from) keys[controller] = settings;
  }
  const frozen = frozenIn(member, runs);
  const joined = {
    runs,
    ...(frozen.length > 0 && { frozen }),
    ...(discovered && !discovered.approved && { isUnapproved: true }),
  };
  // A cluster's owner controls its tags, so controllers go by those that were approved.
  const trusted = discovered?.approved ?? labels;
  return { ...keys, name, labels: trusted, eks, region, roleArn, server, tlsServerName, events: "watch", joined };
}

/** The listed clusters, and then the members in the order in which they joined. A listed name wins. */
export function resolveFleet(config: Config, members: ReadonlyMap<string, Member>, home: string | undefined): Config {
  const listed = listedIn(config);
  const taken = new Set(listed.map(({ name }) => name));
  const joined = [...members]
    .filter(([name]) => !taken.has(name))
    .sort(([a, one], [b, other]) => one.joinedAt - other.joinedAt || (a < b ? -1 : 1))
    .map(([name, member]) => resolveMember(config, name, member, home));
  return { ...config, clusters: [...listed, ...joined] };
}

/** The controllers that have run in a member and do not now, by the deployed groups. */
export function frozenIn(member: Member, runs: Record<string, string>): string[] {
  return [...new Set([...(member.frozen ?? []), ...Object.keys(member.runs)])]
    .filter((each) => !Object.hasOwn(runs, each))
    .sort();
}
