// The template's alarms under CloudWatch's rule for missing data, as its guide gives it: it reads further back than
// the evaluation periods, takes the latest real points, and only then fills up as `TreatMissingData` says.
import { afterEach, beforeAll, expect, test, vi } from "vitest";
import { OutboardStack, parseConfig } from "../../../infra/index.ts";
import { extractSamples } from "../../../infra/testing/emf.ts";
import clusters, { metrics } from "../../../shared/clusters/controller.ts";
import { AllClear, CLEAR_FOR_INTERVALS } from "../../../shared/engine/all-clear.ts";
import { count, flushMetrics } from "../../../shared/telemetry/metrics.ts";
import { propertiesOf, synth } from "../../support/synth.ts";

const config = parseConfig({ clusters: [{ name: "east", balancer: {} }] }, "outboard.yaml");
const FURTHER_BACK = 2;
let template;

beforeAll(() => {
  template = synth((app) => new OutboardStack(app, { config })).templates.outboard;
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

const alarmNamed = (name) =>
  propertiesOf(template, "CloudWatch::Alarm").find(({ AlarmName }) => AlarmName === `outboard-${name}`);

/** The state after each period: `!` for ALARM. A point that is undefined is missing. */
function statesOf(alarm, points) {
  const {
    EvaluationPeriods: periods,
    DatapointsToAlarm: needed = periods,
    Threshold,
    TreatMissingData,
    ComparisonOperator,
  } = alarm;
  expect([TreatMissingData, ComparisonOperator]).toEqual(["notBreaching", "GreaterThanThreshold"]);
  const stateAt = (i) => {
    const real = points
      .slice(Math.max(0, i + 1 - periods - FURTHER_BACK), i + 1)
      .filter((point) => point !== undefined);
    return real.slice(-periods).filter((point) => point > Threshold).length >= needed ? "!" : ".";
  };
  return points.map((_, i) => stateAt(i)).join("");
}

/** Each period's maximum, when the sweeps that are marked `x` find the cluster unreachable. */
async function emitted(sweeps) {
  vi.useFakeTimers({ toFake: ["Date"] });
  const items = new Map();
  const table = {
    get: async ({ sk }) => items.get(sk),
    query: async () => [...items.values()],
    write: async ({ put, remove }) => (put ? items.set(put.sk, put) : items.delete(remove.sk)),
  };
  const written = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  const points = [];
  for (const sweep of sweeps) {
    // Each is a new worker, which remembers nothing.
    await new AllClear({ config, table }, clusters).tick();
    if (sweep === "x") count(metrics.unreachable, 1, { Cluster: "east" });
    await new AllClear({ config, table }, clusters).noteBreaches();
    flushMetrics(config.name);
    const samples = written.mock.calls.splice(0).flatMap(([line]) => extractSamples(JSON.parse(line)));
    const values = samples.filter(
      ({ name, dimensions }) => name === "ClusterUnreachable" && dimensions.Cluster === "east",
    );
    points.push(values.length > 0 ? Math.max(...values.map(({ value }) => value)) : undefined);
    vi.advanceTimersByTime(config.sweepInterval * 1000);
  }
  return { points, items };
}

test.each([
  ["scattered failures do not fire it", "x...x...x...", "............", "....!...!..."],
  ["it clears two sweeps after the last failure", "xxx......", ".!!!.....", ".!!!!!..."],
  ["a sweep that drifts into the next period does not clear it", "xx.xx.xx", ".!!!!!!!", ".!!!!!!!"],
])("%s", async (_, sweeps, states, withoutZeros) => {
  const alarm = alarmNamed("ClusterUnreachable");
  expect(alarm.AlarmDescription).toContain("two of the last three sweep intervals");
  expect(statesOf(alarm, (await emitted(sweeps)).points)).toBe(states);
  expect(
    statesOf(
      alarm,
      [...sweeps].map((sweep) => (sweep === "x" ? 1 : undefined)),
    ),
  ).toBe(withoutZeros);
});

test("a series that has recovered stops being emitted, and so billed", async () => {
  const { points, items } = await emitted(`.x${".".repeat(CLEAR_FOR_INTERVALS)}`);
  expect([points, items.size]).toEqual([[undefined, 1, ...Array(CLEAR_FOR_INTERVALS - 1).fill(0), undefined], 0]);
});

test.each([
  // One character is a minute: q has only the queue, p has polls, r has reports too, and - has no point yet.
  ["is quiet through a first deployment", "------qqqqpprrrrrr", ".................."],
  ["fires after five minutes, and clears at the first report", "rrrpppppprr", ".......!!.."],
  ["fires although SQS's points are late", "rrrppp---", ".......!!"],
  ["fires for a watcher that never starts", "qqqpppppp", ".......!!"],
])("WatcherSilent %s", (_, minutes, states) => {
  const alarm = alarmNamed("WatcherSilent");
  const inputs = alarm.Metrics.flatMap(({ Id, MetricStat: stat }) =>
    stat ? `${Id} ${stat.Metric.MetricName} ${stat.Stat} ${stat.Period}` : [],
  );
  expect(inputs).toEqual(["reports ClustersWatched SampleCount 60", "polls NumberOfEmptyReceives Sum 60"]);
  const evaluate = new Function("IF", "FILL", "REPEAT", "reports", "polls", `return ${alarm.Metrics[0].Expression}`);
  // A series is its points up to the minute in question.
  const FILL = (series, filler) =>
    series.at(-1) ?? (filler === "repeat" ? series.findLast((point) => point !== undefined) : filler);
  const points = [...minutes].map((_, i) => {
    const series = (values) => [...minutes.slice(0, i + 1)].map((minute) => values[minute]);
    return evaluate((test, a, b) => (test ? a : b), FILL, "repeat", series({ r: 4 }), series({ q: 0, p: 15, r: 15 }));
  });
  expect(statesOf(alarm, points)).toBe(states);
});

test("those polls begin only once the watcher has its schedule", () => {
  const [, { DependsOn }] = Object.entries(template.Resources).find(
    ([id, { Type }]) => /clusters/.test(id) && /Mapping/.test(Type),
  );
  expect(DependsOn).toContainEqual(expect.stringMatching(/watcherStart[0-9A-F]+$/));
});
