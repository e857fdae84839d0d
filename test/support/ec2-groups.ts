// Auto Scaling and EC2's scheduled events for tests. Groups, instances and hooks are moto's. It has no lifecycle
// actions and no scheduled events, so those are laid over its answers here.
import { randomUUID } from "node:crypto";
import * as sdk from "@aws-sdk/client-auto-scaling";
import { type Answer, ec2Events, listed, type TestEc2 } from "./ec2.ts";

const LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING";
const TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING";

export function scalingError(code: string, message = "injected", status = 400): Answer {
  const error = `<Error><Type>Sender</Type><Code>${code}</Code><Message>${message}</Message></Error>`;
  return { status, body: `<ErrorResponse>${error}</ErrorResponse>` };
}

export const rebalanceEvent = (id: string, origin = {}) => ({
  ...ec2Events.spotInterruption(id, origin),
  "detail-type": "EC2 Instance Rebalance Recommendation",
  detail: { "instance-id": id },
});

export function hookEvent(id: string, AutoScalingGroupName: string, LifecycleHookName: string, origin = {}) {
  const event = ec2Events.autoScalingTermination(id, TERMINATING, origin);
  return { ...event, detail: { ...event.detail, AutoScalingGroupName, LifecycleHookName } };
}

export function launchEvent(id: string, group: string, hook: string, Destination = "AutoScalingGroup", origin = {}) {
  const event = hookEvent(id, group, hook, origin);
  const detail = { ...event.detail, LifecycleTransition: LAUNCHING, Destination };
  return { ...event, "detail-type": "EC2 Instance-launch Lifecycle Action", detail };
}

export function healthEvent(ids: string[], start: number, detail = {}, origin = {}) {
  const eventTypeCode = "AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED";
  return {
    ...ec2Events.spotInterruption("", origin),
    source: "aws.health",
    "detail-type": "AWS Health Event",
    resources: ids,
    detail: {
      eventArn: `arn:aws:health:us-east-1::event/EC2/${eventTypeCode}/${ids[0]}`,
      service: "EC2",
      eventTypeCode,
      eventTypeCategory: "scheduledChange",
      statusCode: "upcoming",
      startTime: new Date(start).toUTCString(),
      affectedEntities: ids.map((entityValue) => ({ entityValue })),
      ...detail,
    },
  };
}

/** Adds what moto lacks to `ec2`. A fault that is to come before that goes into `faults`. */
export function withLifecycles(ec2: TestEc2) {
  /** By instance id: the hooks that still hold it. */
  const held = new Map<string, Set<string>>();
  /** By instance id: the lifecycle state that its hooks hold it in, without the `:Wait`. */
  const states = new Map<string, string>();
  /** Every heartbeat and completion that was accepted. */
  const actions: { action: string; id: string; hook: string; result: string | null }[] = [];
  /** By instance id. */
  const scheduled = new Map<string, { start: number; description: string }>();
  /** By group. Setting it in moto would end instances at once. */
  const desired = new Map<string, number>();
  const faults = new Set<Parameters<TestEc2["inject"]>[0]>();

  function act({ action, params }): Answer {
    const [id, hook] = [params.get("InstanceId"), params.get("LifecycleHookName")];
    if (!held.get(id)?.has(hook))
      return scalingError("ValidationError", `No active Lifecycle Action found with instance ID ${id}`);
    actions.push({ action, id, hook, result: params.get("LifecycleActionResult") });
    if (action === "CompleteLifecycleAction") held.get(id).delete(hook);
    return { status: 200, body: `<${action}Response><${action}Result/></${action}Response>` };
  }

  const withStates = (xml: string) =>
    xml.replace(/<member>(?:(?!<member>).)*?<\/member>/gs, (member) => {
      const id = /<InstanceId>([^<]+)/.exec(member)?.[1];
      const step = held.get(id)?.size > 0 ? ":Wait" : ":Proceed";
      const state = states.get(id) + (held.has(id) ? step : "");
      return states.has(id) ? member.replace(/(?<=<LifecycleState>)[^<]+/, state) : member;
    });

  function eventsOf(id: string) {
    if (!scheduled.has(id)) return "";
    const { start, description } = scheduled.get(id);
    const when = `<notBefore>${new Date(start).toISOString()}</notBefore>`;
    return `<eventsSet><item><code>system-reboot</code><description>${description}</description>${when}</item></eventsSet>`;
  }

  const end = ec2.inject(async (call, send) => {
    for (const fault of [...faults]) {
      const injected = await fault(call, send);
      if (injected) return injected;
    }
    if (/Lifecycle(Action|ActionHeartbeat)$/.test(call.action)) return act(call);
    const rewritten = async (edit) => send().then(({ status, body }) => ({ status, body: edit(body) }));
    const size = desired.get(call.params.get("AutoScalingGroupNames.member.1"));
    if (/^DescribeAutoScaling(Instances|Groups)$/.test(call.action))
      return rewritten((xml) => withStates(xml).replace(/(?<=<DesiredCapacity>)\d+/, (own) => String(size ?? own)));
    if (call.action !== "DescribeInstanceStatus") return undefined;
    if (listed(call.params, "InstanceId").length > 0)
      return rewritten((xml) => xml.replace(/<instanceId>([^<]+)<\/instanceId>/g, (tag, id) => tag + eventsOf(id)));
    const items = [...scheduled.keys()].map((id) => `<item><instanceId>${id}</instanceId>${eventsOf(id)}</item>`);
    const name = "DescribeInstanceStatusResponse";
    return { status: 200, body: `<${name}><instanceStatusSet>${items.join("")}</instanceStatusSet></${name}>` };
  });

  /** Puts an instance into a lifecycle state, or with hooks into that state's `:Wait`. It sends no event. */
  function enter(id: string, state: string, ...hooks: string[]) {
    states.set(id, state);
    if (hooks.length > 0) held.set(id, new Set(hooks));
    else held.delete(id);
  }

  return {
    end,
    enter,
    faults,
    desired,
    /** The hooks of an instance's accepted calls, in order. */
    heartbeats: (id: string) => actions.filter((each) => each.id === id && !each.result).map(({ hook }) => hook),
    completions: (id: string) =>
      actions.filter((each) => each.id === id && each.result).map(({ hook, result }) => `${hook} ${result}`),
    /** Puts an instance into `Terminating:Wait`. It sends no event. */
    hold: (id: string, ...hooks: string[]) => enter(id, "Terminating", ...hooks),
    schedule: (id: string, start: number, description = "scheduled reboot") =>
      void scheduled.set(id, { start, description }),
    /** `how` is `Completed` or `Canceled`. */
    close(id: string, how: string) {
      scheduled.get(id).description = `[${how}] scheduled reboot`;
    },
    /** A group in the account and region of `where`. `hooks` gives each hook's timeout in seconds. Only `join` is a launch hook. */
    async group(size: number, hooks: Record<string, number>, where: Pick<TestEc2, "client"> = ec2) {
      const { region, credentials, endpoint } = where.client.config;
      const client = new sdk.AutoScalingClient({ region, credentials, endpoint });
      const name = `workers-${randomUUID()}`;
      const named = { AutoScalingGroupName: name };
      const launch = { LaunchConfigurationName: name };
      const machine = { ImageId: "ami-12345678", InstanceType: "m5.large" };
      const bounds = { MinSize: 0, MaxSize: 500, DesiredCapacity: size, AvailabilityZones: [`${await region()}a`] };
      await client.send(new sdk.CreateLaunchConfigurationCommand({ ...launch, ...machine }));
      await client.send(new sdk.CreateAutoScalingGroupCommand({ ...named, ...launch, ...bounds }));
      for (const [LifecycleHookName, HeartbeatTimeout] of Object.entries(hooks)) {
        const hook = {
          LifecycleHookName,
          HeartbeatTimeout,
          LifecycleTransition: LifecycleHookName === "join" ? LAUNCHING : TERMINATING,
        };
        await client.send(new sdk.PutLifecycleHookCommand({ ...named, ...hook }));
      }
      const command = new sdk.DescribeAutoScalingGroupsCommand({ AutoScalingGroupNames: [name] });
      const [{ Instances }] = (await client.send(command)).AutoScalingGroups;
      return { name, ids: Instances.map(({ InstanceId }) => InstanceId) };
    },
  };
}
