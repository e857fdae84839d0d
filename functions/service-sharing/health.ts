// A cluster's health, which changes only after a whole window of probes that agree. All of this is pure.
import type { Unavailability } from "../../shared/fleet/connection.ts";
import type { Settings } from "./settings.ts";

const ROUTINE_PROBE_SECONDS = 30;

export type Probe = "answering" | Unavailability;

export interface Health {
  /** A `disconnected` cluster has not been seen with a credential, or is `removed`. Nothing probes it between sweeps. */
  state: "ready" | "notReady" | "disconnected";
  /** What the latest probe found. No work waits for a cluster that did not answer it. */
  probe: Probe;
  /** When it began to answer, or stopped, in epoch milliseconds. */
  since: number;
  /** Whether its endpoints are withdrawn from the consumers. */
  expired: boolean;
  /** It has kept the others waiting, so until then only its own key works in it. */
  slowUntil?: number | undefined;
  /** `outboard disconnect` has taken it out, so it counts as no member. A missing credential does not prove that. */
  removed?: boolean | undefined;
}

/** A cluster that has never been probed has no entry, and is taken for ready. */
export type FleetHealth = ReadonlyMap<string, Health>;

type Timing = Pick<Settings, "healthWindow" | "endpointExpiry">;

export function nextHealth(previous: Health | undefined, found: Probe, now: number, timing: Timing): Health {
  if (previous?.removed && found !== "answering") return previous;
  const hasJoined = previous !== undefined && previous.state !== "disconnected";
  const probe = hasJoined && found === "disconnected" ? "unreachable" : found;
  const answering = probe === "answering";
  const since = previous && (previous.probe === "answering") === answering ? previous.since : now;
  const lasted = (seconds: number | undefined) => seconds !== undefined && now - since >= seconds * 1000;
  const indicated = answering ? "ready" : probe === "disconnected" ? "disconnected" : "notReady";
  // Connecting is the operator's own act, and there is nothing to flap between.
  const joining = previous ? previous.state === "disconnected" && answering : probe === "disconnected";
  const state = joining || lasted(timing.healthWindow) ? indicated : (previous?.state ?? "ready");
  const overdue = previous?.expired || (!answering && lasted(timing.endpointExpiry));
  const expired = state === "notReady" && timing.endpointExpiry !== undefined && overdue;
  return { state, probe, since, expired, slowUntil: previous?.slowUntil };
}

/** A text that changes whenever an outage does, and is empty while there is none. */
export function outagesIn(fleet: FleetHealth): string {
  const isOut = ({ state, probe }: Health) => state === "notReady" || (state === "ready" && probe !== "answering");
  return [...fleet].flatMap(([name, each]) => (isOut(each) ? [name, each.state, each.probe, each.expired] : [])).join();
}

/** In seconds. Nothing probes a healthy cluster between sweeps, unless endpoints can expire. */
export function nextProbeDelay({ state, probe, since }: Health, now: number, timing: Timing): number | undefined {
  if (state === "disconnected") return undefined;
  if (state === "ready" && probe === "answering") return timing.endpointExpiry && ROUTINE_PROBE_SECONDS;
  const elapsed = (now - since) / 1000;
  const deadlines = [timing.healthWindow, timing.endpointExpiry ?? 0].filter((seconds) => seconds > elapsed);
  // Most outages are short, so the first probes come soon.
  return Math.max(1, Math.min(ROUTINE_PROBE_SECONDS, elapsed, ...deadlines.map((seconds) => seconds - elapsed)));
}
