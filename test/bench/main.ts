// npm run bench [-- NAME...] [--out FILE] [--chart FILE]. Each NAME.bench.ts exports a default function that returns its figures.
import { readdirSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { table } from "../../shared/terminal.ts";
import { barChart } from "./chart.ts";
import { type Figure, round } from "./stats.ts";

Object.assign(process.env, OFFLINE_ENV);
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { out: { type: "string" }, chart: { type: "string" } },
});
const known = readdirSync(import.meta.dirname).flatMap((file) => /^(.+)\.bench\.ts$/.exec(file)?.[1] ?? []);
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) {
  console.error(`no benchmark is named ${unknown}; there are ${known.join(", ")}`);
  process.exit(2);
}

function verdict({ value, atMost, atLeast }: Figure) {
  if (atMost !== undefined) return `at most ${atMost}: ${value <= atMost ? "met" : "MISSED"}`;
  return atLeast === undefined ? "" : `at least ${atLeast}: ${value >= atLeast ? "met" : "MISSED"}`;
}

const results = {};
for (const name of positionals.length > 0 ? positionals : known) {
  console.log(`\n${name} (${availableParallelism()} cores)`);
  const figures: Figure[] = await (await import(`./${name}.bench.ts`)).default();
  results[name] = figures.map((figure) => ({ ...figure, value: round(figure.value) }));
  const rows = figures.map((figure) => [figure.measure, `${round(figure.value)} ${figure.unit}`, verdict(figure)]);
  console.log(table(["MEASURE", "RESULT", "TARGET"], rows));
}
if (values.out) writeFileSync(values.out, `${JSON.stringify(results, undefined, 2)}\n`);
if (values.chart) {
  const bursts = (results["pod-cidrs"] ?? []).filter(({ measure }) => /^Burst: (kube-|Outboard \(now\))/.test(measure));
  const bars = bursts.map((figure) => ({ ...figure, measure: figure.measure.replace(/^Burst: | \(now\)/g, "") }));
  writeFileSync(values.chart, barChart("Time until 1,000 new Nodes have a pod CIDR", bars));
}
process.exit();
