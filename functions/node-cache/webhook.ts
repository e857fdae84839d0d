import { createHmac } from "node:crypto";
import { Agent, request } from "undici";
import type { Context } from "../../shared/sdk.ts";
import { clock } from "../../shared/time.ts";
import { NOTICE_FORMAT, once, payloadOf, readSecret, type Sender } from "./sender.ts";
import type { WebhookConfig } from "./settings.ts";

const TIMEOUT_MS = 5000;

const dispatcher = new Agent({ connectTimeout: 3000, headersTimeout: TIMEOUT_MS, bodyTimeout: TIMEOUT_MS });

export function webhookSender({ kube, cluster }: Context, { url, signingSecret }: WebhookConfig): Sender {
  const secret = signingSecret && once(() => readSecret(kube, signingSecret, signingSecret.key));
  return async (entry, notice, signal) => {
    const body = JSON.stringify(payloadOf(cluster.name, entry, notice));
    const headers = {
      "content-type": "application/json",
      "user-agent": "outboard",
      "outboard-format": String(NOTICE_FORMAT),
      ...(secret && signature(await secret(), body)),
    };
    const answer = await request(url, { method: "POST", headers, body, signal, dispatcher });
    await answer.body.dump();
    // A redirect is a failure too. The path is left out of the error, because it may hold a token.
    if (answer.statusCode >= 300) throw new Error(`${new URL(url).host} answered ${answer.statusCode}`);
    return true;
  };
}

/** The time is signed with the body, so that a receiver can refuse a replay. */
function signature(secret: Buffer, body: string) {
  const timestamp = String(Math.floor(clock.now() / 1000));
  const mac = createHmac("sha256", secret).update(`${timestamp}.${body}`).digest("hex");
  return { "outboard-timestamp": timestamp, "outboard-signature": `sha256=${mac}` };
}
