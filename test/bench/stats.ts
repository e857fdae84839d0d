export function percentile(values: number[], share: number) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
}

export const median = (values: number[]) => percentile(values, 0.5);

/** Three significant digits are more than the noise allows. */
export const round = (value: number) => Number(value.toPrecision(3));

export interface Figure {
  measure: string;
  value: number;
  unit: string;
  atMost?: number;
  atLeast?: number;
}
