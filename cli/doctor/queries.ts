// From an alarm or a widget, as CloudWatch stores it, to the request that runs its query. All of this is pure.
import type { MetricAlarm, MetricDataQuery } from "@aws-sdk/client-cloudwatch";

interface Rendering {
  id?: string;
  expression?: string;
  stat?: string;
  period?: number;
}

export interface Widget {
  type: string;
  properties: Rendering & { title?: string; query?: string; metrics?: (string | Rendering)[][] };
}

export function queriesOfAlarm(alarm: MetricAlarm): MetricDataQuery[] {
  const { Metrics, Namespace, MetricName, Dimensions, Period, Statistic, ExtendedStatistic } = alarm;
  const MetricStat = { Metric: { Namespace, MetricName, Dimensions }, Period, Stat: Statistic ?? ExtendedStatistic };
  return Metrics?.length ? Metrics : [{ Id: "m", MetricStat }];
}

/** A row is a namespace, a name, pairs of a dimension and its value, and then perhaps options. */
export function queriesOfWidget({ properties: { metrics = [], ...defaults } }: Widget): MetricDataQuery[] {
  return metrics.map((row, i) => {
    const options = { ...defaults, ...row.find((part) => typeof part === "object") };
    const { id: Id = `row${i}`, expression: Expression, stat: Stat = "Average", period: Period = 300 } = options;
    if (Expression) return { Id, Expression, Period };
    const [Namespace, MetricName, ...pairs] = row.filter((part) => typeof part === "string");
    const Dimensions = pairs.flatMap((Name, j) => (j % 2 === 0 ? { Name, Value: pairs[j + 1] } : []));
    return { Id, MetricStat: { Metric: { Namespace, MetricName, Dimensions }, Period, Stat } };
  });
}

export function logQueryOf({ properties: { query = "" } }: Widget) {
  const sources = /SOURCE '([^']*)' \| /g;
  return {
    logGroupNames: [...query.matchAll(sources)].map(([, name = ""]) => name),
    queryString: query.replace(sources, ""),
  };
}
