// The real watcher, engine and controllers in one process, on virtual time. The same seed gives the same run.
//
//   const sim = await simulate({ seed: 1, config: { clusters: [{ name: "east", ...settings }] } });
//   await sim.clusters.east.kube.create(NODES, { metadata: { name: "a" } });
//   await sim.until(async () => (await sim.clusters.east.kube.get(NODES, { name: "a" })).spec.podCIDR);
//
// `simulate` resolves once the clusters are connected and watched, and the first sweeps are over.
//
// Time        It passes only within `run(ms)`, `until(predicate, maxMs)`, `settle()`, `sweep()` and `drive(promise)`.
//             `clock`, `pause` and `timestamp` of shared/time.ts are virtual in the test too, and `Date` is not. So wrap
//             a helper that waits: `await sim.drive(join(east, "a"))`. `skip(ms)` jumps over days.
// Clusters    `clusters.east` has `kube`, `events(name)`, `calls`, `writes`, `stop()`, `start()`, `cutWatches()`, the
//             model as `server`, and `fault = (call, send) => undefined | "drop" | "silence" | kubeStatus(500, "X")`.
// AWS         `table` answers at once. `queue(name)` has `send`, `messages` and `purge`. `send(event)` is an event of
//             AWS's own, and `hint(...)` one of ours. `ec2.launch()` and `autoScaling.group()` make instances.
// Faults      `intercept = (call, forward) => output` sees each attempt at an AWS call, and may throw an `awsError`.
//             `deliver = (event, send) => {}` sees each hint, tick and event. Every hook may `await pause(ms)`, or wait
//             at a `gate()`.
// Lambda      Each call has its `environment`, with `kill()` and `freeze(ms)`. `functions.get(name)` has `busy`,
//             `invocations`, `coldStarts`, `kill()` and `invoke(event)`. Names are as in the configuration.
// Operating   `pause(scope)`, `resume(scope)`, `resync(scope)`, `connect(cluster)` and `redeploy(config)`.
// Joining     `join(name, labels)` connects or relabels a cluster that the file does not list, and `member(name)` gives what
//             is stored of it. For discovery there are `tag(name, tags)`, `consent(name, groups)` and `approve(name)`.
//             `config` is the file's, and `fleet()` has the members too.
// Results     `logs`, `metric(name)`, `total(name, dimensions)`, `calls`, `hints`, `published`, `deadLetters(name)`,
//             `problems` and `trace`. OUTBOARD_TEST_LOG=1 prints the logs as they are written.
// Controllers `controllers` are files. They find `sim.shared` as the global `shared`, and `http` answers their `fetch`.
//
// One simulation runs at a time. It ends at the next `simulate`, at `stop()`, or with its test file.

import { join } from "node:path";
import { Table } from "../../../shared/aws/table.ts";
import type { Config } from "../../../shared/config/schema.ts";
import { envelope, HINT, type Hint, toHints } from "../../../shared/engine/hint.ts";
import type { Scope } from "../../../shared/fleet/control.ts";
import { type Description, profileIn } from "../../../shared/fleet/description.ts";
import { resourceNames, WATCHER } from "../../../shared/names.ts";
import { type RoutedKey, SWEEP } from "../../../shared/sdk/key.ts";
import { parseConfig } from "../../config.ts";
import type { BusEvent } from "../../local/events.ts";
import { sourceOf, type TestController } from "../sources.ts";
import type { Intercept } from "./aws/account.ts";
import type { Deliver } from "./aws/bus.ts";
import type { Queue } from "./aws/queues.ts";
import type { Cut } from "./bundle.ts";
import type { SimulatedCluster } from "./cluster.ts";
import { approveCluster, consent, joinCluster, showInEks, storeOf, withMembers } from "./joining.ts";
import { occupy, onSamples, stopSimulation } from "./occupant.ts";
import { connectCluster, pauseScope, resumeScope } from "./operator.ts";
import { describeLine } from "./telemetry.ts";
import { SimulatedWorld } from "./world.ts";

export { kubeStatus } from "../api-proxy.ts";
export { gate } from "../wait.ts";
export { type AwsCall, awsError } from "./aws/call.ts";
export { ROUTE_TABLE } from "./aws/ec2.ts";
export type { Cut } from "./bundle.ts";
export type { KubeCall, SimulatedCluster } from "./cluster.ts";

const PATIENCE_MS = 15 * 60_000;

export interface SimulateOptions {
  /** The default is 1. */
  seed?: number;
  /** What `outboard.yaml` would hold. Here `sweepInterval` is an hour by default. */
  config: object;
  /** The files of the operator's own controllers. */
  controllers?: TestController[];
  shared?: Record<string, unknown>;
  /** Edits of the source, which show that a check can fail. */
  cuts?: Cut[];
  /** Runs once the clusters are connected, and before any function has run. */
  beforeStart?(simulation: Simulation): unknown;
  /** With false, no time has passed when `simulate` resolves. */
  settle?: boolean;
}

export async function simulate(options: SimulateOptions): Promise<Simulation> {
  const simulation = new Simulation(options);
  await simulation.redeploy(options.config);
  await options.beforeStart?.(simulation);
  simulation.startWatcher();
  if (options.settle !== false) await simulation.settle();
  return simulation;
}

export class Simulation extends SimulatedWorld {
  // These three are set by `redeploy`.
  config!: Config;
  description!: Description;
  table!: Table;
  readonly shared: Record<string, unknown>;
  readonly stop: () => void;
  readonly #options: SimulateOptions;

  constructor(options: SimulateOptions) {
    super(options.seed ?? 1);
    stopSimulation();
    this.#options = options;
    this.shared = options.shared ?? {};
    Reflect.set(globalThis, "shared", this.shared);
    const leave = this.occupyProcess();
    this.stop = occupy(() => {
      this.scheduler.fail(new Error("the simulation has been stopped"));
      Reflect.deleteProperty(globalThis, "shared");
      leave();
      for (const listener of onSamples) listener(this.telemetry.samples);
    });
  }

  /** In epoch milliseconds. */
  get now(): number {
    return this.scheduler.now;
  }

  /** A digest of all that has happened. */
  get trace(): string {
    return this.scheduler.trace;
  }

  /** Lets time pass until the promise settles. */
  drive<T>(work: Promise<T>): Promise<T> {
    return this.scheduler.drive(work);
  }

  run(ms: number): Promise<void> {
    return this.drive(new Promise((resolve) => this.scheduler.after(ms, resolve)));
  }

  /** Jumps ahead at no cost, as if nothing had run meanwhile. The watcher starts anew. */
  skip(ms: number): void {
    this.functions.get(WATCHER)?.kill();
    this.scheduler.skip(ms);
    this.startWatcher();
  }

  /** Lets time pass until the answer is truthy, and gives it. It asks every 10 ms at first, and then less often. */
  async until<T>(predicate: () => T | Promise<T>, maxMs = PATIENCE_MS): Promise<NonNullable<T>> {
    for (const began = this.now; ; await this.run(Math.max(10, (this.now - began) / 100))) {
      const value = await predicate();
      if (value) return value;
      if (this.now - began >= maxMs) throw this.#gaveUp(`${maxMs / 1000} s did not bring ${predicate}`);
    }
  }

  /** Lets time pass until no controller has run for `quietMs`. Messages that are delayed for longer do not count. */
  async settle(quietMs = 3000, maxMs = PATIENCE_MS): Promise<void> {
    const began = this.now;
    const started = () => [...this.mappings.keys()].reduce((sum, name) => sum + this.invocations(name), 0);
    for (let quietSince = began, seen = started(); this.now - quietSince < quietMs; await this.run(100)) {
      const isBusy = this.aws.buses.underWay > 0 || this.mappings.values().some(({ active }) => active > 0);
      if (isBusy || seen !== started()) [quietSince, seen] = [this.now, started()];
      if (quietSince - began > maxMs) throw this.#gaveUp(`the functions did not come to rest in ${maxMs / 1000} s`);
    }
  }

  /** Asks every controller for a sweep of all clusters, at once. */
  tick(): void {
    for (const name of this.description.controllers) this.sendTick(this.queue(name), false);
  }

  async sweep(): Promise<void> {
    this.tick();
    await this.settle();
  }

  /**
   * Deploys a configuration, and connects the clusters that are new or need other rights. No time passes. The new
   * watcher takes over at its schedule's next start, or at `startWatcher()`.
   */
  async redeploy(data: object, { connect = true, cuts = this.#options.cuts ?? [] } = {}): Promise<void> {
    const before: Description | undefined = this.description;
    const controllers = this.#options.controllers?.map(sourceOf);
    this.config = parseConfig({ sweepInterval: "1h", controllers, ...data }, join(process.cwd(), "outboard.yaml"));
    this.description = await this.deployStack(this.config, cuts);
    this.table ??= new Table(resourceNames(this.config.name).table);
    for (const { name } of this.config.clusters) {
      const [had, needs] = [before, this.description].map((each) =>
        JSON.stringify(each && profileIn(each, name)?.rules),
      );
      this.cluster(name);
      if (connect && had !== needs) await this.connect(name);
    }
  }

  /** Like `outboard connect`, it also renews the tokens. */
  async connect(cluster: string): Promise<void> {
    await connectCluster(await this.fleet(), this.cluster(cluster));
    this.resync({ cluster });
  }

  async join(cluster: string, labels: Record<string, string>): Promise<SimulatedCluster> {
    await joinCluster(this, this.cluster(cluster), labels);
    this.resync({ cluster });
    return this.cluster(cluster);
  }

  member(cluster: string) {
    return storeOf(this).get(cluster);
  }

  /** The configuration and the description, with the clusters that have joined. */
  async fleet() {
    return withMembers(this, await storeOf(this).all({ hasGroups: Boolean(this.config.groups?.length) }));
  }

  /** Makes it an EKS cluster with these tags, in the functions' own account and region. */
  tag(cluster: string, tags: Record<string, string>): SimulatedCluster {
    showInEks(this.aws.in().eks, this.cluster(cluster), tags);
    return this.cluster(cluster);
  }

  consent(cluster: string, groups: string[]): Promise<void> {
    return consent(this, this.cluster(cluster), groups);
  }

  async approve(cluster: string): Promise<void> {
    await approveCluster(this, cluster);
    this.resync({ cluster });
  }

  pause(scope: Scope = {}): Promise<void> {
    return pauseScope(this, scope);
  }

  async resume(scope: Scope = {}): Promise<void> {
    await resumeScope(await this.fleet(), scope);
    this.resync(scope);
  }

  resync({ cluster, controller }: Scope = {}): void {
    const running = cluster && profileIn(this.description, cluster)?.controllers.map(({ name }) => name);
    for (const name of (running || this.description.controllers).filter((each) => each === (controller ?? each))) {
      if (!cluster) this.sendTick(this.queue(name), false);
      else for (const hint of toHints(name, cluster, [SWEEP])) this.queue(name).send(envelope(HINT, hint));
    }
  }

  /** An event of AWS's own, on the default bus. */
  send(event: BusEvent): void {
    this.aws.buses.put("default", event);
  }

  hint(controller: string, cluster: string, keys: RoutedKey[]): void {
    const { bus } = resourceNames(this.config.name);
    for (const hint of toHints(controller, cluster, keys)) this.aws.buses.put(bus, envelope(HINT, hint));
  }

  queue(controller: string): Queue {
    const queue = this.aws.queues.all.get(resourceNames(this.config.name).queue(controller));
    if (!queue) throw new Error(`no controller named ${controller} is deployed`);
    return queue;
  }

  /** Takes the bodies out of a controller's dead-letter queue. */
  deadLetters(controller: string): string[] {
    return (this.queue(controller).redrive?.queue.purge() ?? []).map(({ body }) => body);
  }

  invocations(name: string): number {
    const lambda = this.functions.get(name);
    if (!lambda) throw new Error(`no function named ${name} is deployed`);
    return lambda.invocations;
  }

  /** Every value emitted for a metric, optionally only with these dimensions. */
  metric(name: string, dimensions: Record<string, string> = {}): number[] {
    const wanted = Object.entries(dimensions);
    return this.telemetry.samples
      .filter((sample) => sample.name === name && wanted.every(([key, value]) => sample.dimensions[key] === value))
      .map(({ value }) => value);
  }

  total(name: string, dimensions: Record<string, string> = {}): number {
    return this.metric(name, dimensions).reduce((sum, value) => sum + value, 0);
  }

  get logs() {
    return this.telemetry.logs;
  }

  get calls() {
    return this.aws.calls;
  }

  get published() {
    return this.aws.buses.published;
  }

  /** The hints that the watcher has published. */
  get hints(): Hint[] {
    return this.published.filter(({ type }) => type === HINT).map(({ detail }) => detail as unknown as Hint);
  }

  /** In the functions' own account and region. `aws.in({ region, roleArn })` has the others. */
  get ec2() {
    return this.aws.in().ec2;
  }

  get autoScaling() {
    return this.aws.in().autoscaling;
  }

  get intercept() {
    return this.aws.intercept;
  }

  set intercept(hook: Intercept | undefined) {
    this.aws.intercept = hook;
  }

  get deliver() {
    return this.aws.buses.deliver;
  }

  set deliver(hook: Deliver | undefined) {
    this.aws.buses.deliver = hook;
  }

  #gaveUp(why: string): Error {
    const lines = this.logs.filter(({ level }) => level !== "INFO").slice(-8);
    return new Error([why, ...this.problems.slice(-4), ...lines.map(describeLine)].join("\n"));
  }
}
