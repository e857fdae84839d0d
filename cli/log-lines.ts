// Which lines of the functions' logs are wanted, and how they read. All of this is pure.
import type { FilteredLogEvent } from "@aws-sdk/client-cloudwatch-logs";
import { printable } from "../shared/text.ts";

/** Each value has been checked to be a name, and so is safe in a filter pattern. */
export interface Filter {
  cluster?: string | undefined;
  controller?: string | undefined;
  object?: string | undefined;
}

export interface Line {
  id: string;
  time: number;
  function: string;
  fields: Record<string, unknown>;
}

/** Lambda's own lines around each invocation. A report with a status tells of a timeout or of too little memory. */
const ROUTINE = /^(START|END|INIT_START) |^REPORT (?![\s\S]*Status: )/;
/** Said by every line, or shown in a place of its own. */
const UNSHOWN =
  /^(level|message|timestamp|service|sampling_rate|xray_trace_id|cold_start|function_\w+|cluster|object)$/;

/** Undefined for metrics and routine. What is not JSON comes from the runtime, and is kept as a message. */
export function lineOf(name: string, { eventId, timestamp = 0, message = "" }: FilteredLogEvent): Line | undefined {
  const fields = parse(message) ?? { message: message.trim() };
  if ("_aws" in fields || ROUTINE.test(message)) return undefined;
  return { id: `${name} ${eventId}`, time: timestamp, function: name, fields };
}

function parse(text: string): Record<string, unknown> | undefined {
  try {
    return text.startsWith("{") ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
}

const bareName = (object: string) => object.replace(/.*\//, "");

/** It only saves fetching lines. `isWanted` decides. */
export function patternOf({ cluster, controller, object }: Filter): string {
  const tests = Object.entries({ cluster, controller, object: object && `*${bareName(object)}` })
    .filter(([, value]) => value)
    .map(([field, value]) => `$.${field} = "${value}"`);
  return tests.length > 0 ? `{ ${tests.join(" && ")} }` : "-CloudWatchMetrics";
}

export function isWanted({ fields }: Line, { cluster, controller, object }: Filter): boolean {
  if ((cluster && fields.cluster !== cluster) || (controller && fields.controller !== controller)) return false;
  if (!object) return true;
  // Either side may lack the namespace.
  const logged = String(fields.object ?? "");
  return logged.includes("/") && object.includes("/") ? logged === object : bareName(logged) === bareName(object);
}

export function renderLine({ time, function: name, fields }: Line, asJson = false): string {
  const timestamp = new Date(time).toISOString();
  if (asJson) return JSON.stringify({ ...fields, timestamp, function: name });
  const { level = "-", cluster, object, message } = fields;
  const details = Object.entries(fields)
    .filter(([key, value]) => !UNSHOWN.test(key) && !(key === "controller" && value === name))
    .map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  const about = [name, cluster, object].filter(Boolean).join(" ");
  // One entry stays one line, so that text from a cluster cannot pose as another.
  return printable([timestamp, String(level).padEnd(5), `${about}:`, message, ...details].join(" "));
}

/** For someone who watches a terminal: the time of day, and a stack as lines of its own. */
export function renderForPeople({ fields: { stack, ...fields }, ...line }: Line): string {
  const frames = typeof stack === "string" ? stack.split("\n").map((frame) => `    ${printable(frame.trim())}`) : [];
  return [
    renderLine({ ...line, fields }).replace(/^\S+/, new Date(line.time).toTimeString().slice(0, 8)),
    ...frames,
  ].join("\n");
}
