// Who watches: the decisions about the lease.
import { hasStarted, type Lease } from "../fleet/lease.ts";

export const RENEW_MS = 15_000;
/** With a start every minute, a crashed watcher is replaced within 105 s. */
export const LEASE_MS = 45_000;
/** Two starts fall in this window, so one late or failed start leaves no gap. */
const HANDOVER_MS = 130_000;

export type Candidate = Pick<Lease, "holder" | "revision" | "retiresAt" | "shards">;

/** The lease as the candidate should write it, or undefined if the present holder carries on. */
export function succeed(current: Lease | undefined, candidate: Candidate, now: number): Lease | undefined {
  // Our own write, whose reply was lost.
  if (current?.holder === candidate.holder) return current;
  const sameRevision = current?.revision === candidate.revision;
  if (sameRevision && now < current.expiresAt && now < current.retiresAt - HANDOVER_MS) return undefined;
  // Other filters may have dropped what ours would report. Without checkpoints, every stream asks for a sweep.
  return {
    ...candidate,
    expiresAt: now + LEASE_MS,
    checkpoints: sameRevision ? current.checkpoints : {},
    clusters: {},
  };
}

/**
 * A predecessor keeps watching until its successor is, because a repeated hint is harmless and a gap is not. A new
 * revision may have divided the clusters otherwise, so then it waits for every shard.
 */
export function isRelieved(leases: readonly (Lease | undefined)[], shard: number, me: Candidate): boolean {
  const successor = leases[shard < leases.length ? shard : 0];
  if (!successor || successor.holder === me.holder) return false;
  if (successor.revision === me.revision) return hasStarted(successor);
  return leases.every((lease) => lease?.revision === successor.revision && hasStarted(lease));
}
