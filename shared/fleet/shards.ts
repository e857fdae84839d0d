// Which of the watcher's shards watches which cluster. Each shard works this out for itself. All of this is pure.
import type { Config } from "../config/schema.ts";

/** In the watcher's asset: its `ShardPlan`. */
export const SHARDS_FILE = "shards.json";

export interface ShardPlan {
  /** The shards that a schedule starts. Each has its listed clusters, and room for so many that join. */
  scheduled: { clusters: string[]; room: number }[];
  /** How many clusters each further shard takes. */
  room: number;
}

/** For each shard, the names of its clusters. A cluster that joins moves no other, and one that leaves one in each shard. */
export function shardsOf({ scheduled, room }: ShardPlan, { clusters }: Config): string[][] {
  const shards = scheduled.map((shard) => ({ names: [...shard.clusters], room: shard.room }));
  for (const { name, joined } of clusters) {
    if (Object.keys(joined?.runs ?? {}).length === 0) continue;
    const emptiest = shards.reduce((a, b) => (b.room > a.room ? b : a), { names: [], room: 0 });
    if (emptiest.room === 0) shards.push(Object.assign(emptiest, { room }));
    emptiest.names.push(name);
    emptiest.room--;
  }
  return shards.map(({ names }) => names);
}
