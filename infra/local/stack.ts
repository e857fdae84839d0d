import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { CreateTableCommand, type CreateTableInput, DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { type AwsOptions, errorName } from "../../shared/aws/client.ts";
import type { Config } from "../../shared/config/schema.ts";
import { messageOf } from "../../shared/errors.ts";
import { pause } from "../../shared/time.ts";
import { type Call, json, LOCAL_CREDENTIALS, OPERATOR, type Reply, refusal, type Service, unmodelled } from "./call.ts";
import { Events } from "./events.ts";
import { LocalFunction } from "./function.ts";
import { functionSpecs } from "./functions.ts";
import { Gateway, proxyTo } from "./gateway.ts";
import { Verdicts } from "./iam.ts";
import { Logs } from "./logs.ts";
import { parametersService } from "./parameters.ts";
import { type MappingProperties, poll } from "./poller.ts";
import { Queues } from "./queues.ts";
import { secretsService } from "./secrets.ts";
import { lastName, Template } from "./template.ts";

/** Work that is put off for no longer than this is part of what caused it. */
const SHORT_DELAY_MS = 1500;

export interface LocalOptions {
  config: Config;
  region: string;
  dynamoDbUrl: string;
  /** An emulator of EC2, STS and whatever else does not run here. Without one, functions reach those as the operator. */
  ec2Url?: string | undefined;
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
  readonly secrets = new Map<string, string | undefined>();
  readonly parameters = new Map<string, string>();
  readonly verdicts = new Verdicts();
  readonly #logs = new Logs();
  readonly #options: LocalOptions;
  readonly #assemblyDir = mkdtempSync(join(tmpdir(), "outboard-local-"));
  readonly #gateway = new Gateway((call) => this.#serve(call));
  readonly #proxies;
  readonly #services: Record<string, Service | undefined>;
  readonly #stopped = new AbortController();

  private constructor(options: LocalOptions) {
    this.#options = options;
    this.template = Template.synthesize(options.config, options.region, this.#assemblyDir);
    this.queues = new Queues(options.region);
    this.events = new Events(this.template, (arn, body) => this.#deliver(arn, body));
    const ec2 = options.ec2Url ? proxyTo(options.ec2Url) : undefined;
    this.#proxies = { dynamodb: proxyTo(options.dynamoDbUrl), ec2 };
    this.#services = {
      ...this.#proxies,
      ssm: parametersService(this.parameters),
      sqs: this.queues.serve,
      events: this.events.serve,
      secretsmanager: secretsService(this.secrets),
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
    // A schedule would take up to a minute to start the watcher.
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
      if (!this.#stopped.signal.aborted) this.#log(name, `the invocation failed: ${messageOf(error)}`);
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
    await Promise.all(Object.values(this.#proxies).map((proxy) => proxy?.close()));
    rmSync(this.#assemblyDir, { recursive: true, force: true });
  }

  async #provision(): Promise<void> {
    const { template } = this;
    await Promise.all([this.#gateway.start(), this.queues.create(template)]);
    for (const { Name } of template.all<{ Name: string }>("AWS::SecretsManager::Secret"))
      this.secrets.set(Name, undefined);
    for (const table of template.all<CreateTableInput>("AWS::DynamoDB::Table")) {
      await new DynamoDBClient(this.aws).send(new CreateTableCommand(table)).catch((error: unknown) => {
        if (errorName(error) !== "ResourceInUseException") throw error;
      });
    }
    const endpointOf = (name: string) => this.#gateway.endpoint(this.#shortName(name));
    for (const spec of functionSpecs(template, endpointOf, this.#proxies.ec2 !== undefined)) {
      const name = this.#shortName(spec.name);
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
    const policy = this.functions.get(call.caller)?.spec.policy ?? [];
    const arn = (service: string, resource: string) => this.template.arn(service, resource);
    const denied = call.caller === OPERATOR ? undefined : this.verdicts.denied(call, policy, arn);
    if (denied) {
      // A dry run only asks whether it may.
      if (!call.input.DryRun) this.#log(call.caller, `IAM denied ${JSON.stringify(denied)}`);
      const code = call.service === "ec2" ? "UnauthorizedOperation" : "AccessDeniedException";
      return refusal(call, code, `not authorized to perform ${denied.action}`, 403);
    }
    const forward = this.#services[call.service] ?? (call.service ? this.#proxies.ec2 : undefined) ?? unmodelled;
    return this.#options.intercept ? this.#options.intercept(call, forward) : forward(call);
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
