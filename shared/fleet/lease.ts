// The item of each of the watcher's shards: who watches, how far it has got, and how each cluster looks from there.
import type { Table } from "../aws/table.ts";
import { clock } from "../time.ts";
import type { Unavailability } from "./connection.ts";

export const leaseKey = (shard: number) => ({ pk: "watcher", sk: shard === 0 ? "lease" : `lease#${shard}` });
export const LEASE_KEY = leaseKey(0);

export interface WatchState {
  /** `degraded` means that the cluster answers but some kind cannot be watched. */
  state: "starting" | "watched" | "degraded" | Unavailability;
  reason?: string | undefined;
}

export interface Lease {
  holder: string;
  /** A digest of the holder's code and configuration. */
  revision: string;
  /** How many shards the fleet needs. The default is one. */
  shards?: number;
  /** It has no cluster to watch. */
  isIdle?: boolean | undefined;
  /** Epoch milliseconds. The holder is taken for dead after this. */
  expiresAt: number;
  /** When the holder's invocation ends. */
  retiresAt: number;
  /** For each stream, the `resourceVersion` up to which the bus has accepted every hint. */
  checkpoints: Record<string, string>;
  clusters: Record<string, WatchState>;
  /** The operator's controllers whose watches have a thread of their own. */
  customs?: { name: string; started: boolean; failure?: string | undefined }[];
}

export function hasStarted({ clusters, customs = [], isIdle = false }: Lease): boolean {
  const started = [
    ...Object.values(clusters).map(({ state }) => state !== "starting"),
    ...customs.map((custom) => custom.started),
  ];
  return isIdle || (started.length > 0 && started.every(Boolean));
}

/** By shard, for as many as the first says there are. */
export async function readLeases(table: Table): Promise<(Lease | undefined)[]> {
  const first = await table.get<Lease>(LEASE_KEY);
  const others = Array.from({ length: (first?.shards ?? 1) - 1 }, (_, i) => leaseKey(i + 1));
  return [first, ...(others.length > 0 ? await table.getMany<Lease>(others) : [])];
}

/** What the shards that are alive report, and which are not. */
export function summarize(leases: readonly (Lease | undefined)[], now = clock.now()) {
  const isAlive = (lease: Lease | undefined): lease is Lease => lease !== undefined && lease.expiresAt > now;
  const alive = leases.filter(isAlive);
  return {
    silent: leases.flatMap((lease, shard) => (isAlive(lease) ? [] : shard)),
    clusters: new Map(alive.flatMap(({ clusters }) => Object.entries(clusters))),
    failures: new Map(
      alive.flatMap(({ customs = [] }) =>
        customs.flatMap(({ name, failure }) => (failure ? [[name, failure] as const] : [])),
      ),
    ),
  };
}
