import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CreateTableCommand, type CreateTableInput, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { type AwsOptions, errorName } from "../../shared/aws/client.ts";
import { remove } from "../../shared/aws/item.ts";
import { Table } from "../../shared/aws/table.ts";
import type { Config } from "../../shared/config/schema.ts";
import { envelope, MESSAGE_FORMAT, TICK } from "../../shared/engine/hint.ts";
import { messageOf } from "../../shared/errors.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { HEALTH_CONTROLLER, resourceNames, WATCHER } from "../../shared/names.ts";
import { pause } from "../../shared/time.ts";
import {
  ACCOUNT,
  type Call,
  json,
  LOCAL_CREDENTIALS,
  OPERATOR,
  type Reply,
  refusal,
  type Service,
  unmodelled,
} from "./call.ts";
import { Events } from "./events.ts";
import { LocalFunction } from "./function.ts";
import { functionSpecs } from "./functions.ts";
import { Gateway, proxyTo } from "./gateway.ts";
import { type Need, needsOf, Verdicts } from "./iam.ts";
import { Logs } from "./logs.ts";
import { Outside, type OutsideOptions } from "./outside.ts";
import { parametersService } from "./parameters.ts";
import { type MappingProperties, poll } from "./poller.ts";
import { Queues } from "./queues.ts";
import { Sessions } from "./sessions.ts";
import { lastName, Template } from "./template.ts";

/** Work that is put off for no longer than this is part of what caused it. */
const SHORT_DELAY_MS = 1500;

export interface LocalOptions extends OutsideOptions {
  config: Config;
  region: string;
  dynamoDbUrl: string;
  /** The operator's `AWS_ENDPOINT_URL_*` variables. With them, only Outboard's own tables and queues are sure to be here. */
  endpoints?: NodeJS.ProcessEnv | undefined;
  log(name: string, line: string): void;
  /** Stands between every AWS call and its service. */
  intercept?(call: Call, forward: Service): Promise<Reply>;
  /** Stands between a rule and its queue. */
  deliver?(body: string, send: () => void): void;
}

/** The synthesized stack, running on this machine. */
export class LocalStack {
  readonly template: Template;
  readonly queues: Queues;
  readonly events: Events;
  /** By name without the deployment's, such as `watcher`. */
  readonly functions = new Map<string, LocalFunction>();
  readonly parameters = new Map<string, string>();
  readonly verdicts = new Verdicts();
  readonly #logs = new Logs();
  readonly #options: LocalOptions;
  readonly #assemblyDir = mkdtempSync(join(tmpdir(), "outboard-local-"));
  readonly #gateway = new Gateway((call) => this.#serve(call));
  readonly #dynamoDb;
  readonly #outside: Outside;
  readonly #sessions: Sessions;
  readonly #told = new Set<string>();
  readonly #services: Record<string, Service | undefined>;
  readonly #stopped = new AbortController();
  #isRestarting = false;

  private constructor(options: LocalOptions) {
    this.#options = options;
    this.template = Template.synthesize(options.config, options.region, this.#assemblyDir);
    this.queues = new Queues(options.region);
    this.events = new Events(this.template, (arn, body) => this.#deliver(arn, body));
    this.#dynamoDb = proxyTo(options.dynamoDbUrl);
    this.#outside = new Outside(options);
    this.#sessions = new Sessions(this.template, options.config);
    this.#services = {
      dynamodb: this.#dynamoDb,
      ssm: parametersService(this.parameters),
      sqs: this.queues.serve,
      events: this.events.serve,
      logs: this.#logs.serve,
      lambda: (call) => this.#invokeForOperator(call),
    };
  }

  /** Creates the resources. Nothing runs until `start`. */
  static async create(options: LocalOptions): Promise<LocalStack> {
    const stack = new LocalStack(options);
    await stack.#provision().catch(async (error: unknown) => {
      await stack.stop();
      throw error;
    });
    return stack;
  }

  /** How the CLI reaches this stack. */
  get aws(): Required<AwsOptions> {
    return { region: this.template.region, endpoint: this.#gateway.endpoint(OPERATOR), credentials: LOCAL_CREDENTIALS };
  }

  start(): void {
    const { signal } = this.#stopped;
    for (const mapping of this.template.all<MappingProperties>("AWS::Lambda::EventSourceMapping")) {
      const name = this.#shortName(mapping.FunctionName);
      const invoke = (event: object) => this.invoke(name, event);
      const isWarm = () => this.functions.get(name)?.hasWarmWorker ?? true;
      void poll(mapping, this.queues, { invoke, isWarm }, signal);
    }
    this.events.startSchedules(signal);
    const deployed = { source: "aws.cloudformation", "detail-type": "CloudFormation Stack Status Change", detail: {} };
    this.events.put("default", { ...deployed, resources: [this.template.stackId] });
    this.#startWatcher();
  }

  async sweep(controller: string): Promise<void> {
    const MessageBody = JSON.stringify(envelope(TICK, { format: MESSAGE_FORMAT, scheduled: false }));
    await this.queues.call(resourceNames(this.#options.config.name).queue(controller), "SendMessage", { MessageBody });
  }

  /** The new watcher lists everything afresh. */
  async restartWatcher(): Promise<void> {
    this.#isRestarting = true;
    await this.functions.get(WATCHER)?.kill();
    const table = new Table(resourceNames(this.#options.config.name).table, this.aws);
    for (const lease of await table.query<object>(LEASE_KEY.pk)) await table.tryWrite(remove(lease));
    this.#isRestarting = false;
    this.#startWatcher();
  }

  /** Its schedule would take up to a minute. */
  #startWatcher(): void {
    for (const rule of this.events.rules) {
      if (rule.ScheduleExpression && rule.Targets.some(({ Arn }) => Arn.includes(":lambda:"))) this.events.fire(rule);
    }
  }

  /** Gives undefined, and logs why, if the invocation fails. */
  async invoke(name: string, event: unknown): Promise<{ result: unknown } | undefined> {
    const target = this.functions.get(name);
    if (!target) throw new Error(`the stack has no function ${name}`);
    try {
      this.#stopped.signal.throwIfAborted();
      return { result: await target.invoke(event) };
    } catch (error) {
      if (!this.#stopped.signal.aborted && !(name === WATCHER && this.#isRestarting))
        this.#log(name, `the invocation failed: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** Waits until no reconciler has run for a moment, and says whether that came. Only short delays count. */
  async idle(quietMs: number, timeoutMs: number): Promise<boolean> {
    const reconcilers = [...this.functions].filter(([name]) => name !== "watcher").map(([, each]) => each);
    const total = () => reconcilers.reduce((sum, { invocations }) => sum + invocations, 0);
    for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; ) {
      const [before, busy] = [total(), reconcilers.some((each) => each.busy.size > 0)];
      // In steps, so that a stall of this process is not taken for quiet.
      for (let waited = 0; waited < (busy ? 25 : quietMs); waited += 25) await pause(25);
      if (!busy && total() === before && !this.queues.isDueWithin(SHORT_DELAY_MS)) return true;
    }
    return false;
  }

  async stop(): Promise<void> {
    this.#stopped.abort();
    await Promise.all([...this.functions.values()].map((each) => each.kill()));
    this.#gateway.stop();
    await Promise.all([this.#dynamoDb.close(), this.#outside.close()]);
    rmSync(this.#assemblyDir, { recursive: true, force: true });
  }

  async #provision(): Promise<void> {
    const { template } = this;
    await Promise.all([this.#gateway.start(), this.queues.create(template)]);
    for (const { DeletionProtectionEnabled: _, ...table } of template.all<CreateTableInput>("AWS::DynamoDB::Table")) {
      await new DynamoDBClient(this.aws).send(new CreateTableCommand(table)).catch((error: unknown) => {
        if (errorName(error) !== "ResourceInUseException") throw error;
      });
    }
    const endpointOf = (name: string) => this.#gateway.endpoint(this.#shortName(name));
    const { account, ec2Url, endpoints } = this.#options;
    // Under --aws each client works out its service's real address, and the worker takes the call to the gateway.
    const real = account && !ec2Url ? { AWS_ENDPOINT_URL: undefined } : {};
    for (const spec of functionSpecs(template, endpointOf, { ...real, ...endpoints })) {
      const name = this.#shortName(spec.name);
      if (account) spec.policy = JSON.parse(JSON.stringify(spec.policy).replaceAll(account, ACCOUNT));
      this.functions.set(name, new LocalFunction(spec, (line) => this.#log(name, line)));
    }
  }

  #log(name: string, line: string): void {
    this.#logs.add(name, line);
    this.#options.log(name, line);
  }

  #shortName(functionName: string): string {
    return lastName(functionName).slice(this.#options.config.name.length + 1);
  }

  async #serve(call: Call): Promise<Reply> {
    const { role = "", policy = [] } = this.functions.get(call.caller)?.spec ?? {};
    const session = this.#sessions.of(call);
    const principal = session ?? { role, policies: [policy] };
    const denied = call.caller === OPERATOR ? undefined : this.verdicts.denied(call, principal, this.#arn);
    if (denied) {
      // A dry run only asks whether it may.
      if (!call.input.DryRun) this.#log(call.caller, `IAM denied ${JSON.stringify(denied)}`);
      const code = call.service === "ec2" ? "UnauthorizedOperation" : "AccessDeniedException";
      const advice = call.operation
        ? ""
        : "; only a client from context.aws tells the local stack which operation it calls";
      return refusal(call, code, `not authorized to perform ${denied.action}${advice}`, 403);
    }
    const isOurKey = call.accessKey === LOCAL_CREDENTIALS.accessKeyId || session?.isRemote === false;
    const service = this.#standInFor(call) ?? ((actual: Call) => this.#outside.send(actual, isOurKey));
    const forward = () => (this.#options.intercept ? this.#options.intercept(call, service) : service(call));
    return call.operation === "AssumeRole" ? this.#sessions.assumeRole(call, forward) : forward();
  }

  readonly #arn = (service: string, resource: string) => this.template.arn(service, resource);

  /** Undefined for a call that belongs outside, such as one to a table of the controller's own. */
  #standInFor(call: Call): Service | undefined {
    if (!call.service) return unmodelled;
    const isProbe = call.caller === HEALTH_CONTROLLER && call.service === "lambda";
    if (call.caller === OPERATOR || isProbe) return this.#services[call.service];
    const standIn = call.origin || /^(lambda|logs)$/.test(call.service) ? undefined : this.#services[call.service];
    const { endpoints, config } = this.#options;
    if (!standIn || !endpoints) return standIn;
    const names = resourceNames(config.name);
    const ours = [
      `table/${names.table}`,
      `event-bus/${names.bus}`,
      `:${names.queue(call.caller)}`,
      `:${names.deadLetters(call.caller)}`,
    ];
    const isOurs = ({ resource = "" }: Need) =>
      ours.some((end) => resource.endsWith(end)) || resource.includes(`parameter/outboard/${config.name}/`);
    if (needsOf(call, this.#arn).every(isOurs)) return standIn;
    if (this.#outside.isOpen) return undefined;
    const news = `its own ${call.service} calls go to an emulator on this machine; --aws sends them to your account`;
    if (!this.#told.has(call.caller + news)) this.#log(call.caller, news);
    this.#told.add(call.caller + news);
    return standIn;
  }

  #deliver(arn: string, body: string): void {
    if (arn.includes(":lambda:")) {
      void this.invoke(this.#shortName(arn), JSON.parse(body));
      return;
    }
    const send = () => void this.queues.call(lastName(arn), "SendMessage", { MessageBody: body });
    if (this.#options.deliver) this.#options.deliver(body, send);
    else send();
  }

  async #invokeForOperator(call: Call): Promise<Reply> {
    const [, name, what] = /\/functions\/([^/]+)\/(invocations|configuration)$/.exec(call.path) ?? [];
    if (!name) return unmodelled(call);
    const LogGroup = this.#shortName(name);
    if (what === "configuration")
      return json({ Role: this.functions.get(LogGroup)?.spec.role, LoggingConfig: { LogGroup } });
    const outcome = await this.invoke(this.#shortName(name), call.input);
    if (outcome) return json(outcome.result ?? {});
    return { ...json({ errorMessage: "see the log" }), headers: { "x-amz-function-error": "Unhandled" } };
  }
}
