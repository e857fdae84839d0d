/** The `source` of hints and ticks, and of the events of a controller that has no source of its own. */
export const EVENT_SOURCE = "outboard";

/** An EventBridge event. */
export interface AwsEvent {
  source: string;
  "detail-type": string;
  detail: Record<string, unknown>;
  account?: string | undefined;
  region?: string | undefined;
  time?: string | undefined;
  [field: string]: unknown;
}

/** No retry can make sense of this message, so it goes to the dead-letter queue as it is. */
export class MalformedMessage extends Error {}
