import { timingSafeEqual } from "node:crypto";
import type { LambdaFunctionURLEvent } from "aws-lambda";
import { Bus } from "../../shared/aws/bus.ts";
import { messageOf } from "../../shared/errors.ts";
import { Deployment } from "../../shared/fleet/deployment.ts";
import { PINS, type Pin, secretDigest } from "../../shared/fleet/pin.ts";
import type { Controller } from "../../shared/runtime/controller.ts";
import { instrumented } from "../../shared/runtime/instrumented.ts";
import { watcherMetrics } from "../../shared/telemetry/catalog.ts";
import { logger } from "../../shared/telemetry/log.ts";
import { count } from "../../shared/telemetry/metrics.ts";
import { Cached } from "../../shared/time.ts";
import { Hinter } from "./hints.ts";
import { admit, MAX_BODY_BYTES, parseReview } from "./review.ts";

/** How long a replaced secret keeps working. */
const PINS_FOR_MS = 30_000;
/** A new secret is picked up this fast, and strangers cannot make us read the table any faster. */
const REREAD_AFTER_MS = 1000;

const reply = (statusCode: number, body: object) => {
  return { statusCode, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
};

/** The handler of `POST /<cluster>/<secret>`. It never refuses a write: a lost hint is the sweep's to make up for. */
export function webhookHandler(controllers: Controller[]) {
  const deployment = new Deployment();
  const bus = new Bus(deployment.names.bus);
  const hinter = new Hinter(deployment, controllers);
  const pins = new Cached(() => deployment.table.query<Pin>(PINS, "", (error) => logger.error(error.message)));

  async function isAuthentic(cluster: string, secret: string, maxAgeMs: number): Promise<boolean> {
    const offered = Buffer.from(secretDigest(secret));
    const expected = Buffer.from((await pins.get(maxAgeMs)).find(({ sk }) => sk === cluster)?.webhookDigest ?? "");
    const enabled = deployment.config.clusters.some(({ name, events }) => name === cluster && events !== "watch");
    return expected.length === offered.length && timingSafeEqual(expected, offered) && enabled;
  }

  return instrumented<LambdaFunctionURLEvent, ReturnType<typeof reply>>(deployment).handler(async (event) => {
    const [, cluster = "", secret = ""] = /^\/([^/]+)\/([^/]+)$/.exec(event.rawPath) ?? [];
    const body = Buffer.from(event.body ?? "", event.isBase64Encoded ? "base64" : "utf8");
    if (event.requestContext.http.method !== "POST") return reply(405, { error: "only POST is served" });
    if (body.length > MAX_BODY_BYTES) return reply(413, { error: "the body is too large" });
    if (!(await isAuthentic(cluster, secret, PINS_FOR_MS)) && !(await isAuthentic(cluster, secret, REREAD_AFTER_MS))) {
      return reply(401, { error: "unknown cluster or secret" });
    }
    const review = parseReview(body.toString());
    if (!review) return reply(400, { error: "the body is not an admission.k8s.io/v1 AdmissionReview" });
    try {
      const hints = review.dryRun ? [] : await hinter.hintsFor(cluster, review);
      if (hints.length > 0) await bus.hint(hints);
      count(watcherMetrics.hints, hints.length);
    } catch (error) {
      logger.warn("could not publish hints; left to the sweep", { cluster, error: messageOf(error) });
    }
    return reply(200, admit(review));
  });
}
