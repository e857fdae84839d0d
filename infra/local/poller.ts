// An SQS event source mapping.
import type { SQSBatchResponse } from "aws-lambda";
import { pause } from "../../shared/time.ts";
import type { QueueMessage, Queues } from "./queues.ts";
import { lastName } from "./template.ts";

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
  /** How long to wait for a running invocation to end, before taking messages for one more. */
  patienceMs(): number;
}

export async function poll(
  { EventSourceArn: eventSourceARN, BatchSize, FunctionResponseTypes = [], ScalingConfig }: MappingProperties,
  queues: Queues,
  { invoke, patienceMs }: Consumer,
  signal: AbortSignal,
): Promise<void> {
  const queue = lastName(eventSourceARN);
  const running = new Set<Promise<unknown>>();
  while (!signal.aborted) {
    if (running.size >= ScalingConfig.MaximumConcurrency) await Promise.race(running);
    else if (running.size > 0 && patienceMs() > 0) await Promise.race([...running, pause(patienceMs())]);
    const messages = await queues.receive(queue, BatchSize, 1);
    if (messages.length === 0 || signal.aborted) continue;
    const work: Promise<unknown> = consume(messages).finally(() => running.delete(work));
    running.add(work);
  }

  async function consume(messages: QueueMessage[]): Promise<void> {
    const Records = messages.map(({ MessageId, Body }) => ({ messageId: MessageId, body: Body, eventSourceARN }));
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
