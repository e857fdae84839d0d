// Loading each deployed bundle in a new process, with its module-level set-up and without a code cache.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { functionSpecs } from "../../infra/local/functions.ts";
import { Template } from "../../infra/local/template.ts";
import { bundle } from "../../infra/stack/bundle.ts";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { fleetOf } from "../support/fleet.ts";
import { type Figure, median } from "./stats.ts";

const LOAD = "const at = performance.now(); require(process.argv[1]); console.log(performance.now() - at)";

export default async function (): Promise<Figure[]> {
  const dir = mkdtempSync(join(tmpdir(), "outboard-bundles-"));
  const template = Template.synthesize(fleetOf(10), "us-east-1", join(dir, "out"));
  writeFileSync(
    join(dir, "index.cjs"),
    bundle({
      name: "baseline",
      source: `export * from ${JSON.stringify(join(import.meta.dirname, "baseline-bundle.ts"))};`,
    }),
  );
  const specs = [
    { name: "baseline", dir, environment: {} },
    ...functionSpecs(template, () => OFFLINE_ENV.AWS_ENDPOINT_URL),
  ];
  const load = ({ dir, environment }) =>
    Number(
      execFileSync(process.execPath, ["-e", LOAD, join(dir, "index.cjs")], {
        env: { ...environment, LAMBDA_TASK_ROOT: dir },
      }),
    );
  const rounds = Array.from({ length: 7 }, () => specs.map(load));
  const times = specs.map((_, i) => median(rounds.map((round) => round[i])));
  rmSync(dir, { recursive: true });
  return [
    ...specs.map(({ name }, i) => ({ measure: `Load: ${name}`, value: times[i], unit: "ms" })),
    { measure: "Slowest against the baseline", value: Math.max(...times.slice(1)) / times[0], unit: "x", atMost: 2 },
  ];
}
