// The fault run's platform of real API servers, DynamoDB Local and the deployed bundles. simulated.ts has the other.
import type { World } from "../../infra/testing/index.ts";
import { AutoScaling } from "../../infra/testing/simulation/aws/auto-scaling.ts";
import { Ec2 } from "../../infra/testing/simulation/aws/ec2.ts";
import { getOrCreate } from "../../shared/collections.ts";
import { resourceNames } from "../../shared/names.ts";
import { pause } from "../../shared/time.ts";
import { isFrom } from "../support/identity.ts";
import { wipeTable } from "../support/table.ts";
import { startPuppeteer } from "../support/widgets.ts";
import { CLUSTERS, configOf, type Plan, planOf, releasedConfigOf } from "./plan.ts";
import { faultRun } from "./run.ts";
import { Upgrade } from "./upgrade.ts";
import { serve } from "./wire.ts";

/** A killed invocation's messages return after this, instead of after six minutes. */
const REDELIVERY_SECONDS = 70;
/** On a slow machine, loads that kept their pace would bring more work than the cores can do. */
const CROWD = { invocations: 8, patienceMs: 8000 };

/**
 * A real API server answers 410 by itself, once etcd is compacted or a burst has pushed a quiet watch's version out
 * of the watch cache. Only a sweep makes up for that, so a seed without sweeps runs without either.
 */
export function serverFlags({ sweeps }: Plan) {
  const flags = sweeps ? {} : { "watch-cache": false, "etcd-compaction-interval": 0 };
  return Object.fromEntries(CLUSTERS.map((name) => [name, flags]));
}

/** The seed fixes every choice, but not the interleaving, so a failure may take a few tries to repeat. */
export async function realRun(
  world: World,
  seed: number,
  allocations: number,
  { report = undefined, ...changes } = {},
) {
  const plan = { ...planOf(seed, allocations), ...changes };
  const [puppeteer, upgrade] = [await startPuppeteer(), new Upgrade()];
  try {
    return await faultRun(await deploy(world, plan, puppeteer, upgrade), plan, report);
  } catch (error) {
    const command = `npm run soak -- --seed ${seed} --allocations ${allocations}`;
    throw new Error(`seed ${seed} failed (${command}): ${error.message}`, { cause: error });
  } finally {
    puppeteer.close();
    await upgrade.stop();
  }
}

async function deploy(world: World, plan: Plan, puppeteer, upgrade: Upgrade) {
  const regions = new Map();
  const awsIn = (region: string) =>
    getOrCreate(regions, region, () => {
      const ec2 = new Ec2(region);
      return { ec2, autoscaling: new AutoScaling(ec2) };
    });
  const hooks = { intercept: (call, forward) => forward(call), deliver: (_, send) => send() };
  const deployed = await world.deploy(plan.upgrades ? releasedConfigOf(plan) : configOf(plan, puppeteer.settings), {
    intercept: (call, forward) => serve(call, forward, awsIn, hooks.intercept),
    deliver: (event, send) => hooks.deliver(event, send),
    connect: !plan.upgrades,
    async beforeStart(stack) {
      const Attributes = { VisibilityTimeout: String(plan.redeliverySeconds ?? REDELIVERY_SECONDS) };
      for (const queue of stack.queues.names.filter((name) => !/-(widgets|drain)$/.test(name)))
        await stack.queues.call(queue, "SetQueueAttributes", { Attributes });
      if (!plan.upgrades) return;
      const released = releasedConfigOf(plan);
      const proxied = released.clusters.map((each) => ({ ...each, server: world.clusters[each.name].proxy.url }));
      await upgrade.startReleased(world, stack, { ...released, clusters: proxied });
    },
  });
  const { stack } = deployed;
  const { functions, events, queues } = stack;
  const platform = {
    clusters: world.clusters,
    table: deployed.table,
    /** Has `published`, `logs` and `problems`. */
    results: deployed,
    hooks,
    puppeteer,
    awsIn,
    /** For work that is put off: a dead invocation's lease, and then the longest backoff. */
    patienceMs: 200_000,
    /** The versions of the clusters, which share one etcd. */
    orderOf: ({ metadata }) => Number(metadata.resourceVersion),
    isWatcher: (call) => isFrom("watcher", call),
    send: (event) => events.put("default", event),
    tick: () => deployed.tick(),
    rest: (quietMs: number, maxMs: number) => stack.idle(quietMs, maxMs),
    wipeTable: () => wipeTable(world),
    /** The local stack cannot tell which of a function's invocations made a call. */
    killCaller: ({ caller }, random) => random.pick([...functions.get(caller).busy])?.terminate(),
    killWatcher: (random) =>
      random.chance(0.5) ? functions.get("watcher").kill() : platform.killCaller({ caller: "watcher" }, random),
    startWatcher() {
      for (const rule of events.rules)
        if (rule.ScheduleExpression && rule.Targets[0].Arn.includes(":lambda:")) events.fire(rule);
    },
    runDisruptionController: (cluster) => cluster.runControllerManager(["disruption"]),
    async upgrade({ faults, random }) {
      faults.note("upgraded from 0.2");
      await upgrade.deploy(deployed, random, platform.startWatcher);
    },
    async backlog(controller: string) {
      const [queue, name] = [resourceNames(deployed.config.name).queue(controller), "ApproximateNumberOfMessages"];
      return Number((await queues.call(queue, "GetQueueAttributes", { AttributeNames: [name] })).Attributes[name]);
    },
    async untilUncrowded() {
      const running = () =>
        [...functions].reduce((sum, [name, { busy }]) => sum + (name === "watcher" ? 0 : busy.size), 0);
      for (let waited = 0; running() > CROWD.invocations && waited < CROWD.patienceMs; waited += 100) await pause(100);
    },
    /** A long run would otherwise keep every call in memory. */
    forget() {
      [deployed.calls, deployed.samples] = [[], deployed.samples.slice(-5000)];
      deployed.published = deployed.published.filter(({ type }) => type !== "Hint");
      for (const { proxy } of Object.values(world.clusters)) proxy.calls = [];
    },
  };
  return platform;
}

/** What the loads, the faults and the checks need of the place where Outboard runs. */
export type Platform = Awaited<ReturnType<typeof deploy>>;
