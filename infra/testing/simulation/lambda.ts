// Lambda: a function's environments, and the mapping that feeds it from a queue.
import type { SQSBatchResponse } from "aws-lambda";
import { messageOf } from "../../../shared/errors.ts";
import type { Message, Queue } from "./aws/queues.ts";
import { Environment } from "./environment.ts";
import type { Scheduler } from "./scheduler.ts";

const COLD_START_MS = 300;
const IDLE_FOR_MS = 10 * 60_000;
const FIRST_POLLERS = 5;
/** Lambda adds at most 300 invocations a minute. */
const RAMP_MS = 200;
const QUIET_AFTER_MS = 60_000;

export type Handler = (event: unknown, context: object) => Promise<unknown>;

export interface Version {
  timeoutMs: number;
  memorySize: number;
  /** Evaluates the code in a new environment. */
  load(environment: Environment): Handler;
}

export type Outcome = { result: unknown } | { error: string };

interface Slot {
  environment: Environment;
  version: Version;
  handler?: Handler;
  /** Ends the freeze of an idle environment. */
  thaw?: () => void;
}

export class LambdaFunction {
  invocations = 0;
  coldStarts = 0;
  /** The environments that are in an invocation. */
  readonly busy = new Set<Environment>();
  readonly name: string;
  readonly #scheduler: Scheduler;
  readonly #report: (problem: string) => void;
  readonly #idle: Slot[] = [];
  #version: Version;

  /** `report` is told of each invocation that crashes, throws or times out. */
  constructor(scheduler: Scheduler, name: string, version: Version, report: (problem: string) => void) {
    this.name = name;
    this.#scheduler = scheduler;
    this.#version = version;
    this.#report = report;
  }

  get memorySize(): number {
    return this.#version.memorySize;
  }

  /** Invocations that are running finish on the old version. */
  update(version: Version): void {
    this.#version = version;
    for (const { environment } of this.#idle.splice(0)) environment.kill();
  }

  /** Kills every environment, busy or idle. */
  kill(): void {
    this.update(this.#version);
    for (const environment of [...this.busy]) environment.kill();
  }

  invoke(event: unknown, timeoutMs = this.#version.timeoutMs): Promise<Outcome> {
    const scheduler = this.#scheduler;
    const slot = this.#warm() ?? { environment: new Environment(scheduler, this.name), version: this.#version };
    const { environment, version } = slot;
    const startMs = slot.handler ? 0 : scheduler.latency(COLD_START_MS);
    const deadline = scheduler.now + startMs + timeoutMs;
    const context = {
      awsRequestId: scheduler.random.id(),
      functionName: this.name,
      memoryLimitInMB: String(version.memorySize),
      getRemainingTimeInMillis: () => Math.max(0, deadline - scheduler.now),
    };
    this.invocations++;
    if (!slot.handler) this.coldStarts++;
    this.busy.add(environment);
    const { promise, resolve } = Promise.withResolvers<Outcome>();
    const cancel = scheduler.after(deadline - scheduler.now, () => environment.kill("the invocation timed out"));
    const end = (outcome: Outcome, problem?: string) => {
      if (!environment.onEnd.delete(killed)) return;
      cancel();
      this.busy.delete(environment);
      if (problem) this.#report(problem);
      if (!environment.isDead) this.#rest(slot);
      resolve(outcome);
    };
    const killed = (crash?: string) => end({ error: crash ?? "killed" }, crash);
    environment.onEnd.add(killed);
    slot.thaw?.();
    environment.receive(startMs, () => {
      slot.handler ??= version.load(environment);
      // Posting the response takes a moment, in which the environment still runs.
      const respond = (outcome: Outcome, problem?: string) => environment.receive(1, () => end(outcome, problem));
      Promise.resolve(slot.handler(event, context)).then(
        (result) => respond({ result }),
        (error: unknown) => respond({ error: messageOf(error) }, `the invocation failed: ${messageOf(error)}`),
      );
    });
    return promise;
  }

  #warm(): Slot | undefined {
    let slot = this.#idle.pop();
    while (slot?.environment.isDead) slot = this.#idle.pop();
    return slot;
  }

  #rest(slot: Slot): void {
    const { environment, version } = slot;
    if (version !== this.#version) return void environment.kill();
    const [thaw, cancel] = [environment.freeze(), this.#scheduler.after(IDLE_FOR_MS, () => environment.kill())];
    slot.thaw = () => {
      cancel();
      thaw();
    };
    this.#idle.push(slot);
  }
}

/** An SQS event source mapping that reports failures by item. */
export class Mapping {
  maxConcurrency = 0;
  batchSize = 10;
  /** The batches that are being fetched or worked on. */
  active = 0;
  readonly #scheduler: Scheduler;
  readonly #queue: Queue;
  readonly #function: LambdaFunction;
  #pollers = FIRST_POLLERS;
  #isFetching = false;
  #isRamping = false;
  #crowdedAt = 0;

  constructor(scheduler: Scheduler, queue: Queue, lambda: LambdaFunction) {
    this.#scheduler = scheduler;
    this.#queue = queue;
    this.#function = lambda;
    queue.onVisible = () => this.poll();
  }

  poll(): void {
    const scheduler = this.#scheduler;
    if (this.#isFetching || this.#queue.visible.length === 0) return;
    if (scheduler.now - this.#crowdedAt > QUIET_AFTER_MS) this.#pollers = Math.max(FIRST_POLLERS, this.active);
    if (this.active >= this.#pollers) this.#ramp();
    if (this.active >= Math.min(this.#pollers, this.maxConcurrency)) return;
    this.active++;
    this.#isFetching = true;
    scheduler.after(scheduler.latency(5), () => {
      const messages = this.#queue.receive(this.batchSize);
      this.#isFetching = false;
      void this.#consume(messages);
      this.poll();
    });
  }

  #ramp(): void {
    this.#crowdedAt = this.#scheduler.now;
    if (this.#isRamping || this.#pollers >= this.maxConcurrency) return;
    this.#isRamping = true;
    this.#scheduler.after(RAMP_MS, () => {
      this.#isRamping = false;
      this.#pollers++;
      this.poll();
    });
  }

  async #consume(messages: Message[]): Promise<void> {
    const outcome = messages.length > 0 && (await this.#function.invoke({ Records: messages.map(recordOf) }));
    if (outcome && "result" in outcome) {
      const failures = (outcome.result as SQSBatchResponse | undefined)?.batchItemFailures ?? [];
      const failed = new Set(failures.map(({ itemIdentifier }) => itemIdentifier));
      const done = messages.filter(({ id }) => !failed.has(id));
      // An unknown identifier fails the whole batch.
      if (done.length + failed.size === messages.length) for (const { id } of done) this.#queue.delete(id);
    }
    this.active--;
    this.poll();
  }
}

function recordOf({ id, body, sentAt, receives, group, attributes = {} }: Message) {
  const given = Object.entries(attributes).map(([name, { DataType: dataType, StringValue: stringValue }]) => [
    name,
    { dataType, stringValue },
  ]);
  return {
    messageId: id,
    receiptHandle: id,
    body,
    attributes: { SentTimestamp: String(sentAt), ApproximateReceiveCount: String(receives), MessageGroupId: group },
    messageAttributes: Object.fromEntries(given),
    eventSource: "aws:sqs",
  };
}
