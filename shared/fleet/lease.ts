// The watcher's one item: who watches, how far it has got, and how each cluster looks from there.
import type { Unavailability } from "./connection.ts";

export const LEASE_KEY = { pk: "watcher", sk: "lease" };

export interface WatchState {
  /** `degraded` means that the cluster answers but some kind cannot be watched. */
  state: "starting" | "watched" | "degraded" | Unavailability;
  reason?: string | undefined;
}

export interface Lease {
  holder: string;
  /** A digest of the holder's code and configuration. */
  revision: string;
  /** Epoch milliseconds. The holder is taken for dead after this. */
  expiresAt: number;
  /** When the holder's invocation ends. */
  retiresAt: number;
  /** For each stream, the `resourceVersion` up to which the bus has accepted every hint. */
  checkpoints: Record<string, string>;
  clusters: Record<string, WatchState>;
  /** The operator's controllers whose watches have a thread of their own. */
  guests?: { name: string; started: boolean; failure?: string | undefined }[];
}

export function hasStarted({ clusters, guests = [] }: Lease): boolean {
  const started = [
    ...Object.values(clusters).map(({ state }) => state !== "starting"),
    ...guests.map((guest) => guest.started),
  ];
  return started.length > 0 && started.every(Boolean);
}
