// Maps outcomes onto SQS, logs and metrics.
import { type Outgoing, sendMessages } from "../aws/queue.ts";
import { requireEnv } from "../config/deployed.ts";
import { messageOf } from "../errors.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { envelope, HINT, type Key, SWEEP, toHints } from "./hint.ts";
import { MAX_SWEEP_WAITS, type Next, nextStep, type Progress } from "./outcome.ts";
import type { Context } from "./reconciler.ts";
import type { Result } from "./work.ts";

/** Sends unfinished keys on. Their messages may be acknowledged only after this resolves. */
export async function settle(controller: string, context: Context, results: Result[]): Promise<void> {
  const bodies = (keys: Key[], progress?: Progress) =>
    toHints(controller, context.cluster.name, keys).map((hint) =>
      JSON.stringify(envelope(HINT, { ...hint, ...progress })),
    );
  const later = new Map<string, { keys: Key[]; progress: Progress; delaySeconds: number }>();
  const dead: Outgoing[] = [];

  for (const result of results) {
    const { key, outcome } = result;
    const next = nextStep(outcome, result, key.kind === SWEEP.kind ? MAX_SWEEP_WAITS : undefined);
    report(controller, context, result, next);
    if (next.do === "dead-letter" && "error" in outcome) {
      dead.push(...bodies([key]).map((body) => ({ body, reason: messageOf(outcome.error) })));
    } else if (next.do === "requeue") {
      // Keys that back off together share one jittered delay, so that they stay one batch.
      const { attempt, waits, delaySeconds } = next;
      const id = [attempt, waits, outcome.is === "again" && Math.ceil(outcome.delaySeconds ?? -1)].join();
      const group = later.get(id) ?? { keys: [], progress: { attempt, waits }, delaySeconds };
      group.keys.push(key);
      later.set(id, group);
    }
  }

  const requeued = [...later.values()].flatMap(({ keys, progress, delaySeconds }) =>
    bodies(keys, progress).map((body) => ({ body, delaySeconds })),
  );
  await Promise.all([sendMessages(requireEnv("QUEUE_URL"), requeued), deadLetter(controller, dead)]);
}

export async function deadLetter(controller: string, messages: Outgoing[]): Promise<void> {
  await sendMessages(requireEnv("DEAD_LETTER_QUEUE_URL"), messages);
  count(runtimeMetrics.deadLettered, messages.length, { Controller: controller });
}

function report(Controller: string, { log }: Context, { key, outcome, attempt }: Result, next: Next): void {
  const sweep = key.kind === SWEEP.kind;
  const fields = { kind: key.kind, object: key.namespace ? `${key.namespace}/${key.name}` : key.name };
  if (outcome.is === "done" && !sweep) count(runtimeMetrics.reconciled, 1, { Controller });
  if (next.do === "give up" && !sweep) log.info("still waiting; left to the sweep", fields);
  if (outcome.is === "terminal") {
    count(runtimeMetrics.terminal, 1, { Controller });
    log.warn("cannot be reconciled as it is", { ...fields, error: messageOf(outcome.error) });
  }
  if (outcome.is === "retry") {
    count(sweep ? runtimeMetrics.sweepFailures : runtimeMetrics.retried, 1, { Controller });
    const failure = { ...fields, attempt: attempt + 1, error: messageOf(outcome.error) };
    if (next.do === "dead-letter") log.error("failed too often; dead-lettered", failure);
    else log.warn("failed; will retry", failure);
  }
}
