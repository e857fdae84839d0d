// One look at one instance. It never waits: it takes the steps that are due, and says when to look again. A step that
// fails does not stop the others, so hooks are served while the cluster is down, and pods evicted while AWS is.

import { isDeepStrictEqual } from "node:util";
import { mayConcern } from "../../shared/ec2/events.ts";
import {
  again,
  type Context,
  count,
  done,
  messageOf,
  type Node,
  type Outcome,
  observe,
  put,
  remove,
  timestamp,
} from "../../shared/sdk.ts";
import { some } from "../../shared/text.ts";
import { backoff, clock } from "../../shared/time.ts";
import { isLeaving } from "./auto-scaling.ts";
import { BELIEVED_MS, causesOf, isDown, SPOT_NOTICE_MS } from "./causes.ts";
import { askAws } from "./facts.ts";
import { complete, heartbeat, hold, hooksToComplete, nextHeartbeatAt } from "./hooks.ts";
import { EXCLUDED, type Level, mark, marksOf } from "./marks.ts";
import { metrics } from "./metrics.ts";
import { nodesOf } from "./nodes.ts";
import { claim, findReplacement, listsIn, type Obstacle, settle } from "./pacing.ts";
import { createdAt, evict, evictionOf, isOverdue, mustGo, nameOf, nextWave, type Pod, podsOn } from "./pods.ts";
import { BackingOff, Report, remaining } from "./report.ts";
import {
  endOf,
  evictionsFrom,
  FACTS_FOR_MS,
  isOpen,
  nextLookAt,
  STALLED_AFTER_MS,
  STEADY_MS,
  type Task,
  takesInstance,
  VOLUMES_FOR_MS,
  waitsFrom,
} from "./schedule.ts";
import { isMarked, isOurs } from "./scope.ts";
import type { Settings } from "./settings.ts";
import type { Signal } from "./signals.ts";
import { type Drain, drainKey, readItems } from "./store.ts";
import { isLimitLifted, type List, listsFor } from "./turns.ts";
import { hasVolumesToRelease } from "./volumes.ts";

type Items = Awaited<ReturnType<typeof readItems>>;

export async function reconcileInstance(context: Context<Settings>, instance: string): Promise<Outcome> {
  const items = await readItems(context, instance);
  if (items.entry || items.drain) return new Pass(context, instance, items).run();
  await settle(context, instance, listsIn(items.slots, instance), []);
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
  /** The lists of the slots item that the instance is in. */
  #lists: List[];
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
    this.#lists = listsIn(items.slots, instance);
    this.#isMarked = stored?.marked !== undefined;
  }

  async run(): Promise<Outcome> {
    const [context, instance, drain] = [this.#context, this.#instance, this.#drain];
    await Promise.all([
      this.#step(() => heartbeat(context, instance, drain)),
      this.#step(() => this.#readNodes()),
      this.#askAws(),
    ]);
    const now = clock.now();
    this.#findTasks(now);
    if (context.dryRun) return this.#rehearse();

    for (const task of this.#tasks) await this.#step(() => this.#begin(task, now));
    if ((await this.#step(() => this.#markNodes())) && !this.#isOver) await this.#step(() => this.#evict());
    await this.#endWhatIsOver();
    await this.#step(() => this.#serveHooks());
    await this.#step(() => this.#settleTurn());
    const end = Math.min(...this.#tasks.filter(isOpen).map((task) => endOf(task, this.#settings)));
    drain.end = Number.isFinite(end) ? end : undefined;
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
    const signals = this.#signals.filter(({ kind }) => kind !== "launch");
    if (!asked && signals.length > 0 && signals.every(isFreshWarning)) return;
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

  #findTasks(now: number): void {
    const drain = this.#drain;
    const isLeftAlone = this.#nodes
      ? this.#nodes.length > 0 && this.#ours.length === 0
      : this.#items.entry?.missingSince !== undefined && Object.keys(drain.progress).length === 0;
    const { facts, progress: known } = drain;
    const causes = isLeftAlone ? [] : causesOf({ signals: this.#signals, facts, known, settings: this.#settings, now });
    this.#tasks = causes.map((cause) => ({ ...cause, progress: known[cause.id] ?? { since: now, told: [] } }));
    drain.progress = Object.fromEntries(this.#tasks.map(({ id, progress }) => [id, progress]));
    // An instance that has come back may leave again under the same id.
    drain.completed = drain.completed.filter((each) => causes.some(({ id }) => each.startsWith(`${id} `)));
  }

  async #begin(task: Task, now: number): Promise<void> {
    if (task.progress.began !== undefined) return;
    if (task.due > now) {
      await this.#report.once(task, "DrainScheduled", `${task.text}; the drain is due at ${timestamp(task.due)}`);
      return;
    }
    // A stopped instance takes no turn, so it has to ask for one when it runs again.
    if (this.#isOver && task.voluntary && !task.hold) return;
    const obstacle = await this.#obstacleTo(task, now);
    if (!obstacle) task.progress.began = now;
    else
      await this.#report.once(
        task,
        "DrainWaiting",
        `${task.text}; the ${task.level} waits for ${obstacle.text}`,
        obstacle.is,
      );
  }

  async #obstacleTo(task: Task, now: number): Promise<Obstacle | undefined> {
    const [context, instance] = [this.#context, this.#instance];
    if (!task.voluntary || this.#isOver || this.#isAlreadyAt(task.level)) return undefined;
    const isPaced = task.level === "drain" && !isLimitLifted(task, this.#drain, now);
    if (isPaced && now < waitsFrom(task) + this.#settings.waitForReplacement * 1000) {
      const { scaling } = this.#drain.facts;
      const find = () => findReplacement(context, instance, scaling?.member?.group, task.progress.since);
      if (!scaling || !(await this.#step(find))) return { is: "replacement", text: "a replacement to be Ready" };
    }
    const list = task.level === "drain" ? "holders" : "cordoned";
    const obstacle = await claim(context, instance, { list, isPaced, sparesLast: !task.hold });
    if (!obstacle && !this.#lists.includes(list)) this.#lists.push(list);
    return obstacle;
  }

  /** One cause may join another or take its place, as when maintenance is moved. The marks outlive a lost table. */
  #isAlreadyAt(level: Level): boolean {
    const hasMarks = (node: Node) => marksOf(node)[level === "drain" ? "excluded" : "cordoned"];
    return this.#ours.some(hasMarks) || this.#begun.some((task) => task.level === "drain");
  }

  async #settleTurn(): Promise<void> {
    const lists = listsFor({
      tasks: this.#tasks,
      drain: this.#drain,
      nodes: this.#nodes && this.#ours,
      isOver: this.#isOver,
      isMarked: this.#isMarked,
      holdsTurn: this.#lists.includes("holders"),
    });
    await settle(this.#context, this.#instance, this.#lists, lists);
    this.#lists = lists;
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
    const { asked, facts } = this.#drain;
    // Only the table remembers a hook that was completed, but Auto Scaling still shows the instance on its way out.
    return !isWarned && !isLeaving(facts.scaling?.member) && asked !== undefined && asked.retryAt === undefined;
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
    const end = endOf(task, this.#settings);
    const message = `${task.text}; pods are evicted until ${Number.isFinite(end) ? timestamp(end) : "they have gone"}`;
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
    const wave = nextWave(pods, Math.min(...open.map(({ progress }) => progress.began ?? now)), deadline, now);
    if (!wave.some((pod) => evictionOf(pod, deadline, now)) || !(await this.#areStillOurs())) return;
    const { evicted, refusals } = await evict(this.#context.kube, wave, deadline);
    count(metrics.evicted, evicted);
    count(metrics.refused, refusals.size);
    const [reason] = refusals.values();
    const refused = some([...refusals.keys()].map(nameOf));
    if (!reason) return;
    await this.#report.once(first, "EvictionBlocked", `Cannot evict ${refused} yet: ${reason}`);
    const stalled = open.find(({ hold, progress }) => hold && now >= (progress.began ?? now) + STALLED_AFTER_MS);
    if (!stalled) return;
    stalled.progress.stalled = true;
    count(metrics.stalled, 1, { Cluster: this.#context.cluster.name });
    const message = `The hook goes on holding the instance, and the turn passes on. Cannot evict ${refused}: ${reason}`;
    await this.#report.once(stalled, "DrainStalled", message);
  }

  #deadlineOf(tasks: Task[]): number {
    return Math.min(...tasks.filter(takesInstance).map((task) => endOf(task, this.#settings)));
  }

  async #pods(cached: boolean): Promise<Pod[]> {
    const names = this.#ours.length > 0 ? this.#ours.map(({ metadata }) => metadata.name) : this.#drain.nodes;
    const cordoned = this.#drain.marked ?? clock.now();
    const pods = await podsOn(this.#context.kube, names, cached);
    return pods.filter((pod) => mustGo(pod, cordoned) && !isOverdue(pod, clock.now()));
  }

  /** Pods name their Node only by its name, so they are this instance's only if that has not changed hands since. */
  async #areStillOurs(): Promise<boolean> {
    const latest = await nodesOf(this.#context, this.#instance, this.#drain.nodes);
    const uids = latest.filter((node) => isOurs(node, this.#settings)).map(({ metadata }) => metadata.uid);
    return this.#ours.every(({ metadata }) => uids.includes(metadata.uid));
  }

  async #finish(tasks: Task[]): Promise<void> {
    const now = clock.now();
    for (const task of tasks) {
      task.progress.ended = true;
      if (task.hold) task.progress.volumesUntil = Math.min(now + VOLUMES_FOR_MS, endOf(task, this.#settings));
    }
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
    if (task && !(await this.#waitsForVolumes(task))) task.progress.volumesUntil = undefined;
    hold(drain, task);
    await heartbeat(context, instance, drain);
    const released = task ? await complete(context, instance, drain, task) : [];
    if (released.length > 0) await this.#report.say("LifecycleHookCompleted", `Completed ${some(released)}`);
  }

  /** What cannot be read is waited for, which costs two minutes at most. */
  async #waitsForVolumes({ progress: { volumesUntil = 0 } }: Task): Promise<boolean> {
    const { kube, log } = this.#context;
    if (this.#isOver || clock.now() >= volumesUntil) return false;
    try {
      return !this.#nodes || (await hasVolumesToRelease(kube, this.#ours, this.#drain.marked ?? clock.now()));
    } catch (error) {
      log.debug("could not tell which volumes stay", { instance: this.#instance, error: messageOf(error) });
      return true;
    }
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
    const isSettled = this.#nodes?.length === 0 ? !owesHooks : isAtRest && !(drain.lost && this.#isDown);
    const isFinished = isSettled && this.#lists.length === 0;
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
    // A stopped instance may stay so for good. An event, or else the sweep, tells when it runs again.
    if (this.#isDown) return retry;
    const open = this.#tasks.filter(isOpen);
    const evictions = open.length > 0 && drain.marked ? evictionsFrom(open, drain.marked, settings) : 0;
    return Math.min(
      retry,
      ...this.#tasks.map((task) => nextLookAt(task, settings, now)),
      ...(evictions > now ? [evictions] : []),
      ...(this.#isMarked || this.#lists.length > 0 ? [now + FACTS_FOR_MS] : []),
      Math.max(now + STEADY_MS, nextHeartbeatAt(drain)),
    );
  }
}
