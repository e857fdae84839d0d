// Keeps the stored health up to date. Nothing probes a healthy cluster between sweeps, unless endpoints can expire.
import { ClusterUnavailable, type Context, type FleetContext, SWEEP } from "../../shared/sdk.ts";
import { holds } from "./changes.ts";
import { type FleetHealth, type Health, isDown, nextHealth, type Probe } from "./health.ts";
import { healthKey } from "./keys.ts";
import { membersOf, settingsOf } from "./members.ts";
import { healthItem } from "./store.ts";

const PROBES_PER_WINDOW = 3;
const ROUTINE_SECONDS = 30;
/** The longest delay that SQS takes. */
const MAX_DELAY_SECONDS = 900;

export async function probe(context: Context): Promise<Health> {
  const timing = settingsOf(context.config);
  let before: Health | undefined;
  // The probe comes after the read, so an older result cannot replace a newer one.
  const after = await context.table.update<Health>(healthItem(context.cluster.name), async (current) => {
    before = current;
    const next = nextHealth(current, await ask(context), Date.now(), timing);
    return holds(current, next) ? undefined : next;
  });
  if (!after) throw new Error("the cluster's health was not stored");
  await followUp(context, before, after);
  return after;
}

async function ask({ connection }: Context): Promise<Probe> {
  try {
    await connection.verifyNow();
    return "answering";
  } catch (error) {
    if (error instanceof ClusterUnavailable) return error.state;
    throw error;
  }
}

/** Only the probe that stored a change schedules more, so their number is bounded. */
async function followUp(context: Context, before: Health | undefined, after: Health): Promise<void> {
  const { hub, healthWindow, endpointExpiry } = settingsOf(context.config);
  const self = context.cluster.name;
  const answering = after.probe === "answering";
  const sweeps = new Set<string>();
  if (after.state !== (before?.state ?? "ready")) {
    context.log[after.state === "notReady" ? "warn" : "info"]("member health changed", { state: after.state });
    sweeps.add(hub);
  }
  if (isDown(before) && answering) sweeps.add(self).add(hub);
  if (after.expired !== (before?.expired ?? false)) {
    context.log.warn(after.expired ? "endpoints expired" : "endpoints no longer expired");
    for (const cluster of [hub, ...membersOf(context.config)]) sweeps.add(cluster);
  }
  await context.enqueue([...sweeps].map((cluster) => ({ ...SWEEP, cluster })));

  const settled = after.state === "disconnected" || (answering && after.state === "ready");
  if (settled || after.since === before?.since) return;
  const window = Array.from({ length: PROBES_PER_WINDOW }, (_, i) => (healthWindow * (i + 1)) / PROBES_PER_WINDOW);
  const expiry = !answering && endpointExpiry && endpointExpiry < MAX_DELAY_SECONDS ? [endpointExpiry] : [];
  // One more, a second after each deadline, allows for clocks that differ.
  await probeAfter(context, [...window, ...[healthWindow, ...expiry].map((seconds) => seconds + 1)]);
}

function probeAfter(context: Context, delays: number[]) {
  const distinct = [...new Set(delays.map(Math.ceil))];
  return Promise.all(distinct.map((delay) => context.enqueue([healthKey(context.cluster.name)], delay)));
}

/** Work has failed to reach the cluster. */
export async function startProbing(context: Context, health: FleetHealth): Promise<void> {
  if ((health.get(context.cluster.name)?.probe ?? "answering") === "answering") await probeAfter(context, [0]);
}

/** Covers the time until the next sweep, for members that are down, and for all of them if endpoints can expire. */
export async function scheduleProbes(fleet: FleetContext, health: FleetHealth): Promise<void> {
  const { hub, endpointExpiry } = settingsOf(fleet.config);
  const watched = membersOf(fleet.config).filter((name) => {
    const state = health.get(name)?.state;
    return state === "notReady" || (endpointExpiry !== undefined && state !== "disconnected");
  });
  if (watched.length === 0) return;
  const end = Math.min(fleet.config.sweepInterval, MAX_DELAY_SECONDS);
  for (let delay = ROUTINE_SECONDS; delay < end; delay += ROUTINE_SECONDS) {
    await fleet.in(hub).enqueue(watched.map(healthKey), delay);
  }
}
