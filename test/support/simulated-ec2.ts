// The simulation's EC2 and Auto Scaling, behind the interface of `startEc2`.
import { type AwsCall, awsError, type Simulation } from "../../infra/testing/simulation/index.ts";

export const mentions = ({ input }: AwsCall, text: string) => JSON.stringify(input).includes(text);
export const throttled = () => awsError("RequestLimitExceeded", "Request limit exceeded.", 503);

const isEc2 = ({ service }: AwsCall) => service === "ec2" || service === "autoscaling";

/** `where` is another region, or the account of a role. */
export function ec2Of(sim: Simulation, where = {}) {
  const { ec2 } = sim.aws.in(where);
  const setState =
    (state: string) =>
    (...ids: string[]) => {
      for (const id of ids) ec2.instances.get(id).state = state;
    };
  return {
    instances: ec2.instances,
    tables: ec2.tables,
    /** In every account and region. */
    get calls() {
      return sim.calls.filter(isEc2);
    },
    count: (action: string) => sim.calls.filter(({ operation }) => operation === action).length,
    /** `cluster` is the id for the cluster tag. A test may change the instances that this gives. */
    launch({ count = 1, cluster = "", ...fields } = {}) {
      const tags = () => (cluster ? { [`kubernetes.io/cluster/${cluster}`]: "owned" } : {});
      return Array.from({ length: count }, () => ec2.launch({ tags: tags(), ...fields }));
    },
    start: setState("running"),
    stop: setState("stopped"),
    terminate: setState("terminated"),
    /** A fault gives an error, an output, or nothing to let the call through. This gives the function that ends it. */
    inject(fault: (call: AwsCall, send: () => Promise<object>) => unknown) {
      const before = sim.intercept;
      let isOver = false;
      sim.intercept = async (call, forward) => {
        const send = async () => (before ? before(call, forward) : forward(call));
        const answer = !isOver && isEc2(call) && (await fault(call, send));
        if (answer instanceof Error) throw answer;
        return answer || send();
      };
      return () => {
        isOver = true;
      };
    },
  };
}

/** Auto Scaling and scheduled events, behind the interface of `withLifecycles`. */
export function lifecyclesOf(sim: Simulation, where = {}) {
  const { ec2, autoscaling } = sim.aws.in(where);
  return {
    /** `hooks` gives each hook's timeout in seconds. Only `join` is a launch hook. */
    group: (size: number, hooks: Record<string, number>) => autoscaling.group(size, hooks, ["join"]),
    resize: (group: string, desired: number) => Object.assign(autoscaling.groups.get(group), { desired }),
    enter: (id: string, state: string, ...hooks: string[]) => autoscaling.enter(id, state, ...hooks),
    hold: (id: string, ...hooks: string[]) => autoscaling.hold(id, ...hooks),
    heartbeats: (id: string) => autoscaling.heartbeats(id),
    completions: (id: string) => autoscaling.completions(id),
    schedule(id: string, start: number) {
      ec2.instances.get(id).maintenance = { start, description: "scheduled reboot" };
    },
    /** `how` is `Completed` or `Canceled`. */
    close(id: string, how: string) {
      ec2.instances.get(id).maintenance.description = `[${how}] scheduled reboot`;
    },
  };
}
