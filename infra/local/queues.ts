import { importLocalPackage } from "../toolchain/tools.mjs";
import type { Reply, Service } from "./call.ts";
import { queueUrl, type Template } from "./template.ts";

interface QueueProperties {
  QueueName: string;
  VisibilityTimeout?: number;
  MessageRetentionPeriod?: number;
  RedrivePolicy?: { deadLetterTargetArn: string };
}

export interface QueueMessage {
  MessageId: string;
  ReceiptHandle: string;
  Body: string;
  Attributes: Record<string, string>;
}

/** The template's queues, in an SQS emulator that runs in this process and opens no port. */
export class Queues {
  readonly names: string[] = [];
  readonly #region: string;
  // `create` sets it. The emulator is installed on first use, which a unit test should not wait for.
  #app!: ReturnType<typeof import("fauxqs").buildApp>;
  /** When each delayed message comes due, in epoch milliseconds. */
  #due: number[] = [];

  constructor(region: string) {
    this.#region = region;
  }

  async create(template: Template): Promise<void> {
    const { buildApp }: typeof import("fauxqs") = await importLocalPackage("fauxqs");
    this.#app = buildApp({ logger: false, defaultRegion: this.#region });
    const queues = template.all<QueueProperties>("AWS::SQS::Queue");
    // A dead-letter queue must exist before the queue that names it.
    const depthOf = ({ RedrivePolicy }: QueueProperties): number => {
      const target = queues.find(({ QueueName }) => RedrivePolicy?.deadLetterTargetArn.endsWith(`:${QueueName}`));
      return target ? 1 + depthOf(target) : 0;
    };
    const ordered = queues.toSorted((a, b) => depthOf(a) - depthOf(b));
    for (const { QueueName, VisibilityTimeout, MessageRetentionPeriod, RedrivePolicy } of ordered) {
      const attributes = Object.entries({ VisibilityTimeout, MessageRetentionPeriod, RedrivePolicy });
      const Attributes = Object.fromEntries(attributes.map(([name, value]) => [name, JSON.stringify(value)]));
      await this.call(QueueName, "CreateQueue", { QueueName, Attributes });
      this.names.push(QueueName);
    }
  }

  readonly serve: Service = ({ operation, input, body }) => {
    const entries = operation === "SendMessageBatch" ? (input.Entries as { DelaySeconds?: number }[]) : [];
    const now = Date.now();
    const due = entries.flatMap(({ DelaySeconds }) => (DelaySeconds ? now + 1000 * DelaySeconds : []));
    if (due.length > 0) this.#due = [...this.#due.filter((time) => time > now), ...due];
    return this.#inject(operation, body);
  };

  /** Whether a delayed message comes due within that long. */
  isDueWithin(ms: number): boolean {
    const now = Date.now();
    return this.#due.some((time) => time > now && time <= now + ms);
  }

  async call<Output>(queue: string, operation: string, input: object): Promise<Output> {
    const { status, body } = await this.#inject(operation, JSON.stringify({ QueueUrl: queueUrl(queue), ...input }));
    if (status !== 200) throw new Error(`${operation} on the queue ${queue}: ${body}`);
    return JSON.parse(body || "{}");
  }

  async receive(queue: string, MaxNumberOfMessages: number, WaitTimeSeconds: number): Promise<QueueMessage[]> {
    const input = { MaxNumberOfMessages, WaitTimeSeconds, MessageSystemAttributeNames: ["SentTimestamp"] };
    return (await this.call<{ Messages?: QueueMessage[] }>(queue, "ReceiveMessage", input)).Messages ?? [];
  }

  async #inject(operation: string, payload: string): Promise<Reply> {
    const type = { "content-type": "application/x-amz-json-1.0" };
    const headers = { ...type, "x-amz-target": `AmazonSQS.${operation}` };
    const { statusCode, body } = await this.#app.inject({ method: "POST", url: "/", headers, payload });
    return { status: statusCode, headers: type, body };
  }
}
