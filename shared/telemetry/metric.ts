// Metrics, dashboard panels and alarms are declared as data, once, for both the functions and the stack.

export const NAMESPACE = "Outboard";
/** Every metric has this dimension, whose value is the deployment's name. */
export const DEPLOYMENT_DIMENSION = "service";

/** Each distinct set of dimension values is billed for every hour in which it has data, so keep them few. */
export interface Metric<Dimension extends string = string> {
  readonly name: string;
  readonly unit: "Count" | "Percent" | "Seconds" | "Milliseconds";
  readonly dimensions: readonly Dimension[];
}

export function metric<const Dimension extends string = never>(
  name: string,
  unit: Metric["unit"] = "Count",
  dimensions: readonly Dimension[] = [],
): Metric<Dimension> {
  return { name, unit, dimensions };
}

export type Statistic = "Sum" | "Average" | "Minimum" | "Maximum" | "p50" | "p99";

export interface Panel {
  title: string;
  /** Shown at the top of the dashboard instead of in its section. */
  overview?: boolean;
  /** A metric with dimensions is drawn as one line for each set of values. */
  series: [Metric, Statistic][];
}

/** Fires when the metric's maximum is above the threshold. No data means all is well. */
export interface Alarm {
  /** Also the heading of its entry in the runbook. */
  name: string;
  description: string;
  /** With dimensions, it fires for each set of values on its own, and names them. */
  metric: Metric;
  threshold: number;
  /** With 1, the default, it fires at once. With 2 it takes two of the last three sweep intervals. */
  periods?: 1 | 2;
}
