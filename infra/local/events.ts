import { randomUUID } from "node:crypto";
import { HINT } from "../../shared/engine/hint.ts";
import { ACCOUNT, json, refusal, type Service, unmodelled } from "./call.ts";
import type { Template } from "./template.ts";

export interface BusEvent {
  source: string;
  "detail-type": string;
  detail: object;
  [field: string]: unknown;
}

export interface RuleProperties {
  EventBusName?: string;
  EventPattern?: object;
  ScheduleExpression?: string;
  Targets: { Arn: string; Input?: string }[];
}

const TARGET_FIELDS = ["Id", "Arn", "Input", "DeadLetterConfig", "RetryPolicy"];
const UNIT_SECONDS: Record<string, number> = { minute: 60, hour: 3600 };

/** EventBridge: `PutEvents`, and the template's rules and schedules. */
export class Events {
  readonly rules: RuleProperties[];
  /** Sees each event that a function publishes, apart from hints. */
  onPublished: ((event: BusEvent) => void) | undefined;
  readonly #template: Template;
  readonly #buses: string[];
  readonly #deliver: (targetArn: string, body: string) => void;

  constructor(template: Template, deliver: (targetArn: string, body: string) => void) {
    this.rules = template.all<RuleProperties>("AWS::Events::Rule");
    this.#template = template;
    this.#buses = ["default", ...template.all<{ Name: string }>("AWS::Events::EventBus").map(({ Name }) => Name)];
    this.#deliver = deliver;
    const unknown = this.rules
      .flatMap(({ Targets }) => Targets.flatMap(Object.keys))
      .find((key) => !TARGET_FIELDS.includes(key));
    if (unknown) throw new Error(`the local stack does not model ${unknown} on a rule's target`);
  }

  readonly serve: Service = (call) => {
    if (call.operation === "DescribeEventBus") {
      const { Name } = call.input;
      const exists = this.#buses.includes(String(Name));
      return exists ? json({ Name }) : refusal(call, "ResourceNotFoundException", `Event bus ${Name} does not exist.`);
    }
    if (call.operation !== "PutEvents") return unmodelled(call);
    const entries = call.input.Entries as Record<string, string>[];
    if (entries.length > 10) return refusal(call, "ValidationException", "PutEvents takes at most 10 entries");
    const Entries = entries.map(({ EventBusName = "default", Source = "", DetailType = "", Detail = "{}" }) => {
      const event = { source: Source, "detail-type": DetailType, detail: JSON.parse(Detail) };
      if (DetailType !== HINT) this.onPublished?.(event);
      return { EventId: this.put(EventBusName, event) };
    });
    return json({ FailedEntryCount: 0, Entries });
  };

  /** As on AWS, an event for a bus that does not exist is accepted and lost. */
  put(bus: string, fields: BusEvent): string {
    const id = randomUUID();
    const origin = { account: ACCOUNT, region: this.#template.region, time: new Date().toISOString() };
    const event = { version: "0", id, ...origin, resources: [], ...fields };
    for (const rule of this.rules) {
      const { EventBusName = "default", EventPattern } = rule;
      if (EventBusName === bus && EventPattern && matches(EventPattern, event)) this.fire(rule, event);
    }
    return id;
  }

  fire({ Targets }: RuleProperties, event: object = { source: "aws.events", "detail-type": "Scheduled Event" }): void {
    for (const { Arn, Input } of Targets) this.#deliver(Arn, Input ?? JSON.stringify(event));
  }

  startSchedules(signal: AbortSignal): void {
    for (const rule of this.rules.filter(({ ScheduleExpression }) => ScheduleExpression)) {
      const [, amount, unit = ""] = /^rate\((\d+) (minute|hour)s?\)$/.exec(rule.ScheduleExpression ?? "") ?? [];
      if (!amount) throw new Error(`the local stack does not model the schedule ${rule.ScheduleExpression}`);
      const timer = setInterval(() => this.fire(rule), Number(amount) * (UNIT_SECONDS[unit] ?? 0) * 1000);
      signal.addEventListener("abort", () => clearInterval(timer));
    }
  }
}

export function matches(pattern: object, event: unknown): boolean {
  return Object.entries(pattern).every(([field, wanted]: [string, object]) => {
    const value = (event as Record<string, unknown> | undefined)?.[field];
    // As in EventBridge, a list of mappings matches if one of them does.
    if (!Array.isArray(wanted)) return [value].flat().some((each) => matches(wanted, each));
    return wanted.some((test) => [value].flat().some((each) => passes(test, each)));
  });
}

function passes(test: unknown, value: unknown): boolean {
  if (typeof test !== "object" || test === null) return test === value;
  const [operator, operand] = Object.entries(test)[0] ?? [];
  if (operator === "exists") return operand === (value !== undefined);
  if (operator === "prefix" && typeof operand === "string")
    return typeof value === "string" && value.startsWith(operand);
  if (operator === "suffix" && typeof operand === "string") return typeof value === "string" && value.endsWith(operand);
  if (operator === "anything-but") return value !== undefined && ![operand].flat().some((each) => passes(each, value));
  throw new Error(`the local stack does not model the pattern ${JSON.stringify(test)}`);
}
