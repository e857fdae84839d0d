// Divides the fleet between the watcher's shards. Each is one invocation, with Lambda's 1,024 open files to itself.

import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import { watchedOf } from "../../shared/sdk/sources.ts";
import { streamId } from "../../shared/watcher/stream.ts";
import { runningIn, watchesIn } from "../cluster/profile.ts";

/** The rest are for lists, for streams that are being replaced, and for AWS's clients. */
export const SOCKETS_PER_SHARD = 700;

/** The most connections that watching a cluster holds: its streams, and one for each thread's check of the cluster. */
export function socketsFor(cluster: ClusterConfig, config: Config): number {
  const streams = new Map<string, number>();
  for (const running of runningIn(cluster, config)) {
    const { name, watches } = running.controller;
    const thread = !running.builtIn && watches ? name : "";
    for (const [i, watch] of watchedOf(watchesIn(running), cluster).entries()) {
      streams.set(`${thread} check`, 1);
      streams.set(`${thread} ${watch.only ? `${name} ${i}` : streamId(cluster.name, watch)}`, watch.only?.streams ?? 1);
    }
  }
  return [...streams.values()].reduce((sum, each) => sum + each, 0);
}

/** For each shard, the names of its clusters. There are as few as will do, and they are about equally busy. */
export function planShards(config: Config): string[][] {
  const clusters = config.clusters.map((cluster) => ({ name: cluster.name, sockets: socketsFor(cluster, config) }));
  const watched = clusters.filter(({ sockets }) => sockets > 0).sort((a, b) => b.sockets - a.sockets);
  for (let count = Math.min(config.watcher.shards ?? 1, watched.length); ; count++) {
    const shards = Array.from({ length: count }, () => ({ names: [] as string[], sockets: 0 }));
    for (const { name, sockets } of watched) {
      const emptiest = shards.reduce((a, b) => (b.sockets < a.sockets ? b : a));
      emptiest.names.push(name);
      emptiest.sockets += sockets;
    }
    if (count === watched.length || shards.every(({ sockets }) => sockets <= SOCKETS_PER_SHARD))
      return shards.map(({ names }) => names);
  }
}
