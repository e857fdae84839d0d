// `outboard doctor`'s probe. It comes over the bus like a hint, goes round the controller's queue once like a retry,
// and ends as an item in the table. No code of the controller runs, and a probe is never retried.
import { put } from "../aws/item.ts";
import { stateOf } from "../aws/state.ts";
import { messageOf } from "../errors.ts";
import { logger } from "../telemetry/log.ts";
import { clock } from "../time.ts";
import type { Engine } from "./engine.ts";
import { envelope, HINT, MESSAGE_FORMAT } from "./hint.ts";

const KEPT_SECONDS = 3600;

export interface Echo {
  id: string;
  requeued?: boolean | undefined;
}

export interface EchoAnswer {
  /** Why the function could not send to its own queue, if so. */
  requeueError?: string | undefined;
}

export const echoKey = (controller: string, id: string) => ({ pk: stateOf(controller, "~echo"), sk: id });

/** The detail of an event that the controller's rule for hints matches. */
export const echoDetail = (controller: string, echo: Echo) => ({ format: MESSAGE_FORMAT, controller, echo });

export async function answerEcho({ controller: { name }, deployment, requeuer }: Engine, { id, requeued }: Echo) {
  const again = JSON.stringify(envelope(HINT, echoDetail(name, { id, requeued: true })));
  const requeueError = requeued ? undefined : await requeuer.resend(again, 0).then(() => undefined, messageOf);
  if (!requeued && requeueError === undefined) return;
  const ttl = Math.ceil(clock.now() / 1000) + KEPT_SECONDS;
  await deployment.table
    .tryWrite(put(echoKey(name, id), { requeueError, ttl }, undefined))
    .catch((error: unknown) => logger.warn("could not answer the doctor's probe", { error: messageOf(error) }));
}
