// Calls the controller's function for a key, and charges whatever goes wrong in it to that key.

import { MalformedMessage } from "../aws/events.ts";
import type { Hold } from "../kube/disputes.ts";
import type { Swept } from "../sdk/definition.ts";
import { FLEET, type Key, SCHEDULE, SWEEP } from "../sdk/key.ts";
import { done, failed, type Outcome, outcomeOf, ReconcileError, terminal } from "../sdk/outcome.ts";
import { clock, unlessAborted } from "../time.ts";
import type { Contexts } from "./contexts.ts";
import type { Budget } from "./deadline.ts";
import type { Engine } from "./engine.ts";
import type { StoredKey } from "./keys.ts";
import { reconcileObject } from "./object.ts";
import type { Reporter } from "./reporter.ts";
import type { Task } from "./retry.ts";
import { type Loop, nextLoop, runawayError } from "./runaway.ts";
import { type LastRun, serveSchedule } from "./schedule.ts";
import type { ReconcileInPlace } from "./sweep.ts";
import { type SweepPosition, sweepObjects } from "./sweep.ts";
import { type Activity, isBusy, note } from "./throttle.ts";
import { unlessKindIsGone } from "./unserved.ts";
import { Work } from "./work.ts";

/** A key that began within this share of the invocation's time has had its chance. */
const FAIR_START = 0.2;

/** A task that may run. */
export interface Job {
  task: Task;
  activity: Activity;
  /** Set if the key's item was read. */
  known?: { state: StoredKey | undefined };
  /** Why it cannot run after all. */
  refusal?: { error: unknown };
}

export interface Ran extends Job {
  outcome: Outcome;
  /** It was stopped through no fault of its own, and goes back to the queue as it came. */
  isCutShort?: boolean;
  /** Its code has not returned, so its lease is left to lapse. */
  isHung?: boolean;
  loop?: Loop | undefined;
  holds?: Hold[] | undefined;
  schedule?: { lastRun: LastRun | undefined };
  /** For a sweep's step that succeeded: where it began, and the cursor that it gave. */
  sweep?: { position: SweepPosition; cursor: string | undefined };
}

export class Runner {
  readonly #engine: Engine;
  readonly #budget: Budget;
  readonly #cluster: string;
  readonly #contexts: Contexts;
  readonly #reporter: Reporter;
  readonly #inPlace: ReconcileInPlace;

  /** `inPlace` takes the keys of the default sweep down the same path as any others. */
  constructor(
    engine: Engine,
    budget: Budget,
    cluster: string,
    contexts: Contexts,
    reporter: Reporter,
    inPlace: ReconcileInPlace,
  ) {
    this.#engine = engine;
    this.#budget = budget;
    this.#cluster = cluster;
    this.#contexts = contexts;
    this.#reporter = reporter;
    this.#inPlace = inPlace;
  }

  /** Several jobs are one call of `reconcileBatch`. */
  async run(all: Job[]): Promise<Ran[]> {
    const { refused = [], jobs = [] } = Object.groupBy(all, ({ refusal, task }) =>
      refusal || task.isSuspect ? "refused" : "jobs",
    );
    const results = refused.map((job) =>
      this.#judge({ ...job, outcome: failed(job.refusal?.error ?? crash()) }, false),
    );
    const [first] = jobs;
    if (!first) return results;

    const keys = jobs.map(({ task }) => task.key);
    const work = new Work(this.#cluster, keys, this.#contexts.gate, (error) => this.#reporter.uncaught(keys, error));
    const hadFullTime = this.#budget.used <= FAIR_START;
    const ran = jobs.map((job): Ran => ({ ...job, outcome: done }));
    let outcomes: Outcome[] | undefined;
    const attempt = outcomeOf(async () => {
      if (!first.task.event) await this.#contexts.own.throwIfStopped();
      outcomes = await work.run(() => this.#call(ran, work));
    });
    // The default sweep ends by itself, once its keys have been given up on.
    const whole = await (this.#isDefaultSweep(first.task.key)
      ? attempt
      : unlessAborted(this.#budget.overdue, attempt).catch(() => undefined));
    work.hasEnded = true;

    const finish = async (each: Ran, i: number): Promise<Ran> => {
      const returned =
        outcomes?.[i] ?? (whole === done ? failed(new Error("reconcileBatch gave no outcome for it")) : whole);
      const stray = work.uncaught && returned && !("error" in returned) && failed(work.uncaught.error);
      const outcome = await unlessKindIsGone(
        { engine: this.#engine, contexts: this.#contexts, home: this.#cluster, key: each.task.key },
        stray || returned || failed(this.#budget.overdue.reason),
      );
      if (work.hasWritten && each.task.causes) note(each.activity.writes, clock.now());
      return this.#judge({ ...each, outcome, isHung: !whole, loop: loopAfter(each, work) }, hadFullTime);
    };
    return [...results, ...(await Promise.all(ran.map(finish)))];
  }

  async #call(jobs: Ran[], work: Work): Promise<Outcome[]> {
    const [{ controller }, { own }, [job]] = [this.#engine, this.#contexts, jobs];
    if (!job) return [];
    const { key, event } = job.task;
    const unknown = () => terminal(new Error(`the controller has no function for a key of the kind ${key.kind}`));
    const one = async (run: () => unknown) => [await outcomeOf(run)];
    if (key.kind === SWEEP.kind) return one(() => this.#sweep(job));
    if (event)
      return one(async () => controller.onEvent?.(event, own)).then((outcomes) => outcomes.map(unlessMalformed));
    const reconcileKey = () =>
      this.#cluster === FLEET
        ? (controller.reconcileFleetKey ?? unknown)(key, own)
        : (controller.reconcileKey ?? unknown)(key, this.#contexts.in(this.#cluster));
    if (key.kind === SCHEDULE) return one(() => this.#onSchedule(job, reconcileKey));
    if (this.#cluster === FLEET) return one(reconcileKey);

    const context = this.#contexts.in(this.#cluster);
    const kind = controller.for;
    if (controller.reconcileBatch) return controller.reconcileBatch([...work.keys], context);
    if (key.kind !== kind?.kind) return one(reconcileKey);
    const [{ listed }, held] = [job.task, job.known?.state?.holds];
    const trouble = () => runawayError(loopAfter(job, work));
    const reconcile = { controller, kind, key, context, work, listed, trouble, holds: held ?? [] };
    const outcomes = await one(() => reconcileObject(reconcile));
    // Every new child looks like a repair, so repairs are stored only for a key that keeps writing.
    job.holds = held || isBusy(job.activity, clock.now()) ? reconcile.holds : undefined;
    return outcomes;
  }

  async #onSchedule(job: Ran, reconcile: () => unknown): Promise<Outcome> {
    const schedule = this.#engine.schedulesIn(this.#cluster).find(({ name }) => name === job.task.key.name);
    const { outcome = done, lastRun = undefined } = schedule
      ? await serveSchedule(schedule, job.known?.state?.lastRun, () => outcomeOf(reconcile))
      : {};
    job.schedule = { lastRun };
    return outcome;
  }

  #isDefaultSweep({ kind }: Key): boolean {
    return kind === SWEEP.kind && this.#cluster !== FLEET && !this.#engine.controller.sweep;
  }

  async #sweep(job: Ran): Promise<void> {
    const [{ controller }, { task, known }] = [this.#engine, job];
    const stored = known?.state?.sweep;
    const isNewRequest = stored?.cursor !== undefined && task.tokens.length === 0;
    const position: SweepPosition = stored
      ? { ...stored, repeat: stored.repeat || isNewRequest }
      : { began: clock.now() };
    const step = (): Swept | undefined => {
      if (this.#cluster === FLEET) return controller.sweepFleet?.(this.#contexts.own, position.cursor);
      const context = this.#contexts.in(this.#cluster);
      if (controller.sweep) return controller.sweep(context, position.cursor);
      return controller.for && sweepObjects(controller, controller.for, context, position.cursor, this.#inPlace);
    };
    const cursor = (await step())?.cursor;
    job.sweep = { position, cursor: typeof cursor === "string" ? cursor : undefined };
  }

  /** Running out of time is a key's failure only if it has had all of the time. */
  #judge(ran: Ran, hadFullTime: boolean): Ran {
    const { outcome, task } = ran;
    const isOutOfTime = this.#budget.used === 1 || this.#budget.work.signal.aborted;
    const hasYielded = !isOutOfTime && this.#contexts.own.signal.aborted;
    const hasFailed = outcome.is !== "terminal" && "error" in outcome;
    // Making room must not count as a wait, which would lengthen the key's next backoff.
    const isUnfinished = hasFailed || (outcome.is === "again" && outcome.delaySeconds === 0);
    if (hasYielded && isUnfinished) return { ...ran, isCutShort: true };
    if (!hasFailed || !isOutOfTime) return ran;
    if (!hadFullTime || this.#isDefaultSweep(task.key)) return { ...ran, isCutShort: true };
    const what = ran.isHung ? "did not return" : "did not finish";
    const fix = "do less in one reconcile and return again(0) for the rest, or raise the controller's timeoutSeconds";
    const message = `the controller ${what} within its ${this.#budget.seconds} s`;
    const error = new ReconcileError(message, { reason: "DeadlineExceeded", fix, cause: outcome.error });
    return { ...ran, outcome: failed(error) };
  }
}

/** A key's effects are kept only once it has written a few times in a row. */
function loopAfter({ task, activity, known }: Job, work: Work): Loop | undefined {
  const before = known?.state?.loop;
  return before || isBusy(activity, clock.now())
    ? nextLoop(before, task.causes, work.effects(), clock.now())
    : undefined;
}

function unlessMalformed(outcome: Outcome): Outcome {
  return "error" in outcome && outcome.error instanceof MalformedMessage ? terminal(outcome.error) : outcome;
}

function crash(): ReconcileError {
  const fix = "look in the function's log for a timeout or a lack of memory, as from an endless loop";
  return new ReconcileError("two invocations have died while they had this key", { reason: "Crashed", fix });
}
