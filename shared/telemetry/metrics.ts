import { Metrics } from "@aws-lambda-powertools/metrics";
import { getOrCreate } from "../collections.ts";
import { type Metric, NAMESPACE } from "./metric.ts";

type Dimensions<D extends string> = [D] extends [never] ? [] : [Record<D, string>];

// Clusters run side by side in one invocation, so values are held by their dimensions until the flush.
const pending = new Map<string, Map<Metric, number[]>>();

function valuesOf(metric: Metric, dimensions: object = {}): number[] {
  const group = getOrCreate(pending, JSON.stringify(dimensions), () => new Map<Metric, number[]>());
  return getOrCreate(group, metric, () => []);
}

/** Adds to a counter. Zero is left out, so that an idle fleet is not billed for it. */
export function count<D extends string>(metric: Metric<D>, amount: number, ...[dimensions]: Dimensions<D>): void {
  if (amount === 0) return;
  const values = valuesOf(metric, dimensions);
  values[0] = (values[0] ?? 0) + amount;
}

/** Records one sample of a gauge or a distribution. */
export function observe<D extends string>(metric: Metric<D>, value: number, ...[dimensions]: Dimensions<D>): void {
  valuesOf(metric, dimensions).push(value);
}

export interface Series {
  metric: Metric;
  dimensions: Record<string, string>;
}

/** The greatest value of each of a metric's series that has yet to be flushed. */
export function pendingPeaks({ name }: Metric): (Series & { peak: number })[] {
  return [...pending].flatMap(([dimensions, group]) =>
    [...group]
      .filter(([metric]) => metric.name === name)
      .map(([metric, values]) => ({
        metric,
        dimensions: JSON.parse(dimensions),
        peak: values.reduce((a, b) => Math.max(a, b)),
      })),
  );
}

/** In a line of its own, which says that it is no measurement. */
export function publishZero(deployment: string, { metric, dimensions: defaultDimensions }: Series): void {
  const output = new Metrics({ namespace: NAMESPACE, serviceName: deployment, defaultDimensions });
  output.addMetadata("allClear", "true");
  output.addMetric(metric.name, metric.unit, 0);
  output.publishStoredMetrics();
}

/** Writes what was recorded to the log, in CloudWatch's embedded metric format. */
export function flushMetrics(deployment: string): void {
  for (const [dimensions, group] of pending) {
    // Powertools starts a new log line, with only its default dimensions, at CloudWatch's limit of 100 values.
    const defaultDimensions = JSON.parse(dimensions);
    const output = new Metrics({ namespace: NAMESPACE, serviceName: deployment, defaultDimensions });
    for (const [{ name, unit }, values] of group) for (const value of values) output.addMetric(name, unit, value);
    if (output.hasStoredMetrics()) output.publishStoredMetrics();
  }
  pending.clear();
}
