// Notes the highest value of each metric that a test saw, for metric-coverage.ts. Every test file loads this.
import { appendFileSync } from "node:fs";
import type { Sample } from "../../infra/testing/emf.ts";
import { NAMESPACE } from "../../shared/telemetry/metric.ts";

export const signature = (namespace: string, name: string, dimensions: string[]) =>
  `${namespace} ${name} [${dimensions.toSorted()}]`;

export type Peak = [signature: string, value: number];

export function peaksOf(values: Peak[]) {
  return new Map(values.toSorted((a, b) => a[1] - b[1]));
}

export function recordSamples(samples: Sample[]) {
  const file = process.env.OUTBOARD_TEST_SAMPLES;
  const peaks = peaksOf(
    samples.map(({ namespace = NAMESPACE, name, dimensions, value }) => [
      signature(namespace, name, Object.keys(dimensions)),
      value,
    ]),
  );
  if (file) appendFileSync(file, `${JSON.stringify([...peaks])}\n`);
}
