// Runs one cluster's keys, or the fleet's, and sends on those that are unfinished.

import { once } from "node:events";
import pMap from "p-map";
import { checkingWrites } from "../aws/own-clients.ts";
import { messageOf, Waiting } from "../errors.ts";
import { entropy, randomId } from "../ids.ts";
import { type Context, type FleetContext, writeCheckOf } from "../sdk/context.ts";
import { FLEET, type Key, SWEEP } from "../sdk/key.ts";
import { done, failed, type Outcome, outcomeOf, terminal } from "../sdk/outcome.ts";
import { clock, pause } from "../time.ts";
import type { Invocation } from "./invocation.ts";
import { KeyStore, type StoredKey } from "./keys.ts";
import { reconcileObject } from "./object.ts";
import { planNext, type Result, type Task } from "./retry.ts";

/** From this attempt on a key runs alone, in case it is what makes whole batches throw. */
const ALONE_FROM_ATTEMPT = 4;
/** How long a controller has to return once it is told to stop. */
export const GRACE_MS = 2000;
const KEYS_AT_ONCE = 16;
/** How many objects the default sweep leases with one write, and how soon it lets go of those that are finished. */
const SWEEP_WINDOW = { keys: 32, ms: 500 };

const HUNG: Outcome = { is: "retry", error: new Error("the controller did not return before the function's timeout") };

export class Worker {
  readonly #invocation: Invocation;
  readonly #cluster: string;
  readonly #context: FleetContext;
  readonly #keys: KeyStore;
  readonly #jitter = entropy.random();
  readonly #overdue: Promise<Outcome>;

  constructor(invocation: Invocation, cluster: string) {
    const { controller, fleet, endsAt } = invocation;
    this.#invocation = invocation;
    this.#cluster = cluster;
    this.#context = cluster === FLEET ? fleet : fleet.in(cluster);
    this.#keys = new KeyStore(fleet.table, controller.name, cluster, endsAt);
    this.#overdue = once(fleet.signal, "abort").then(() => pause(GRACE_MS).then(() => HUNG));
  }

  /** Rejects if some key could not be sent on, and then only after all have ended. */
  run(tasks: readonly Task[]): Promise<void> {
    return tasks.length === 0
      ? Promise.resolve()
      : this.#invocation.withinShare(this.#cluster, () => this.#runAll(tasks));
  }

  async #runAll(tasks: readonly Task[]): Promise<void> {
    if (this.#invocation.hasYielded(this.#cluster)) return this.#putBack(tasks);
    const { reconcileBatch, keysAtOnce = KEYS_AT_ONCE } = this.#invocation.controller;
    const isSweep = ({ key }: Task) => key.kind === SWEEP.kind;
    const isBatched = reconcileBatch !== undefined && this.#cluster !== FLEET;
    const alone = (task: Task) => isSweep(task) || !isBatched || task.attempt >= ALONE_FROM_ATTEMPT;
    const groups = [tasks.filter((task) => !alone(task)), ...tasks.filter(alone).map((task) => [task])];
    const runGroup = async (group: Task[]) => {
      const [first] = group;
      if (!first) return;
      if (isSweep(first)) return this.#finish([{ ...first, outcome: await this.#attempt(() => this.#sweep()) }]);
      return isBatched ? this.#runBatch(group) : this.#runLeased(first);
    };
    await pMap(groups, runGroup, { concurrency: keysAtOnce, stopOnError: false });
  }

  /** Sends round again what is not due yet, and gives the tasks that are. A retry that has been replaced ends here. */
  async due(tasks: readonly Task[], notBefore: number): Promise<Task[]> {
    const items = await this.#keys.readMany(tasks.map(({ key }) => key));
    const wanted = tasks.filter(({ tokens: [token] }, i) =>
      [undefined, items[i]?.pending?.token, items[i]?.lease?.holder].includes(token),
    );
    const delaySeconds = (notBefore - clock.now()) / 1000;
    if (delaySeconds <= 0) return wanted;
    const sendOn = ({ key, tokens: [retry], attempt, waits }: Task) =>
      this.#send({ ...key, retry }, { attempt, waits, delaySeconds, notBefore });
    await Promise.all(wanted.map(sendOn));
    return [];
  }

  /** Runs a controller's code unless it is paused, and gives up on it at the deadline. */
  #attempt(run: () => unknown): Promise<Outcome> {
    const attempt = outcomeOf(async () => {
      if (this.#context.signal.aborted) throw new Waiting(messageOf(this.#context.signal.reason));
      await this.#context.throwIfStopped();
      return checkingWrites(writeCheckOf(this.#context), run);
    });
    return Promise.race([attempt, this.#overdue]);
  }

  async #runBatch(tasks: Task[]): Promise<void> {
    const keys = tasks.map(({ key }) => key);
    let outcomes: Outcome[] | undefined;
    const whole = await this.#attempt(async () => {
      outcomes = await this.#invocation.controller.reconcileBatch?.(keys, this.#context as Context);
    });
    const missing = whole === done && outcomes ? failed(new Error("reconcileBatch gave no outcome for it")) : whole;
    await this.#finish(tasks.map((task, i) => ({ ...task, outcome: outcomes?.[i] ?? missing })));
  }

  async #runLeased(task: Task): Promise<void> {
    const { key } = task;
    let held: StoredKey | undefined;
    let [isCovered, isBeingSwept] = [false, false];
    const outcome = await this.#attempt(async () => {
      const acquisition = await this.#keys.acquire(key, ({ holder, until }) =>
        this.#send({ ...key, retry: holder }, { delaySeconds: (until - clock.now()) / 1000, notBefore: until }),
      );
      isCovered = acquisition.is === "covered";
      if (acquisition.is === "covered") return done;
      held = acquisition.item;
      isBeingSwept = this.#isSweptByDefault && !(await this.#keys.outwaitSweeps(key));
      return isBeingSwept ? done : this.#reconcile(key);
    });
    if (isCovered) return;
    if (!held) return this.#finish([{ ...task, outcome }]);

    const [result, now] = [{ ...task, outcome }, clock.now()];
    // It goes back as it came, so that a key which is backing off keeps its count of failures.
    if (isBeingSwept || this.#wasStopped(result)) {
      await this.#keys.release(held, held, () => this.#send(key, { delaySeconds: 0 }));
      return this.#putBack([task]);
    }
    // Code that has not returned may still be at work, so its lease is left to lapse, and the retry waits for that.
    const start = outcome === HUNG ? this.#invocation.endsAt : now;
    const plan = planNext(result, held, start, randomId(), this.#jitter);
    this.#invocation.note(this.#cluster, [result]);
    await this.#invocation.requeuer.carryOut(this.#cluster, this.#context.log, result, plan, now);
    if (outcome !== HUNG) await this.#keys.release(held, plan.state, () => this.#send(key, { delaySeconds: 0 }));
  }

  #reconcile(key: Key): unknown {
    const { controller } = this.#invocation;
    const unknown = () => terminal(new Error(`the controller has no function for a key of the kind ${key.kind}`));
    if (this.#cluster === FLEET) {
      return controller.reconcileFleetKey ? controller.reconcileFleetKey(key, this.#context) : unknown();
    }
    const context = this.#context as Context;
    if (key.kind === controller.for?.kind) return reconcileObject(controller, controller.for, key, context);
    return controller.reconcileKey ? controller.reconcileKey(key, context) : unknown();
  }

  /** For results that hold no lease of their own. A table that fails costs at most a second chain of retries. */
  async #finish(all: Result[], known?: ReadonlyMap<Key, StoredKey | undefined>): Promise<void> {
    const { stopped = [], results = [] } = Object.groupBy(all, (result) =>
      this.#wasStopped(result) ? "stopped" : "results",
    );
    await this.#putBack(stopped);
    const { log } = this.#context;
    const forgiven = (error: unknown) => log.warn("could not keep track of retries", { error: messageOf(error) });
    const isTracked = ({ outcome, tokens }: Result) =>
      outcome.is === "again" || outcome.is === "retry" || tokens.length > 0;
    const keys = results.filter(isTracked).map(({ key }) => key);
    const read = known || keys.length === 0 ? undefined : await this.#keys.readMany(keys).catch(forgiven);
    const items = known ?? new Map(keys.map((key, i) => [key, read?.[i]]));

    const now = clock.now();
    const planned = results.map((result) => {
      const item = items.get(result.key);
      return { result, item, plan: planNext(result, item ?? {}, now, randomId(), this.#jitter) };
    });
    this.#invocation.note(this.#cluster, results);
    const { requeuer } = this.#invocation;
    await Promise.all(planned.map(({ result, plan }) => requeuer.carryOut(this.#cluster, log, result, plan, now)));
    const remember = ({ result, item, plan }: (typeof planned)[number]) =>
      isTracked(result) ? this.#keys.remember(result.key, item, plan.state).catch(forgiven) : undefined;
    await pMap(planned, remember, { concurrency: KEYS_AT_ONCE });
  }

  #wasStopped({ outcome }: Result): boolean {
    return (
      outcome !== HUNG &&
      (outcome.is === "again" || outcome.is === "retry") &&
      this.#invocation.hasYielded(this.#cluster)
    );
  }

  /** As they came, since yielding is neither a failure nor a wait of theirs. */
  async #putBack(tasks: readonly Task[]): Promise<void> {
    await Promise.all(
      tasks.map(({ key, tokens: [retry], attempt, waits }) =>
        this.#send({ ...key, retry }, { attempt, waits, delaySeconds: 1 }),
      ),
    );
  }

  get #isSweptByDefault(): boolean {
    const { for: kind, sweep } = this.#invocation.controller;
    return this.#cluster !== FLEET && kind !== undefined && sweep === undefined;
  }

  async #sweep(): Promise<void> {
    const { controller } = this.#invocation;
    if (this.#cluster === FLEET) return controller.sweepFleet?.(this.#context);
    const context = this.#context as Context;
    if (controller.sweep) await controller.sweep(context);
    else if (controller.for) {
      const { kind } = controller.for;
      const keys: Key[] = [];
      await context.kube.scan(controller.for, { metadataOnly: true }, ({ metadata: { namespace, name } }) =>
        keys.push({ kind, namespace, name }),
      );
      await this.#reconcileInPlace(keys);
    }
    context.log.debug("swept");
  }

  /** What someone else holds, and what there is no time for, goes to the queue. */
  async #reconcileInPlace(waiting: Key[]): Promise<void> {
    const running = new Map<Key, Promise<void>>();
    const leftOver: Key[] = [];
    const window = Math.min(SWEEP_WINDOW.keys, 2 * (this.#invocation.controller.keysAtOnce ?? KEYS_AT_ONCE));
    const lastStart = (clock.now() + this.#invocation.endsAt) / 2;
    let isHung = false;
    const reconcile = async (key: Key, items: ReadonlyMap<Key, StoredKey | undefined>) => {
      const outcome = await this.#attempt(() => this.#reconcile(key));
      isHung ||= outcome === HUNG;
      await this.#finish([{ key, outcome, attempt: 0, waits: 0, tokens: [] }], items).catch(() => leftOver.push(key));
      running.delete(key);
    };

    try {
      for (let leased = 0; running.size > 0 || waiting.length > 0; ) {
        if (clock.now() > lastStart || this.#context.signal.aborted) await this.#context.enqueue(waiting.splice(0));
        const wanted = waiting.splice(0, window - running.size);
        if (wanted.length > 0 || (running.size < leased && !isHung)) {
          const free = await this.#keys.leaseForSweep([...running.keys()], wanted);
          leftOver.push(...wanted.filter((key) => !free.has(key)));
          leased = running.size + wanted.length;
          for (const key of free.keys()) running.set(key, reconcile(key, free));
        }
        await Promise.race([Promise.all(running.values()), pause(SWEEP_WINDOW.ms)]);
      }
    } finally {
      await Promise.all(running.values());
      if (!isHung) await this.#keys.endSweep();
    }
    await this.#context.enqueue(leftOver);
  }

  #send(key: Key & { retry?: string | undefined }, when: { delaySeconds: number; notBefore?: number } & Partial<Task>) {
    return this.#invocation.requeuer.send({ ...when, cluster: this.#cluster, key });
  }
}
