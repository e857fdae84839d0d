// One look at one instance. It never waits: it takes the steps that are due, and says when to look again. A step that
// fails does not stop the others, so hooks are served while the cluster is down, and pods evicted while AWS is.

import { isDeepStrictEqual } from "node:util";
import {
  again,
  backoff,
  type Context,
  count,
  done,
  mayConcern,
  type Node,
  type Outcome,
  observe,
  put,
  remove,
  some,
  timestamp,
} from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { BELIEVED_MS, causesOf, isDown, SPOT_NOTICE_MS } from "./causes.ts";
import { askAws } from "./facts.ts";
import { complete, heartbeat, hold, hooksToComplete, nextHeartbeatAt } from "./hooks.ts";
import { EXCLUDED, type Level, mark, marksOf } from "./marks.ts";
import { metrics } from "./metrics.ts";
import { nodesOf } from "./nodes.ts";
import { findReplacement, releaseSlot, takeSlot } from "./pacing.ts";
import { createdAt, evict, evictionOf, mustGo, nameOf, type Pod, podsOn } from "./pods.ts";
import { BackingOff, Report, remaining } from "./report.ts";
import {
  endOf,
  evictionsFrom,
  FACTS_FOR_MS,
  isOpen,
  latestStartOf,
  nextLookAt,
  STEADY_MS,
  type Task,
  takesInstance,
  waitsFrom,
} from "./schedule.ts";
import { isMarked, isOurs } from "./scope.ts";
import type { Settings } from "./settings.ts";
import type { Signal } from "./signals.ts";
import { type Drain, drainKey, readItems } from "./store.ts";

type Items = Awaited<ReturnType<typeof readItems>>;

export async function reconcileInstance(context: Context<Settings>, instance: string): Promise<Outcome> {
  const items = await readItems(context, instance);
  if (items.entry || items.drain) return new Pass(context, instance, items).run();
  if (items.slots?.holders.includes(instance)) await releaseSlot(context, instance);
  return done;
}

class Pass {
  readonly #context: Context<Settings>;
  readonly #settings: Settings;
  readonly #instance: string;
  readonly #items: Items;
  readonly #signals: Signal[];
  readonly #drain: Drain;
  readonly #report: Report;
  readonly #errors: unknown[] = [];
  /** The instance's Nodes, or undefined if the cluster did not answer, and those of them that are ours. */
  #nodes: Node[] | undefined;
  #ours: Node[] = [];
  #tasks: Task[] = [];
  #holdsSlot: boolean;
  /** Whether a Node has our marks, as far as is known. */
  #isMarked: boolean;

  constructor(context: Context<Settings>, instance: string, items: Items) {
    const stored = context.dryRun ? undefined : items.drain?.value;
    const nodes = [...new Set([...(items.entry?.nodes ?? []), ...(stored?.nodes ?? [])])];
    this.#context = context;
    this.#settings = context.settings;
    this.#instance = instance;
    this.#items = items;
    this.#signals = (items.signals?.signals ?? []).filter((signal) => mayConcern(context.cluster, signal));
    this.#drain = { facts: {}, progress: {}, completed: [], failures: 0, ...structuredClone(stored), nodes };
    this.#report = new Report(context, instance, this.#drain);
    this.#holdsSlot = items.slots?.holders.includes(instance) ?? false;
    this.#isMarked = stored?.marked !== undefined;
  }

  async run(): Promise<Outcome> {
    const [context, instance, drain] = [this.#context, this.#instance, this.#drain];
    await Promise.all([
      this.#step(() => heartbeat(context, instance, drain)),
      this.#step(() => this.#readNodes()),
      this.#askAws(),
    ]);
    this.#findTasks();
    if (context.dryRun) return this.#rehearse();

    for (const task of this.#tasks) await this.#step(() => this.#begin(task));
    if ((await this.#step(() => this.#markNodes())) && !this.#isOver) await this.#step(() => this.#evict());
    await this.#endWhatIsOver();
    await this.#step(() => this.#serveHooks());
    const open = this.#tasks.filter(isOpen);
    if (this.#holdsSlot && !open.some(({ voluntary }) => voluntary)) await releaseSlot(context, instance);
    drain.end = open.length > 0 ? Math.min(...open.map((task) => endOf(task, this.#settings))) : undefined;
    if (!context.signal.aborted) this.#report.errors(this.#errors);
    return this.#save();
  }

  get #isDown(): boolean {
    return isDown({ signals: this.#signals, facts: this.#drain.facts });
  }

  /** Whether there is nothing left to drain. */
  get #isOver(): boolean {
    return this.#nodes?.length === 0 || this.#isDown;
  }

  get #begun(): Task[] {
    return this.#tasks.filter(({ progress }) => progress.began !== undefined);
  }

  /** Undefined if the step failed. */
  async #step<T>(step: () => Promise<T>): Promise<T | undefined> {
    try {
      return await step();
    } catch (error) {
      this.#errors.push(error);
      return undefined;
    }
  }

  async #readNodes(): Promise<void> {
    this.#nodes = await nodesOf(this.#context, this.#instance, this.#drain.nodes);
    this.#ours = this.#nodes.filter((node) => isOurs(node, this.#settings));
    this.#isMarked = this.#nodes.some(isMarked);
    this.#report.nodes = this.#nodes.filter((node) => this.#ours.includes(node) || isMarked(node));
  }

  async #askAws(): Promise<void> {
    const [drain, now, version] = [this.#drain, clock.now(), this.#items.signals?.version];
    const { asked, end = Number.POSITIVE_INFINITY } = drain;
    const isFreshWarning = ({ kind, time }: Signal) => kind === "spot" && now < time + SPOT_NOTICE_MS;
    // AWS has nothing to add to a Spot warning, and a burst of them would be throttled.
    if (!asked && this.#signals.length > 0 && this.#signals.every(isFreshWarning)) return;
    const hasNews = !asked || asked.signals !== version || (asked.at < end && end <= now);
    if (!hasNews && now < (asked.retryAt ?? asked.at + FACTS_FOR_MS)) {
      if (asked.retryAt) this.#errors.push(new BackingOff());
      return;
    }
    const { facts, errors } = await askAws(this.#context, this.#instance, drain.facts);
    const retryAt = errors.length > 0 ? now + backoff(drain.failures, 1000, 30_000, 0) : undefined;
    Object.assign(drain, { facts, asked: { at: now, signals: version, retryAt } });
    this.#errors.push(...errors);
  }

  #findTasks(): void {
    const [drain, now] = [this.#drain, clock.now()];
    const isLeftAlone = this.#nodes
      ? this.#nodes.length > 0 && this.#ours.length === 0
      : this.#items.entry?.missingSince !== undefined && Object.keys(drain.progress).length === 0;
    const { facts, progress: known } = drain;
    const causes = isLeftAlone ? [] : causesOf({ signals: this.#signals, facts, known, settings: this.#settings, now });
    this.#tasks = causes.map((cause) => ({ ...cause, progress: known[cause.id] ?? { since: now, told: [] } }));
    drain.progress = Object.fromEntries(this.#tasks.map(({ id, progress }) => [id, progress]));
  }

  async #begin(task: Task): Promise<void> {
    if (task.progress.began !== undefined) return;
    if (task.due > clock.now()) {
      await this.#report.once(task, "DrainScheduled", `${task.text}; the drain is due at ${timestamp(task.due)}`);
      return;
    }
    const obstacle = await this.#obstacleTo(task);
    if (obstacle) await this.#report.once(task, "DrainWaiting", `${task.text}; the drain waits for ${obstacle}`);
    else task.progress.began = clock.now();
  }

  async #obstacleTo(task: Task): Promise<string | undefined> {
    const [context, instance, now] = [this.#context, this.#instance, clock.now()];
    const hasLapsed = task.hold && this.#drain.holding?.lapsed;
    // A cause may also take the place of another, as when maintenance is moved by a few minutes.
    const wasDraining = Object.values(this.#items.drain?.value.progress ?? {}).some(({ told }) =>
      told.includes("DrainStarted"),
    );
    const isDraining = wasDraining || this.#begun.some(({ level }) => level === "drain");
    if (now >= latestStartOf(task) || hasLapsed || isDraining || this.#isOver) return undefined;
    if (now < waitsFrom(task) + this.#settings.waitForReplacement * 1000) {
      const { scaling } = this.#drain.facts;
      const find = () => findReplacement(context, instance, scaling?.member?.group, task.progress.since);
      if (!scaling || !(await this.#step(find))) return "a replacement to be Ready";
    }
    this.#holdsSlot = await takeSlot(context, instance);
    return this.#holdsSlot ? undefined : `its turn under maxConcurrent (${this.#settings.maxConcurrent})`;
  }

  /** Says whether the Nodes are marked for a drain. */
  async #markNodes(): Promise<boolean> {
    const [drain, begun] = [this.#drain, this.#begun];
    const wanted: Level = begun.some(({ level }) => level === "drain") ? "drain" : (begun[0]?.level ?? "none");
    const spot = begun.find(({ kind }) => kind === "SpotInterruption");
    for (const node of this.#nodes ?? []) {
      const isOwn = this.#ours.includes(node);
      if (isOwn && (this.#isDown || (wanted !== "drain" && !this.#mayUndo(node, wanted)))) continue;
      const levelOf = (latest: Node) => (isOurs(latest, this.#settings) ? wanted : "none");
      await mark(this.#context.kube, node, levelOf, spot && spot.deadline - SPOT_NOTICE_MS);
      if (levelOf(node) !== "none") this.#noteMarked(node, wanted);
      else if (isMarked(node)) await this.#report.say("DrainUndone", "The drain's cause is gone, and so are its marks");
      this.#isMarked = wanted !== "none";
    }
    if (!this.#isMarked && this.#nodes?.length) drain.marked = undefined;
    if (drain.marked === undefined || this.#isOver) return false;
    for (const task of begun) await this.#announce(task);
    return this.#ours.length > 0 && wanted === "drain";
  }

  /** A mark comes off only once AWS has answered that its cause is gone. */
  #mayUndo(node: Node, wanted: Level): boolean {
    const { warned, excluded } = marksOf(node);
    if (!isMarked(node) || (wanted === "cordon" && !excluded)) return true;
    // The Node may know of a Spot warning that this look does not: one that has just come, or went with the table.
    const isWarned = clock.now() < Date.parse(warned ?? "") + BELIEVED_MS;
    return !isWarned && this.#drain.asked !== undefined && this.#drain.asked.retryAt === undefined;
  }

  /** `before` is the Node as it was found. */
  #noteMarked(before: Node, level: Level): void {
    const now = clock.now();
    const hasLeftBalancers = level === "drain" && !(EXCLUDED in (before.metadata.labels ?? {}));
    if (this.#drain.marked === undefined || hasLeftBalancers) this.#drain.marked = now;
    if (before.spec?.unschedulable) return;
    // Someone has lifted the cordon, or the Node has registered again, so there may be pods again.
    for (const task of this.#begun) if (endOf(task, this.#settings) > now) task.progress.ended = undefined;
  }

  async #announce(task: Task): Promise<void> {
    if (task.level === "cordon") return void (await this.#report.once(task, "Cordoned", task.text));
    const message = `${task.text}; pods are evicted until ${timestamp(endOf(task, this.#settings))}`;
    if (await this.#report.once(task, "DrainStarted", message)) count(metrics.started, 1, { Cause: task.kind });
  }

  async #evict(): Promise<void> {
    const [settings, now] = [this.#settings, clock.now()];
    const open = this.#tasks.filter((task) => isOpen(task) && endOf(task, settings) > now);
    const [first] = open;
    if (!first || now < evictionsFrom(open, this.#drain.marked ?? now, settings)) return;
    // The cache is good enough for asking, since an eviction names the pod's UID. It cannot prove a Node empty.
    const cached = await this.#pods(true);
    const pods = cached.length > 0 ? cached : await this.#pods(false);
    if (pods.length === 0) return this.#finish(open);

    const deadline = this.#deadlineOf(open);
    if (!pods.some((pod) => evictionOf(pod, deadline, now)) || !(await this.#areStillOurs())) return;
    const { evicted, refusals } = await evict(this.#context.kube, pods, deadline);
    count(metrics.evicted, evicted);
    count(metrics.refused, refusals.size);
    const [reason] = refusals.values();
    const refused = some([...refusals.keys()].map(nameOf));
    if (reason) await this.#report.once(first, "EvictionBlocked", `Cannot evict ${refused} yet: ${reason}`);
  }

  #deadlineOf(tasks: Task[]): number {
    return Math.min(...tasks.filter(takesInstance).map((task) => endOf(task, this.#settings)));
  }

  async #pods(cached: boolean): Promise<Pod[]> {
    const names = this.#ours.length > 0 ? this.#ours.map(({ metadata }) => metadata.name) : this.#drain.nodes;
    const cordoned = this.#drain.marked ?? clock.now();
    return (await podsOn(this.#context.kube, names, cached)).filter((pod) => mustGo(pod, cordoned));
  }

  /** Pods name their Node only by its name, so they are this instance's only if that has not changed hands since. */
  async #areStillOurs(): Promise<boolean> {
    const latest = await nodesOf(this.#context, this.#instance, this.#drain.nodes);
    const uids = latest.filter((node) => isOurs(node, this.#settings)).map(({ metadata }) => metadata.uid);
    return this.#ours.every(({ metadata }) => uids.includes(metadata.uid));
  }

  async #finish(tasks: Task[]): Promise<void> {
    const now = clock.now();
    for (const { progress } of tasks) progress.ended = true;
    observe(metrics.drainTime, (now - Math.min(...tasks.map(({ progress }) => progress.began ?? now))) / 1000);
    await this.#report.say("Drained", "Every pod that had to go has gone");
  }

  /** Ends the drains whose time is up or whose Node is no more, and reports the pods that are left. */
  async #endWhatIsOver(): Promise<void> {
    const [{ marked, lost }, now] = [this.#drain, clock.now()];
    const ending = this.#tasks.filter((task) => isOpen(task) && (this.#isOver || endOf(task, this.#settings) <= now));
    const isGone = this.#nodes?.length === 0;
    const hasFallen = this.#isDown && this.#ours.length > 0 && !lost;
    if (ending.length === 0 && !hasFallen) return;

    const listed = this.#nodes && (await this.#step(() => this.#pods(false)));
    // A look that was cut short does not show that the cluster is silent.
    if (!listed && this.#context.signal.aborted) return;
    for (const { progress } of ending) progress.ended = true;
    if (isGone && marked === undefined) return;
    // Later pods under the name of a Node that is gone are its successor's.
    const pods = isGone ? listed?.filter((pod) => createdAt(pod) <= (marked ?? now)) : listed;
    const fatal = ending.find(takesInstance);
    if (pods?.length === 0) await (this.#isOver ? undefined : this.#finish(ending));
    else if (isGone) await this.#report.lost("The Node was deleted during its drain", pods);
    else if (this.#isDown) await (pods && this.#report.lost(`The instance is ${this.#drain.facts.ec2?.state}`, pods));
    else if (fatal) await this.#report.lost(`The time is up: ${fatal.text}`, pods);
    else await this.#report.say("DrainIncomplete", `The drain timed out, and ${remaining(pods)}`);
  }

  async #serveHooks(): Promise<void> {
    const [context, instance, drain] = [this.#context, this.#instance, this.#drain];
    const task = this.#tasks.find((each) => each.hold);
    hold(drain, task);
    await heartbeat(context, instance, drain);
    const released = task ? await complete(context, instance, drain, task) : [];
    if (released.length > 0) await this.#report.say("LifecycleHookCompleted", `Completed ${some(released)}`);
  }

  /** A dry run remembers nothing, so it shows each first step at once, and the next sweep shows them again. */
  async #rehearse(): Promise<Outcome> {
    const { kube, mayWrite } = this.#context;
    const due = this.#isDown ? [] : this.#tasks.filter((task) => task.due <= clock.now());
    const drains = due.filter(({ level }) => level === "drain");
    for (const node of due.length > 0 ? this.#ours : []) await mark(kube, node, () => (drains[0] ? "drain" : "cordon"));
    if (drains[0] && this.#ours[0]) await evict(kube, await this.#pods(true), this.#deadlineOf(drains));
    for (const hook of due.flatMap((task) => task.hold?.hooks ?? []))
      await mayWrite("complete a lifecycle hook", { hook, instance: this.#instance });
    if (this.#errors.length > 0) throw this.#errors[0];
    return done;
  }

  async #save(): Promise<Outcome> {
    const [{ table, cluster }, drain, stored] = [this.#context, this.#drain, this.#items.drain];
    const owesHooks = this.#tasks.some((task) => hooksToComplete(drain, task).length > 0);
    const isAtRest = this.#tasks.length === 0 && this.#errors.length === 0 && !this.#isMarked;
    const isFinished = this.#nodes?.length === 0 ? !owesHooks : isAtRest && !(drain.lost && this.#isDown);
    const value: Drain = JSON.parse(JSON.stringify(drain));
    if (isFinished) await table.write(...(stored ? [remove(stored)] : []));
    else if (!isDeepStrictEqual(value, stored?.value))
      await table.write(put(drainKey(cluster.name, this.#instance), { value }, stored));
    const next = isFinished ? Number.POSITIVE_INFINITY : this.#nextLook();
    return Number.isFinite(next) ? again(Math.max(1, Math.ceil((next - clock.now()) / 1000))) : done;
  }

  #nextLook(): number {
    const [drain, settings, now] = [this.#drain, this.#settings, clock.now()];
    const retry = this.#errors.length > 0 ? now + backoff(drain.failures, 1000, 60_000) : Number.POSITIVE_INFINITY;
    // A stopped instance may stay so for good. The sweep notices when it runs again.
    if (this.#isDown) return retry;
    const open = this.#tasks.filter(isOpen);
    const evictions = open.length > 0 && drain.marked ? evictionsFrom(open, drain.marked, settings) : 0;
    return Math.min(
      retry,
      ...this.#tasks.map((task) => nextLookAt(task, settings, now)),
      ...(evictions > now ? [evictions] : []),
      ...(this.#isMarked ? [now + FACTS_FOR_MS] : []),
      Math.max(now + STEADY_MS, nextHeartbeatAt(drain)),
    );
  }
}
