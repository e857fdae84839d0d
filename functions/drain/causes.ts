// Why an instance's Node is to be drained, and by when. All of this is pure.
//
// An event is taken at its word for five minutes, since AWS's APIs may lag behind it or fail. After that they have to
// agree. So a late or repeated event starts nothing, and a drill undoes itself.
import { timestamp } from "../../shared/sdk.ts";
import { isWaiting } from "./auto-scaling.ts";
import type { Facts } from "./facts.ts";
import type { Settings } from "./settings.ts";
import type { Signal } from "./signals.ts";

export const BELIEVED_MS = 5 * 60_000;
export const SPOT_NOTICE_MS = 2 * 60_000;
/** The least that a hook can have. It is assumed until Auto Scaling has told. */
const SHORTEST_HOOK = { timeoutMs: 30_000, limitMs: 100 * 30_000 };
const DOWN = ["stopping", "stopped", "shutting-down", "terminated"];

export interface Cause {
  /** Tells it from an earlier cause of its kind. */
  id: string;
  kind: "SpotInterruption" | "LifecycleHook" | "ScheduledMaintenance" | "RebalanceRecommendation";
  text: string;
  level: "cordon" | "drain";
  /** Nothing is done before this. */
  due: number;
  /** When AWS takes the instance, whatever we do. */
  deadline: number;
  /** Whether it may wait for its turn and for a replacement. */
  voluntary: boolean;
  /** Whether `timeout` ends its drain before the deadline. */
  timed: boolean;
  /** The lifecycle hooks that are ours to keep alive and to complete. */
  hold?: Hold;
}

export interface Hold {
  group: string;
  hooks: string[];
  heartbeatEveryMs: number;
}

export interface Evidence {
  signals: readonly Signal[];
  facts: Facts;
  /** When each cause that held at the last look was first seen, by its id. */
  known: Readonly<Record<string, { since: number } | undefined>>;
  settings: Settings;
  now: number;
}

export function causesOf(evidence: Evidence): Cause[] {
  return [spot, hook, maintenance, rebalance].flatMap((find) => find(evidence));
}

/** A Spot warning that is newer than EC2's answer shows that the instance has started again. */
export function isDown({ signals, facts: { ec2 } }: Pick<Evidence, "signals" | "facts">): boolean {
  return DOWN.includes(ec2?.state ?? "") && !ofKind(signals, "spot").some(({ time }) => time > (ec2?.at ?? 0));
}

function ofKind<Kind extends Signal["kind"]>(signals: readonly Signal[], kind: Kind) {
  return signals.filter((each): each is Extract<Signal, { kind: Kind }> => each.kind === kind);
}

/** What has been believed stays so until AWS has answered after those five minutes. */
function isUnrefuted({ known }: Evidence, id: string, time: number, answer: { at: number } | undefined): boolean {
  return known[id] !== undefined && (answer?.at ?? 0) < time + BELIEVED_MS;
}

function spot(evidence: Evidence): Cause[] {
  return ofKind(evidence.signals, "spot").flatMap(({ time }): Cause[] => {
    const [id, deadline] = [`spot@${time}`, time + SPOT_NOTICE_MS];
    if (evidence.now >= deadline && !isUnrefuted(evidence, id, time, evidence.facts.ec2)) return [];
    const text = "EC2 is interrupting the Spot instance";
    return [{ id, kind: "SpotInterruption", text, level: "drain", due: 0, deadline, voluntary: false, timed: false }];
  });
}

function hook(evidence: Evidence): Cause[] {
  const { signals, facts, known, settings, now } = evidence;
  const { member, hooks: configured = [], at: answered = 0 } = facts.scaling ?? {};
  const events = ofKind(signals, "hook");
  const time = Math.max(0, ...events.map((each) => each.time));
  const id = `hook@${time}`;
  const since = known[id]?.since ?? now;
  // An instance may also be on its way into a warm pool, which looks like a launch unless an event has told.
  const wasLeaving = Object.keys(known).some((each) => each.startsWith("hook@"));
  const isLeaving = wasLeaving && member !== undefined && member.state !== "InService";
  const isBelieved = now < time + BELIEVED_MS || isUnrefuted(evidence, id, time, facts.scaling);
  const group = member?.group ?? events[0]?.group;
  if (group === undefined || !(isWaiting(member) || isLeaving || isBelieved)) return [];

  const wasFresh = (each: number) => since - each < BELIEVED_MS;
  const announced = events.filter((each) => wasFresh(each.time)).map(({ name }) => name);
  // Each hook has an event of its own, and ours may be the one that is late or lost.
  const names = new Set([...announced, ...configured.map(({ name }) => name)]);
  const hooks = [...names].filter((name) => settings.lifecycleHooks.includes(name));
  const start = wasFresh(time) ? time : since;
  const text = `the Auto Scaling group ${group} is terminating the instance`;
  const common = { id, kind: "LifecycleHook", text, level: "drain", due: 0 } as const;
  if (hooks.length > 0) {
    const ours = hooks.map((name) => configured.find((each) => each.name === name) ?? SHORTEST_HOOK);
    const heartbeatEveryMs = Math.min(5 * 60_000, ...ours.map(({ timeoutMs }) => timeoutMs / 3));
    const deadline = start + Math.min(...ours.map(({ limitMs }) => limitMs));
    return [{ ...common, deadline, voluntary: true, timed: true, hold: { group, hooks, heartbeatEveryMs } }];
  }
  // The hook's owner may let go at any moment, so this does not wait. If the owner holds on, the deadline moves on.
  const periodMs = Math.max(0, ...configured.map(({ timeoutMs }) => timeoutMs)) || settings.timeout * 1000;
  const periods = isWaiting(member) ? Math.floor(Math.max(0, answered - start) / periodMs) + 1 : 1;
  return [{ ...common, deadline: start + periods * periodMs, voluntary: false, timed: false }];
}

function maintenance(evidence: Evidence): Cause[] {
  const { signals, facts, known, settings, now } = evidence;
  const idOf = (start: number) => `maintenance@${start}`;
  const listed = facts.ec2?.events ?? [];
  const pending = listed.filter(({ over }) => !over);
  const announced = ofKind(signals, "maintenance").filter(({ closed, start, time }) => {
    if (closed || listed.some((each) => Math.abs(each.start - start) < 60_000)) return false;
    return now < time + BELIEVED_MS || isUnrefuted(evidence, idOf(start), time, facts.ec2);
  });
  const events = pending.length > 0 ? pending : announced.map(({ start }) => ({ start, code: "maintenance" }));
  return [...new Map(events.map(({ start, code }) => [start, code]))].map(([start, code]) => {
    // The start is only the earliest time, so one that has passed leaves an unknown while.
    const hasStarted = start <= (known[idOf(start)]?.since ?? now);
    return {
      id: idOf(start),
      kind: "ScheduledMaintenance",
      text: `EC2 has scheduled ${code} for ${timestamp(start)}`,
      level: "drain",
      due: start - settings.maintenanceLeadTime * 1000,
      deadline: hasStarted ? Number.POSITIVE_INFINITY : start,
      voluntary: !hasStarted,
      timed: hasStarted,
    };
  });
}

function rebalance({ signals, settings: { rebalance: level, rebalanceExpiry }, now }: Evidence): Cause[] {
  if (level === "ignore") return [];
  return ofKind(signals, "rebalance")
    .filter(({ time }) => now < time + rebalanceExpiry * 1000)
    .map(({ time }) => ({
      id: `rebalance@${time}`,
      kind: "RebalanceRecommendation",
      text: "EC2 recommends moving off the Spot instance",
      level,
      due: 0,
      deadline: Number.POSITIVE_INFINITY,
      voluntary: level === "drain",
      timed: true,
    }));
}
