// The simulation behind the interface of `useWorld`. Virtual time passes whenever a test awaits anything, so tests
// and helpers read the same in both.

import assert from "node:assert/strict";
import { aroundEach, beforeAll, expect } from "vitest";
import { checkProblems } from "../../cli/doctor/problems.ts";
import { contextFor, pluginsOf, withSections } from "../../cli/plugins.ts";
import { Simulation } from "../../infra/testing/simulation/index.ts";
import { describeLine } from "../../infra/testing/simulation/telemetry.ts";
import { problemsOf } from "../../shared/engine/problems.ts";
import { messageOf } from "../../shared/errors.ts";
import { clock, pause } from "../../shared/time.ts";
import { recordSamples } from "./samples.ts";

const POLL_MS = 90_000;
const TEST_MS = 3600_000;
/** Longer than the engine puts off a key that is busy. */
const QUIET_MS = 1200;

/** Like `expect.poll`, on virtual time. */
export function poll(probe: () => unknown, { timeout = POLL_MS } = {}) {
  async function repeat(check) {
    for (const began = clock.now(); ; await pause(Math.max(50, (clock.now() - began) / 10))) {
      try {
        return check(expect(await probe()));
      } catch (error) {
        if (clock.now() - began > timeout) throw error;
      }
    }
  }
  const caller = new Error();
  const matchers = (side) => ({
    get(_, name) {
      if (name === "not")
        return new Proxy(
          {},
          matchers(({ not }) => not),
        );
      return (...args) =>
        repeat((value) => side(value)[name](...args)).catch((error) => {
          throw Object.assign(error, { stack: caller.stack });
        });
    },
  });
  return new Proxy(
    {},
    matchers((value) => value),
  );
}

/** With what `Deployed` offers on real servers. */
class Deployment extends Simulation {
  get samples() {
    return this.telemetry.samples;
  }

  idle(quietMs = 0) {
    return this.settle(Math.max(quietMs, QUIET_MS));
  }

  override sweep() {
    this.tick();
    return this.idle();
  }

  invoke(name: string, event: object) {
    return this.drive(this.functions.get(name).invoke(event));
  }

  /** The names of the objects that a controller has reported as stuck. */
  async stuck(controller: string, cluster: string) {
    return (await this.table.query(problemsOf(controller, cluster))).map(({ name }) => name);
  }

  /** The stuck objects among the doctor's findings, as "check cluster problem". */
  async findings() {
    const each = async ({ name }) =>
      (await checkProblems(this, name)).map(({ check, problem }) => `${check} ${name} ${problem}`);
    return (await Promise.all(this.config.clusters.map(each))).flat().sort();
  }

  /** The report of a controller's own command, as `{ data, text }`. */
  async command(name: string, options = {}) {
    const isIt = (command) => command.name === name;
    const plugin = (await this.scheduler.outside(pluginsOf({}))).find(({ commands }) => commands?.some(isIt));
    return withSections(this, name, options, await plugin.commands.find(isIt).run(contextFor(this, plugin), options));
  }
}

class World {
  sim: Deployment;

  get clusters() {
    return this.sim.clusters;
  }

  get deployments() {
    return [this.sim];
  }

  start(clusters: string[]) {
    this.sim = new Deployment({ config: {} });
    // As on an API server without a controller manager.
    for (const name of clusters) this.sim.cluster(name).collectsGarbage = false;
  }

  /** Ends what is running and starts another stack, whose records begin empty. The table stays. */
  async deploy(config: object, { beforeStart = undefined } = {}) {
    const { sim } = this;
    this.stop();
    await sim.redeploy(config);
    await beforeStart?.(sim);
    sim.startWatcher();
    await sim.idle();
    return sim;
  }

  /** Until the next `deploy`, no function runs. What was queued is lost. */
  stop() {
    const { functions, mappings, aws, telemetry, table } = this.sim;
    for (const mapping of mappings.values()) mapping.maxConcurrency = 0;
    for (const lambda of functions.values()) lambda.kill();
    for (const queue of aws.queues.all.values()) queue.purge();
    // A lease would otherwise outlast its holder.
    if (table) this.wipe(({ pk, sk }) => pk === "watcher" || (pk.startsWith("keys#") && sk.startsWith("~")));
    recordSamples(telemetry.samples);
    [aws.calls, aws.buses.published, telemetry.logs, telemetry.samples] = [[], [], [], []];
  }

  /** Every item of the table, in the order of their keys. */
  items() {
    return this.sim.aws.table.items.toSorted((a, b) => `${a.pk} ${a.sk}`.localeCompare(`${b.pk} ${b.sk}`));
  }

  wipe(chosen = (_item) => true) {
    for (const Key of this.items().filter(chosen)) this.sim.aws.table.operations.DeleteItem({ Key });
  }

  restore(items) {
    this.wipe();
    for (const Item of items) this.sim.aws.table.operations.PutItem({ Item });
  }

  /** Lets time pass during the work. */
  run<T>(work: () => Promise<T>) {
    const stuck = Promise.withResolvers<never>();
    const cancel = this.sim.scheduler.after(TEST_MS, () => stuck.reject(new Error("it still waits after an hour")));
    return this.sim.drive(Promise.race([work(), stuck.promise])).finally(cancel);
  }
}

/**
 * A new simulation for each test, or with `shared` one for the file. A request that RBAC denied fails the test, and so
 * does an invocation that crashed. A `beforeAll` that waits has to do so within `world.run`.
 */
export function useSimulation(clusters: string[], { shared = false } = {}) {
  const world = new World();
  if (shared) beforeAll(() => world.start(clusters));
  aroundEach(async (runTest, { task }) => {
    if (!shared) world.start(clusters);
    const { sim } = world;
    const began = sim.now;
    // A test that awaits a pause would hang if time stood still.
    sim.scheduler.onFailure = (error) => sim.problems.push(messageOf(error));
    await world.run(runTest);
    sim.scheduler.onFailure = undefined;
    const warnings = sim.logs.filter(({ at, level }) => at >= began && level !== "INFO").slice(-6);
    if (task.result.state === "fail" && warnings.length > 0) console.error(warnings.map(describeLine).join("\n"));
    assert.deepEqual([...new Set(sim.problems.splice(0))], []);
  });
  return world;
}
