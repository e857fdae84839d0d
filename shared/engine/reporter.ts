// Tells people how keys have ended: in the object's status, as Warning Events, and to `outboard doctor`.
import pMap from "p-map";
import { messageOf } from "../errors.ts";
import type { Warning } from "../sdk/context.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { terminal } from "../sdk/outcome.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { Contexts, record } from "./contexts.ts";
import type { Budget } from "./deadline.ts";
import { warningFor } from "./diagnosis.ts";
import type { Engine } from "./engine.ts";
import type { Problems } from "./problems.ts";
import type { Result } from "./retry.ts";
import { runawayError } from "./runaway.ts";
import type { Ran } from "./runner.ts";
import { isUnreported, reportFailure } from "./status.ts";

export class Reporter {
  readonly #engine: Engine;
  readonly #budget: Budget;
  readonly #cluster: string;
  readonly #contexts: Contexts;
  #late: Contexts | undefined;

  constructor(engine: Engine, budget: Budget, cluster: string, contexts: Contexts) {
    this.#engine = engine;
    this.#budget = budget;
    this.#cluster = cluster;
    this.#contexts = contexts;
  }

  /** Takes note of whether the key is stuck. It never throws. */
  async note(result: Result, { loop, sweep }: Ran): Promise<void> {
    const [{ key, outcome }, { controller }] = [result, this.#engine];
    const { object, resource } = this.#engine.objectOf(this.#cluster, key);
    const problems = this.#contexts.problemsIn(this.#cluster);
    const runaway = runawayError(loop);
    if (runaway) {
      count(runtimeMetrics.runaways, 1, { Controller: controller.name });
      this.#raise(key, warningFor(terminal(runaway), result, this.#cluster));
    }
    const warning = warningFor(outcome, result, this.#cluster);
    if (warning && !problems.has(object)) this.#raise(key, warning);
    else if ("error" in outcome) problems.defer(object);
    else if (result.event && result.tokens.length === 0) return;
    else if (key.kind !== SWEEP.kind) problems.resolve(object);
    else if (sweep && sweep.cursor === undefined) {
      const began = sweep.position.cursor === undefined ? undefined : sweep.position.began;
      for (const each of this.#sweptHere) this.#contexts.problemsIn(each).swept(began);
      problems.resolve(object);
    }
    if (resource && resource.kind === controller.for?.kind && warning && isUnreported(outcome))
      await reportFailure(this.#reports.in(this.#cluster), controller.for, key, outcome).catch(
        this.#logFailure("the status"),
      );
  }

  /** Another reconcile will tell how the key stands. */
  defer(key: Key): void {
    this.#contexts.problemsIn(this.#cluster).defer(this.#engine.objectOf(this.#cluster, key).object);
  }

  /** For an error that nothing caught, and that came after its reconcile had ended. */
  uncaught(keys: readonly Key[], cause: unknown): void {
    const fix = "await every call that the controller makes";
    const message = `a call that was not awaited failed: ${messageOf(cause)}`;
    for (const key of keys) {
      const object = [key.namespace, key.name].filter(Boolean).join("/");
      this.#contexts.own.log.error("a call that was not awaited failed", {
        kind: key.kind,
        object,
        error: messageOf(cause),
      });
      this.#raise(key, { reason: "NotAwaited", message, fix });
    }
  }

  /** It never throws: the next reconcile or sweep finds the same problems again. */
  async flush(): Promise<void> {
    const flush = ([cluster, problems]: [string, Problems]) =>
      problems
        .flush(async (resource, about, event) => {
          const context = this.#reports.in(cluster);
          // `kubectl describe` finds an object's Events by its UID, which a key need not have.
          const uid = about.uid ?? (await context.kube.get(resource, about).catch(() => undefined))?.metadata.uid;
          return record(context, resource, { ...about, uid }, event);
        })
        .catch(this.#logFailure("problems"));
    await pMap(this.#contexts.problems, flush, { concurrency: 16 });
  }

  #raise(key: Key, warning: Warning | undefined): void {
    const { object, resource } = this.#engine.objectOf(this.#cluster, key);
    if (warning) this.#contexts.problemsIn(this.#cluster).raise(object, resource, warning);
  }

  /** These contexts have a little longer than the controller's. */
  get #reports(): Contexts {
    this.#late ??= new Contexts(this.#engine, this.#cluster, this.#budget.reports);
    return this.#late;
  }

  get #sweptHere(): string[] {
    const standsIn = this.#cluster === FLEET && !this.#engine.sweepsEachCluster;
    return standsIn ? [FLEET, ...this.#engine.enabled.keys()] : [this.#cluster];
  }

  #logFailure(what: string) {
    return (error: unknown) => this.#contexts.own.log.warn(`could not store ${what}`, { error: messageOf(error) });
  }
}
