/** The `source` of every event that Outboard publishes. */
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
