import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { extname } from "node:path";
import { fileURLToPath } from "node:url";
import { Bus } from "../../shared/aws/bus.ts";
import { Table } from "../../shared/aws/table.ts";
import type { Config } from "../../shared/config/schema.ts";
import { HINT, type Hint, toHints } from "../../shared/engine/hint.ts";
import { type Problem, problemsOf } from "../../shared/engine/problems.ts";
import { messageOf } from "../../shared/errors.ts";
import type { Consent } from "../../shared/fleet/ownership.ts";
import { resourceNames, WATCHER } from "../../shared/names.ts";
import type { Finding } from "../../shared/sdk/cli.ts";
import type { RoutedKey } from "../../shared/sdk/key.ts";
import { loadConfig } from "../config.ts";
import type { Call, Reply, Service } from "../local/call.ts";
import type { BusEvent } from "../local/events.ts";
import { joinAndStart } from "../local/join.ts";
import { announce } from "../local/running.ts";
import { LocalStack } from "../local/stack.ts";
import { extractSamples, type Sample } from "./emf.ts";
import { OFFLINE_ENV } from "./offline.ts";

const CLI = fileURLToPath(new URL(`../../cli/main${extname(import.meta.filename)}`, import.meta.url));

/** Runs `outboard`, where it can reach no real AWS. */
export function runCli(
  args: string[],
  { env = {}, input = "", cwd }: { env?: NodeJS.ProcessEnv; input?: string; cwd?: string } = {},
) {
  return new Promise<{ code: number; stdout: string; stderr: string }>((resolve) => {
    const options = { env: { ...process.env, ...OFFLINE_ENV, ...env }, maxBuffer: 1e8, cwd };
    // The bundle that our own tests run lacks the local stack and the engine.
    const script = (!/^(local|plan)$/.test(args[0] ?? "") && process.env.OUTBOARD_TEST_CLI) || CLI;
    execFile(process.execPath, [script, ...args], options, (error, stdout, stderr) =>
      resolve({ code: error ? Number(error.code ?? 1) : 0, stdout, stderr }),
    ).stdin?.end(input);
  });
}

export interface Faults {
  /** Stands between a function and AWS: delay a call, answer in its place, or forward it and lose the reply. */
  intercept?: (call: Call, forward: Service) => Promise<Reply> | Reply;
  /** Stands between a rule and its queue: call `send` never, late or several times. */
  deliver?: (event: BusEvent, send: () => void) => void;
}

export interface StartOptions extends Consent {
  /** The loopback URL of an emulator, such as `startMoto()`'s, for EC2, STS and every service that does not run here. */
  ec2?: string;
  beforeStart?: (stack: LocalStack) => unknown;
  /** With false, the clusters are left as they are, as after `cdk deploy` alone. */
  connect?: boolean;
}

/** The deployed bundles, running under the RBAC and IAM that we ship, with everything they do recorded. */
export class Deployed {
  // These two are set by `start`.
  stack!: LocalStack;
  table!: Table;
  readonly config: Config;
  readonly file: string;
  intercept: Faults["intercept"];
  deliver: Faults["deliver"];
  /** AWS calls by functions. */
  calls: Call[] = [];
  /** Everything that functions put on the bus, as `{ type, detail }`. */
  published: { type: string; detail: Record<string, unknown> }[] = [];
  /** Log lines, with the name of the `function` that wrote them. */
  logs: { function: string; message: string; [field: string]: unknown }[] = [];
  logBytes = 0;
  samples: Sample[] = [];
  /** The zeros that follow a crossed threshold, so that its alarm clears. They are no measurements. */
  allClears: Sample[] = [];
  /** Denied calls, crashes and invalid metrics. Any of them fails the test. */
  problems: string[] = [];
  #stop = new AbortController();
  #withdraw = () => {};
  #watcherCrashed = Promise.withResolvers<string>();

  constructor(file: string, faults: Faults) {
    this.file = file;
    this.config = loadConfig(file);
    this.intercept = faults.intercept;
    this.deliver = faults.deliver;
  }

  async start(
    dynamoDbUrl: string,
    { ec2 = OFFLINE_ENV.AWS_ENDPOINT_URL_EC2, beforeStart, connect = true, ...consent }: StartOptions,
  ) {
    const { config } = this;
    this.stack = await LocalStack.create({
      config,
      region: OFFLINE_ENV.AWS_REGION,
      dynamoDbUrl,
      ec2Url: ec2,
      log: (name, line) => this.#log(name, line),
      intercept: async (call, forward) => {
        if (call.caller === "operator") return forward(call);
        this.calls.push(call);
        const recording: Service = (actual) => {
          const entries =
            actual.operation === "PutEvents" ? (actual.input.Entries as { DetailType: string; Detail: string }[]) : [];
          this.published.push(...entries.map((each) => ({ type: each.DetailType, detail: JSON.parse(each.Detail) })));
          return forward(actual);
        };
        return this.intercept ? this.intercept(call, recording) : recording(call);
      },
      deliver: (body, send) => (this.deliver ? this.deliver(JSON.parse(body), send) : send()),
    });
    this.table = new Table(resourceNames(config.name).table, this.stack.aws);
    this.#withdraw = announce(this.file, this.stack.aws, this.config);
    await beforeStart?.(this.stack);
    if (!connect) return this.stack.start();
    const joined = joinAndStart(this.stack, config, {
      install: true,
      ...consent,
      signal: this.#stop.signal,
      report() {},
    });
    const crash = await Promise.race([joined, this.#watcherCrashed.promise]);
    if (crash) throw new Error(crash);
  }

  /** The hints that the watcher or the webhook has published. */
  get hints() {
    return this.published.filter(({ type }) => type === "Hint").map(({ detail }) => detail as unknown as Hint);
  }

  /** Every value emitted for a metric, optionally only with these dimensions. */
  metric(name: string, dimensions = {}) {
    const wanted = (sample: Sample) =>
      Object.entries(dimensions).every(([key, value]) => sample.dimensions[key] === value);
    return this.samples.filter((sample) => sample.name === name && wanted(sample)).map(({ value }) => value);
  }

  /** The sum of a counter, however many invocations emitted it. */
  total(name: string, dimensions = {}) {
    return this.metric(name, dimensions).reduce((sum, value) => sum + value, 0);
  }

  /** What `outboard doctor` finds, as "check cluster problem". */
  async findings() {
    const { code, stdout, stderr } = await this.cli("doctor", "--json");
    const { findings }: { findings: Finding[] } = JSON.parse(stdout || stderr);
    assert.equal(code, findings.length > 0 ? 1 : 0);
    assert.ok(
      findings.every(({ fix }) => fix),
      "each finding has a fix",
    );
    return findings.map(({ check, cluster = "-", problem }) => `${check} ${cluster} ${problem}`).sort();
  }

  /** The names of the objects that a controller has reported as stuck. */
  async stuck(controller: string, cluster: string) {
    return (await this.table.query<Problem>(problemsOf(controller, cluster))).map(({ name }) => name);
  }

  /** How often a function has been invoked. Its name is the controller's, in kebab case. */
  invocations(name: string) {
    const found = this.stack.functions.get(name);
    assert.ok(found, `the stack has a function ${name}`);
    return found.invocations;
  }

  hint(controller: string, cluster: string, keys: RoutedKey[]) {
    return new Bus(this.config.name, this.stack.aws).publish(HINT, toHints(controller, cluster, keys));
  }

  /** An event from AWS itself, on the default bus. */
  awsEvent(source: string, detailType: string, detail: object, fields = {}) {
    this.stack.events.put("default", { source, "detail-type": detailType, detail, ...fields });
  }

  /** Fires every sweep schedule. */
  tick() {
    const { events } = this.stack;
    for (const rule of events.rules)
      if (rule.ScheduleExpression && rule.Targets[0]?.Arn.includes(":sqs:")) events.fire(rule);
  }

  async sweep() {
    this.tick();
    await this.idle();
  }

  /** Waits until no reconciler has run for a moment. Messages that are delayed by more than a moment do not count. */
  async idle(quietMs = 400) {
    const functions = [...this.stack.functions];
    const before = functions.map(([, { invocations }]) => invocations);
    if (await this.stack.idle(quietMs, 150_000)) return;
    const counts = functions.map(([name, { invocations }], i) => `${name} ${invocations - (before[i] ?? 0)}`);
    throw new Error(`the stack never came to rest; invocations meanwhile: ${counts.join(", ")}`);
  }

  /** Takes the bodies out of a controller's dead-letter queue. */
  async deadLetters(controller: string) {
    const messages = await this.stack.queues.receive(resourceNames(this.config.name).deadLetters(controller), 10, 0);
    return messages.map(({ Body }) => Body);
  }

  /** Runs an operating command against this stack. */
  cli(...args: string[]) {
    return runCli([...args, "--config", this.file, "--local"]);
  }

  async stop() {
    if (this.#stop.signal.aborted) return;
    this.#stop.abort();
    this.#withdraw();
    await this.stack?.stop();
  }

  #log(name: string, line: string): void {
    this.logBytes += line.length;
    if (process.env.OUTBOARD_TEST_LOG && !line.startsWith('{"_aws"')) process.stderr.write(`${name}: ${line}\n`);
    if (/^(IAM denied|the runtime crashed)/.test(line)) this.problems.push(`${name}: ${line}`);
    if (name === WATCHER && line.startsWith("the runtime crashed")) this.#watcherCrashed.resolve(`${name}: ${line}`);
    try {
      const event = /^\{"(_aws|level)"/.test(line) ? JSON.parse(line) : { message: line };
      if (event._aws) (event.allClear ? this.allClears : this.samples).push(...extractSamples(event));
      else this.logs.push({ function: name, ...event });
    } catch (error) {
      this.problems.push(`${name}: an invalid log line: ${messageOf(error)}: ${line}`);
    }
  }
}
