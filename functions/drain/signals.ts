// A signal is what one of AWS's events said about one instance. All of this is pure.
import {
  AUTO_SCALING_LAUNCH,
  AUTO_SCALING_TERMINATION,
  HEALTH_EVENT,
  instanceIn,
  instancesAffectedBy,
  REBALANCE_RECOMMENDATION,
  SPOT_INTERRUPTION,
  STATE_CHANGE,
} from "../../shared/ec2/events.ts";
import { type AwsEvent, MalformedMessage } from "../../shared/sdk.ts";

/** Longer than any lifecycle hook can hold an instance. */
const KEPT_MS = 49 * 3600_000;
const MAX_SIGNALS = 20;
/** Other scheduled changes, such as the end of support for an image, interrupt nothing. */
const INTERRUPTS = /RETIREMENT|REBOOT|STOP|MAINTENANCE|TERMINATION/;

/** Times are epoch milliseconds, here and throughout this controller. */
export type Signal = { time: number; account?: string | undefined; region?: string | undefined } & (
  | { kind: "spot" }
  | { kind: "rebalance" }
  | { kind: "hook"; group: string; name: string }
  /** `warm` says that the instance is on its way into a warm pool. */
  | { kind: "launch"; group: string; name: string; warm: boolean }
  | { kind: "maintenance"; name: string; start: number; closed: boolean }
  /** It only says that AWS is worth asking again. */
  | { kind: "change" }
);

export type Launch = Extract<Signal, { kind: "launch" }>;

export function ofKind<Kind extends Signal["kind"]>(signals: readonly Signal[], kind: Kind) {
  return signals.filter((each): each is Extract<Signal, { kind: Kind }> => each.kind === kind);
}

/** The launches that no termination hook has followed. */
export function launchesIn(signals: readonly Signal[]): Launch[] {
  return ofKind(signals, "launch").filter(({ time }) => ofKind(signals, "hook").every((hook) => hook.time < time));
}

export function signalIn(event: AwsEvent, now: number): { instances: string[]; signal: Signal } {
  const { account, region, detail, "detail-type": type } = event;
  const common = { time: Math.min(now, Date.parse(event.time ?? "") || now), account, region };
  const about = (signal: Signal) => ({ instances: [instanceIn(event)], signal });
  switch (type) {
    case SPOT_INTERRUPTION:
      return about({ ...common, kind: "spot" });
    case REBALANCE_RECOMMENDATION:
      return about({ ...common, kind: "rebalance" });
    case STATE_CHANGE:
      return about({ ...common, kind: "change" });
    case AUTO_SCALING_TERMINATION:
      return about({ ...common, kind: "hook", ...hookIn(detail) });
    case AUTO_SCALING_LAUNCH:
      return about({ ...common, kind: "launch", ...hookIn(detail), warm: detail.Destination === "WarmPool" });
    case HEALTH_EVENT:
      return { instances: instancesAffectedBy(event), signal: maintenanceIn(event, common.time) };
    default:
      throw new MalformedMessage(`unknown detail-type ${JSON.stringify(type)}`);
  }
}

function hookIn(detail: AwsEvent["detail"]) {
  return { group: required(detail, "AutoScalingGroupName"), name: required(detail, "LifecycleHookName") };
}

function maintenanceIn({ account, region, detail }: AwsEvent, time: number): Signal {
  // Health also delivers to a backup region, and to an organization's account.
  const common = {
    time,
    account: textIn(detail, "affectedAccount") ?? account,
    region: textIn(detail, "eventRegion") ?? region,
  };
  const code = textIn(detail, "eventTypeCode");
  if (code && !INTERRUPTS.test(code)) return { ...common, kind: "change" };
  const start = Date.parse(required(detail, "startTime"));
  if (Number.isNaN(start)) throw new MalformedMessage("missing or invalid: detail.startTime");
  const name = textIn(detail, "eventArn") ?? code ?? "";
  return { ...common, kind: "maintenance", name, start, closed: detail.statusCode === "closed" };
}

function textIn(detail: AwsEvent["detail"], field: string): string | undefined {
  const value = detail[field];
  return typeof value === "string" && value !== "" && value.length <= 1600 ? value : undefined;
}

function required(detail: AwsEvent["detail"], field: string): string {
  const value = textIn(detail, field);
  if (value === undefined) throw new MalformedMessage(`missing or invalid: detail.${field}`);
  return value;
}

export const expiryOf = (signal: Signal) => Math.max(signal.time, "start" in signal ? signal.start : 0) + KEPT_MS;

const subjectOf = (signal: Signal) => `${signal.kind} ${"name" in signal ? signal.name : ""}`;
const isClosed = (signal: Signal) => "closed" in signal && signal.closed;

/** Keeps the latest word on each subject, whatever the order of arrival. Undefined if the signal adds nothing. */
export function withSignal(signals: readonly Signal[], signal: Signal, now: number): Signal[] | undefined {
  const earlier = signals.find((each) => subjectOf(each) === subjectOf(signal));
  // An event's time has whole seconds, so the end of a maintenance wins a tie.
  const lead = earlier && (signal.time - earlier.time || Number(isClosed(signal)) - Number(isClosed(earlier)));
  // Two changes of state may also fall into one second.
  if (lead !== undefined && lead <= 0 && signal.kind !== "change") return undefined;
  return [...signals.filter((each) => each !== earlier && expiryOf(each) > now), signal].slice(-MAX_SIGNALS);
}
