// Hands an event to controllers as a rule would. It goes straight to their queues, because EventBridge lets nobody but
// AWS publish under an `aws.*` source.
import { randomUUID } from "node:crypto";
import { GetQueueUrlCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import type { Command } from "commander";
import { matches } from "../../infra/local/events.ts";
import { type AwsEvent, EVENT_SOURCE } from "../../shared/aws/events.ts";
import { isMissingFile, MB, readText } from "../../shared/config/text-file.ts";
import { parseMessage } from "../../shared/engine/message.ts";
import { messageOf, UsageError } from "../../shared/errors.ts";
import { say, warn } from "../../shared/terminal.ts";
import { secondsSince, timestamp } from "../../shared/time.ts";
import { confirm } from "../confirm.ts";
import { CONTROLLER_OPTION, Queues, scopeFrom } from "../queues.ts";
import { operating, type Target, withTarget } from "../target.ts";

const STALE_SECONDS = 60;

interface Options {
  controller?: string;
  yes?: boolean;
}

export function event(program: Command): void {
  operating(program, "event", "hand an EventBridge event to the controllers whose patterns match it")
    .argument("<file>", "one event, as JSON")
    .option(...CONTROLLER_OPTION)
    .option("--yes", "do not ask")
    .action((file: string, options: unknown, command: Command) => {
      const given = readEvent(file);
      return withTarget<Options>((target, all) => hand(target, given, all))(options, command);
    });
}

export function readEvent(file: string): AwsEvent {
  let json: Partial<AwsEvent> | null;
  try {
    json = JSON.parse(readText(file, MB / 4));
  } catch (error) {
    const why = error instanceof SyntaxError ? `is not JSON: ${error.message}` : messageOf(error);
    throw new UsageError(`${file} ${isMissingFile(error) ? "does not exist" : why}`);
  }
  const refuse = (why: string) => new UsageError(`${file} is not an event for a controller: ${why}`);
  if (typeof json !== "object" || json === null || Array.isArray(json)) throw refuse("give one JSON object");
  if ("Source" in json) throw refuse("it is an entry for PutEvents; give source, detail-type and detail");
  if (json.source === EVENT_SOURCE) throw refuse(`the source ${EVENT_SOURCE} is Outboard's own; use outboard resync`);
  const message = parseMessage(JSON.stringify(json));
  if (message instanceof Error) throw refuse(message.message);
  if (json.time !== undefined && Number.isNaN(Date.parse(json.time))) throw refuse("its time is not a date");
  return json as AwsEvent;
}

/** With `only`, a pattern that cannot be evaluated here counts as a match. */
export function receiversOf(patterns: Record<string, object[]>, given: AwsEvent, only?: string): string[] {
  const takes = (controller: string, pattern: object) => {
    try {
      return matches(pattern, given);
    } catch {
      if (!only)
        warn(`cannot evaluate a pattern of ${controller}; to hand it the event, give --controller ${controller}`);
      return only !== undefined;
    }
  };
  return Object.entries(patterns)
    .filter(([name, own]) => (only ?? name) === name && own.some((pattern) => takes(name, pattern)))
    .map(([name]) => name);
}

async function hand(target: Target, given: AwsEvent, options: Options): Promise<void> {
  const { description, names, config } = target;
  const complete = () => ({ version: "0", id: randomUUID(), time: timestamp(), resources: [], ...given });
  const receivers = receiversOf(description.events, complete(), scopeFrom(target, options).controller);
  const what = `${JSON.stringify(given["detail-type"])} from ${JSON.stringify(given.source)}`;
  if (receivers.length === 0)
    throw new Error(`no pattern of ${options.controller ?? "any controller"} matches ${what}`);
  if (secondsSince(given.time) > STALE_SECONDS)
    warn(`its time is ${given.time}, so it may be ignored as late; without a time it happens now`);

  if (!options.yes) {
    const who = `${receivers.join(", ")} of the deployment ${config.name}`;
    const detail = JSON.stringify(given.detail).slice(0, 2000);
    await confirm(`${who} will take this for real, and act on it:\n  ${what}\n  ${detail}`, "nothing was sent");
  }
  const { client } = new Queues(target);
  // Its time is when it is sent, however long the question took.
  const MessageBody = JSON.stringify(complete());
  for (const name of receivers) {
    const { QueueUrl } = await client.send(new GetQueueUrlCommand({ QueueName: names.queue(name) }));
    await client.send(new SendMessageCommand({ QueueUrl, MessageBody }));
    say(`Handed ${what} to ${name}.`);
  }
}
