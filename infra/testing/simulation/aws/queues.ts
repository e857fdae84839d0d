// SQS's standard queues.
import type * as sdk from "@aws-sdk/client-sqs";
import { getOrCreate } from "../../../../shared/collections.ts";
import type { Scheduler } from "../scheduler.ts";
import { awsError, requireNone } from "./call.ts";

const MAX_BYTES = 1024 * 1024;

export interface Message {
  id: string;
  body: string;
  sentAt: number;
  receives: number;
  group?: string | undefined;
  attributes?: Record<string, sdk.MessageAttributeValue> | undefined;
  /** While it is delayed or in flight: until when, and how to call that off. */
  hidden?: { until: number; cancel(): void } | undefined;
}

export class Queue {
  visibilityMs = 30_000;
  redrive: { queue: Queue; maxReceives: number } | undefined;
  /** The shares of messages that are delivered twice, and ahead of older ones. */
  duplicates = 0;
  reordering = 0;
  onVisible = () => {};
  /** Those that can be received now. */
  readonly visible: Message[] = [];
  readonly #hidden = new Map<string, Message>();
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  /** All of them, with those that are delayed or in flight. */
  get messages(): Message[] {
    return [...this.visible, ...this.#hidden.values()];
  }

  /** A body that is no string is sent as JSON. */
  send(body: string | object, delaySeconds = 0, more: Pick<Message, "group" | "attributes"> = {}): string {
    const { random, now } = this.#scheduler;
    const text = typeof body === "string" ? body : JSON.stringify(body);
    const message = { id: random.id(), body: text, sentAt: now, receives: 0, ...more };
    this.#hide(message, 1000 * delaySeconds);
    if (random.chance(this.duplicates))
      this.#hide({ ...message, id: random.id() }, 1000 * delaySeconds + random.below(5000));
    return message.id;
  }

  receive(most: number): Message[] {
    this.#putNoisyGroupsLast();
    const received: Message[] = [];
    while (received.length < most) {
      const message = this.visible.shift();
      if (!message) break;
      if (this.redrive && message.receives >= this.redrive.maxReceives) this.redrive.queue.#show(message);
      else {
        message.receives++;
        this.#hide(message, this.visibilityMs);
        received.push(message);
      }
    }
    return received;
  }

  delete(id: string): void {
    this.#hidden.get(id)?.hidden?.cancel();
    const at = this.#hidden.delete(id) ? -1 : this.visible.findIndex((message) => message.id === id);
    if (at >= 0) this.visible.splice(at, 1);
  }

  changeVisibility(id: string, ms: number): void {
    const message = this.#hidden.get(id);
    if (!message) throw awsError("MessageNotInflight", "The message is not in flight");
    this.#hide(message, ms);
  }

  /** Empties it, and gives what it held. */
  purge(): Message[] {
    const { messages } = this;
    for (const { id } of messages) this.delete(id);
    return messages;
  }

  #hide(message: Message, ms: number): void {
    message.hidden?.cancel();
    if (ms === 0) return void this.#show(message);
    message.hidden = { until: this.#scheduler.now + ms, cancel: this.#scheduler.after(ms, () => this.#show(message)) };
    this.#hidden.set(message.id, message);
  }

  #show(message: Message): void {
    const { random } = this.#scheduler;
    this.#hidden.delete(message.id);
    message.hidden = undefined;
    const { length } = this.visible;
    this.visible.splice(random.chance(this.reordering) ? random.below(length) : length, 0, message);
    this.onVisible();
  }

  /** Fair queues: a group that holds over a tenth of what is in flight waits for the others. */
  #putNoisyGroupsLast(): void {
    if (!this.visible[0]?.group) return;
    const inFlight = [...this.#hidden.values()].filter(({ receives }) => receives > 0);
    const groups = Map.groupBy(inFlight, ({ group }) => group);
    const noise = ({ group }: Message) => Number(!!group && (groups.get(group)?.length ?? 0) > inFlight.length / 10);
    this.visible.sort((a, b) => noise(a) - noise(b));
  }
}

export class Queues {
  readonly all = new Map<string, Queue>();
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  create(name: string): Queue {
    return getOrCreate(this.all, name, () => new Queue(this.#scheduler));
  }

  readonly operations = {
    SendMessage: ({ QueueUrl, ...entry }: sdk.SendMessageCommandInput) => this.#send(QueueUrl, entry),

    SendMessageBatch: ({ QueueUrl, Entries = [] }: sdk.SendMessageBatchCommandInput) => {
      if (Entries.length === 0) throw awsError("EmptyBatchRequest", "There should be at least one entry");
      if (Entries.length > 10) throw awsError("TooManyEntriesInBatchRequest", "A batch takes at most 10 entries");
      if (Entries.reduce((sum, { MessageBody = "" }) => sum + Buffer.byteLength(MessageBody), 0) > MAX_BYTES)
        throw awsError("BatchRequestTooLong", "A batch holds at most 1 MiB");
      return { Successful: Entries.map(({ Id, ...entry }) => ({ Id, ...this.#send(QueueUrl, entry) })) };
    },

    ChangeMessageVisibility: (input: sdk.ChangeMessageVisibilityCommandInput) => {
      this.#at(input.QueueUrl).changeVisibility(input.ReceiptHandle ?? "", 1000 * (input.VisibilityTimeout ?? 0));
      return {};
    },
  };

  #send(url: string | undefined, entry: Omit<sdk.SendMessageCommandInput, "QueueUrl">) {
    const { MessageBody = "", DelaySeconds = 0, MessageGroupId: group, MessageAttributes: attributes, ...rest } = entry;
    requireNone(rest);
    const isDelay = Number.isInteger(DelaySeconds) && DelaySeconds >= 0 && DelaySeconds <= 900;
    if (!isDelay || !/^[!-~]{1,128}$/.test(group ?? "-") || Buffer.byteLength(MessageBody) > MAX_BYTES)
      throw awsError("InvalidParameterValue", "The delay, the group or the size is invalid");
    return { MessageId: this.#at(url).send(MessageBody, DelaySeconds, { group, attributes }) };
  }

  #at(url = ""): Queue {
    const queue = this.all.get(url.slice(url.lastIndexOf("/") + 1));
    if (!queue) throw awsError("QueueDoesNotExist", "The specified queue does not exist");
    return queue;
  }
}
