import assert from "node:assert/strict";

export interface Sample {
  namespace: string;
  name: string;
  dimensions: Record<string, string>;
  value: number;
}

type Definition = { Namespace: string; Dimensions: string[][]; Metrics: { Name: string }[] };
export type MetricEvent = { _aws: { Timestamp: number; CloudWatchMetrics: Definition[] } } & Record<string, unknown>;

/** The samples that CloudWatch would extract from a log event. It throws where CloudWatch would silently take none. */
export function extractSamples(event: MetricEvent): Sample[] {
  const { Timestamp, CloudWatchMetrics } = event._aws;
  assert.ok(Math.abs(Timestamp - Date.now()) < 2 * 3600_000, "the timestamp is in milliseconds, and recent");
  return CloudWatchMetrics.flatMap(({ Namespace, Dimensions, Metrics }) => {
    assert.ok(Metrics.length <= 100, "at most 100 metrics");
    return Dimensions.flatMap((keys) => {
      assert.ok(keys.length <= 30 && keys.every((key) => typeof event[key] === "string"), "dimensions are strings");
      const dimensions = Object.fromEntries(keys.map((key) => [key, String(event[key])]));
      return Metrics.flatMap(({ Name }) => {
        const values = [event[Name]].flat() as number[];
        assert.ok(values.length <= 100 && values.every(Number.isFinite), `${Name} has at most 100 numbers`);
        return values.map((value) => ({ namespace: Namespace, name: Name, dimensions, value }));
      });
    });
  });
}
