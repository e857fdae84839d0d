// Fails a full run unless its tests saw every metric on a widget or alarm, and saw every alarm's threshold crossed.
import { existsSync, globSync, readFileSync, rmSync } from "node:fs";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { runtimeAlarms, runtimePanels, watcherPanels } from "../../shared/telemetry/catalog.ts";
import { DEPLOYMENT_DIMENSION, NAMESPACE } from "../../shared/telemetry/metric.ts";
import { type Peak, peaksOf, signature } from "./samples.ts";

const signatureOf = ({ name, dimensions }) => signature(NAMESPACE, name, [DEPLOYMENT_DIMENSION, ...dimensions]);

const CONTROLLERS = controllersOf({}).map(({ controller }) => controller);
const ALARMS = [...runtimeAlarms, ...CONTROLLERS.flatMap(({ alarms = [] }) => alarms)];
const PANELS = [...watcherPanels, ...runtimePanels, ...CONTROLLERS.flatMap(({ panels = [] }) => panels)];
export const DECLARED = new Set(
  [...PANELS.flatMap(({ series }) => series.map(([metric]) => metric)), ...ALARMS.map(({ metric }) => metric)].map(
    signatureOf,
  ),
);

export function gapsIn(values: Peak[]) {
  const peaks = peaksOf(values);
  return [
    ...[...DECLARED].filter((each) => !peaks.has(each)).map((each) => `no test saw the metric ${each}`),
    ...ALARMS.filter(({ metric, threshold }) => !(peaks.get(signatureOf(metric)) > threshold)).map(
      ({ name }) => `no test saw the alarm ${name} cross its threshold`,
    ),
  ];
}

export function metricCoverageReporter(file: string) {
  let vitest;
  return {
    onInit(context) {
      vitest = context;
    },
    onTestRunEnd(modules) {
      const lines = existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : [];
      rmSync(file, { force: true });
      const isFull =
        !vitest.config.testNamePattern &&
        modules.length === globSync(vitest.config.include, { cwd: vitest.config.root }).length;
      if (!isFull) return;
      const gaps = gapsIn(lines.flatMap((line) => JSON.parse(line)));
      console.log(
        gaps.join("\n") || `Saw all ${DECLARED.size} metrics emitted, and all ${ALARMS.length} thresholds crossed.`,
      );
      if (gaps.length > 0) process.exitCode = 1;
    },
  };
}
