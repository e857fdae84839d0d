// AWS SDK clients for controllers, which honour a pause, a dry run and the function's deadline.
import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { getOrCreate } from "../collections.ts";
import { SkippedByDryRun } from "../errors.ts";
import { assuming } from "./assume-role.ts";
import { aws, withDeadlines } from "./client.ts";
import { isRead } from "./own-clients.ts";

const REQUEST_TIMEOUT_MS = 15_000;

export interface AwsClient {
  middlewareStack: object;
  send: unknown;
}

export type AwsClientClass<Client> = new (config: never) => Client;

/** Every client and command has the same shape, but the SDK gives each its own type. */
type Command = Pick<DynamoDBClient, "middlewareStack"> & { input?: object };
type AnyClient = Command & { config: { serviceId: string }; send(command: Command, options: object): Promise<unknown> };

interface Guard {
  signal: AbortSignal;
  mayWrite(action: string, fields?: object): Promise<boolean>;
}

const clients = new Map<unknown, Map<string, AnyClient>>();

export function guardedClient<Client extends AwsClient>(
  Class: AwsClientClass<Client>,
  { region, roleArn }: { region?: string | undefined; roleArn?: string | undefined },
  { signal, mayWrite }: Guard,
): Pick<Client, "send"> {
  const client = getOrCreate(
    getOrCreate(clients, Class, () => new Map()),
    `${region} ${roleArn}`,
    () => {
      const access = roleArn ? { credentials: assuming(roleArn) } : {};
      const created = new (Class as unknown as new (config: object) => AnyClient)({
        ...withDeadlines({ region }, REQUEST_TIMEOUT_MS),
        ...access,
        // SQS would otherwise ignore a VPC's or an emulator's endpoint.
        useQueueUrlAsEndpoint: false,
      });
      return aws.attach(created, { service: created.config.serviceId, roleArn });
    },
  );
  async function send(command: Command, options: object = {}) {
    const action = command.constructor.name.replace(/Command\d*$/, "");
    if (!isRead(action) && !(await mayWrite(`${client.config.serviceId} ${action}`, namesIn(command))))
      throw new SkippedByDryRun();
    command.middlewareStack.add(
      (next, context) => (args) => {
        // A REST request does not name its operation otherwise.
        context.userAgent = [["op", String(context.commandName).replace(/Command$/, "")]];
        return next(args);
      },
      { step: "initialize", name: "operation", override: true },
    );
    return client.send(command, { abortSignal: signal, ...options });
  }
  return { send } as Pick<Client, "send">;
}

/** What a call is about, for a dry run's log. The rest of its input may be secret. */
function namesIn({ input = {} }: Command): object {
  const isName = ([key, value]: [string, unknown]) =>
    typeof value === "string" && /(Name|Id|Arn|^QueueUrl|^Bucket)$/.test(key);
  return Object.fromEntries(Object.entries(input).filter(isName));
}
