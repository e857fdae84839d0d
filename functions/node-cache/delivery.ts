// Sends a batch's notices, each destination by itself, so that one that is slow or down holds up no other.
import { once } from "node:events";
import pMap from "p-map";
import { type Context, count, messageOf, Paused, Waiting } from "../../shared/sdk.ts";
import { dynatraceSender, type Monitoring } from "./dynatrace.ts";
import type { Destination, Entry, Notice } from "./entry.ts";
import { metrics } from "./metrics.ts";
import { NOTICE_FORMAT, payloadOf, type Sender } from "./sender.ts";
import { settingsOf } from "./settings.ts";
import { webhookSender } from "./webhook.ts";

const DETAIL_TYPE = "Node Marked For Termination";
const CONCURRENCY = 16;

export interface Delivery {
  /** Whether a destination is done with a notice. */
  arrived(id: string, to: Destination): boolean;
  /** For each notice that failed somewhere, why. */
  errors: Map<string, string>;
}

/** Gives up on whatever is unsent when the signal aborts. */
export async function deliver(
  context: Context,
  monitoring: Monitoring,
  entries: readonly Entry[],
  signal: AbortSignal,
): Promise<Delivery> {
  const errors = new Map<string, string>();
  const senders = sendersFor(context, monitoring);
  const arrived = new Set<string>();
  const overdue = once(signal, "abort").then(() => "overdue" as const);

  async function send({ entry, notice, to }: { entry: Entry; notice: Notice; to: Destination }) {
    const fields = { object: entry.name, notice: notice.id, reason: notice.reason, destination: to };
    try {
      if (signal.aborted) throw new Waiting("there was no time left to try");
      // A destination that has left the configuration is owed nothing.
      const sender = senders[to];
      if (sender && (await context.mayWrite("send a termination notice", fields))) {
        const sent = await Promise.race([sender(entry, notice, signal), overdue]);
        if (sent === "overdue") throw new Error("no answer in time");
        if (sent) {
          count(metrics.sent, 1, { Destination: to });
          context.log.info("sent a termination notice", fields);
        }
      }
      arrived.add(`${notice.id} ${to}`);
    } catch (error) {
      if (error instanceof Paused) return;
      errors.set(notice.id, messageOf(error));
      count(metrics.failed, 1, { Destination: to });
      context.log.warn("could not send a termination notice; will retry", { ...fields, error: messageOf(error) });
    }
  }

  const owed = entries.flatMap((entry) =>
    entry.notices.flatMap((notice) => notice.owedTo.map((to) => ({ entry, notice, to }))),
  );
  const queues = [...Map.groupBy(owed, ({ to }) => to).values()];
  await Promise.all(queues.map((queue) => pMap(queue, send, { concurrency: CONCURRENCY })));
  return { arrived: (id, to) => arrived.has(`${id} ${to}`), errors };
}

function sendersFor(context: Context, monitoring: Monitoring): Record<Destination, Sender | undefined> {
  const { webhook, dynatrace } = settingsOf(context.cluster) ?? {};
  return {
    // One event a call: after a partial failure there would be no telling which notices had gone out.
    async bus(entry, notice) {
      const detail = { format: NOTICE_FORMAT, ...payloadOf(context.cluster.name, entry, notice) };
      await context.publish(DETAIL_TYPE, detail);
      return true;
    },
    webhook: webhook && webhookSender(context, webhook),
    dynatrace: dynatrace && dynatraceSender(context, monitoring),
  };
}
