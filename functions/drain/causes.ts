// Why an instance's Node is to be drained, and by when. All of this is pure.
//
// An event is taken at its word for five minutes, since AWS's APIs may lag behind it or fail. After that they have to
// agree. So a late or repeated event starts nothing, and a drill undoes itself.
import { timestamp } from "../../shared/sdk.ts";
import { isLeaving, isWaiting } from "./auto-scaling.ts";
import type { Facts } from "./facts.ts";
import { DEFAULT_TIMEOUT, type Settings } from "./settings.ts";
import { ofKind, type Signal } from "./signals.ts";

export const BELIEVED_MS = 5 * 60_000;
export const SPOT_NOTICE_MS = 2 * 60_000;
/** Heartbeats assume the shortest timeout that a hook can have until Auto Scaling has told. No deadline is assumed. */
const UNKNOWN_HOOK = { timeoutMs: 30_000, limitMs: Number.POSITIVE_INFINITY };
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
  /** Whether it may wait: for a replacement, for its turn, or for another Node that takes pods. */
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
  /** When each cause that held at the last look was first seen, and when its drain began, by its id. */
  known: Readonly<Record<string, { since: number; began?: number | undefined } | undefined>>;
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
  // An instance can come back from a warm pool or a refresh. What was said before that launch no longer counts.
  const launched = Math.max(0, ...ofKind(signals, "launch").map((each) => (each.warm ? 0 : each.time)));
  const scaling = facts.scaling && facts.scaling.at >= launched ? facts.scaling : undefined;
  const { member, hooks: configured = [], at: answered = 0 } = scaling ?? {};
  const events = ofKind(signals, "hook").filter((each) => each.time >= launched);
  const time = Math.max(0, ...events.map((each) => each.time));
  const id = `hook@${time}`;
  const since = known[id]?.since ?? now;
  const wasLeaving = Object.entries(known).some(
    ([each, seen]) => each.startsWith("hook@") && seen && seen.since >= launched,
  );
  const isBelieved = now < time + BELIEVED_MS || isUnrefuted(evidence, id, time, facts.scaling);
  const group = member?.group ?? events[0]?.group;
  if (group === undefined || !(isWaiting(member) || (wasLeaving && isLeaving(member)) || isBelieved)) return [];

  const wasFresh = (each: number) => since - each < BELIEVED_MS;
  const announced = events.filter((each) => wasFresh(each.time)).map(({ name }) => name);
  // Each hook has an event of its own, and ours may be the one that is late or lost.
  const names = new Set([...announced, ...configured.map(({ name }) => name)]);
  const hooks = [...names].filter((name) => settings.lifecycleHooks.includes(name));
  const start = wasFresh(time) ? time : since;
  const text = `the Auto Scaling group ${group} is taking the instance out of service`;
  const common = { id, kind: "LifecycleHook", text, level: "drain", due: 0 } as const;
  if (hooks.length > 0) {
    const ours = hooks.map((name) => configured.find((each) => each.name === name) ?? UNKNOWN_HOOK);
    const heartbeatEveryMs = Math.min(5 * 60_000, ...ours.map(({ timeoutMs }) => timeoutMs / 3));
    const deadline = start + Math.min(...ours.map(({ limitMs }) => limitMs));
    return [{ ...common, deadline, voluntary: true, timed: true, hold: { group, hooks, heartbeatEveryMs } }];
  }
  // The hook's owner may let go at any moment, so this does not wait. If the owner holds on, the deadline moves on.
  const periodMs =
    Math.max(0, ...configured.map(({ timeoutMs }) => timeoutMs)) || (settings.timeout ?? DEFAULT_TIMEOUT) * 1000;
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
    // The start is only the earliest time, so one that passed before the drain began leaves an unknown while.
    const hasStarted = start <= (known[idOf(start)]?.began ?? now);
    return {
      id: idOf(start),
      kind: "ScheduledMaintenance",
      text: `EC2 has scheduled ${code} for ${timestamp(start)}`,
      level: "drain",
      due: start - settings.maintenanceLeadTime * 1000,
      deadline: hasStarted ? Number.POSITIVE_INFINITY : start,
      voluntary: true,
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
      voluntary: true,
      timed: true,
    }));
}
