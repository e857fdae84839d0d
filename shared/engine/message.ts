import * as z from "zod/mini";
import { type AwsEvent, EVENT_SOURCE, MalformedMessage } from "../aws/events.ts";
import type { Echo } from "./echo.ts";
import { HINT, type Hint, MESSAGE_FORMAT, TICK } from "./hint.ts";

const word = z.string().check(z.minLength(1), z.maxLength(512));
const counter = z.optional(z.int().check(z.gte(0)));

const eventSchema = z.looseObject({
  source: word,
  "detail-type": word,
  detail: z.record(z.string(), z.unknown()),
  account: z.optional(z.string()),
  region: z.optional(z.string()),
  time: z.optional(z.string()),
});

const hintSchema = z.object({
  format: z.number(),
  controller: word,
  cluster: word,
  kind: word,
  keys: z.array(
    z.object({
      name: word,
      namespace: z.optional(word),
      uid: z.optional(word),
      version: z.optional(word),
      tombstone: z.optional(z.record(word, word)),
      retry: z.optional(word),
      causes: z.optional(z.array(word)),
      rerun: z.optional(z.boolean()),
      event: z.optional(eventSchema),
      doubt: z.optional(word),
    }),
  ),
  attempt: counter,
  waits: counter,
  early: z.optional(z.boolean()),
  forCanary: z.optional(z.boolean()),
  notBefore: z.optional(z.number()),
  changes: z.optional(
    z.array(
      z.object({
        watch: z.int(),
        plural: word,
        name: word,
        namespace: z.optional(word),
        uid: word,
        cause: z.optional(word),
        before: z.optional(z.unknown()),
        after: z.optional(z.unknown()),
      }),
    ),
  ),
});

const echoSchema = z.object({ id: word, requeued: z.optional(z.boolean()) });

export type Message = { hint: Hint } | { tick: true; scheduled: boolean } | { echo: Echo } | { event: AwsEvent };

export function parseMessage(body: string): Message | MalformedMessage {
  try {
    return parse(body);
  } catch (error) {
    if (error instanceof MalformedMessage) return error;
    throw error;
  }
}

function parse(body: string): Message {
  let json: unknown;
  try {
    json = JSON.parse(body);
  } catch {
    throw new MalformedMessage("the body is not JSON");
  }
  const event = check(eventSchema, json);
  if (event.source !== EVENT_SOURCE) return { event };
  if (event.detail.format !== MESSAGE_FORMAT) {
    const format = JSON.stringify(event.detail.format);
    throw new MalformedMessage(`the message has format ${format}, but this release reads format ${MESSAGE_FORMAT}`);
  }
  if (event["detail-type"] === TICK) return { tick: true, scheduled: event.detail.scheduled === true };
  if (event["detail-type"] === HINT && event.detail.echo) return { echo: check(echoSchema, event.detail.echo) };
  if (event["detail-type"] === HINT) return { hint: check(hintSchema, event.detail) };
  throw new MalformedMessage(`unknown detail-type ${JSON.stringify(event["detail-type"])}`);
}

function check<T>(schema: z.ZodMiniType<T>, value: unknown): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const fields = result.error.issues.slice(0, 5).map(({ path }) => path.join(".") || "the body");
  throw new MalformedMessage(`missing or invalid: ${fields.join(", ")}`);
}
