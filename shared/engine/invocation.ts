// The contexts of one invocation, and the problems that they have found.

import pMap from "p-map";
import { guardedClient } from "../aws/guarded.ts";
import { State } from "../aws/state.ts";
import { getOrCreate } from "../collections.ts";
import { clusterNamed } from "../config/lookup.ts";
import { messageOf } from "../errors.ts";
import type { Deployment } from "../fleet/deployment.ts";
import { KubeClient } from "../kube/client.ts";
import { isSecretPath } from "../kube/errors.ts";
import { type KubeEvent, recordEvent } from "../kube/events.ts";
import type { Resource } from "../kube/resources.ts";
import type { KubeRequest } from "../kube/transport.ts";
import type { About, Context, FleetContext } from "../sdk/context.ts";
import { type Controller, type Enabled, whereEnabled } from "../sdk/definition.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { watchesOf } from "../sdk/watch.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { logWith } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { unlessAborted } from "../time.ts";
import { warningFor } from "./diagnosis.ts";
import { HINT, TICK } from "./hint.ts";
import { Problems } from "./problems.ts";
import { Requeuer } from "./requeue.ts";
import type { Result } from "./retry.ts";
import { concurrencyOf, Share, shareOf } from "./share.ts";

export class Invocation {
  readonly controller: Controller;
  readonly fleet: FleetContext;
  readonly requeuer: Requeuer;
  /** In epoch milliseconds. Lambda has ended the invocation by then. */
  readonly endsAt: number;
  readonly #deployment: Deployment;
  readonly #signal: AbortSignal;
  readonly #enabled: Map<string, Enabled>;
  readonly #contexts = new Map<string, Context>();
  readonly #problems = new Map<string, Problems>();
  readonly #yielding = new Map<string, AbortController>();
  readonly #watched = new Map<string, Resource[]>();

  constructor(deployment: Deployment, controller: Controller, signal: AbortSignal, endsAt: number) {
    this.controller = controller;
    this.requeuer = new Requeuer(controller.name);
    this.endsAt = endsAt;
    this.#deployment = deployment;
    this.#signal = signal;
    this.#enabled = new Map(whereEnabled(controller, deployment.config).map((each) => [each.cluster.name, each]));
    const isDry = [...this.#enabled.values()].every(({ settings }) => settings.dryRun);
    this.fleet = this.#common(FLEET, isDry);
  }

  runsIn(cluster: string): boolean {
    return cluster === FLEET || this.#enabled.has(cluster);
  }

  /** Runs a cluster's work within its share of the controller's invocations. */
  withinShare(cluster: string, work: () => Promise<void>): Promise<void> {
    const { config, table } = this.#deployment;
    const { name } = this.controller;
    const slots =
      cluster === FLEET ? Infinity : shareOf(concurrencyOf(config, name, this.#enabled.size), this.#enabled.size);
    return new Share(table, name, cluster, slots).run(work, (reason) => {
      count(runtimeMetrics.yielded, 1, { Controller: name });
      this.#yieldingIn(cluster).abort(reason);
    });
  }

  hasYielded(cluster: string): boolean {
    return this.#yielding.get(cluster)?.signal.aborted ?? false;
  }

  #yieldingIn(cluster: string): AbortController {
    return getOrCreate(this.#yielding, cluster, () => new AbortController());
  }

  /** Takes note of which keys are stuck, and which are not any more. */
  note(cluster: string, results: readonly Result[]): void {
    const problems = this.#problemsIn(cluster);
    for (const result of results) {
      const { key, outcome } = result;
      const resource = this.#resourceOf(cluster, key);
      const object = { ...key, kind: resource?.kind ?? key.kind };
      const warning = warningFor(outcome, result);
      if (warning && !problems.has(object)) problems.raise(object, resource, warning);
      else if ("error" in outcome) problems.defer(object);
      else if (key.kind !== SWEEP.kind) problems.resolve(object);
      else for (const each of this.#sweptBy(cluster)) this.#problemsIn(each).swept();
    }
  }

  /** It never throws: the next reconcile or sweep finds the same problems again. */
  async flushProblems(): Promise<void> {
    const flush = ([cluster, problems]: [string, Problems]) =>
      problems
        .flush((resource, about, event) => announce(this.#in(cluster), resource, about, event))
        .catch((error: unknown) =>
          this.fleet.log.warn("could not store problems", { cluster, error: messageOf(error) }),
        );
    // Work that was stopped has seen errors that say nothing of its objects.
    await pMap(
      [...this.#problems].filter(([cluster]) => !this.hasYielded(cluster)),
      flush,
      { concurrency: 16 },
    );
  }

  #sweptBy(cluster: string): string[] {
    return cluster === FLEET && !sweepsEachCluster(this.controller) ? [FLEET, ...this.#enabled.keys()] : [cluster];
  }

  #resourceOf(cluster: string, key: Key): Resource | undefined {
    const enabled = this.#enabled.get(cluster);
    if (!enabled || key.kind === SWEEP.kind) return undefined;
    const watched = getOrCreate(this.#watched, cluster, () =>
      watchesOf(this.controller, enabled).map((each) => each.resource),
    );
    return this.controller.resourceOf?.(key) ?? watched.find(({ kind }) => kind === key.kind);
  }

  #problemsIn(cluster: string): Problems {
    return getOrCreate(
      this.#problems,
      cluster,
      () => new Problems(this.#deployment.table, this.controller.name, cluster),
    );
  }

  #in(name: string): Context {
    return getOrCreate(this.#contexts, name, () => this.#contextOf(name));
  }

  /** What the fleet's context and a cluster's have alike. */
  #common(cluster: string, dryRun: boolean): FleetContext {
    const [{ config, table, control }, { name }] = [this.#deployment, this.controller];
    const signal = cluster === FLEET ? this.#signal : AbortSignal.any([this.#signal, this.#yieldingIn(cluster).signal]);
    const log = logWith(cluster === FLEET ? {} : { cluster });
    const loaded = new Map<unknown, unknown>();

    async function throwIfStopped() {
      signal.throwIfAborted();
      await control.checkPause(name, cluster === FLEET ? undefined : cluster);
    }

    async function mayWrite(action: string, fields: object = {}) {
      await throwIfStopped();
      if (dryRun) log.info("dry run: would write", { action, ...fields });
      return !dryRun;
    }

    return {
      config,
      dryRun,
      clusters: [...this.#enabled.values()].map((each) => each.cluster),
      in: (other) => this.#in(other),
      log,
      signal,
      table,
      state: new State(table, name, cluster, dryRun),
      throwIfStopped,
      mayWrite,
      aws: (client) => guardedClient(client, {}, { signal: this.#signal, mayWrite }),
      tenures: () => control.tenures(name),
      once: <T>(id: unknown, load: () => T) => getOrCreate(loaded, id, load) as T,
      publish: async (detailType, detail) => {
        if ([HINT, TICK].includes(detailType)) throw new Error(`the detail type ${detailType} is Outboard's own`);
        if (await mayWrite("publish an event", { detailType }))
          await this.#deployment.bus().publish(detailType, [detail]);
      },
      enqueue: async (keys, delaySeconds = 0) => {
        for (const key of keys) {
          const where = key.cluster ?? cluster;
          this.#problemsIn(where).defer({ ...key, kind: this.#resourceOf(where, key)?.kind ?? key.kind });
        }
        await Promise.all(keys.map((key) => this.requeuer.send({ cluster, key, delaySeconds })));
      },
    };
  }

  #contextOf(name: string): Context {
    const cluster = clusterNamed(this.#deployment.config, name);
    const settings = this.#enabled.get(name)?.settings;
    if (!settings) throw new Error(`${this.controller.name} does not run in cluster ${name}`);
    const connection = this.#deployment.connection(name);
    const common = this.#common(name, settings.dryRun);
    const { signal, mayWrite } = common;
    const problems = this.#problemsIn(name);

    const kube = new KubeClient(async (request) => {
      const { method, path, body } = request;
      // A Secret's values must not reach the log.
      const real = method === "GET" || (await mayWrite(`${method} ${path}`, isSecretPath(path) ? {} : { body }));
      const own = request.signal ? AbortSignal.any([signal, request.signal]) : signal;
      return unlessAborted(own, connection.send({ ...(real ? request : asDryRun(request)), signal: own }));
    });

    const context: Context = {
      ...common,
      cluster,
      settings,
      connection: {
        verify: (maxAgeMs) => unlessAborted(signal, connection.verify(maxAgeMs)),
        verifyNow: () => unlessAborted(signal, connection.verifyNow()),
        hasJoined: () => connection.hasJoined(),
      },
      kube,
      clusterAws: (client) => guardedClient(client, cluster, { signal: this.#signal, mayWrite }),
      record: async (resource, about, event) => void (await record(context, resource, about, event)),
      warn: (resource, about, warning) => problems.raise({ ...about, kind: resource.kind }, resource, warning),
      resolve: ({ kind }, about) => problems.resolve({ ...about, kind }),
    };
    return context;
  }
}

/** Otherwise the fleet's sweep stands in for each cluster's. */
export function sweepsEachCluster(controller: Controller): boolean {
  return controller.sweep !== undefined || controller.for !== undefined;
}

/** `kubectl describe` finds an object's Events by its UID, which a key need not have. */
async function announce(context: Context, resource: Resource, about: About, event: KubeEvent): Promise<boolean> {
  const uid = about.uid ?? (await context.kube.get(resource, about).catch(() => undefined))?.metadata.uid;
  return record(context, resource, { ...about, uid }, event);
}

async function record({ kube, log, dryRun }: Context, resource: Resource, about: About, event: KubeEvent) {
  const fields = { object: about.name, reason: event.reason };
  try {
    if (dryRun) log.info("dry run: would write", { action: "record an Event", ...fields });
    else await recordEvent(kube, resource, about, event);
    return !dryRun;
  } catch (error) {
    log.warn("could not record an Event", { ...fields, error: messageOf(error) });
    return false;
  }
}

/** A delete and an eviction take their options from the body, and ignore the query. */
function asDryRun(request: KubeRequest): KubeRequest {
  const all = { dryRun: ["All"] };
  const given = request.body as { deleteOptions?: object } | undefined;
  const eviction = request.path.endsWith("/eviction") && {
    ...given,
    deleteOptions: { ...given?.deleteOptions, ...all },
  };
  const body = request.method === "DELETE" ? { ...given, ...all } : eviction || request.body;
  return { ...request, body, query: { ...request.query, dryRun: "All" } };
}
