// Auto Scaling groups and their lifecycle hooks. A hook that is never completed does not time out.
import type * as sdk from "@aws-sdk/client-auto-scaling";
import { awsError } from "./call.ts";
import type { Ec2 } from "./ec2.ts";

interface Group {
  name: string;
  ids: string[];
  desired: number;
  /** Each hook's timeout, in seconds. */
  hooks: Record<string, number>;
  /** The hooks that are not for termination. */
  launchHooks: string[];
}

export class AutoScaling {
  readonly groups = new Map<string, Group>();
  /** Every heartbeat and completion that was accepted. Only a completion has a result. */
  readonly actions: { id: string; hook: string; result: string | undefined }[] = [];
  readonly #ec2: Ec2;
  readonly #groupOf = new Map<string, string>();
  /** By instance: the hooks that still hold it. */
  readonly #held = new Map<string, Set<string>>();
  /** By instance: the lifecycle state, without its `:Wait`. */
  readonly #states = new Map<string, string>();

  constructor(ec2: Ec2) {
    this.#ec2 = ec2;
  }

  /** Launches a group. Its `ids` are the caller's to change. */
  group(size: number, hooks: Group["hooks"] = {}, launchHooks: string[] = []): Pick<Group, "name" | "ids"> {
    const name = `workers-${this.groups.size + 1}`;
    const ids = Array.from({ length: size }, () => this.#ec2.launch().id);
    this.groups.set(name, { name, ids, hooks, launchHooks, desired: size });
    for (const id of ids) this.#groupOf.set(id, name);
    return { name, ids: [...ids] };
  }

  /** Puts an instance into `Terminating:Wait`. It sends no event. */
  hold(id: string, ...hooks: string[]): void {
    this.enter(id, "Terminating", ...hooks);
  }

  /** Puts an instance into a lifecycle state, or with hooks into that state's `:Wait`. It sends no event. */
  enter(id: string, state: string, ...hooks: string[]): void {
    this.#states.set(id, state);
    if (hooks.length > 0) this.#held.set(id, new Set(hooks));
    else this.#held.delete(id);
  }

  heartbeats(id: string): string[] {
    return this.actions.filter((each) => each.id === id && !each.result).map(({ hook }) => hook);
  }

  completions(id: string): string[] {
    return this.actions.filter((each) => each.id === id && each.result).map(({ hook, result }) => `${hook} ${result}`);
  }

  readonly operations = {
    DescribeAutoScalingInstances: ({ InstanceIds = [] }: sdk.DescribeAutoScalingInstancesType) => ({
      AutoScalingInstances: InstanceIds.filter((id) => this.#groupOf.has(id)).map((id) => this.#describe(id)),
    }),

    DescribeAutoScalingGroups: ({ AutoScalingGroupNames = [] }: sdk.AutoScalingGroupNamesType) => ({
      AutoScalingGroups: AutoScalingGroupNames.flatMap((name) => this.groups.get(name) ?? []).map((group) => ({
        AutoScalingGroupName: group.name,
        DesiredCapacity: group.desired,
        Instances: group.ids.map((id) => ({ ...this.#describe(id), AutoScalingGroupName: undefined })),
      })),
    }),

    DescribeLifecycleHooks: ({ AutoScalingGroupName = "" }: sdk.DescribeLifecycleHooksType) => {
      const { hooks = {}, launchHooks } = this.groups.get(AutoScalingGroupName) ?? {};
      const LifecycleHooks = Object.entries(hooks).map(([name, seconds]) => ({
        LifecycleHookName: name,
        HeartbeatTimeout: seconds,
        LifecycleTransition: `autoscaling:EC2_INSTANCE_${launchHooks?.includes(name) ? "LAUNCHING" : "TERMINATING"}`,
      }));
      return { LifecycleHooks };
    },

    RecordLifecycleActionHeartbeat: (input: sdk.RecordLifecycleActionHeartbeatType) => this.#act(input),
    CompleteLifecycleAction: (input: sdk.CompleteLifecycleActionType) => this.#act(input),
  };

  #describe(id: string) {
    const hooks = this.#held.get(id);
    const LifecycleState =
      (this.#states.get(id) ?? "InService") + (hooks ? (hooks.size > 0 ? ":Wait" : ":Proceed") : "");
    return { InstanceId: id, AutoScalingGroupName: this.#groupOf.get(id), LifecycleState };
  }

  #act(input: Partial<sdk.CompleteLifecycleActionType>) {
    const { InstanceId: id = "", LifecycleHookName: hook = "", LifecycleActionResult: result } = input;
    if (!this.#held.get(id)?.has(hook))
      throw awsError("ValidationError", `No active Lifecycle Action found with instance ID ${id}`);
    this.actions.push({ id, hook, result });
    if (result) this.#held.get(id)?.delete(hook);
    return {};
  }
}
