import { json, type Service, unmodelled } from "./call.ts";

const KEPT_LINES = 20_000;

interface LogEvent {
  group: string;
  eventId: string;
  timestamp: number;
  message: string;
}

/** CloudWatch Logs: the last lines, without metrics. It ignores filter patterns, which `outboard logs` applies again. */
export class Logs {
  readonly #events: LogEvent[] = [];
  #count = 0;

  add(group: string, message: string): void {
    if (message.startsWith('{"_aws"')) return;
    this.#events.push({ group, eventId: String(this.#count++), timestamp: Date.now(), message });
    if (this.#events.length > 2 * KEPT_LINES) this.#events.splice(0, KEPT_LINES);
  }

  readonly serve: Service = (call) => {
    if (call.operation !== "FilterLogEvents") return unmodelled(call);
    const { logGroupName, startTime = 0 } = call.input as { logGroupName: string; startTime?: number };
    return json({
      events: this.#events.filter(({ group, timestamp }) => group === logGroupName && timestamp >= startTime),
    });
  };
}
