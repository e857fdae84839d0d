// The simulated outside, and the functions that are deployed into it.
import type { InvokeCommandInput } from "@aws-sdk/client-lambda";
import { getOrCreate } from "../../../shared/collections.ts";
import type { Config } from "../../../shared/config/schema.ts";
import { envelope, MESSAGE_FORMAT, TICK } from "../../../shared/engine/hint.ts";
import type { Endpoint } from "../../../shared/kube/transport.ts";
import { resourceNames } from "../../../shared/names.ts";
import * as hostPorts from "../../../shared/ports.ts";
import { OFFLINE_ENV } from "../offline.ts";
import { Account } from "./aws/account.ts";
import { awsError, notModelled } from "./aws/call.ts";
import { attaching } from "./aws/client.ts";
import type { Queue } from "./aws/queues.ts";
import { type Cut, compile, type Edges, type Program } from "./bundle.ts";
import { SimulatedCluster } from "./cluster.ts";
import { connect } from "./connection.ts";
import { type Environment, forwardRejections, running } from "./environment.ts";
import { delayOf, type HttpServer, scopeOf } from "./globals.ts";
import { type Handler, LambdaFunction, Mapping } from "./lambda.ts";
import { type FunctionPlan, planOf, startsShard } from "./plan.ts";
import { Scheduler } from "./scheduler.ts";
import { Telemetry } from "./telemetry.ts";

export const serverOf = (cluster: string) => `https://${cluster}.simulated.invalid`;

/** In a cluster's `tokens`, this stands for the signature of that function's role. */
export const accessEntryOf = (identity: string) => `EKS ${identity}`;

export class SimulatedWorld {
  readonly scheduler: Scheduler;
  readonly aws: Account;
  readonly telemetry: Telemetry;
  readonly clusters: Record<string, SimulatedCluster> = {};
  /** By the controller's name, and `watcher`. */
  readonly functions = new Map<string, LambdaFunction>();
  readonly mappings = new Map<string, Mapping>();
  /** Requests that RBAC denied, and invocations that crashed, threw or timed out. */
  readonly problems: string[] = [];
  /** Answers the functions' `fetch` calls. */
  http: HttpServer | undefined;
  /** What each start of the watcher's schedule does. */
  startWatcher = () => {};
  #names: ReturnType<typeof resourceNames> | undefined;
  #schedules: (() => void)[] = [];

  constructor(seed: number) {
    this.scheduler = new Scheduler(seed);
    this.aws = new Account(this.scheduler, { Invoke: (input: InvokeCommandInput) => this.#invoke(input) });
    this.telemetry = new Telemetry(this.scheduler);
  }

  cluster(name: string): SimulatedCluster {
    this.clusters[name] ??= new SimulatedCluster(this.scheduler, name, this.problems);
    return this.clusters[name];
  }

  /** Puts the test's own code on virtual time, and its AWS clients on the models. Gives the function that ends this. */
  protected occupyProcess(): () => void {
    const { scheduler } = this;
    const { clock, entropy, aws } = hostPorts;
    const real = [clock, entropy, aws].map((port) => [port, { ...port }] as const);
    Object.assign(process.env, OFFLINE_ENV);
    // A test's function that a controller calls is frozen and killed with that controller.
    this.#plugIn(hostPorts, (ms, run) => (running.getStore() ?? scheduler).after(ms, run));
    clock.nextTurn = queueMicrotask;
    const stopForwarding = forwardRejections((error) => scheduler.fail(error));
    return () => {
      for (const [port, methods] of real) Object.assign(port, methods);
      stopForwarding();
    };
  }

  /** As `cdk deploy` would. The table, the queues and running invocations stay. */
  protected async deployStack(config: Config, cuts: Cut[]) {
    if (config.clusters.some(({ events }) => events !== "watch")) notModelled("the webhook");
    const { scheduler } = this;
    const { description, controllers, canaries, watcher, shards } = planOf(config);
    const plans = [...controllers, ...canaries, ...(watcher ? [watcher] : [])];
    const compiled = plans.map(async (plan) => [plan.name, await compile(plan.name, plan.source, cuts)] as const);
    const programs = new Map(await scheduler.outside(Promise.all(compiled)));
    const deploy = (plan: FunctionPlan) => this.#deployFunction(plan, programs.get(plan.name) as Program);
    const every = (ms: number, run: () => void) => this.#schedules.push(scheduler.every(ms, run));
    for (const cancel of this.#schedules.splice(0)) cancel();
    for (const mapping of this.mappings.values()) mapping.maxConcurrency = 0;
    this.aws.buses.rules = [];

    const names = resourceNames(config.name);
    this.#names = names;
    const consume = (plan: (typeof controllers)[number], deadLetters: string) => {
      const { name, maxConcurrency, batchSize, maxReceives } = plan;
      const [queue, lambda] = [this.aws.queues.create(names.queue(name)), deploy(plan)];
      queue.visibilityMs = 1000 * plan.redeliverySeconds;
      queue.redrive = { queue: this.aws.queues.create(deadLetters), maxReceives };
      const mapping = getOrCreate(this.mappings, name, () => new Mapping(scheduler, queue, lambda));
      Object.assign(mapping, { maxConcurrency, batchSize }).poll();
      return queue;
    };
    for (const plan of canaries) consume(plan, names.queue(plan.controller));
    for (const plan of controllers) {
      const queue = consume(plan, names.deadLetters(plan.name));
      this.aws.buses.rules.push(...plan.rules.map((rule) => ({ ...rule, queue })));
      every(1000 * config.sweepInterval, () => this.sendTick(queue, true));
      if (plan.ticksOnDeploy) this.sendTick(queue, false);
    }
    const lambda = watcher && deploy(watcher);
    this.startWatcher = () => {
      for (let shard = 0; shard < shards; shard++) void lambda?.invoke({ shard });
    };
    every(60_000, this.startWatcher);
    const queue = { send: (event: object) => lambda?.invoke(event) };
    if (config.groups?.length) this.aws.buses.rules.push({ bus: names.bus, pattern: startsShard, queue });
    return description;
  }

  protected sendTick(queue: Queue, scheduled: boolean): void {
    this.aws.buses.route(envelope(TICK, { format: MESSAGE_FORMAT, scheduled }), queue);
  }

  async #invoke({ FunctionName = "", Payload }: InvokeCommandInput) {
    const [, lambda] = [...this.functions].find(([name]) => this.#names?.function(name) === FunctionName) ?? [];
    if (!lambda) throw awsError("ResourceNotFoundException", `Function not found: ${FunctionName}`, 404);
    const outcome = await lambda.invoke(JSON.parse(String(Payload)));
    return "result" in outcome
      ? { Payload: Buffer.from(JSON.stringify(outcome.result)) }
      : { FunctionError: "Unhandled" };
  }

  #deployFunction(plan: FunctionPlan, program: Program): LambdaFunction {
    const { name, timeoutSeconds, memorySize } = plan;
    const load = (environment: Environment) => this.#load(environment, plan, program);
    const version = { timeoutMs: 1000 * timeoutSeconds, memorySize, load };
    const report = (problem: string) => {
      this.problems.push(`${name}: ${problem}`);
      this.telemetry.log({ name, isDead: false }, "FATAL", problem);
    };
    const lambda = getOrCreate(this.functions, name, () => new LambdaFunction(this.scheduler, name, version, report));
    lambda.update(version);
    return lambda;
  }

  #load(environment: Environment, { env, files }: FunctionPlan, program: Program): Handler {
    const { scheduler, telemetry } = this;
    const http: HttpServer = (call) => {
      if (!this.http) scheduler.fail(new Error(`${call.caller} asked for ${call.url}, and the simulation has no http`));
      return this.http?.(call);
    };
    const __connect = (edges: Edges) => {
      this.#plugIn(edges, (ms, run) => environment.after(ms, run), environment);
      edges.kubernetes.connect = (endpoint: Endpoint, signer?: unknown) => {
        const cluster = this.clusters[new URL(endpoint.server).hostname.split(".")[0] ?? ""];
        const authorization = signer ? accessEntryOf(env.OUTBOARD_IDENTITY ?? "") : endpoint.authorization;
        const answering = cluster && serverOf(cluster.name) === endpoint.server ? cluster : undefined;
        return connect(scheduler, environment, edges, answering, { ...endpoint, authorization });
      };
    };
    const module = { exports: {} as { handler: Handler } };
    program({ ...scopeOf(environment, { scheduler, telemetry, http, env, files }), module, __connect });
    return module.exports.handler;
  }

  #plugIn({ clock, entropy, aws }: typeof hostPorts, after: Scheduler["after"], environment?: Environment): void {
    const { scheduler } = this;
    clock.now = () => scheduler.now;
    clock.after = (ms, run) => after(delayOf(ms), run);
    clock.nextTurn = (run) => void after(0, run);
    entropy.random = scheduler.random.next;
    entropy.id = scheduler.random.id;
    aws.attach = attaching(scheduler, this.aws.serve, environment);
  }
}
