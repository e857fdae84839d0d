// Auto Scaling, in the account and region of a cluster's instances.
import pMap from "p-map";
import { type Context, chunks, messageOf } from "../../shared/sdk.ts";

const MAX_IDS = 50;
const DEFAULT_HEARTBEAT_SECONDS = 3600;

export interface Member {
  group: string;
  /** Such as `InService` or `Terminating:Wait`. */
  state: string;
}

export interface Hook {
  name: string;
  /** How long it waits for a heartbeat, and how long in all. */
  timeoutMs: number;
  limitMs: number;
}

export interface Capacity {
  desired: number;
  inService: { instance: string; weight: number }[];
}

export const LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING";
export const TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING";

/** Whether a termination hook may be holding it: before its end, a new root volume, or its return to a warm pool. */
export const isWaiting = (member: Member | undefined) =>
  /(Terminating|ReplacingRootVolume|Warmed:Pending):Wait$/.test(member?.state ?? "");

/** Whether it is out of service, or on its way out, and has not begun to come back. */
export const isLeaving = (member: Member | undefined) =>
  member !== undefined && !/^(InService|Pending)|Standby/.test(member.state);

export class AutoScaling {
  readonly #context: Context;
  readonly #options: { abortSignal: AbortSignal };

  constructor(context: Context, abortSignal = context.signal) {
    this.#context = context;
    this.#options = { abortSignal };
  }

  /** By instance id. An instance that is in no group is left out. */
  async members(ids: readonly string[]): Promise<Map<string, Member>> {
    const { sdk, client } = await this.#open();
    const ask = async (InstanceIds: string[]) => {
      const command = new sdk.DescribeAutoScalingInstancesCommand({ InstanceIds, MaxRecords: MAX_IDS });
      return listed((await client.send(command, this.#options)).AutoScalingInstances);
    };
    const found = await pMap(chunks([...new Set(ids)], MAX_IDS), ask, { concurrency: 4 });
    return new Map(
      found
        .flat()
        .map(({ InstanceId = "", AutoScalingGroupName: group = "", LifecycleState: state = "" }) => [
          InstanceId,
          { group, state },
        ]),
    );
  }

  async hooks(AutoScalingGroupName: string, transition: string): Promise<Hook[]> {
    const { sdk, client } = await this.#open();
    const command = new sdk.DescribeLifecycleHooksCommand({ AutoScalingGroupName });
    return listed((await client.send(command, this.#options)).LifecycleHooks)
      .filter(({ LifecycleTransition }) => LifecycleTransition === transition)
      .map(
        ({ LifecycleHookName: name = "", HeartbeatTimeout: seconds = DEFAULT_HEARTBEAT_SECONDS, GlobalTimeout }) => ({
          name,
          timeoutMs: seconds * 1000,
          limitMs: Math.min(100 * seconds, GlobalTimeout || 48 * 3600) * 1000,
        }),
      );
  }

  async capacity(group: string): Promise<Capacity> {
    const { sdk, client } = await this.#open();
    const command = new sdk.DescribeAutoScalingGroupsCommand({ AutoScalingGroupNames: [group] });
    const [found] = listed((await client.send(command, this.#options)).AutoScalingGroups);
    const inService = (found?.Instances ?? [])
      .filter(({ LifecycleState }) => LifecycleState === "InService")
      .map(({ InstanceId = "", WeightedCapacity }) => ({
        instance: InstanceId,
        weight: Number(WeightedCapacity) || 1,
      }));
    return { desired: found?.DesiredCapacity ?? 0, inService };
  }

  /** False if the hook is not holding the instance. An action is named by its instance, as a sweep has no token. */
  async act(action: "heartbeat" | "complete", group: string, hook: string, InstanceId: string): Promise<boolean> {
    const { sdk, client } = await this.#open();
    const input = { AutoScalingGroupName: group, LifecycleHookName: hook, InstanceId };
    const result = { ...input, LifecycleActionResult: "CONTINUE" };
    try {
      if (action === "complete") await client.send(new sdk.CompleteLifecycleActionCommand(result), this.#options);
      else await client.send(new sdk.RecordLifecycleActionHeartbeatCommand(input), this.#options);
      return true;
    } catch (error) {
      // This is also the answer for a group or a hook that has been deleted.
      if (error instanceof Error && error.name === "ValidationError") return false;
      throw new Error(`the ${action} call for the lifecycle hook ${hook} failed: ${messageOf(error)}`, {
        cause: error,
      });
    }
  }

  async #open() {
    const sdk = await import("./auto-scaling-commands.ts");
    return { sdk, client: this.#context.clusterAws(sdk.AutoScalingClient) };
  }
}

/** The SDK reads any 200, even a proxy's empty one, as an answer. */
function listed<T>(items: T[] | undefined): T[] {
  if (!items) throw new Error("Auto Scaling's answer holds no list");
  return items;
}
