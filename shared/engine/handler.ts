// A controller's Lambda handler: from a batch of SQS messages to each cluster's work.

import type { Context as LambdaContext, SQSBatchResponse, SQSEvent, SQSRecord } from "aws-lambda";
import { type AwsEvent, MalformedMessage } from "../aws/events.ts";
import { guardOwnClients } from "../aws/own-clients.ts";
import { MAX_DELAY_SECONDS } from "../aws/queue.ts";
import { getOrCreate } from "../collections.ts";
import { messageOf, SkippedByDryRun } from "../errors.ts";
import { Deployment } from "../fleet/deployment.ts";
import { type ProbeRequest, probe } from "../fleet/probe.ts";
import { writeCheckOf } from "../sdk/context.ts";
import { type Controller, whereEnabled } from "../sdk/definition.ts";
import { FLEET, type Key, type RoutedKey, SWEEP } from "../sdk/key.ts";
import { logger, logWith } from "../telemetry/log.ts";
import { abortAfter, clock } from "../time.ts";
import { AllClear } from "./all-clear.ts";
import { mapChanges } from "./changes.ts";
import { answerEcho } from "./echo.ts";
import { envelope, HINT, type Hint, toHints } from "./hint.ts";
import { instrumented } from "./instrumented.ts";
import { Invocation, sweepsEachCluster } from "./invocation.ts";
import { parseMessage } from "./message.ts";
import { mergeHints } from "./retry.ts";
import { GRACE_MS, Worker } from "./worker.ts";

/** Work stops this long before the timeout, which leaves time to send unfinished keys on. */
const RESERVE_MS = GRACE_MS + 4000;
/** Allows for clocks that differ between invocations. */
const LEASE_MARGIN_MS = 1000;
const VERSION_FRESH_MS = 15_000;
/** An admitted write is normally stored at once, but another webhook can hold it up for 30 s. */
const EARLY_LOOKS_SECONDS = [1, 31];
/** Sweeps that are put back this many to a second seldom meet in one batch again. */
const SWEEPS_PER_SECOND = 3;

/** A fleet of up to this many clusters is swept at once. */
const SMALL_FLEET = 10;

/** In seconds, for each cluster. Spread over the interval, a fleet's sweeps stay within EC2's rate limits. */
export function sweepDelays(clusters: number, intervalSeconds: number): number[] {
  const window = clusters > SMALL_FLEET ? Math.min(MAX_DELAY_SECONDS, 0.9 * intervalSeconds) : 0;
  return Array.from({ length: clusters }, (_, i) =>
    Math.floor(Math.max(i / SWEEPS_PER_SECOND, (i * window) / clusters)),
  );
}

/** Answered with what the controller's `diagnose` finds in that cluster, as `{ findings }`. */
export interface DiagnoseRequest {
  diagnose: string;
}

/** Answered with the configuration, which has this controller's own settings. */
export interface ConfigRequest {
  config: true;
}

export function controllerHandler(controller: Controller, deployment = new Deployment()) {
  logger.appendPersistentKeys({ controller: controller.name });
  const dryRun = whereEnabled(controller, deployment.config).every(({ settings }) => settings.dryRun);
  guardOwnClients(writeCheckOf({ dryRun, log: logWith({}) }));
  const allClear = new AllClear(deployment, controller);
  const consume = instrumented<SQSEvent, SQSBatchResponse>(deployment).handler(async ({ Records }, lambda) => {
    const stop = new AbortController();
    const remainingMs = lambda.getRemainingTimeInMillis();
    const timer = setTimeout(() => stop.abort(new Error("the invocation ran out of time")), remainingMs - RESERVE_MS);
    const invocation = new Invocation(deployment, controller, stop.signal, clock.now() + remainingMs + LEASE_MARGIN_MS);
    const kept = await new Batch(invocation, allClear).run(Records).finally(() => clearTimeout(timer));
    return { batchItemFailures: kept.map(({ messageId }) => ({ itemIdentifier: messageId })) };
  });
  async function diagnose({ diagnose: cluster }: DiagnoseRequest, lambda: LambdaContext) {
    const remainingMs = lambda.getRemainingTimeInMillis();
    const signal = abortAfter(Math.max(0, remainingMs - RESERVE_MS));
    const { fleet } = new Invocation(deployment, controller, signal, clock.now() + remainingMs);
    return { findings: (await controller.diagnose?.(fleet.in(cluster))) ?? [] };
  }
  return async (event: SQSEvent | ProbeRequest | DiagnoseRequest | ConfigRequest, lambda: LambdaContext) => {
    if ("config" in event) return deployment.config;
    if ("diagnose" in event) return diagnose(event, lambda);
    return "probe" in event ? probe(deployment, event) : consume(event, lambda);
  };
}

/** A controller may act on a version without a read. After a backlog or a redelivery, that work would be mostly wasted. */
function aged(hint: Hint, { attributes }: Partial<SQSRecord>): Hint {
  const isOld = clock.now() - Number(attributes?.SentTimestamp) > VERSION_FRESH_MS;
  return isOld ? { ...hint, keys: hint.keys.map((key) => ({ ...key, version: undefined })) } : hint;
}

class Batch {
  readonly #invocation: Invocation;
  readonly #controller: Controller;
  readonly #allClear: AllClear;
  readonly #byCluster = new Map<string, { records: Set<SQSRecord>; hints: Hint[] }>();
  readonly #jobs: Promise<SQSRecord[]>[] = [];
  /** The one sweep, or other work on a whole cluster, that this invocation's memory is for. */
  #heavy: string | undefined;
  #putBack = 0;

  constructor(invocation: Invocation, allClear: AllClear) {
    this.#allClear = allClear;
    this.#invocation = invocation;
    this.#controller = invocation.controller;
  }

  /** Runs the clusters side by side, and returns the messages that SQS must deliver again. */
  async run(records: SQSRecord[]): Promise<SQSRecord[]> {
    let hasTicked = false;
    for (const record of records) {
      try {
        const message = parseMessage(record.body);
        if ("event" in message) this.#start([record], this.#event(message.event));
        else if ("echo" in message) this.#start([record], answerEcho(this.#invocation, message.echo));
        else if ("hint" in message)
          for (const hint of this.#normalized(aged(message.hint, record))) this.#add(record, hint);
        else if (!hasTicked) {
          hasTicked = true;
          this.#tick(record, message.scheduled);
        }
      } catch (error) {
        this.#start([record], Promise.reject(error));
      }
    }
    for (const [cluster, { records, hints }] of this.#byCluster)
      this.#start([...records], this.#reconcile(cluster, hints));
    const kept = new Set((await Promise.all(this.#jobs)).flat());
    await Promise.all([this.#invocation.flushProblems(), this.#allClear.noteBreaches()]);
    return [...kept];
  }

  #tick(record: SQSRecord, isScheduled: boolean): void {
    const { fleet } = this.#invocation;
    const clusters = sweepsEachCluster(this.#controller) ? fleet.clusters : [];
    const delays = sweepDelays(clusters.length, isScheduled ? fleet.config.sweepInterval : 0);
    const sweeps = clusters.map(({ name }, i) => fleet.enqueue([{ ...SWEEP, cluster: name }], delays[i]));
    this.#start([record], Promise.all([...sweeps, this.#allClear.tick()]));
    if (this.#controller.sweepFleet)
      for (const hint of toHints(this.#controller.name, FLEET, [SWEEP])) this.#add(record, hint);
  }

  /** Gives each key the one spelling under which it is leased. */
  #normalized(hint: Hint): Hint[] {
    const { for: own, reconcileKey, migrateKey, name } = this.#controller;
    const spell = (key: Key): RoutedKey | undefined => {
      if (key.kind === SWEEP.kind) return sweepsEachCluster(this.#controller) ? key : { ...key, cluster: FLEET };
      const current: RoutedKey | undefined = migrateKey ? migrateKey(key, hint.cluster) : key;
      if (!own || !current || (current.cluster ?? hint.cluster) === FLEET) return current;
      return current.kind === own.kind || !reconcileKey ? { ...current, kind: own.kind, uid: undefined } : current;
    };
    if (hint.changes) return [hint];
    const keys = hint.keys.flatMap((key) => spell({ ...key, kind: hint.kind }) ?? []);
    return toHints(name, hint.cluster, keys).map((each) => ({ ...hint, ...each }));
  }

  #add(record: SQSRecord, hint: Hint): void {
    const { cluster, kind } = hint;
    if (!this.#invocation.runsIn(cluster)) {
      this.#invocation.fleet.log.info("dropped hints for a cluster where this controller does not run", { cluster });
      return;
    }
    if (!hint.early && (kind === SWEEP.kind || this.#controller.heavyKinds?.includes(kind))) {
      this.#heavy ??= cluster;
      if (this.#heavy !== cluster) {
        const delaySeconds = Math.floor(this.#putBack++ / SWEEPS_PER_SECOND);
        this.#start([record], this.#invocation.requeuer.resend(JSON.stringify(envelope(HINT, hint)), delaySeconds));
        return;
      }
    }
    const group = getOrCreate(this.#byCluster, cluster, () => ({ records: new Set<SQSRecord>(), hints: [] }));
    group.records.add(record);
    group.hints.push(hint);
  }

  #start(records: SQSRecord[], work: Promise<unknown>): void {
    const { fleet, requeuer } = this.#invocation;
    const finished = work.catch((error: unknown) => {
      if (!(error instanceof MalformedMessage)) throw error;
      fleet.log.error("malformed message; dead-lettered", { error: error.message });
      return requeuer.deadLetter(records.map(({ body }) => ({ body, reason: error.message })));
    });
    const keep = (error: unknown) => {
      fleet.log.error("could not finish a message; SQS will deliver it again", { error: messageOf(error) });
      return records;
    };
    this.#jobs.push(finished.then(() => [], keep));
  }

  async #reconcile(cluster: string, hints: Hint[]): Promise<void> {
    const { fleet } = this.#invocation;
    const worker = new Worker(this.#invocation, cluster);
    const changes = hints.flatMap((hint) => hint.changes ?? []);
    const early: RoutedKey[] = [
      ...mergeHints(hints.filter((hint) => hint.early)).map(({ key }) => key),
      ...(changes.length > 0 ? await mapChanges(this.#controller, fleet.in(cluster), changes) : []),
    ].map((key) => ({ cluster, ...key }));
    await Promise.all(EARLY_LOOKS_SECONDS.map((delay) => fleet.enqueue(early, delay)));

    const due = await Promise.all(
      hints.map(async (hint) => {
        if (hint.early || hint.notBefore === undefined) return hint.early ? [] : [hint];
        const tasks = await worker.due(mergeHints([hint]), hint.notBefore);
        return [{ ...hint, keys: tasks.map(({ key, tokens: [retry] }) => ({ ...key, retry })) }];
      }),
    );
    await worker.run(mergeHints(due.flat()));
  }

  async #event(event: AwsEvent): Promise<void> {
    if (!this.#controller.onEvent) throw new MalformedMessage(`unexpected source ${JSON.stringify(event.source)}`);
    try {
      await this.#controller.onEvent(event, this.#invocation.fleet);
    } catch (error) {
      if (!(error instanceof SkippedByDryRun)) throw error;
    }
  }
}
