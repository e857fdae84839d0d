import { SendMessageBatchCommand, SQSClient } from "@aws-sdk/client-sqs";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { backoff, pause } from "../time.ts";
import { aws, withDeadlines } from "./client.ts";

export const MAX_DELAY_SECONDS = 900;
const MAX_ATTEMPTS = 4;

export interface Outgoing {
  body: string;
  delaySeconds?: number;
  /** Why it was dead-lettered. */
  reason?: string;
}

const client = aws.attach(new SQSClient({ ...withDeadlines(), useQueueUrlAsEndpoint: false }), { service: "SQS" });

/** Resolves once the queue has accepted every message. */
export async function sendMessages(queueUrl: string, messages: readonly Outgoing[]): Promise<void> {
  await pMap(chunks(messages, 10), (batch) => sendBatch(queueUrl, batch), { concurrency: 4 });
}

async function sendBatch(QueueUrl: string, messages: Outgoing[]): Promise<void> {
  let Entries = messages.map(({ body, delaySeconds = 0, reason }, i) => ({
    Id: String(i),
    MessageBody: body,
    DelaySeconds: Math.min(MAX_DELAY_SECONDS, Math.max(0, Math.ceil(delaySeconds))),
    // JSON quoting removes the control characters that SQS refuses.
    ...(reason && {
      MessageAttributes: { reason: { DataType: "String", StringValue: JSON.stringify(reason.slice(0, 1000)) } },
    }),
  }));
  for (let attempt = 1; ; attempt++) {
    const { Failed = [] } = await client.send(new SendMessageBatchCommand({ QueueUrl, Entries }));
    if (Failed.length === 0) return;
    if (attempt === MAX_ATTEMPTS) throw new Error(`SQS refused ${Failed.length} messages: ${Failed[0]?.Code}`);
    Entries = Entries.filter(({ Id }) => Failed.some((failure) => failure.Id === Id));
    await pause(backoff(attempt, 25, 1000));
  }
}
