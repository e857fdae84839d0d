// An SQS event source mapping.
import { cpus } from "node:os";
import type { SQSBatchResponse } from "aws-lambda";
import { pause } from "../../shared/time.ts";
import type { QueueMessage, Queues } from "./queues.ts";
import { lastName } from "./template.ts";

const LOOK_MS = 150;
const LONGEST_WAIT_MS = 1500;

export interface MappingProperties {
  EventSourceArn: string;
  FunctionName: string;
  BatchSize: number;
  FunctionResponseTypes?: string[];
  ScalingConfig: { MaximumConcurrency: number };
}

export interface Consumer {
  /** Gives undefined for a failed invocation, whose messages return after the visibility timeout. */
  invoke(event: object): Promise<{ result: unknown } | undefined>;
  /** Whether one more invocation would need no cold start. */
  isWarm(): boolean;
}

export async function poll(
  { EventSourceArn: eventSourceARN, BatchSize, FunctionResponseTypes = [], ScalingConfig }: MappingProperties,
  queues: Queues,
  { invoke, isWarm }: Consumer,
  signal: AbortSignal,
): Promise<void> {
  const queue = lastName(eventSourceARN);
  const running = new Set<Promise<unknown>>();
  while (!signal.aborted) {
    if (running.size >= ScalingConfig.MaximumConcurrency) await Promise.race(running);
    else if (running.size > 0 && !isWarm()) await untilWorthAColdStart(Promise.race(running));
    const messages = await queues.receive(queue, BatchSize, 1);
    if (messages.length === 0 || signal.aborted) continue;
    const work: Promise<unknown> = consume(messages).finally(() => running.delete(work));
    running.add(work);
  }

  async function consume(messages: QueueMessage[]): Promise<void> {
    const Records = messages.map(({ MessageId, Body, Attributes }) => ({
      messageId: MessageId,
      body: Body,
      attributes: Attributes,
      eventSourceARN,
    }));
    const outcome = await invoke({ Records });
    if (!outcome) return;
    const report = FunctionResponseTypes.includes("ReportBatchItemFailures") ? outcome.result : undefined;
    const failed = (report as SQSBatchResponse | undefined)?.batchItemFailures.map((each) => each.itemIdentifier) ?? [];
    const Entries = messages
      .filter(({ MessageId }) => !failed.includes(MessageId))
      .map(({ ReceiptHandle }, i) => ({ Id: String(i), ReceiptHandle }));
    if (Entries.length > 0) await queues.call(queue, "DeleteMessageBatch", { Entries });
  }
}

/**
 * On Lambda a cold start takes nothing from the invocations that are running. Here they share the machine's cores, so
 * it waits until one of those has ended, or a core is idle, or it has waited for long.
 */
async function untilWorthAColdStart(oneEnded: Promise<unknown>): Promise<void> {
  const idleMs = () => cpus().reduce((sum, { times }) => sum + times.idle, 0);
  for (let waited = 0; waited < LONGEST_WAIT_MS; waited += LOOK_MS) {
    const before = idleMs();
    const hasEnded = await Promise.race([oneEnded.then(() => true), pause(LOOK_MS)]);
    if (hasEnded || idleMs() - before > 0.75 * LOOK_MS) return;
  }
}
