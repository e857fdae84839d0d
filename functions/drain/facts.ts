// What EC2 and Auto Scaling say about an instance when asked. It outranks what their events said.

import { type InstanceStatus, statusesById } from "../../shared/ec2/status.ts";
import { batched, type Context, ec2For } from "../../shared/sdk.ts";
import { abortAfter, clock } from "../../shared/time.ts";
import { AutoScaling, type Hook, type Member, TERMINATING } from "./auto-scaling.ts";

/** A drain goes on without these answers, so it does not wait long for them. */
const PATIENCE_MS = 4000;
/** An invocation's messages reach their lookups at about the same time, and then share one call. */
export const GATHER_MS = 25;

export interface ScheduledEvent {
  code: string;
  start: number;
  over: boolean;
}

/** Each part is the last answer that came, and `at` is when it was asked for. */
export interface Facts {
  /** Without a `state`, EC2 does not know the instance. */
  ec2?: { at: number; state?: string | undefined; events: ScheduledEvent[] } | undefined;
  scaling?: { at: number; member?: Member | undefined; hooks: Hook[] } | undefined;
}

/** Gives what could be learned, on top of what was known, and the errors of what could not. */
export async function askAws(context: Context, instance: string, known: Facts) {
  const at = clock.now();
  const [ec2, scaling] = await Promise.allSettled([
    askEc2(context, instance),
    askAutoScaling(context, instance, TERMINATING),
  ]);
  const facts: Facts = {
    ec2: ec2.status === "fulfilled" ? { at, ...ec2.value } : known.ec2,
    scaling: scaling.status === "fulfilled" ? { at, ...scaling.value } : known.scaling,
  };
  return {
    facts,
    errors: [ec2, scaling].flatMap((each): unknown[] => (each.status === "rejected" ? [each.reason] : [])),
  };
}

export const briefly = ({ signal }: Context) => AbortSignal.any([signal, abortAfter(PATIENCE_MS)]);

async function askEc2(context: Context, instance: string) {
  const lookUp = context.once(askEc2, () =>
    batched((ids: string[]) => statusesById(ec2For(context.cluster), ids, briefly(context)), GATHER_MS),
  );
  const status = (await lookUp(instance)).get(instance);
  return { state: status?.InstanceState?.Name, events: eventsIn(status) };
}

/** The instance's place in its group, and the group's hooks for one transition. */
export async function askAutoScaling(
  context: Context,
  instance: string,
  transition: string,
): Promise<{ member?: Member; hooks: Hook[] }> {
  const client = () => new AutoScaling(context, briefly(context));
  const lookUp = context.once(askAutoScaling, () => batched((ids: string[]) => client().members(ids), GATHER_MS));
  const member = (await lookUp(instance)).get(instance);
  if (!member) return { hooks: [] };
  return {
    member,
    hooks: await context.once(`${transition} of ${member.group}`, () => client().hooks(member.group, transition)),
  };
}

/** An event that is over stays listed for up to a week, and only its description says so. */
export function eventsIn(status: InstanceStatus | undefined): ScheduledEvent[] {
  return (status?.Events ?? []).flatMap(({ Code: code = "maintenance", NotBefore, Description = "" }) =>
    NotBefore ? { code, start: NotBefore.getTime(), over: /^\s*\[(Completed|Cancell?ed)\]/i.test(Description) } : [],
  );
}
