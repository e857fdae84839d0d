// The one path for all work. Each key is leased, checked against the rate limit, run, and settled.
import pMap from "p-map";
import { messageOf } from "../errors.ts";
import { entropy, randomId } from "../ids.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { again } from "../sdk/outcome.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { clock } from "../time.ts";
import { mapChanges } from "./changes.ts";
import { Contexts } from "./contexts.ts";
import type { Budget } from "./deadline.ts";
import type { Engine } from "./engine.ts";
import { SWEEPS } from "./fairness.ts";
import { Stopped } from "./gate.ts";
import { type Hint, keyId } from "./hint.ts";
import { type KeyState, KeyStore, keysOf, type StoredKey } from "./keys.ts";
import { KeyLeases } from "./leases.ts";
import { Reporter } from "./reporter.ts";
import { mergeHints, planNext, type Task } from "./retry.ts";
import { type Job, type Ran, Runner } from "./runner.ts";
import { nextPosition } from "./sweep.ts";
import { delayBehind, delayFor, isBursting, isBusy, isCovered, note } from "./throttle.ts";

const KEYS_AT_ONCE = 16;
/** From this attempt on a key runs alone, in case it is what makes whole batches throw. */
const ALONE_FROM_ATTEMPT = 4;
/** No key is started after this share of the invocation's time. */
const LAST_START = 0.5;
/** An admitted write is normally stored at once, but another webhook can hold it up for 30 s. */
const EARLY_LOOKS_SECONDS = [1, 31];

/** A key that waits for a lease asks again within this. */
const DOUBT_MS = 7000;

/** Runs one lane of an invocation: a cluster's changes, its sweep, or the same for the fleet. */
export class Worker {
  readonly #engine: Engine;
  readonly #budget: Budget;
  readonly #cluster: string;
  readonly #isSweep: boolean;
  readonly #yielded = new AbortController();
  readonly #contexts: Contexts;
  readonly #keys: KeyStore;
  readonly #leases: KeyLeases;
  readonly #runner: Runner;
  readonly #reporter: Reporter;
  /** Keys that share it back off together, and so stay one batch. */
  readonly #jitter = entropy.random();

  constructor(engine: Engine, budget: Budget, cluster: string, isSweep: boolean) {
    const [{ table }, pk] = [engine.deployment, keysOf(engine.controller.name, cluster)];
    const signal = AbortSignal.any([budget.work.signal, this.#yielded.signal]);
    this.#engine = engine;
    this.#budget = budget;
    this.#cluster = cluster;
    this.#isSweep = isSweep;
    this.#contexts = new Contexts(engine, cluster, { ...budget.work, signal });
    this.#keys = new KeyStore(table, pk);
    this.#leases = new KeyLeases(table, pk, budget.leasesUntil);
    this.#reporter = new Reporter(engine, budget, cluster, this.#contexts);
    this.#runner = new Runner(engine, budget, cluster, this.#contexts, this.#reporter, (tasks, lastStart) =>
      this.#runAll(tasks, lastStart).then((left) => tasks.length - left.length),
    );
  }

  /** Rejects if some key could not be sent on, and then only after all have ended. */
  async take(hints: Hint[]): Promise<void> {
    const [tasks] = await Promise.all([this.#due(hints.filter(({ early }) => !early)), this.#lookLater(hints)]);
    const run = async () => void (await Promise.all((await this.#runAll(tasks)).map((task) => this.#putBack(task))));
    const makeRoom = () => {
      count(runtimeMetrics.yielded, 1, { Controller: this.#engine.controller.name });
      this.#yielded.abort(new Stopped("the work had to make room for other clusters"));
    };
    const hasRivals = this.#cluster !== FLEET && this.#engine.clusters.length > 1 && tasks.length > 0;
    try {
      await (hasRivals ? this.#engine.slots.run(this.#isSweep ? SWEEPS : this.#cluster, run, makeRoom) : run());
    } finally {
      // Work that was stopped has seen errors that say nothing of its objects.
      await Promise.all([this.#leases.close(), this.#yielded.signal.aborted || this.#reporter.flush()]);
    }
  }

  /** The webhook tells of a change before it is stored. */
  async #lookLater(hints: Hint[]): Promise<void> {
    const [{ controller, requeuer }, cluster] = [this.#engine, this.#cluster];
    const changes = hints.flatMap((hint) => hint.changes ?? []);
    const keys = [
      ...mergeHints(hints.filter(({ early }) => early)).map(({ key, causes }) => ({ ...key, causes })),
      ...(changes.length > 0 ? await mapChanges(controller, this.#contexts.in(cluster), changes) : []),
    ];
    await Promise.all(
      EARLY_LOOKS_SECONDS.flatMap((delaySeconds) => keys.map((key) => requeuer.send({ cluster, key, delaySeconds }))),
    );
  }

  /** A delay that is longer than SQS's goes round the queue until it is due, or ends if another has replaced it. */
  async #due(hints: Hint[]): Promise<Task[]> {
    const dueIn = async (hint: Hint): Promise<Hint> => {
      const { notBefore, kind, keys } = hint;
      if (notBefore === undefined) return hint;
      const items = await Promise.all(keys.map((key) => this.#keys.read({ ...key, kind })));
      const isWanted = ({ retry }: Hint["keys"][number], i: number) =>
        [undefined, items[i]?.pending?.token, items[i]?.lease?.holder].includes(retry);
      const [wanted, seconds] = [{ ...hint, keys: keys.filter(isWanted) }, (notBefore - clock.now()) / 1000];
      if (seconds <= 0) return wanted;
      await Promise.all(
        mergeHints([wanted]).map((task) => this.#engine.requeuer.putOff(this.#cluster, task, seconds, notBefore)),
      );
      return { ...hint, keys: [] };
    };
    return mergeHints(await Promise.all(hints.map(dueIn)));
  }

  /** Gives the tasks that there was no time to start. */
  async #runAll(tasks: Task[], lastStart = Infinity): Promise<Task[]> {
    const { keysAtOnce = KEYS_AT_ONCE } = this.#engine.controller;
    const isTogether = (task: Task) => this.#isBatched(task) && task.attempt < ALONE_FROM_ATTEMPT && !task.isSuspect;
    const groups = [tasks.filter(isTogether), ...tasks.filter((task) => !isTogether(task)).map((task) => [task])];
    const left: Task[] = [];
    const runGroup = async (group: Task[]) => {
      const isLate = this.#budget.used > LAST_START || clock.now() > lastStart;
      if (isLate || this.#yielded.signal.aborted) return void left.push(...group);
      const jobs = (await Promise.all(group.map((task) => this.#admit(task)))).filter((job) => job !== undefined);
      const began = clock.now();
      const results = await this.#runner.run(jobs);
      const ms = clock.now() - began;
      const settle = (ran: Ran) =>
        this.#settle(ran, ms).finally(() => ran.isHung || this.#leases.release(ran.task.key));
      await pMap(results, settle, { stopOnError: false });
    };
    await pMap(groups, runGroup, { concurrency: keysAtOnce, stopOnError: false });
    return left;
  }

  #isBatched({ key }: Task): boolean {
    return this.#engine.controller.reconcileBatch !== undefined && this.#cluster !== FLEET && key.kind !== SWEEP.kind;
  }

  /** Takes the key's lease and reads its state. Gives undefined if the task has been put off, or is not needed. */
  async #admit(task: Task): Promise<Job | undefined> {
    const { key } = task;
    const activity = this.#engine.activities.of(`${this.#cluster} ${keyId(key)}`);
    if (task.causes && !task.rerun) note(activity.hints, clock.now());
    const early = delayFor(task, undefined, activity, clock.now());
    if (early > 0 && !task.doubt && isCovered(task, activity.rerun, early, clock.now())) return this.#countCoalesced();
    // A batch's writes are conditional and an event comes once, so neither needs a lease or, mostly, its state.
    const isLeased = !this.#isBatched(task) && !task.event;
    const isHot = task.rerun || isBursting(activity, clock.now()) || isBusy(activity, clock.now());
    if (!isLeased && !isHot) return { task, activity };

    let [state, delay]: [StoredKey | undefined, number] = [undefined, 0];
    try {
      // Paused work takes no lease.
      if (!task.event) await this.#contexts.own.throwIfStopped();
      // A sweep has other keys to get on with, so it waits for none.
      const rival =
        isLeased && early === 0 ? await this.#leases.acquire(key, this.#isSweep ? 0 : undefined) : undefined;
      state = await this.#keys.read(key);
      const holderSince = (state?.lease?.until ?? 0) > clock.now() ? 0 : rival;
      const behind = holderSince === undefined ? 0 : delayBehind(holderSince, clock.now());
      const reserved = this.#engine.rollout?.isCanary ? (state?.reservedUntil ?? 0) - clock.now() : 0;
      delay = Math.max(early, behind, reserved, delayFor(task, state, activity, clock.now()));
    } catch (error) {
      return { task, activity, refusal: { error } };
    }
    // Two chains of steps would sweep twice as often, so the one that the table does not name ends here.
    const isSurplus =
      state?.sweep && state.pending && task.tokens.length > 0 && !task.tokens.includes(state.pending.token);
    if (delay === 0 && !isSurplus) return { task, activity, known: { state } };

    this.#leases.release(key);
    this.#reporter.defer(key);
    // The message that is already on its way would go to the canary, so a doubt is never merged into it.
    if (isSurplus || (!task.doubt && isCovered(task, state?.rerun, delay, clock.now()))) {
      activity.rerun = state?.rerun;
      return this.#countCoalesced();
    }
    const rerun = clock.now() + delay;
    await this.#engine.requeuer.putOff(this.#cluster, { ...task, rerun: true }, delay / 1000);
    activity.rerun = rerun;
    await this.#save(key, state, { rerun });
    return undefined;
  }

  #countCoalesced(): undefined {
    count(runtimeMetrics.coalesced, 1, { Controller: this.#engine.controller.name });
  }

  /** Sends the key on if it has to come back, and stores what the next reconcile needs to know. */
  async #settle(ran: Ran, ms: number): Promise<void> {
    const { task, known, loop, sweep } = ran;
    if (ran.isCutShort) return this.#putBack(task);
    const position = sweep && nextPosition(sweep.position, sweep.cursor, clock.now());
    // A sweep's next step is neither a failure nor a wait.
    const result = position ? { ...task, attempt: 0, waits: 0, outcome: again(0) } : { ...task, outcome: ran.outcome };
    const comesBack = result.outcome.is === "again" || result.outcome.is === "retry";
    const needsState = known || comesBack || loop || task.tokens.length > 0;
    const state = known ? known.state : needsState ? await this.#keys.read(task.key).catch(() => undefined) : undefined;
    const now = clock.now();
    const plan = planNext(result, state ?? {}, now, randomId(), this.#jitter);
    await this.#reporter.note(result, ran);
    await this.#engine.requeuer.carryOut(this.#cluster, this.#contexts.own.log, result, plan, now);
    const { pending, deadLettered } = plan.state;
    // Otherwise the canary could take the key again as its lease lapses, and keep its own doubt from being tried.
    const reserved = ran.isHung &&
      this.#engine.rollout?.isCanary && { reservedUntil: this.#budget.leasesUntil + DOUBT_MS };
    const learned = ran.refusal
      ? {}
      : { loop, holds: ran.holds, ...ran.schedule, ...reserved, ...(sweep && { sweep: position }) };
    if (needsState) await this.#save(task.key, state, { pending, deadLettered, ...learned });
    await this.#engine.rollout?.note(this.#cluster, ran, ms);
  }

  #putBack(task: Task): Promise<void> {
    this.#reporter.defer(task.key);
    return this.#engine.requeuer.putOff(this.#cluster, task, this.#yielded.signal.aborted ? 1 : 0);
  }

  /** A table that fails costs at most a second chain of retries. */
  #save(key: Key, state: StoredKey | undefined, changes: KeyState): Promise<void> {
    const { log } = this.#contexts.own;
    return this.#keys
      .save(key, state, changes)
      .catch((error: unknown) => log.warn("could not keep track of retries", { error: messageOf(error) }));
  }
}
