// The state of a deployment, read from its table and queues alone.

import { type Group, outsideOf, selects } from "../shared/config/groups.ts";
import type { ClusterConfig } from "../shared/config/schema.ts";
import { PAUSES_KEY, type Pauses } from "../shared/fleet/control.ts";
import { profileIn, sourcesOf } from "../shared/fleet/description.ts";
import { readLeases, summarize } from "../shared/fleet/lease.ts";
import type { Member } from "../shared/fleet/members.ts";
import { HEALTH_CONTROLLER, WATCHER } from "../shared/names.ts";
import type { Finding } from "../shared/sdk/cli.ts";
import { readCanaries } from "./canary.ts";
import { Queues } from "./queues.ts";
import type { Target } from "./target.ts";

export type Status = Awaited<ReturnType<typeof readStatus>>;

interface Membership extends Partial<Pick<Member, "labels" | "waiting" | "frozen">> {
  isMissing?: boolean | undefined;
  state?: string;
  reason?: undefined;
}

export async function readStatus(target: Target) {
  const { config, description, table, credentials } = target;
  const [watchers, pauses, queues] = await Promise.all([
    readLeases(table).then(summarize),
    table.get<Pauses>(PAUSES_KEY),
    new Queues(target).depths(),
  ]);
  const alive = watchers.silent.length === 0;
  const watches = (cluster: ClusterConfig) => profileIn(description, cluster.name)?.rules[WATCHER] !== undefined;

  async function stateOf(cluster: ClusterConfig): Promise<{ state: string; reason?: string | undefined }> {
    const reported = watchers.clusters.get(cluster.name);
    if (reported && reported.state !== "disconnected") return reported;
    const credential = await credentials.read(cluster.name);
    if (credential.state === "disconnected") return { state: "not connected", reason: "run outboard connect" };
    if (credential.state === "refused") return { state: "refused", reason: credential.reason };
    return { state: watches(cluster) ? "not watched" : "connected" };
  }

  /** A member that runs nothing has no watch to speak for it. */
  function membershipOf({ name, joined }: ClusterConfig): Membership {
    const member = joined && target.members.get(name);
    if (!joined || !member) return {};
    const { waiting, labels, discovered } = member;
    const { frozen = [] } = joined;
    const isIdle = Object.keys(joined.runs).length === 0 && (frozen.length > 0 || waiting);
    const state = frozen.length > 0 ? "frozen" : discovered ? "found and waiting" : "waiting";
    return { labels, waiting, frozen, isMissing: discovered?.isMissing, ...(isIdle && { state, reason: undefined }) };
  }

  const clusters = config.clusters.map(async (cluster) => ({
    name: cluster.name,
    ...(await stateOf(cluster)),
    ...(config.groups && { groups: groupsOf(target, cluster) }),
    ...(cluster.labels && { labels: cluster.labels }),
    ...membershipOf(cluster),
    events: cluster.events,
    controllers:
      profileIn(description, cluster.name)?.controllers.filter(({ name }) => name !== HEALTH_CONTROLLER) ?? [],
  }));
  return {
    deployment: config.name,
    watcher: sourcesOf(description).includes(WATCHER) ? (alive ? "running" : "silent") : "not needed",
    paused: pauses?.scopes ?? [],
    clusters: await Promise.all(clusters),
    queues,
    ...(config.canaries && { canaries: await readCanaries(target) }),
    stoppedWatches: [...watchers.failures].map(([controller, reason]) => ({ controller, reason })),
  };
}

export function groupsOf({ config, description, members }: Target, cluster: ClusterConfig): string[] {
  const member = cluster.joined && members.get(cluster.name);
  const has = (group: Group) =>
    selects(group.selector, member ?? cluster) && !(member && outsideOf(group, member, description.region));
  return (config.groups ?? []).filter(has).map(({ name }) => name);
}

/** What the operator has to know of the clusters that have joined. */
export function* membershipFindings({ clusters }: Status): Generator<Finding> {
  for (const { name: cluster, waiting, frozen = [], isMissing } of clusters) {
    const found = { check: "membership", cluster };
    if (frozen.length > 0) {
      const problem = `it is frozen for ${frozen.join(", ")}, which no group gives it any more; what they made is still in place`;
      yield {
        ...found,
        problem,
        fix: `give it its old labels again, or run outboard connect --cluster ${cluster} --context CONTEXT --prune`,
      };
    }
    if (waiting) yield { ...found, ...waiting };
    if (isMissing) {
      const fix = `tag it again, or run outboard disconnect --cluster ${cluster}, with --gone if it was destroyed`;
      yield { ...found, problem: "EKS no longer shows it with the discovery tag; nothing was changed for that", fix };
    }
  }
}
