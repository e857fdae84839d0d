// The fault run's simulated platform. real.ts has the other, and says what each member is for.

import { type Cut, type Simulation, simulate } from "../../infra/testing/simulation/index.ts";
import { clock, pause } from "../../shared/time.ts";
import { SIMULATED_PUPPETEER, simulatePuppeteer } from "../support/widgets.ts";
import { STEADY_UP_TO } from "./drive.ts";
import { History } from "./history.ts";
import { configOf, type Plan, planOf } from "./plan.ts";
import { faultRun } from "./run.ts";
import { liveFor } from "./week.ts";

export interface Options extends Partial<Plan> {
  /** Spreads the allocations over this many virtual days. */
  days?: number;
  cuts?: Cut[];
  beforeStart?(sim: Simulation): unknown;
}

/** With the shortest lifetime, a week needs every token to renew itself many times. */
const simulatedConfigOf = (plan: Plan) => ({ ...configOf(plan, SIMULATED_PUPPETEER), tokenLifetime: "1d" });

/** Rejects with the seed, what went wrong, and the history of the objects which that names. */
export async function simulatedRun(
  seed: number,
  allocations: number,
  { days, cuts, beforeStart, ...changes }: Options = {},
) {
  const each = Math.ceil(allocations / (days ?? 1));
  // The allocator would be through a short seed before the other loads had taken more than a few steps.
  const slowed = each <= STEADY_UP_TO ? { population: Math.ceil(each / 8), restMs: 4000 } : {};
  const plan = { ...planOf(seed, each), isSimulated: true, ...slowed, ...changes };
  const config = simulatedConfigOf(plan);
  const sim = await simulate({ seed, config, controllers: config.controllers, cuts, beforeStart, settle: false });
  const history = new History(sim);
  const platform = platformOf(sim, plan, history);
  const began = sim.now;
  try {
    await sim.settle();
    const counts = await sim.drive(days ? liveFor(days, sim, platform, plan) : faultRun(platform, plan));
    return { ...counts, trace: sim.trace, virtualMs: sim.now - began };
  } catch (error) {
    const command = `npm run simulate -- --seed ${seed} --allocations ${allocations}${days ? ` --days ${days}` : ""}`;
    const message = `seed ${seed} failed (${command}): ${error.message}\n${history.concerning(error.message)}`;
    throw Object.assign(new Error(message, { cause: error }), { trace: sim.trace });
  } finally {
    sim.stop();
  }
}

function platformOf(sim: Simulation, plan: Plan, history: History) {
  const hooks = { intercept: (call, forward) => forward(call), deliver: (_, send) => send() };
  sim.intercept = (call, forward) => hooks.intercept(call, forward);
  sim.deliver = (event, send) => hooks.deliver(event, send);
  const puppeteer = simulatePuppeteer(sim);
  const started = () => [...sim.mappings.keys()].reduce((sum, name) => sum + sim.invocations(name), 0);
  let order = 0;
  return {
    clusters: sim.clusters,
    table: sim.table,
    results: sim,
    hooks,
    puppeteer,
    history,
    awsIn: (region: string) => sim.aws.in({ region }),
    // Nothing is shortened here, so a message may be in two dead invocations, for six minutes each.
    patienceMs: 30 * 60_000,
    orderOf: () => ++order,
    isWatcher: ({ caller }) => caller === "watcher",
    send: (event) => sim.send(event),
    tick: () => sim.tick(),
    async rest(quietMs: number, maxMs: number) {
      for (const deadline = clock.now() + maxMs; clock.now() < deadline; ) {
        const [before, wasBusy] = [started(), sim.mappings.values().some(({ active }) => active > 0)];
        await pause(quietMs + 1500);
        if (!wasBusy && started() === before) return true;
      }
      return false;
    },
    wipeTable: () => sim.aws.table.wipe(),
    killCaller: ({ environment }) => environment.kill(),
    killWatcher(random) {
      const watcher = sim.functions.get("watcher");
      (random.chance(0.5) ? watcher : random.pick([...watcher.busy]))?.kill();
    },
    startWatcher: () => sim.startWatcher(),
    runDisruptionController() {},
    async upgrade({ faults, random }) {
      faults.note("deployed again, with other shards");
      const shards = 1 + ((plan.shards + random.below(2)) % 3);
      await sim.redeploy(simulatedConfigOf({ ...plan, shards }));
    },
    backlog: (controller: string) => sim.queue(controller).visible.length,
    untilUncrowded() {},
    forget() {
      history.takeLogs();
      const { aws, telemetry } = sim;
      [aws.calls, telemetry.samples, telemetry.allClears, puppeteer.calls] = [[], [], [], []];
      telemetry.logs = telemetry.logs.filter(({ level }) => level === "ERROR" || level === "FATAL");
      aws.buses.published = aws.buses.published.filter(({ type }) => type !== "Hint");
      for (const cluster of Object.values(sim.clusters)) cluster.calls = [];
    },
  };
}
