import { timingSafeEqual } from "node:crypto";
import type { LambdaFunctionURLEvent } from "aws-lambda";
import { clusterNamed } from "../config/lookup.ts";
import type { Hint } from "../engine/hint.ts";
import { HINT } from "../engine/hint.ts";
import { instrumented } from "../engine/instrumented.ts";
import { messageOf } from "../errors.ts";
import { Deployment } from "../fleet/deployment.ts";
import { PINS, type Pin, secretDigest } from "../fleet/pin.ts";
import { deployedCustomControllers } from "../sdk/custom-controllers.ts";
import type { Controller } from "../sdk/definition.ts";
import { watcherMetrics } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { Cached } from "../time.ts";
import { timeLimited } from "./custom-watch.ts";
import { hintsFor } from "./hints.ts";
import { admit, MAX_BODY_BYTES, parseReview, type Review } from "./review.ts";

/** How long a replaced secret keeps working. */
const PINS_FOR_MS = 30_000;
/** A new secret is picked up this fast, and strangers cannot make us read the table any faster. */
const REREAD_AFTER_MS = 1000;

const reply = (statusCode: number, body: object) => {
  return { statusCode, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
};

/** The handler of `POST /<cluster>/<secret>`. It never refuses a write: a lost hint is the sweep's to make up for. */
export function webhookHandler(builtIn: readonly Controller[]) {
  const deployment = new Deployment();
  const { declared, coded } = deployedCustomControllers();
  type Source = { name: string; run(use: (controller: Controller) => Hint[]): Hint[] };
  const ours = [...builtIn, ...declared].map(
    (controller): Source => ({ name: controller.name, run: (use) => use(controller) }),
  );
  const customs = coded.map(({ name, file }): Source => ({ name, run: timeLimited(file) }));

  async function publish(sources: Source[], cluster: string, review: Review): Promise<void> {
    const { config } = deployment;
    const hints = sources.flatMap(({ name, run }) => {
      try {
        return run((controller) => hintsFor(controller, clusterNamed(config, cluster), config, review));
      } catch (error) {
        logger.warn("could not route a change; left to the sweep", {
          controller: name,
          cluster,
          error: messageOf(error),
        });
        return [];
      }
    });
    if (hints.length > 0) await deployment.bus().publish(HINT, hints);
    count(watcherMetrics.hints, hints.length);
  }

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
      // No custom controller's code runs until the others' hints are out.
      for (const sources of review.dryRun ? [] : [ours, customs]) await publish(sources, cluster, review);
    } catch (error) {
      logger.warn("could not publish hints; left to the sweep", { cluster, error: messageOf(error) });
    }
    return reply(200, admit(review));
  });
}
