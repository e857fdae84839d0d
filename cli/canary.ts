// How the commands show a canary beside its stable version.
import { selects } from "../shared/config/groups.ts";
import { readTally, readTrial, type Tally } from "../shared/engine/trial.ts";
import type { Finding } from "../shared/sdk/cli.ts";
import { table } from "../shared/terminal.ts";
import { some } from "../shared/text.ts";
import { timestamp } from "../shared/time.ts";
import { controllersIn } from "./queues.ts";
import type { Target } from "./target.ts";

export type CanaryStatus = Awaited<ReturnType<typeof readCanaries>>[number];

export function readCanaries(target: Target) {
  const { config } = target;
  const figures = ({ reconciles, failures, ms }: Tally) => ({
    reconciles,
    failures,
    meanMs: reconciles > 0 ? Math.round(ms / reconciles) : undefined,
  });
  return Promise.all(
    (config.canaries ?? []).map(async (canary) => {
      const { controller, selector } = canary;
      const trial = await readTrial(target.table, canary);
      const [stable, next] = await Promise.all([
        readTally(target.table, canary, trial, "stable"),
        readTally(target.table, canary, trial, "canary"),
      ]);
      const running = config.clusters.filter(({ name }) => controllersIn(target, name).includes(controller));
      const selected = running.filter((cluster) => selects(selector, cluster)).map(({ name }) => name);
      const serving = trial.stopped ? 0 : selected.length;
      return {
        ...{ controller, selector, selected, stopped: trial.stopped, strike: trial.strike },
        stable: { clusters: running.length - serving, ...figures(stable) },
        canary: { clusters: serving, ...figures(next) },
      };
    }),
  );
}

export function renderCanary({
  controller,
  selector,
  selected,
  stopped,
  strike,
  stable,
  canary,
}: CanaryStatus): string {
  const clusters = some(selected) || "no cluster yet";
  const state = stopped
    ? `${stopped.cause ? "! " : ""}the canary of ${controller} ${stopped.cause ? "failed" : "was stopped"} at ${timestamp(stopped.at)}, and the stable version serves ${clusters}`
    : `the canary of ${controller} serves ${clusters} (${selector})`;
  const rows = Object.entries({ stable, canary }).map(([version, { clusters, reconciles, failures, meanMs }]) => [
    ...[version, clusters, reconciles, failures],
    meanMs === undefined ? undefined : `${meanMs} ms`,
  ]);
  const failure = strike ? [`it failed, and the stable version did not, on ${strike.cause}`] : [];
  return [state, ...failure, table(["VERSION", "CLUSTERS", "RECONCILES", "FAILURES", "MEAN DURATION"], rows)].join(
    "\n",
  );
}

export function* canaryFindings(canaries: CanaryStatus[]): Generator<Finding> {
  for (const { controller, stopped } of canaries) {
    if (!stopped?.cause) continue;
    const fix = `correct the canary and deploy; outboard canary retry tries the same code again, and outboard canary stop ends the alarm`;
    yield {
      check: "canary",
      problem: `the canary of ${controller} has given way, because it failed on ${stopped.cause}`,
      fix,
    };
  }
}
