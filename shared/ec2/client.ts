import type { EC2Client } from "@aws-sdk/client-ec2";
import { assuming } from "../aws/assume-role.ts";
import { errorName, isThrottled, measured, withDeadlines } from "../aws/client.ts";
import { getOrCreate } from "../collections.ts";
import { requireEnv } from "../config/deployed.ts";
import type { ClusterConfig } from "../config/schema.ts";
import { messageOf, Waiting } from "../errors.ts";
import { accountOf } from "../names.ts";
import { backoff } from "../time.ts";

const REQUEST_TIMEOUT_MS = 15_000;

/** Waiting, not failing: the keys behind it come back together, and are never split up or dead-lettered. */
export class Ec2Throttled extends Waiting {
  override readonly fix = "find what else calls EC2 in this account and region, or ask AWS for a higher request rate";
}

export class Ec2Error extends Error {
  /** EC2's error code, such as `UnauthorizedOperation`. */
  readonly code: string;

  constructor(action: string, cause: unknown) {
    super(`EC2 ${action} failed: ${errorName(cause)}: ${messageOf(cause)}`, { cause });
    this.code = errorName(cause);
  }
}

export function hasEc2Code(error: unknown, ...codes: string[]): boolean {
  return error instanceof Ec2Error && codes.includes(error.code);
}

type Commands = Omit<typeof import("./commands.ts"), "EC2Client">;
export type Ec2Action = keyof Commands;
export type Ec2Input<Action extends Ec2Action> = InstanceType<Commands[Action]>["input"];
export type Ec2Output<Action extends Ec2Action> = Awaited<
  ReturnType<ReturnType<InstanceType<Commands[Action]>["resolveMiddleware"]>>
>["output"];

/** EC2 in one account and region. It knows nothing of pauses and dry runs, so ask `mayWrite` before a change. */
export class Ec2 {
  readonly region: string;
  /** The id of the role's account, or `own`. */
  readonly account: string;
  readonly #roleArn: string | undefined;
  #client: EC2Client | undefined;
  readonly #throttled = new Map<string, { times: number; until: number }>();

  constructor(region: string, roleArn?: string) {
    this.region = region;
    this.account = accountOf(roleArn) ?? "own";
    this.#roleArn = roleArn;
  }

  /** EC2 throttles each action by itself, for the whole account, so a throttled action is left alone for a while. */
  async call<Action extends Ec2Action>(
    action: Action,
    input: Ec2Input<Action>,
    abortSignal?: AbortSignal,
  ): Promise<Ec2Output<Action>> {
    const commands = await import("./commands.ts");
    this.#client ??= measured(new commands.EC2Client(this.#options()), "EC2");
    const { times = 0, until = 0 } = this.#throttled.get(action) ?? {};
    if (Date.now() < until) throw new Ec2Throttled(`EC2 is throttling ${action}`);
    try {
      // TypeScript cannot tie the input to the action's own command, which the signature has done.
      const command = new (commands[action] as typeof commands.DescribeInstances)(input as object);
      const result = (await this.#client.send(command, { abortSignal })) as Ec2Output<Action>;
      this.#throttled.delete(action);
      return result;
    } catch (cause) {
      if (!isThrottled(cause)) throw new Ec2Error(action, cause);
      this.#throttled.set(action, { times: times + 1, until: Date.now() + backoff(times, 500, 10_000) });
      throw new Ec2Throttled(`EC2 is throttling ${action}`, { cause });
    }
  }

  /** Every item of every page. The SDK reads any 200, even a proxy's empty one, as an answer, so the list must be there. */
  async list<Action extends Ec2Action, Item>(
    action: Action,
    input: Ec2Input<Action>,
    itemsOf: (page: Ec2Output<Action>) => Item[] | undefined,
    signal?: AbortSignal,
  ): Promise<Item[]> {
    const all: Item[] = [];
    let NextToken: string | undefined;
    do {
      const page = await this.call(action, { ...input, NextToken }, signal);
      const items = itemsOf(page);
      if (!items) throw new Ec2Error(action, new Error("the answer holds no list"));
      all.push(...items);
      ({ NextToken } = page as { NextToken?: string });
    } while (NextToken);
    return all;
  }

  #options() {
    const access = this.#roleArn ? { credentials: assuming(this.#roleArn) } : {};
    // One quick retry covers a dropped socket. Longer waits belong in the queue, where they cost nothing.
    return { ...withDeadlines({ region: this.region }, REQUEST_TIMEOUT_MS), ...access, maxAttempts: 2 };
  }
}

const clients = new Map<string, Ec2>();

/** Clusters in one account and region share a client, as they share its rate limits. */
export function ec2For({ region = requireEnv("AWS_REGION"), roleArn }: Pick<ClusterConfig, "region" | "roleArn">): Ec2 {
  return getOrCreate(clients, `${region} ${roleArn}`, () => new Ec2(region, roleArn));
}
