// Divides the fleet between the watcher's shards. Each is one invocation, with Lambda's 1,024 open files to itself.

import { listedIn } from "../../shared/config/groups.ts";
import type { ClusterConfig, Config } from "../../shared/config/schema.ts";
import type { ShardPlan } from "../../shared/fleet/shards.ts";
import { watchedOf } from "../../shared/sdk/sources.ts";
import { streamId } from "../../shared/watcher/stream.ts";
import { offeredIn } from "../cluster/describe.ts";
import { type Running, runningIn, watchesIn } from "../cluster/profile.ts";

/** The rest are for lists, for streams that are being replaced, and for AWS's clients. */
export const SOCKETS_PER_SHARD = 700;
/** No further cluster joins a shard of this many, for the sake of its memory. */
const CLUSTERS_PER_SHARD = 50;

/** The most connections that watching a cluster holds: its streams, and one for each thread's check of the cluster. */
export const socketsFor = (cluster: ClusterConfig, config: Config) => socketsOf(runningIn(cluster, config));

function socketsOf(controllers: Running[]): number {
  const streams = new Map<string, number>();
  for (const running of controllers) {
    const { cluster } = running.enabled;
    const { name, watches } = running.controller;
    const thread = !running.builtIn && watches ? name : "";
    for (const [i, watch] of watchedOf(watchesIn(running), cluster).entries()) {
      streams.set(`${thread} check`, 1);
      streams.set(`${thread} ${watch.only ? `${name} ${i}` : streamId(cluster.name, watch)}`, watch.only?.streams ?? 1);
    }
  }
  return [...streams.values()].reduce((sum, each) => sum + each, 0);
}

/** The most that a cluster which joins can need: for each controller, as its most demanding group has it. */
function socketsForMember(config: Config): number {
  const byController = Map.groupBy(offeredIn(config), ({ running }) => running.controller.name);
  const heaviest = [...byController.values()].flatMap((offers) =>
    offers
      .map(({ running }) => running)
      .sort((a, b) => socketsOf([b]) - socketsOf([a]))
      .slice(0, 1),
  );
  return socketsOf(heaviest);
}

/** There are as few shards as will do, and they are about equally busy. */
export function planShards(config: Config): ShardPlan {
  const clusters = listedIn(config).map((cluster) => ({ name: cluster.name, sockets: socketsFor(cluster, config) }));
  const watched = clusters.filter(({ sockets }) => sockets > 0).sort((a, b) => b.sockets - a.sockets);
  const perMember = socketsForMember(config);
  const roomBeside = ({ names = [] as string[], sockets = 0 }) =>
    Math.max(
      0,
      Math.min(CLUSTERS_PER_SHARD - names.length, Math.floor((SOCKETS_PER_SHARD - sockets) / (perMember || 1))),
    );
  for (let count = Math.min(config.watcher.shards ?? 1, perMember > 0 ? Infinity : watched.length); ; count++) {
    const shards = Array.from({ length: count }, () => ({ names: [] as string[], sockets: 0 }));
    for (const { name, sockets } of watched) {
      const emptiest = shards.reduce((a, b) => (b.sockets < a.sockets ? b : a));
      emptiest.names.push(name);
      emptiest.sockets += sockets;
    }
    if (count < watched.length && shards.some(({ sockets }) => sockets > SOCKETS_PER_SHARD)) continue;
    const scheduled = shards.map((shard) => ({ clusters: shard.names, room: roomBeside(shard) }));
    return { scheduled, room: Math.max(1, roomBeside({})) };
  }
}

/** It never stops, so its memory is most of an idle deployment's bill. */
export function watcherMemory(config: Config, { scheduled }: ShardPlan): number {
  const isLarge = config.groups?.length || scheduled.some(({ clusters }) => clusters.length > 10);
  // The watches of the operator's own controllers may need threads.
  return config.watcher.memorySize ?? (isLarge ? 1024 : config.controllers?.length ? 384 : 320);
}
