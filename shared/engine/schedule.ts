// A schedule is a key that sets its own timer. Each tick sends it again, so that no outage can end it.
import { Cron } from "croner";
import { digest } from "../ids.ts";
import type { Schedule } from "../sdk/definition.ts";
import { again, type Outcome } from "../sdk/outcome.ts";
import { clock } from "../time.ts";

/** Every time of the schedule up to `at`, in epoch milliseconds, has been served. */
export interface LastRun {
  at: number;
  /** A digest of the schedule. An edited one starts afresh. */
  of: string;
}

export const runOf = ({ cron, timeZone }: Schedule, at: number): LastRun => ({ at, of: digest([cron, timeZone], 8) });

/** In epoch milliseconds. It throws for a schedule that is not valid, or that never comes. */
export function nextTime({ cron, timeZone = "UTC" }: Schedule, after: number): number {
  const next = new Cron(cron, { timezone: timeZone, mode: "5-part" }).nextRun(new Date(after));
  if (!next) throw new Error("no such time ever comes");
  return next.getTime();
}

/** Calls `run` if a time has come since the last run. However many were missed, that is one call. */
export async function serveSchedule(
  schedule: Schedule,
  stored: LastRun | undefined,
  run: () => Promise<Outcome>,
): Promise<{ outcome: Outcome; lastRun: LastRun }> {
  const present = runOf(schedule, clock.now());
  const last = stored?.of === present.of ? stored : present;
  const wait = ({ at }: LastRun) => again(Math.max(0, nextTime(schedule, at) - clock.now()) / 1000);
  if (nextTime(schedule, last.at) > present.at) return { outcome: wait(last), lastRun: last };
  const outcome = await run();
  if (outcome.is === "again" || outcome.is === "retry") return { outcome, lastRun: last };
  return { outcome: outcome.is === "done" ? wait(present) : outcome, lastRun: present };
}
