import type { EC2Client } from "@aws-sdk/client-ec2";
import { assuming } from "../aws/assume-role.ts";
import { type AwsOptions, aws, errorName, isThrottled, withDeadlines } from "../aws/client.ts";
import { isRead } from "../aws/own-clients.ts";
import type { IamRule } from "../aws/policy.ts";
import { policyOf, SESSION_ROLE } from "../aws/policy.ts";
import { getOrCreate } from "../collections.ts";
import { requireEnv } from "../config/deployed.ts";
import type { ClusterConfig } from "../config/schema.ts";
import { messageOf, SkippedByDryRun, Waiting } from "../errors.ts";
import { accountOf } from "../names.ts";
import { running } from "../running.ts";
import { backoff, clock } from "../time.ts";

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

type Module = typeof import("./commands.ts");
type Commands = Omit<Module, "EC2Client" | `paginate${string}`>;
type Paged = { [Action in Ec2Action]: `paginate${Action}` extends keyof Module ? Action : never }[Ec2Action];
export type Ec2Action = keyof Commands;
export type Ec2Input<Action extends Ec2Action> = InstanceType<Commands[Action]>["input"];
export type Ec2Output<Action extends Ec2Action> = Awaited<
  ReturnType<ReturnType<InstanceType<Commands[Action]>["resolveMiddleware"]>>
>["output"];

/** EC2 in one account and region. A call that is no read passes the gate of the work that makes it. */
export class Ec2 {
  readonly region: string;
  /** The id of the role's account, or `own`. */
  readonly account: string;
  readonly #roleArn: string | undefined;
  readonly #access: () => object;
  #client: EC2Client | undefined;
  readonly #throttled = new Map<string, { times: number; until: number }>();

  constructor(
    region: string,
    roleArn?: string,
    { aws, sessionPolicy }: { aws?: AwsOptions; sessionPolicy?: string } = {},
  ) {
    this.region = region;
    this.#roleArn = roleArn;
    this.account = accountOf(roleArn) ?? "own";
    this.#access = () => {
      const role = roleArn ?? (sessionPolicy && requireEnv(SESSION_ROLE));
      const options = withDeadlines({ ...aws, region }, REQUEST_TIMEOUT_MS);
      return { ...options, ...(role && { credentials: assuming(role, sessionPolicy, aws) }) };
    };
  }

  call<Action extends Ec2Action>(action: Action, input: Ec2Input<Action>, abortSignal?: AbortSignal) {
    return this.#attempt(action, async (client, commands) => {
      // TypeScript cannot tie the input to the action's own command, which the signature has done.
      const command = new (commands[action] as typeof commands.DescribeInstances)(input as object);
      return (await client.send(command, { abortSignal })) as Ec2Output<Action>;
    });
  }

  /** Every item of every page. The SDK reads any 200, even a proxy's empty one, as an answer, so the list must be there. */
  list<Action extends Paged, Item>(
    action: Action,
    input: Ec2Input<Action>,
    itemsOf: (page: Ec2Output<Action>) => Item[] | undefined,
    abortSignal?: AbortSignal,
  ): Promise<Item[]> {
    return this.#attempt(action, async (client, commands) => {
      const paginate = commands[`paginate${action as Paged}`] as typeof commands.paginateDescribeInstances;
      const all: Item[] = [];
      for await (const page of paginate({ client }, { ...input }, { abortSignal })) {
        const items = itemsOf(page as Ec2Output<Action>);
        if (!items) throw new Error("the answer holds no list");
        all.push(...items);
      }
      return all;
    });
  }

  /** EC2 throttles each action by itself, for the whole account, so a throttled action is left alone for a while. */
  async #attempt<T>(action: Ec2Action, send: (client: EC2Client, commands: Module) => Promise<T>): Promise<T> {
    const commands = await import("./commands.ts");
    if (!isRead(action) && (await running.getStore()?.mayWrite(`EC2 ${action}`)) === false) throw new SkippedByDryRun();
    // One quick retry covers a dropped socket. Longer waits belong in the queue, where they cost nothing.
    this.#client ??= aws.attach(new commands.EC2Client({ ...this.#access(), maxAttempts: 2 }), {
      service: "EC2",
      roleArn: this.#roleArn,
    });
    const { times = 0, until = 0 } = this.#throttled.get(action) ?? {};
    if (clock.now() < until) throw new Ec2Throttled(`EC2 is throttling ${action}`);
    try {
      const result = await send(this.#client, commands);
      this.#throttled.delete(action);
      return result;
    } catch (cause) {
      if (!isThrottled(cause)) throw new Ec2Error(action, cause);
      this.#throttled.set(action, { times: times + 1, until: clock.now() + backoff(times, 500, 10_000) });
      throw new Ec2Throttled(`EC2 is throttling ${action}`, { cause });
    }
  }
}

const clients = new Map<string, Ec2>();

/**
 * Clusters in one account and region share a client, as they share its rate limits. With `session`, the client has only
 * those rights, out of the ones that the controller declares as `inSession`.
 */
export function ec2For(
  { region = requireEnv("AWS_REGION"), roleArn }: Pick<ClusterConfig, "region" | "roleArn">,
  session?: readonly IamRule[],
): Ec2 {
  const sessionPolicy = session && JSON.stringify(policyOf(session));
  return getOrCreate(
    clients,
    `${region} ${roleArn} ${sessionPolicy}`,
    () => new Ec2(region, roleArn, { sessionPolicy }),
  );
}
