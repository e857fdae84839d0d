import type { Context } from "aws-lambda";
import type { Table } from "../aws/table.ts";
import { readDeployedFile, requireEnv } from "../config/deployed.ts";
import { MESSAGE_FORMAT, TICK } from "../engine/hint.ts";
import { instrumented } from "../engine/instrumented.ts";
import { messageOf } from "../errors.ts";
import { Deployment } from "../fleet/deployment.ts";
import { type Lease, leaseKey, readLeases, summarize } from "../fleet/lease.ts";
import { type ProbeRequest, probe } from "../fleet/probe.ts";
import { renewToken } from "../fleet/renewal.ts";
import { SHARDS_FILE, type ShardPlan, shardsOf } from "../fleet/shards.ts";
import { randomId } from "../ids.ts";
import { deployedCustomControllers } from "../sdk/custom-controllers.ts";
import type { Controller } from "../sdk/definition.ts";
import { watcherMetrics } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { flushMetrics, observe } from "../telemetry/metrics.ts";
import { clock, pause } from "../time.ts";
import { CustomWatch } from "./custom-watch.ts";
import { FleetWatch, type Progress, worstStates } from "./fleet-watch.ts";
import { type Candidate, isRelieved, LEASE_MS, RENEW_MS, succeed } from "./succession.ts";

/** Time to publish the last hints and write the last checkpoint. */
const RESERVE_MS = 10_000;
/** Clusters change state together, and one write can carry them all. */
const GATHER_MS = 100;

/** From a schedule, or in the detail of an event that the first shard has published. */
interface Start {
  shard?: number;
  detail?: { shard?: number };
}

/** The watcher's Lambda handler. The schedule starts each shard every minute, and most starts end at once. */
export function watcherHandler(builtIn: readonly Controller[]) {
  const deployment = new Deployment();
  const revision = requireEnv("OUTBOARD_REVISION");
  const { declared, coded } = deployedCustomControllers();

  const plan = readDeployedFile<ShardPlan>(SHARDS_FILE);

  /** Only a schedule starts the first shard, so these events cannot form a loop. */
  async function startShards(from: number, upTo: number): Promise<void> {
    const starts = Array.from({ length: upTo - from }, (_, i) => ({ format: MESSAGE_FORMAT, shard: from + i }));
    if (starts.length === 0) return;
    await deployment
      .bus()
      .publish(TICK, starts)
      .catch((error: unknown) => logger.warn("could not start the other shards", { error: messageOf(error) }));
  }

  const watch = instrumented<Start, void>(deployment).handler(async (start, lambda) => {
    const { shard = 0 } = start.detail ?? start;
    let shards = shardsOf(plan, await deployment.refresh(0));
    // A rule of the last deployment may fire once more.
    if (!shards[shard]) return;
    if (shard === 0) await startShards(plan.scheduled.length, shards.length);
    const retiresAt = clock.now() + lambda.getRemainingTimeInMillis() - RESERVE_MS;
    const me = { holder: randomId(), revision, retiresAt, shards: shards.length };
    await deployment.bus().check();
    const lease = await deployment.table.update<Lease>(leaseKey(shard), (current) => succeed(current, me, clock.now()));
    if (lease?.holder !== me.holder) return;

    logger.info("watching", { shard, resumedStreams: Object.keys(lease.checkpoints).length });
    const stop = new AbortController();
    const cancel = clock.after(me.retiresAt - clock.now(), () => stop.abort());
    const assignment = { shard, checkpoints: lease.checkpoints };
    const fleet = new FleetWatch(deployment, [...builtIn, ...declared], assignment, stop.signal);
    // Together the customs may fill a third of the function's memory.
    const heapMb = Math.floor(Number(lambda.memoryLimitInMB) / 3 / coded.length);
    const customs = coded.map((custom) => new CustomWatch(custom, assignment, heapMb));
    let changed = new AbortController();
    const stateChanged = () => changed.abort();
    const running = Promise.all([
      fleet.run(stateChanged).finally(() => stop.abort()),
      ...customs.map((custom) => custom.run(stop.signal, stateChanged)),
      renewTokens(deployment, shards[shard] ?? [], stop.signal),
    ]);
    const progress = () => ({ ...combined(fleet.progress, customs), isIdle: !shards[shard]?.length || undefined });
    while (!stop.signal.aborted) {
      await pause(RENEW_MS, AbortSignal.any([stop.signal, changed.signal]));
      await pause(GATHER_MS, stop.signal);
      changed = new AbortController();
      shards = shardsOf(plan, deployment.config);
      if (shard === 0 && shards.length > me.shards) await startShards(me.shards, shards.length);
      me.shards = shards.length;
      if (!shards[shard] || !(await renew(deployment, shard, me, progress, LEASE_MS))) stop.abort();
    }
    cancel();
    await running;
    await renew(deployment, shard, me, progress, 0);
    logger.info("stopped watching");
  });
  return (event: object, lambda: Context) =>
    "probe" in event ? probe(deployment, event as ProbeRequest) : watch(event, lambda);
}

/** One after another, since Parameter Store takes only a few writes a second. */
async function renewTokens(deployment: Deployment, clusters: readonly string[], signal: AbortSignal): Promise<void> {
  for (const cluster of clusters) if (!signal.aborted) await renewToken(deployment, cluster);
}

function combined(own: Progress, customs: CustomWatch[]): Progress & Pick<Lease, "customs"> {
  return {
    checkpoints: Object.fromEntries([
      ...Object.entries(own.checkpoints),
      ...customs.flatMap((custom) => custom.checkpoints),
    ]),
    clusters: worstStates([own, ...customs].flatMap(({ clusters = {} }) => Object.entries(clusters))),
    customs: customs.map(({ name, failure, clusters }) => ({ name, failure, started: clusters !== undefined })),
  };
}

/** Returns whether to carry on. A table that fails is no reason to stop publishing. */
async function renew(
  { table, config }: Deployment,
  shard: number,
  me: Candidate,
  progress: () => Progress,
  forMs: number,
): Promise<boolean> {
  try {
    const own = await table.update<Lease>(leaseKey(shard), (current) => {
      if (current && current.holder !== me.holder) return undefined;
      return { ...me, ...current, shards: me.shards, ...progress(), expiresAt: clock.now() + forMs };
    });
    const leases = me.shards === 1 && own?.revision === me.revision ? [own] : await leasesFor(table, shard, me, own);
    const { silent, clusters } = summarize(leases);
    // The first shard speaks for all, and says nothing while one is down, so that one alarm serves any number.
    if (shard === 0 && silent.length === 0) {
      observe(watcherMetrics.clustersWatched, [...clusters.values()].filter(({ state }) => state === "watched").length);
    }
    return !isRelieved(leases, shard, me);
  } catch (error) {
    logger.warn("could not renew the lease", { error: messageOf(error) });
    return true;
  } finally {
    flushMetrics(config.name);
  }
}

/** Other shards' leases are large, and matter only to the first shard, or to one that has been succeeded. */
function leasesFor(table: Table, shard: number, me: Candidate, own: Lease | undefined) {
  return shard === 0 || own?.holder !== me.holder ? readLeases(table) : Array.from({ length: shard + 1 }, () => own);
}
