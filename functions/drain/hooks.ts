// Keeps our lifecycle hooks alive while a drain waits or runs, and completes them when it has ended.
import { type Context, count } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { AutoScaling } from "./auto-scaling.ts";
import { briefly } from "./facts.ts";
import { metrics } from "./metrics.ts";
import type { Task } from "./schedule.ts";
import type { Drain } from "./store.ts";

export const nextHeartbeatAt = ({ holding }: Drain) =>
  holding ? holding.beat + holding.heartbeatEveryMs : Number.POSITIVE_INFINITY;

export async function heartbeat(context: Context, instance: string, drain: Drain): Promise<void> {
  const [{ holding }, now] = [drain, clock.now()];
  if (!holding || now < nextHeartbeatAt(drain)) return;
  const client = new AutoScaling(context, briefly(context));
  const held = await Promise.all(holding.hooks.map((hook) => client.act("heartbeat", holding.group, hook, instance)));
  drain.holding = { ...holding, beat: now, lapsed: !held.includes(true) };
}

const mayComplete = ({ progress }: Task) => progress.ended === true && progress.volumesUntil === undefined;

export function isCompleted({ completed }: Pick<Drain, "completed">, { id, hold }: Task): boolean {
  return hold?.hooks.every((hook) => completed.includes(`${id} ${hook}`)) ?? false;
}

/** Notes which hooks need heartbeats from now on. */
export function hold(drain: Drain, task: Task | undefined): void {
  drain.holding = task?.hold && !mayComplete(task) ? { beat: 0, ...drain.holding, ...task.hold } : undefined;
}

export function hooksToComplete({ completed }: Drain, task: Task): string[] {
  return mayComplete(task) ? (task.hold?.hooks ?? []).filter((hook) => !completed.includes(`${task.id} ${hook}`)) : [];
}

/** Gives the hooks that were still holding the instance. */
export async function complete(context: Context, instance: string, drain: Drain, task: Task): Promise<string[]> {
  const released: string[] = [];
  for (const hook of hooksToComplete(drain, task)) {
    const client = new AutoScaling(context, briefly(context));
    if (await client.act("complete", task.hold?.group ?? "", hook, instance)) released.push(hook);
    drain.completed.push(`${task.id} ${hook}`);
  }
  count(metrics.hooksCompleted, released.length);
  return released;
}
