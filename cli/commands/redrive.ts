import {
  ChangeMessageVisibilityBatchCommand,
  ReceiveMessageCommand,
  StartMessageMoveTaskCommand,
} from "@aws-sdk/client-sqs";
import type { Command } from "commander";
import type { Scope } from "../../shared/fleet/control.ts";
import { report } from "../../shared/terminal.ts";
import { plural } from "../../shared/text.ts";
import { CONTROLLER_OPTION, Queues, scopeFrom } from "../queues.ts";
import { JSON_OPTION, operating, type Target, withTarget } from "../target.ts";

interface Options extends Scope {
  show?: boolean;
}

export function redrive(program: Command): void {
  operating(program, "redrive", "move dead letters back to their queues")
    .option(...CONTROLLER_OPTION)
    .option("--show", "move nothing, and print up to ten of each queue with their reasons")
    .option(...JSON_OPTION)
    .action(withTarget<Options>(async (target, options) => report(options, await run(target, options), render)));
}

async function run(target: Target, options: Options) {
  const { description, names } = target;
  const { controller } = scopeFrom(target, options);
  const queues = new Queues(target);
  const results = [];
  for (const name of description.controllers.filter((each) => (controller ?? each) === each)) {
    const [dead, live] = await Promise.all([
      queues.describe(names.deadLetters(name)),
      queues.describe(names.queue(name)),
    ]);
    if (dead.waiting === 0) continue;
    const samples = options.show ? await peek(queues, dead.url) : undefined;
    // Letters that we or EventBridge put there have no source queue on record, so the destination has to be named.
    if (!samples)
      await queues.client.send(new StartMessageMoveTaskCommand({ SourceArn: dead.arn, DestinationArn: live.arn }));
    results.push({ controller: name, messages: dead.waiting, samples });
  }
  return results;
}

async function peek({ client }: Queues, QueueUrl: string | undefined) {
  const look = { MaxNumberOfMessages: 10, VisibilityTimeout: 10, WaitTimeSeconds: 1, MessageAttributeNames: ["All"] };
  const { Messages = [] } = await client.send(new ReceiveMessageCommand({ QueueUrl, ...look }));
  const Entries = Messages.map(({ ReceiptHandle }, i) => ({ Id: String(i), ReceiptHandle, VisibilityTimeout: 0 }));
  if (Entries.length > 0) await client.send(new ChangeMessageVisibilityBatchCommand({ QueueUrl, Entries }));
  return Messages.map(({ Body = "", MessageAttributes: { reason, ERROR_MESSAGE } = {} }) => ({
    reason: (reason ?? ERROR_MESSAGE)?.StringValue ?? "its invocations failed",
    body: Body,
  }));
}

function render(results: Awaited<ReturnType<typeof run>>): string {
  const lines = results.flatMap(({ controller, messages, samples }) => [
    `${controller}: ${samples ? "has" : "moving"} ${plural(messages, "dead letter")}`,
    ...(samples ?? []).map(({ reason, body }) => `  ${reason}: ${JSON.stringify(body.slice(0, 300))}`),
  ]);
  return lines.join("\n") || "There are no dead letters.";
}
