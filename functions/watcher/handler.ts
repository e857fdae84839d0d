import { Bus } from "../../shared/aws/bus.ts";
import { requireEnv } from "../../shared/config/deployed.ts";
import { messageOf } from "../../shared/errors.ts";
import { Deployment } from "../../shared/fleet/deployment.ts";
import { LEASE_KEY, type Lease } from "../../shared/fleet/lease.ts";
import { randomId } from "../../shared/ids.ts";
import type { Controller } from "../../shared/runtime/controller.ts";
import { instrumented } from "../../shared/runtime/instrumented.ts";
import { watcherMetrics } from "../../shared/telemetry/catalog.ts";
import { logger } from "../../shared/telemetry/log.ts";
import { flushMetrics, observe } from "../../shared/telemetry/metrics.ts";
import { pause } from "../../shared/time.ts";
import { FleetWatch } from "./fleet-watch.ts";
import { type Candidate, isRelieved, LEASE_MS, RENEW_MS, succeed } from "./succession.ts";

/** Time to publish the last hints and write the last checkpoint. */
const RESERVE_MS = 10_000;
/** Clusters change state together, and one write can carry them all. */
const SETTLE_MS = 100;

/** The watcher's Lambda handler. The schedule starts it every minute, and most starts end at once. */
export function watcherHandler(controllers: Controller[]) {
  const deployment = new Deployment();
  const bus = new Bus(deployment.names.bus);
  const revision = requireEnv("OUTBOARD_REVISION");

  return instrumented<unknown, void>(deployment).handler(async (_, lambda) => {
    const me = { holder: randomId(), revision, retiresAt: Date.now() + lambda.getRemainingTimeInMillis() - RESERVE_MS };
    await bus.check();
    const lease = await deployment.table.update<Lease>(LEASE_KEY, (current) => succeed(current, me, Date.now()));
    if (lease?.holder !== me.holder) return;

    logger.info("watching", { resumedStreams: Object.keys(lease.checkpoints).length });
    const stop = new AbortController();
    const timer = setTimeout(() => stop.abort(), me.retiresAt - Date.now());
    const fleet = new FleetWatch(deployment, controllers, bus, lease, stop.signal);
    let changed = new AbortController();
    const running = fleet.run(() => changed.abort()).finally(() => stop.abort());
    while (!stop.signal.aborted) {
      await pause(RENEW_MS, AbortSignal.any([stop.signal, changed.signal]));
      await pause(SETTLE_MS, stop.signal);
      changed = new AbortController();
      if (!(await renew(deployment, me, fleet, LEASE_MS))) stop.abort();
    }
    clearTimeout(timer);
    await running;
    await renew(deployment, me, fleet, 0);
    logger.info("stopped watching");
  });
}

/** Returns whether to carry on. A table that fails is no reason to stop publishing. */
async function renew({ table, config }: Deployment, me: Candidate, fleet: FleetWatch, forMs: number): Promise<boolean> {
  const watched = Object.values(fleet.progress.clusters).filter(({ state }) => state === "watched");
  observe(watcherMetrics.clustersWatched, watched.length);
  flushMetrics(config.name);
  try {
    const lease = await table.update<Lease>(LEASE_KEY, (current) => {
      if (current && current.holder !== me.holder) return undefined;
      return { ...me, ...current, ...fleet.progress, expiresAt: Date.now() + forMs };
    });
    return !(lease && isRelieved(lease, me.holder));
  } catch (error) {
    logger.warn("could not renew the lease", { error: messageOf(error) });
    return true;
  }
}
