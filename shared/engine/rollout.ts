// A controller that has a canary runs as two functions. Every hint reaches the stable one, which passes on those of the
// canary's clusters. A key on which the canary fails comes back with a `doubt`, and the stable version runs it once. If
// that succeeds, the fault was not the object's or the cluster's, and counts against the canary.

import { type Outgoing, sendMessages } from "../aws/queue.ts";
import type { Canary } from "../config/canary.ts";
import { isCanaryFunction, requireEnv } from "../config/deployed.ts";
import { selects } from "../config/groups.ts";
import { messageOf } from "../errors.ts";
import { KNOWN_FOR_MS } from "../fleet/control.ts";
import { digest, randomId } from "../ids.ts";
import { FLEET, SCHEDULE, SWEEP } from "../sdk/key.ts";
import { ReconcileError } from "../sdk/outcome.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { logger } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { batched, Cached, clock } from "../time.ts";
import { hasFailed, isSuspicious } from "./diagnosis.ts";
import type { Engine } from "./engine.ts";
import { Stopped } from "./gate.ts";
import { envelope, HINT, type Hint, keyId, toHints } from "./hint.ts";
import type { Ran } from "./runner.ts";
import {
  afterStrike,
  readTrial,
  TALLY_FOR_MS,
  type Tally,
  type Trial,
  tallyPrefix,
  trialPartition,
  updateTrial,
} from "./trial.ts";

const DIED = "two of its invocations died, as from a crash, an endless loop or a lack of memory";
/** After this the canary gets a key again that the stable version has put in order. */
const SECOND_TRY_SECONDS = 10;
/** An object on which both versions fail is left to the canary for this long, or they would keep undoing each other. */
const EXCUSED_MS = 10 * 60_000;

/** One function's side of a canary's trial. */
export class Rollout {
  readonly isCanary = isCanaryFunction();
  readonly #engine: Engine;
  readonly #canary: Canary;
  readonly #stored: Cached<Trial>;
  readonly #toOther = batched((messages: Outgoing[]) => sendMessages(requireEnv("OTHER_VERSION_QUEUE_URL"), messages));
  readonly #process = randomId();
  #trial: Trial;
  #unsaved: Tally = { reconciles: 0, failures: 0, ms: 0 };

  constructor(engine: Engine, canary: Canary) {
    this.#engine = engine;
    this.#canary = canary;
    this.#trial = { revision: canary.revision, round: 0 };
    this.#stored = new Cached(() => readTrial(engine.deployment.table, canary));
  }

  /** The stable version can do with an old view, since the canary checks for itself before it writes. */
  async refresh(): Promise<void> {
    const keepOld = (error: unknown) => (this.isCanary ? Promise.reject(error) : this.#trial);
    this.#trial = await this.#stored.get(KNOWN_FOR_MS).catch(keepOld);
  }

  /** Splits a hint into what this function runs, and the sending of the rest. */
  route(hint: Hint): { kept: Hint | undefined; sent?: Promise<unknown> } {
    const { cluster, forCanary, early, changes } = hint;
    const isCanarys = this.#serves(cluster) && !early && !changes;
    // The two may disagree for a few seconds, and the delay keeps a hint from racing back and forth meanwhile.
    if (this.isCanary)
      return isCanarys ? { kept: hint } : { kept: undefined, sent: this.#send(hint, cluster === FLEET ? 0 : 1) };
    if (forCanary) {
      // The canary's queue has given up on it. As a new message, it no longer counts as one that ends invocations.
      const keys = hint.keys.map((key) => ({ ...key, doubt: isCanarys ? DIED : undefined }));
      const body = JSON.stringify(envelope(HINT, { ...hint, keys, forCanary: undefined }));
      return { kept: undefined, sent: this.#engine.requeuer.resend(body, 0) };
    }
    if (!isCanarys) return { kept: hint };
    const { doubted, others } = Object.groupBy(hint.keys, ({ doubt }) => (doubt ? "doubted" : "others"));
    return { kept: doubted && { ...hint, keys: doubted }, sent: others && this.#send({ ...hint, keys: others }, 0) };
  }

  /** For the gate. */
  async checkWrite(home: string, cluster: string): Promise<void> {
    if (!this.isCanary) return;
    await this.refresh();
    if (this.#trial.stopped || (home !== FLEET && !this.#serves(home)))
      throw new Stopped("the cluster is back with the stable version");
    if (this.#serves(cluster)) return;
    const fix = "have the canary select every cluster that it writes in";
    throw new ReconcileError(
      `the canary may not write in ${cluster === FLEET ? "the fleet" : `cluster ${cluster}`}, which it does not select`,
      { reason: "OutsideCanary", fix },
    );
  }

  /** Takes note of how a key has ended. It never throws: the next failure raises the same doubt. */
  async note(cluster: string, ran: Ran, ms: number): Promise<void> {
    const { task, outcome } = ran;
    if (ran.refusal || cluster === FLEET) return;
    if (task.key.kind !== SWEEP.kind && !task.doubt) {
      const { reconciles, failures, ms: before } = this.#unsaved;
      this.#unsaved = { reconciles: reconciles + 1, failures: failures + Number(hasFailed(outcome)), ms: before + ms };
    }
    await (this.isCanary ? this.#raiseDoubt(cluster, ran) : this.#judge(cluster, ran)).catch(logFailure);
  }

  /** Stores this invocation's share of the figures that `outboard status` shows. */
  async flush(): Promise<void> {
    const added = this.#unsaved;
    if (added.reconciles === 0) return;
    this.#unsaved = { reconciles: 0, failures: 0, ms: 0 };
    const key = this.#keyOf(tallyPrefix(this.#trial, this.isCanary ? "canary" : "stable") + this.#process);
    const sum = ({ reconciles = 0, failures = 0, ms = 0 }: Partial<Tally> = {}) => ({
      ...{ reconciles: reconciles + added.reconciles, failures: failures + added.failures, ms: ms + added.ms },
      ttl: Math.ceil((clock.now() + TALLY_FOR_MS) / 1000),
    });
    await this.#engine.deployment.table.update<Tally>(key, sum).catch(logFailure);
  }

  /** The alarm lasts until the operator has answered it. */
  report(): void {
    if (this.#trial.stopped?.cause) count(runtimeMetrics.canaryFailed, 1, { Controller: this.#canary.controller });
  }

  #isSelected(name: string): boolean {
    const enabled = this.#engine.enabled.get(name);
    return enabled !== undefined && selects(this.#canary.selector, enabled.cluster);
  }

  #serves(cluster: string): boolean {
    return !this.#trial.stopped && this.#isSelected(cluster);
  }

  #send(hint: Hint, delaySeconds: number): Promise<void> {
    const forCanary = !this.isCanary || undefined;
    return this.#toOther({ body: JSON.stringify(envelope(HINT, { ...hint, forCanary })), delaySeconds });
  }

  #keyOf(sk: string) {
    return { pk: trialPartition(this.#canary.controller), sk };
  }

  #excuseOf(cluster: string, { task }: Ran) {
    return this.#keyOf(`excused#${digest([cluster, keyId(task.key)], 24)}`);
  }

  async #raiseDoubt(cluster: string, ran: Ran): Promise<void> {
    const { task, outcome } = ran;
    if (!("error" in outcome) || !isSuspicious(outcome, task)) return;
    // That time has been served, so the stable version would do nothing, and seem to succeed.
    if (task.key.kind === SCHEDULE && outcome.is === "terminal") return;
    const excuse = await this.#engine.deployment.table.get<{ ttl: number }>(this.#excuseOf(cluster, ran));
    if (excuse && 1000 * excuse.ttl > clock.now()) return;
    const doubt = messageOf(outcome.error).slice(0, 300).toWellFormed() || "it failed";
    const hints = toHints(this.#canary.controller, cluster, [{ ...task.key, version: undefined, doubt }]);
    await Promise.all(hints.map((hint) => this.#send(hint, 0)));
  }

  async #judge(cluster: string, ran: Ran): Promise<void> {
    const [{ task, outcome }, { deployment, requeuer, clusters }] = [ran, this.#engine];
    const { doubt, key } = task;
    if (!doubt || !this.#serves(cluster)) return;
    if ("error" in outcome && outcome.error !== undefined) {
      const ttl = Math.ceil((clock.now() + EXCUSED_MS) / 1000);
      return void (
        hasFailed(outcome) && (await deployment.table.update(this.#excuseOf(cluster, ran), () => ({ ttl })))
      );
    }
    const subject =
      key.kind === SWEEP.kind ? "a sweep" : `${key.kind} ${[key.namespace, key.name].filter(Boolean).join("/")}`;
    const cause = `${subject} in cluster ${cluster}: ${doubt}`;
    this.#trial = await updateTrial(deployment.table, this.#canary, (trial) =>
      afterStrike(trial, cause, doubt === DIED, clock.now()),
    );
    this.#stored.clear();
    logger.warn("the canary failed where the stable version does not", { cluster, error: cause });
    if (!this.#trial.stopped)
      return requeuer.send({ cluster, key: { ...key, version: undefined }, delaySeconds: SECOND_TRY_SECONDS });

    logger.error("the canary's clusters are back with the stable version", { error: cause });
    this.report();
    // By then every process knows.
    const delaySeconds = KNOWN_FOR_MS / 1000 + 1;
    const selected = clusters.filter(({ name }) => this.#isSelected(name));
    await Promise.all(selected.map(({ name }) => requeuer.send({ cluster: name, key: SWEEP, delaySeconds })));
  }
}

function logFailure(error: unknown): void {
  logger.warn("could not keep track of the canary", { error: messageOf(error) });
}
