import { DescribeEventBusCommand, EventBridgeClient, PutEventsCommand } from "@aws-sdk/client-eventbridge";
import pMap from "p-map";
import { chunks } from "../collections.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { backoff, Cached, pause } from "../time.ts";
import { type AwsOptions, aws, withDeadlines } from "./client.ts";
import { EVENT_SOURCE } from "./events.ts";

const MAX_ATTEMPTS = 4;

export class Bus {
  readonly #name: string;
  readonly #client: EventBridgeClient;
  readonly #exists: Cached<unknown>;

  constructor(name: string, options?: AwsOptions) {
    this.#name = name;
    this.#client = aws.attach(new EventBridgeClient(withDeadlines(options)), { service: "EventBridge" });
    this.#exists = new Cached(() => this.#client.send(new DescribeEventBusCommand({ Name: name })));
  }

  /** EventBridge accepts events for a bus that does not exist, and loses them. */
  async check(): Promise<void> {
    await this.#exists.get(15 * 60_000);
  }

  /** Resolves once the bus has accepted every event. After a failure some of them may have been published. */
  async publish(detailType: string, details: readonly object[], source = EVENT_SOURCE): Promise<void> {
    await this.check();
    await pMap(chunks(details, 10), (batch) => this.#put(source, detailType, batch), { concurrency: 4 });
  }

  async #put(Source: string, DetailType: string, details: readonly object[]): Promise<void> {
    const common = { EventBusName: this.#name, Source, DetailType };
    let Entries = details.map((detail) => ({ ...common, Detail: JSON.stringify(detail) }));
    for (let attempt = 1; ; attempt++) {
      const { Entries: results = [] } = await this.#client.send(new PutEventsCommand({ Entries }));
      Entries = Entries.filter((_, i) => !results[i]?.EventId);
      if (Entries.length === 0) return;
      const code = results.find(({ ErrorCode }) => ErrorCode)?.ErrorCode;
      if (code === "ThrottlingException") count(runtimeMetrics.apiThrottles, 1, { Api: "EventBridge" });
      if (attempt === MAX_ATTEMPTS || (code !== "ThrottlingException" && code !== "InternalFailure")) {
        throw new Error(`EventBridge refused ${Entries.length} events: ${code}`);
      }
      count(runtimeMetrics.apiRetries, 1, { Api: "EventBridge" });
      await pause(backoff(attempt, 25, 1000));
    }
  }
}
