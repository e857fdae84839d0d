// Keeps the loads stepping while the upheavals come: a wiped table, a killed watcher, a restarted API server.
import assert from "node:assert/strict";
import { clock, pause } from "../../shared/time.ts";

const SWEEP_EVERY_MS = 15_000;
/** This only ends a run that is stuck. A killed invocation's messages take six minutes to come back. */
const NO_PROGRESS_MS = 450_000;
/** Each upheaval comes once in this many allocations, and at least once in a run. */
const ROUND = 2500;
/**
 * The other loads take more CPU than all the plain Nodes do. So in a long seed they run only in
 * bursts: before and after an upgrade, the last upheaval, and every seventh. That does not divide a round, so each kind
 * gets its bursts.
 */
export const STEADY_UP_TO = 1000;
const BURST = { every: 7, beforeMs: 10_000, afterMs: 20_000 };

export async function drive(stage, loads) {
  const { platform, plan, checker, faults, random, report } = stage;
  const { allocations, sweeps, isSimulated } = plan;
  const clusters = Object.values(platform.clusters);
  const steps = new Map(loads.map((load) => [load, Promise.resolve()]));
  const down = new Set();
  const isSteady = allocations <= STEADY_UP_TO;
  async function wipe() {
    faults.note("table wiped");
    for (const load of loads) load.beforeWipe?.();
    await platform.wipeTable();
    await Promise.all(steps.values());
    for (const load of loads) load.afterWipe?.();
  }
  async function restart() {
    const cluster = random.pick(clusters);
    faults.note("API server restarted");
    down.add(cluster);
    await Promise.all(steps.values());
    await cluster.stop();
    if (isSimulated) await pause(random.below(20_000));
    await cluster.start();
    down.delete(cluster);
  }
  const crash = () => faults.crashWatcher();
  const upgrading = plan.upgrades && (() => platform.upgrade(stage));
  // What a wipe or an outage loses, only a sweep can find.
  const round = sweeps ? [...(plan.wipes ? [wipe] : []), crash, restart] : [crash, crash];
  const rounds = Array.from({ length: Math.ceil(allocations / ROUND) }, () => round);
  const acts = [...(upgrading ? [upgrading] : []), ...rounds.flat()];
  const upheavals = acts.map((act, i) => ({
    act,
    at: (allocations * (0.4 + i + 0.6 * random.next())) / (acts.length + 1),
    hasBurst: !isSteady && (act === upgrading || (acts.length - 1 - i) % BURST.every === 0),
  }));

  let isResting = !isSteady;
  async function nextUpheaval() {
    const [{ act, hasBurst }] = upheavals;
    if (hasBurst) {
      isResting = false;
      await pause(BURST.beforeMs);
      await act();
      await pause(BURST.afterMs);
      isResting = true;
    } else await act();
    upheavals.shift();
  }
  const isOvertime = () => upheavals.length === 0 && checker.allocations >= allocations;
  /** A load whose claim has had no chance to fail goes on alone, still under faults. */
  const untested = () => loads.flatMap(({ mustTest = [] }) => mustTest).filter((claim) => !checker.chances[claim]);
  function stepOf(load) {
    if ((load.clusters ?? [load.cluster]).some((cluster) => down.has(cluster))) return pause(100);
    if (isOvertime() && load.mustTest) return load.overtime();
    const rests = isOvertime() || (isResting && !load.neverRests);
    return rests ? (load.rest?.() ?? pause(100)) : load.step();
  }

  let progress = { allocations: 0, at: clock.now() };
  async function tick() {
    for (let waited = 0; waited < SWEEP_EVERY_MS && goesOn(); waited += 100) await pause(100);
    if (checker.allocations > progress.allocations && !isOvertime())
      progress = { allocations: checker.allocations, at: clock.now() };
    assert.ok(
      clock.now() - progress.at < NO_PROGRESS_MS,
      `it is stuck after ${checker.allocations} allocations; untested: [${untested()}]`,
    );
    report(`${checker.allocations} allocations`);
    if (sweeps) platform.tick();
    random.pick(clusters).proxy.cutWatches();
    platform.forget();
  }

  let failed = false;
  const goesOn = () => !failed && checker.violations.length === 0 && (!isOvertime() || untested().length > 0);
  const repeat = async (step) => {
    try {
      while (goesOn()) await step();
    } catch (error) {
      failed = true;
      throw error;
    }
  };
  await Promise.all([
    ...loads.map((load) =>
      repeat(async () => {
        await steps.set(load, stepOf(load)).get(load);
        if (isSteady && !load.neverRests) await platform.untilUncrowded();
      }),
    ),
    repeat(tick),
    repeat(() => (checker.allocations >= upheavals[0]?.at ? nextUpheaval() : pause(100))),
  ]);
}
