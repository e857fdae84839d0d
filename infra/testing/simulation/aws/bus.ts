// EventBridge: the deployment's bus, the default one, and their rules.
import type * as sdk from "@aws-sdk/client-eventbridge";
import { ACCOUNT } from "../../../local/call.ts";
import { type BusEvent, matches } from "../../../local/events.ts";
import { OFFLINE_ENV } from "../../offline.ts";
import type { Scheduler } from "../scheduler.ts";
import { awsError } from "./call.ts";

const MAX_BYTES = 1024 * 1024;

/** Stands between a rule and its queue: call `send` never, late or several times. */
export type Deliver = (event: BusEvent, send: () => void) => unknown;

/** A queue, or a function. */
type Target = { send(event: BusEvent): unknown };

export class Buses {
  rules: { bus: string; pattern: object; queue: Target }[] = [];
  deliver: Deliver | undefined;
  /** Everything that was put on the deployment's bus. */
  published: { at: number; source: string; type: string; detail: Record<string, unknown> }[] = [];
  /** How many events are between a bus and a queue. */
  underWay = 0;
  readonly #scheduler: Scheduler;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  put(bus: string, fields: BusEvent): string {
    const { random, now } = this.#scheduler;
    const origin = { account: ACCOUNT, region: OFFLINE_ENV.AWS_REGION, time: new Date(now).toISOString() };
    const event = { version: "0", id: random.id(), ...origin, resources: [], ...fields };
    for (const rule of this.rules) if (rule.bus === bus && matches(rule.pattern, event)) this.route(event, rule.queue);
    return event.id;
  }

  route(event: BusEvent, queue: Target): void {
    this.underWay++;
    this.#scheduler.after(this.#scheduler.latency(40), () => {
      this.underWay--;
      const send = () => void queue.send(event);
      if (this.deliver) this.deliver(event, send);
      else send();
    });
  }

  readonly operations = {
    DescribeEventBus: ({ Name }: sdk.DescribeEventBusCommandInput) => ({ Name }),

    PutEvents: ({ Entries = [] }: sdk.PutEventsCommandInput) => {
      const bytes = Entries.reduce((sum, { Detail = "" }) => sum + Buffer.byteLength(Detail), 0);
      if (Entries.length < 1 || Entries.length > 10 || bytes > MAX_BYTES)
        throw awsError("ValidationException", "PutEvents takes 1 to 10 entries, of 1 MiB in all");
      const results = Entries.map(({ EventBusName = "default", Source = "", DetailType: type = "", Detail = "{}" }) => {
        const detail = JSON.parse(Detail);
        this.published.push({ at: this.#scheduler.now, source: Source, type, detail });
        return { EventId: this.put(EventBusName, { source: Source, "detail-type": type, detail }) };
      });
      return { FailedEntryCount: 0, Entries: results };
    },
  };
}
