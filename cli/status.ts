// The state of a deployment, read from its table and queues alone.

import type { ClusterConfig } from "../shared/config/schema.ts";
import { PAUSES_KEY, type Pauses } from "../shared/fleet/control.ts";
import { profileIn } from "../shared/fleet/description.ts";
import { readLeases, summarize } from "../shared/fleet/lease.ts";
import { HEALTH_CONTROLLER, WATCHER } from "../shared/names.ts";
import { Queues } from "./queues.ts";
import type { Target } from "./target.ts";

export type Status = Awaited<ReturnType<typeof readStatus>>;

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

  const clusters = config.clusters.map(async (cluster) => ({
    name: cluster.name,
    ...(await stateOf(cluster)),
    events: cluster.events,
    controllers:
      profileIn(description, cluster.name)?.controllers.filter(({ name }) => name !== HEALTH_CONTROLLER) ?? [],
  }));
  return {
    deployment: config.name,
    watcher: config.clusters.some(watches) ? (alive ? "running" : "silent") : "not needed",
    paused: pauses?.scopes ?? [],
    clusters: await Promise.all(clusters),
    queues,
    stoppedWatches: [...watchers.failures].map(([controller, reason]) => ({ controller, reason })),
  };
}
