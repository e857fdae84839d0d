// From declared metrics to CloudWatch's.
import type { Duration } from "aws-cdk-lib";
import * as cloudwatch from "aws-cdk-lib/aws-cloudwatch";
import { DEPLOYMENT_DIMENSION, type Metric, NAMESPACE, type Statistic } from "../../shared/telemetry/metric.ts";

const schemaOf = ({ dimensions }: Metric) => [DEPLOYMENT_DIMENSION, ...dimensions];

/** One series. `values` has one for each of the metric's dimensions. */
export function withDimensions(
  deployment: string,
  { name }: Metric,
  statistic: Statistic,
  period: Duration,
  values = {},
) {
  const dimensionsMap = { [DEPLOYMENT_DIMENSION]: deployment, ...values };
  const label = `${name} ${statistic}`;
  return new cloudwatch.Metric({ namespace: NAMESPACE, metricName: name, dimensionsMap, statistic, period, label });
}

/** For a graph: one line for each set of dimension values that has data. */
export function graphed(deployment: string, metric: Metric, statistic: Statistic, period: Duration) {
  if (metric.dimensions.length === 0) return withDimensions(deployment, metric, statistic, period);
  const terms = `{${[NAMESPACE, ...schemaOf(metric)].join(",")}} MetricName="${metric.name}" ${DEPLOYMENT_DIMENSION}="${deployment}"`;
  const dimensions = metric.dimensions.map((dimension) => `\${PROP('Dim.${dimension}')}`);
  const label = [metric.name, statistic, ...dimensions].join(" ");
  return new cloudwatch.MathExpression({ expression: `SEARCH('${terms}', '${statistic}')`, label, period });
}

/** For an alarm. Each series of a grouped query fires on its own and is named, so one alarm serves any fleet. */
export function alarmed(deployment: string, metric: Metric, period: Duration) {
  if (metric.dimensions.length === 0) return withDimensions(deployment, metric, "Maximum", period);
  const quoted = (names: readonly string[]) => names.map((name) => `"${name}"`).join(", ");
  const expression =
    `SELECT MAX("${metric.name}") FROM SCHEMA(${quoted([NAMESPACE, ...schemaOf(metric)])}) ` +
    `WHERE "${DEPLOYMENT_DIMENSION}" = '${deployment}' GROUP BY ${quoted(metric.dimensions)} ORDER BY MAX() DESC`;
  return new cloudwatch.MathExpression({ expression, period, label: metric.name });
}
