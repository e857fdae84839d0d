// A Service's key, and a member's, which probes it and catches it up.

import pMap from "p-map";
import { fixFor } from "../../shared/sdk/fixes.ts";
import {
  again,
  ClusterUnavailable,
  count,
  done,
  type FleetContext,
  failed,
  hasCode,
  type Key,
  messageOf,
  type Outcome,
  ReconcileError,
  remove,
  terminal,
  WriteConflict,
} from "../../shared/sdk.ts";
import { Cached, clock } from "../../shared/time.ts";
import { accessTo } from "./access.ts";
import { ADDRESSES, type Api, idOf, MEMBER, memberKey, type ServiceRef, union } from "./api.ts";
import { auditAddresses } from "./audit.ts";
import { type Health, nextHealth, nextProbeDelay, outagesIn, type Probe } from "./health.ts";
import { Refused, RefusedForNow } from "./member.ts";
import { type Failure, Pass } from "./pass.ts";
import { membershipOf } from "./settings.ts";
import { healthKey, Store } from "./store.ts";
import { sweepSoon } from "./sweep-soon.ts";

const MAX_PASSES = 3;
const HEALTH_FOR_MS = 1000;
const SLOW_FOR_MS = 10_000;
/** By then the passes that began on the old health have mostly ended. */
const SECOND_SWEEP_SECONDS = 4;
const RECHECK_SECONDS = 60;
const CATCH_UP = { concurrency: 16, forMs: 20_000 };
const OBJECT_NAME = /^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$/;

export async function reconcileKey<Facts>(api: Api<Facts>, key: Key, fleet: FleetContext): Promise<Outcome> {
  const { kind, namespace = "", name } = key;
  if (kind === MEMBER) return reconcileMember(api, name, fleet);
  if (kind === ADDRESSES) return auditAddresses(api, name, fleet);
  if (kind !== api.root.kind) return terminal(new Error(`unknown kind ${JSON.stringify(kind)}`));
  // A name that came from a slice's label can be nearly anything, and then nothing is shared under it.
  return OBJECT_NAME.test(namespace) && OBJECT_NAME.test(name)
    ? reconcileService(api, { namespace, name }, fleet)
    : done;
}

async function reconcileService<Facts>(api: Api<Facts>, ref: ServiceRef, fleet: FleetContext, catchingUp?: string) {
  const { config, table, log } = fleet;
  const [settings, store] = [api.settingsOf(config), new Store<Facts>(fleet, api.partition)];
  const knownHealth = fleet.once(Cached, () => new Cached<Map<string, Health>>(() => store.health()));

  async function load() {
    const loaded = await store.load(ref);
    const converted = loaded ? undefined : await api.migration?.convert(fleet, store, ref);
    return converted ? ((await store.load(ref)) ?? { record: converted, version: "" }) : loaded;
  }

  /** Leaves the Service to the member's own key, which one slow member can occupy only one invocation with. */
  async function handOver(cluster: string, isSlow: boolean, health: Map<string, Health>) {
    const now = clock.now();
    const slowed = (known: Health | undefined): Health | undefined =>
      (known?.slowUntil ?? 0) > now
        ? undefined
        : { ...(known ?? nextHealth(undefined, "answering", now, settings)), slowUntil: now + SLOW_FOR_MS };
    const marked = isSlow && slowed(health.get(cluster));
    if (marked) {
      health.set(cluster, marked);
      log.info("a member keeps the others waiting, and is caught up apart", { cluster });
      await table.update<Health>(healthKey(api.partition, cluster), slowed);
    }
    await store.addToBacklog(cluster, ref);
    await fleet.enqueue([memberKey(cluster)]);
  }

  for (let passes = 1; ; passes++) {
    const [loaded, health] = await Promise.all([load(), knownHealth.get(HEALTH_FOR_MS)]);
    if (await isOutrun(api, fleet, loaded?.record.clusters)) return again(0);
    const pass = new Pass<Facts>(ref, {
      config,
      settings,
      membership: membershipOf(config, api.name),
      health,
      catchingUp,
      record: loaded?.record,
      access: (cluster) => accessTo(api, fleet.in(cluster), ref),
      async save(record) {
        // Failures that only come of running out of time must not be stored or reported as the clusters'.
        await fleet.throwIfStopped();
        if (settings.dryRun) return;
        await table.write(store.saving(ref, record, loaded));
        count(api.metrics.writes, 1, { Job: api.jobs.collect });
      },
    });
    let hasRaced = false;
    await api.reconcile(pass).catch((error: unknown) => {
      if (!(error instanceof WriteConflict)) throw error;
      hasRaced = true;
    });
    fleet.signal.throwIfAborted();

    const { failures } = pass;
    const having = (...kinds: Failure["is"][]) => failures.filter(({ is }) => kinds.includes(is));
    const behind = union(having("late", "unreachable").map(({ cluster }) => cluster));
    const isLate = (name: string) => having("late").some(({ cluster }) => cluster === name);
    await Promise.all(behind.map((name) => (name === catchingUp ? undefined : handOver(name, isLate(name), health))));
    for (const { cluster, job, message, is } of having("failed", "unreachable", "held")) {
      if (is !== "held") count(api.metrics.failures, 1, { Job: api.jobs[job] });
      log.warn("a member is not as it should be", { cluster, object: idOf(ref), error: message });
    }
    hasRaced ||= having("raced").length > 0 && !settings.dryRun;
    // The sweep that follows a recovery may have looked before this pass wrote of the outage.
    if (outagesIn(health)) hasRaced ||= outagesIn(await knownHealth.get(0)) !== outagesIn(health);
    if (hasRaced && passes < MAX_PASSES) continue;
    return hasRaced || (catchingUp && behind.includes(catchingUp)) ? again() : outcomeOf(failures);
  }
}

/** Whether another function has already served a member that has joined since this one last looked at the fleet. */
async function isOutrun<Facts>({ name }: Api<Facts>, fleet: FleetContext, recorded: readonly string[] = []) {
  const known = new Set(membershipOf(fleet.config, name).served);
  const others = recorded.filter((cluster) => !known.has(cluster));
  if (others.length === 0) return false;
  const { served } = membershipOf(await fleet.latestConfig(), name);
  return others.some((cluster) => served.includes(cluster));
}

/** A member that is down or late needs no retry of the Service's key, since its own key sees to it. */
export function outcomeOf(failures: readonly Failure[]): Outcome {
  const explained = ({ cluster, message, error }: Failure, reason: string, fix = fixFor(error)) =>
    new ReconcileError(`cluster ${cluster}: ${message}`, { reason, fix, cause: error });
  const errors = failures.filter(({ is }) => is === "failed");
  const [fault] = errors.filter(({ error }) => !(error instanceof Refused) && !hasCode(error, 400, 403, 413, 422));
  const [rejection] = errors.filter(({ error }) => !(error instanceof Refused));
  const [hold] = failures.filter(({ is }) => is === "held").sort((a, b) => (a.until ?? 0) - (b.until ?? 0));
  const pause = failures.find(({ is }) => is === "paused");
  if (fault) return failed(new Error(`cluster ${fault.cluster}: ${fault.message}`, { cause: fault.error }));
  if (pause) return failed(pause.error);
  if (rejection) return again(undefined, explained(rejection, "MemberRefuses"));
  if (hold) {
    const seconds = Math.max(1, ((hold.until ?? 0) - clock.now()) / 1000);
    return again(seconds, explained(hold, "BackingOff", "end that in the member; Outboard tries again by itself"));
  }
  const overlap = errors.find(({ error }) => error instanceof RefusedForNow);
  if (overlap) {
    const fix = "give the members pod ranges that do not overlap, and connect each since the last upgrade";
    return again(RECHECK_SECONDS, explained(overlap, "AddressOverlap", fix));
  }
  return errors[0] ? terminal(explained(errors[0], "MemberRefuses")) : done;
}

async function reconcileMember<Facts>(api: Api<Facts>, cluster: string, fleet: FleetContext): Promise<Outcome> {
  if (!fleet.clusters.some(({ name }) => name === cluster)) return done;
  const { health, hasChanged } = await probe(api, cluster, fleet);
  if (hasChanged) await sweepSoon(fleet, 0);
  const backlog = health.probe === "answering" ? await new Store(fleet, api.partition).backlog(cluster) : [];
  const lastStart = clock.now() + CATCH_UP.forMs;

  async function catchUp(item: (typeof backlog)[number]) {
    if (clock.now() > lastStart) return "left";
    const { is } = await reconcileService(api, item.ref, fleet, cluster).catch((error: unknown) => {
      fleet.log.warn("could not catch a member up", { cluster, object: idOf(item.ref), error: messageOf(error) });
      return failed(error);
    });
    if (is === "done" || is === "terminal") await fleet.table.tryWrite(remove(item));
    return is;
  }

  const results = await pMap(backlog, catchUp, CATCH_UP);
  if (results.includes("left")) return again(0);
  const delay = nextProbeDelay(health, clock.now(), api.settingsOf(fleet.config));
  return delay !== undefined || results.includes("again") || results.includes("retry") ? again(delay) : done;
}

/** Asks the cluster, and stores what follows for its health. */
export async function probe<Facts>(api: Api<Facts>, cluster: string, fleet: FleetContext) {
  const { connection, log } = fleet.in(cluster);
  const ask = () =>
    connection.verifyNow().then(
      (): Probe => "answering",
      (error: unknown) => {
        if (error instanceof ClusterUnavailable) return error.state;
        throw error;
      },
    );
  const summary = (health: Health | undefined) =>
    [health?.state ?? "ready", health?.probe ?? "answering", health?.expired ?? false].join();
  let hasChanged = false;
  // The probe comes after the read, so an older result cannot replace a newer one.
  const health = await fleet.table.update<Health>(healthKey(api.partition, cluster), async (known) => {
    const next = nextHealth(known, await ask(), clock.now(), api.settingsOf(fleet.config));
    hasChanged ||= summary(next) !== summary(known);
    return known && summary(next) === summary(known) ? undefined : next;
  });
  if (!health) throw new Error("the cluster's health was not stored");
  if (hasChanged) {
    const { state, probe, expired } = health;
    log[state === "notReady" ? "warn" : "info"]("member health changed", { state, probe, expired });
    await sweepSoon(fleet, SECOND_SWEEP_SECONDS);
  }
  return { health, hasChanged };
}
