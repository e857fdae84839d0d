// A cluster's health, which changes only after a whole window of probes that agree.

import type { Unavailability } from "../../shared/sdk.ts";
import type { MultiClusterServiceConfig } from "./settings.ts";

export type Probe = "answering" | Unavailability;

export interface Health {
  /** A `disconnected` cluster has not joined the fleet, or has left it, and counts as no member. */
  state: "ready" | "notReady" | "disconnected";
  /** What the latest probe found. */
  probe: Probe;
  /** When it began to answer, or stopped, in epoch milliseconds. */
  since: number;
  /** Whether its endpoints are withdrawn from the consumers. */
  expired: boolean;
}

/** A cluster that has never been probed has no entry, and is taken for ready. */
export type FleetHealth = ReadonlyMap<string, Health>;

type Timing = Pick<MultiClusterServiceConfig, "healthWindow" | "endpointExpiry">;

export function nextHealth(previous: Health | undefined, probe: Probe, now: number, timing: Timing): Health {
  const answering = probe === "answering";
  const since = previous && (previous.probe === "answering") === answering ? previous.since : now;
  const lasted = (seconds: number | undefined) => seconds !== undefined && now - since >= seconds * 1000;
  const indicated = answering ? "ready" : probe === "disconnected" ? "disconnected" : "notReady";
  // Connecting is the operator's own act, and there is nothing to flap between.
  const joining = previous ? previous.state === "disconnected" && answering : probe === "disconnected";
  const state = joining || lasted(timing.healthWindow) ? indicated : (previous?.state ?? "ready");
  const overdue = previous?.expired || (!answering && lasted(timing.endpointExpiry));
  const expired = state === "notReady" && timing.endpointExpiry !== undefined && overdue;
  return { state, probe, since, expired };
}

/** Whether work should leave the cluster alone. One good probe ends that, so catching up waits for no window. */
export function isDown(health: Health | undefined): boolean {
  return health !== undefined && health.state !== "ready" && health.probe !== "answering";
}
