// Sends keys on through the controller's own queue, and maps outcomes onto it, the logs and the metrics.

import { MAX_DELAY_SECONDS, type Outgoing, sendMessages } from "../aws/queue.ts";
import { isCanaryFunction, requireEnv } from "../config/deployed.ts";
import { messageOf } from "../errors.ts";
import { type RoutedKey, SWEEP } from "../sdk/key.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import type { Log } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { framesOf } from "../telemetry/stack.ts";
import { batched, clock } from "../time.ts";
import { envelope, HINT, type Hint, type QueuedKey, toHints } from "./hint.ts";
import type { Plan, Progress, Result, Task } from "./retry.ts";

export interface Delivery extends Partial<Progress> {
  cluster: string;
  key: RoutedKey & QueuedKey;
  delaySeconds: number;
  /** Set for a message that is only to be acted on from then. Long delays get it by themselves. */
  notBefore?: number | undefined;
}

export class Requeuer {
  readonly #controller: string;
  /** Resolves once the queue has the key. Keys that are sent together travel together. */
  readonly send = batched((deliveries: Delivery[]) => this.#sendAll(deliveries));
  readonly #resend = batched((messages: Outgoing[]) => sendMessages(requireEnv("QUEUE_URL"), messages));

  constructor(controller: string) {
    this.#controller = controller;
  }

  /** The result's message may be acknowledged only after this resolves. */
  async carryOut(cluster: string, log: Log, result: Result, plan: Plan, now: number): Promise<void> {
    const { key, outcome, event } = result;
    const { pending } = plan.state;
    report(this.#controller, log, result, plan);
    if (plan.do === "requeue" && pending) {
      const { attempt, waits, token: retry, due } = pending;
      await this.send({ cluster, key: { ...key, retry, event }, attempt, waits, delaySeconds: (due - now) / 1000 });
    } else if (plan.do === "dead-letter" && "error" in outcome) {
      const bodies = event ? [JSON.stringify(event)] : toHints(this.#controller, cluster, [key]).map(bodyOf);
      await this.deadLetter(bodies.map((body) => ({ body, reason: messageOf(outcome.error) })));
    }
  }

  /** Sends a task on with its counts unchanged, because being put off is neither a failure nor a wait. */
  putOff(cluster: string, task: Task, delaySeconds: number, notBefore?: number): Promise<void> {
    const {
      key,
      tokens: [retry],
      causes,
      rerun,
      event,
      doubt,
      attempt,
      waits,
    } = task;
    return this.send({
      cluster,
      key: { ...key, retry, causes, rerun, event, doubt },
      attempt,
      waits,
      delaySeconds,
      notBefore,
    });
  }

  async deadLetter(messages: Outgoing[]): Promise<void> {
    await sendMessages(requireEnv("DEAD_LETTER_QUEUE_URL"), messages);
    count(runtimeMetrics.deadLettered, messages.length, { Controller: this.#controller });
  }

  /** Puts a message back as it is. */
  resend(body: string, delaySeconds: number): Promise<void> {
    return this.#resend({ body, delaySeconds });
  }

  #sendAll(deliveries: Delivery[]): Promise<void> {
    const groups = Map.groupBy(deliveries, ({ attempt, waits, delaySeconds, notBefore }) =>
      [attempt, waits, Math.ceil(delaySeconds), notBefore].join(),
    );
    const messages = [...groups.values()].flatMap((group) => {
      const { attempt, waits, delaySeconds = 0, notBefore: given } = group[0] ?? {};
      const notBefore = given ?? (delaySeconds > MAX_DELAY_SECONDS ? clock.now() + delaySeconds * 1000 : undefined);
      const keys = group.map(({ cluster, key }) => ({ ...key, cluster: key.cluster ?? cluster }));
      return toHints(this.#controller, "", keys).map((hint) => ({
        body: bodyOf({ ...hint, attempt, waits, notBefore, forCanary: isCanaryFunction() || undefined }),
        delaySeconds,
      }));
    });
    return sendMessages(requireEnv("QUEUE_URL"), messages);
  }
}

const bodyOf = (hint: Hint) => JSON.stringify(envelope(HINT, hint));

function report(Controller: string, log: Log, { key, outcome, attempt }: Result, plan: Plan): void {
  const sweep = key.kind === SWEEP.kind;
  const fields = { kind: key.kind, object: key.namespace ? `${key.namespace}/${key.name}` : key.name };
  if (!sweep && outcome.is !== "retry" && !("error" in outcome)) count(runtimeMetrics.reconciled, 1, { Controller });
  if (outcome.is === "again" && outcome.error) log.debug("waiting", { ...fields, reason: messageOf(outcome.error) });
  if (outcome.is === "again" && plan.do === "give up" && !sweep) log.info("still waiting; left to the sweep", fields);
  if (outcome.is === "terminal") {
    count(runtimeMetrics.terminal, 1, { Controller });
    log.warn("cannot be reconciled as it is", {
      ...fields,
      error: messageOf(outcome.error),
      stack: stackOf(outcome.error),
    });
  }
  if (outcome.is === "retry") {
    count(sweep ? runtimeMetrics.sweepFailures : runtimeMetrics.retried, 1, { Controller });
    const failure = { ...fields, attempt: attempt + 1, error: messageOf(outcome.error), stack: stackOf(outcome.error) };
    if (plan.do === "dead-letter") log.error("failed too often; dead-lettered", failure);
    else log.warn(plan.do === "give up" ? "failed too often; left to the sweep" : "failed; will retry", failure);
  }
}

/** A built-in controller has no source map, and only its programming errors need a stack. */
function stackOf(error: unknown): string | undefined {
  const frames = framesOf(error);
  if (frames.length > 0) return frames.join("\n");
  return error instanceof TypeError || error instanceof ReferenceError ? error.stack : undefined;
}
