// Days of virtual time, for what only shows slowly. Each day begins with a fault run, and is quiet after it.
import assert from "node:assert/strict";
import { sizeOf } from "../../infra/testing/simulation/aws/table.ts";
import type { Simulation } from "../../infra/testing/simulation/index.ts";
import { NAMESPACES, NODES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { WIDGETS } from "../support/widgets.ts";
import type { Plan } from "./plan.ts";
import { faultRun } from "./run.ts";
import { Totals } from "./totals.ts";

const HOUR_MS = 3600_000;
const AWAKE_MS = 2 * 60_000;
const DAY_MS = 24 * HOUR_MS;

export async function liveFor(days: number, sim: Simulation, platform, plan: Plan) {
  const [totals, evenings, began] = [new Totals(), [], clock.now()];
  for (let day = 1; day <= days; day++) {
    totals.add(await faultRun(platform, { ...plan, wipes: false, sweeps: true }, undefined, `${plan.seed}-${day}`));
    await clearAway(sim);
    const timer = await longDelay(platform, `timer-${day}`);
    await pause(AWAKE_MS);
    while (clock.now() < began + day * DAY_MS) await doze(sim, platform);
    await timer.check();
    evenings.push(leftovers(sim));
    assert.deepEqual(sim.problems, []);
  }
  assertNoGrowth(evenings);
  totals.add({ chances: { "Nothing grows, and long delays end on time: days": days } });
  return totals;
}

/**
 * An idle watcher's requests would take ten minutes of CPU a week. So the watcher and the sweeps run only for a few
 * minutes in every four hours, which is also an outage to recover from.
 */
async function doze(sim: Simulation, { hooks, forget }) {
  const [watcher, { deliver }] = [sim.functions.get("watcher"), hooks];
  hooks.deliver = (event, send) => event["detail-type"] !== "Tick" && send();
  watcher.invoke = async () => ({ result: undefined });
  watcher.kill();
  await pause(4 * HOUR_MS - AWAKE_MS);
  hooks.deliver = deliver;
  delete watcher.invoke;
  sim.startWatcher();
  sim.tick();
  await pause(AWAKE_MS);
  forget();
}

/** With everything gone that the day's run made, each evening should look like the first. */
async function clearAway(sim: Simulation) {
  for (const { kube } of Object.values(sim.clusters)) {
    for (const { metadata } of await kube.list(NODES)) await kube.delete(NODES, metadata);
    for (const { metadata } of await kube.list(NAMESPACES))
      if (/-\d+$/.test(metadata.name)) await kube.delete(NAMESPACES, metadata);
  }
  for (const instance of ["us-east-1", "eu-west-1"].flatMap((region) => [
    ...sim.aws.in({ region }).ec2.instances.values(),
  ]))
    instance.state = "terminated";
}

/** A Widget asks to be called at a time that is many of SQS's longest delays away, and that no sweep falls on. */
async function longDelay({ clusters: { north }, puppeteer }, name: string) {
  const [metadata, due, calls] = [{ namespace: "default", name }, clock.now() + 17.4 * HOUR_MS, []];
  puppeteer.orders.set(name, () => {
    calls.push(clock.now());
    return clock.now() < due ? { again: (due - clock.now()) / 1000 } : {};
  });
  await north.kube.create(WIDGETS, { metadata, spec: {} });
  return {
    async check() {
      const lateMs = calls.find((at) => at >= due) - due;
      assert.ok(lateMs < 5000, `${name} asked to be called at a time, and was called ${lateMs} ms later`);
      assert.ok(calls.length < 40, `${name} was reconciled ${calls.length} times in a day`);
      await north.kube.delete(WIDGETS, metadata);
      await pause(60_000);
    },
  };
}

/** By partition, the bytes of the items that never expire. By queue, its messages. */
function leftovers(sim: Simulation) {
  const sizes = {};
  for (const item of sim.aws.table.items)
    if (item.ttl === undefined) sizes[item.pk] = (sizes[item.pk] ?? 0) + sizeOf(item);
  for (const name of sim.description.controllers) sizes[`the queue of ${name}`] = sim.queue(name).messages.length;
  return sizes;
}

/** A wipe would hide growth, so the days have none. Sizes waver, and a leak adds something every day. */
function assertNoGrowth(evenings: Record<string, number>[]) {
  for (const name of Object.keys(evenings.at(-1))) {
    const sizes = evenings.map((evening) => evening[name] ?? 0);
    const rises = sizes.filter((size, i) => size > sizes[i - 1] + (name.includes("queue") ? 0 : 20)).length;
    assert.ok(rises < Math.max(2, sizes.length / 2), `${name} keeps growing: ${sizes.join(", ")}`);
  }
}
