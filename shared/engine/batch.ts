// From a batch of SQS messages to keys, and from those to one worker for each cluster's changes and one for its sweep.

import type { SQSRecord } from "aws-lambda";
import { type AwsEvent, MalformedMessage } from "../aws/events.ts";
import { MAX_DELAY_SECONDS } from "../aws/queue.ts";
import { chunks, getOrCreate } from "../collections.ts";
import { messageOf } from "../errors.ts";
import { renewToken } from "../fleet/renewal.ts";
import { digest, entropy } from "../ids.ts";
import { FLEET, type Key, type RoutedKey, SCHEDULE, SWEEP } from "../sdk/key.ts";
import { logger } from "../telemetry/log.ts";
import { clock } from "../time.ts";
import type { Budget } from "./deadline.ts";
import { answerEcho } from "./echo.ts";
import type { Engine } from "./engine.ts";
import { EVENT, envelope, HINT, type Hint, type QueuedKey, TOKEN, toHints } from "./hint.ts";
import { type Message, parseMessage } from "./message.ts";
import { crowdedDelay, sweepDelays } from "./sweep.ts";
import { Worker } from "./worker.ts";

/** A controller may act on a version without a read. After a backlog, that work would be mostly wasted. */
const VERSION_FRESH_MS = 15_000;
/** By this delivery, two invocations have died with the message in them. */
const SUSPECT_FROM_DELIVERY = 3;
const TOKENS_PER_MESSAGE = 20;

export interface Received {
  id: string;
  body: string;
  message: Message | MalformedMessage;
  isOld: boolean;
  isSuspect: boolean;
  /** Set if SQS has to deliver it again. */
  isKept?: boolean;
}

export function receive({ messageId: id, body, attributes }: SQSRecord): Received {
  const isOld = clock.now() - Number(attributes?.SentTimestamp) > VERSION_FRESH_MS;
  const isSuspect = Number(attributes?.ApproximateReceiveCount) >= SUSPECT_FROM_DELIVERY;
  return { id, body, message: parseMessage(body), isOld, isSuspect };
}

interface Lane {
  cluster: string;
  isSweep: boolean;
  hints: Hint[];
  sources: Set<Received>;
}

export class Batch {
  readonly #engine: Engine;
  readonly #budget: Budget;
  readonly #lanes = new Map<string, Lane>();
  readonly #jobs: Promise<unknown>[] = [];
  /** The one cluster whose sweep, or other work on all of it, this invocation's memory is for. */
  #heavy: string | undefined;
  #putBack = 0;
  #hasTicked = false;

  constructor(engine: Engine, budget: Budget) {
    this.#engine = engine;
    this.#budget = budget;
  }

  /** Runs the lanes side by side, and marks the messages that SQS must deliver again. */
  async run(messages: Received[]): Promise<void> {
    for (const received of messages) this.#start([received], async () => this.#route(received));
    for (const { cluster, isSweep, hints, sources } of this.#lanes.values())
      this.#start(sources, () => new Worker(this.#engine, this.#budget, cluster, isSweep).take(hints));
    await Promise.all(this.#jobs);
    await Promise.all([this.#engine.allClear.noteBreaches(), this.#engine.rollout?.flush()]);
  }

  #start(sources: Iterable<Received>, job: () => Promise<unknown>): void {
    const keep = (error: unknown) => {
      logger.error("could not finish a message; SQS will deliver it again", { error: messageOf(error) });
      for (const source of sources) source.isKept = true;
    };
    this.#jobs.push(job().catch(keep));
  }

  /** Adds to the lanes before it returns. */
  #route(received: Received): unknown {
    const { message, body, isOld } = received;
    const { controller, requeuer, rollout } = this.#engine;
    const refuse = (reason: string) => {
      logger.error("malformed message; dead-lettered", { error: reason });
      return requeuer.deadLetter([{ body, reason }]);
    };
    if (message instanceof MalformedMessage) return refuse(message.message);
    if ("echo" in message) return answerEcho(this.#engine, message.echo);
    if ("tick" in message) return this.#tick(received, message.scheduled);
    if ("event" in message) {
      if (!controller.onEvent) return refuse(`unexpected source ${JSON.stringify(message.event.source)}`);
      return this.#add(received, toHints(controller.name, FLEET, [keyOfEvent(message.event)]));
    }
    const { hint } = message;
    if (hint.kind === TOKEN) return this.#renew(hint.keys);
    if (hint.kind === SWEEP.kind && isDue(hint) && !rollout?.isCanary)
      this.#jobs.push(this.#renew([{ name: hint.cluster }]));
    const fresh = { ...hint, keys: hint.keys.map((key) => ({ ...key, ...(isOld && { version: undefined }) })) };
    const { kept, sent } = rollout?.route(fresh) ?? { kept: fresh };
    return Promise.all([kept && this.#add(received, kept.changes ? [kept] : this.#respelled(kept)), sent]);
  }

  #respelled(hint: Hint): Hint[] {
    const keys = hint.keys.flatMap(({ retry, causes, rerun, event, doubt, ...key }) => {
      const current = this.#spelled({ ...key, kind: hint.kind }, hint.cluster);
      return current ? { ...current, retry, causes, rerun, event, doubt } : [];
    });
    return toHints(this.#engine.controller.name, hint.cluster, keys).map((each) => ({ ...hint, ...each }));
  }

  #tick(received: Received, isScheduled: boolean): unknown {
    if (this.#hasTicked) return undefined;
    this.#hasTicked = true;
    const { controller, deployment, requeuer, allClear, sweepsEachCluster } = this.#engine;
    this.#engine.rollout?.report();
    const clusters = sweepsEachCluster ? this.#engine.clusters : [];
    const delays = sweepDelays(clusters.length, isScheduled ? deployment.config.sweepInterval : 0);
    return Promise.all([
      controller.sweepFleet && this.#add(received, toHints(controller.name, FLEET, [SWEEP])),
      ...clusters.map(({ name }, i) => requeuer.send({ cluster: name, key: SWEEP, delaySeconds: delays[i] ?? 0 })),
      ...[FLEET, ...this.#engine.enabled.keys()].flatMap((cluster) =>
        this.#engine
          .schedulesIn(cluster)
          .map(({ name }) => requeuer.send({ cluster, key: { kind: SCHEDULE, name }, delaySeconds: 0 })),
      ),
      allClear.tick(),
      !sweepsEachCluster && this.#renewAll(),
    ]);
  }

  /** A token is looked at with its cluster's sweep. Without such sweeps, all but the first few come by message. */
  #renewAll(): Promise<unknown> {
    const { clusters, requeuer, config } = this.#engine;
    const keys = clusters.flatMap(({ name, eks }) => (eks ? [] : { kind: TOKEN, name }));
    const [first = [], ...later] = chunks(keys, TOKENS_PER_MESSAGE);
    const stepSeconds = Math.min(MAX_DELAY_SECONDS, config.sweepInterval) / (later.length + 1);
    const sent = later.flatMap((some, i) =>
      some.map((key) => requeuer.send({ cluster: FLEET, key, delaySeconds: (i + 1) * stepSeconds })),
    );
    return Promise.all([this.#renew(first), ...sent]);
  }

  #renew(clusters: { name: string }[]): Promise<unknown> {
    const { enabled, deployment } = this.#engine;
    const hasToken = (name: string) => enabled.has(name) && !enabled.get(name)?.cluster.eks;
    return Promise.all(clusters.map(({ name }) => hasToken(name) && renewToken(deployment, name)));
  }

  /** Gives each key the one spelling under which it is leased. */
  #spelled(key: Key, cluster: string): RoutedKey | undefined {
    const { for: own, reconcileKey, migrateKey } = this.#engine.controller;
    if (key.kind === SWEEP.kind) return this.#engine.sweepsEachCluster ? key : { ...key, cluster: FLEET };
    if (key.kind === SCHEDULE) return key;
    const current: RoutedKey | undefined = migrateKey && key.kind !== EVENT ? migrateKey(key, cluster) : key;
    if (!own || !current || (current.cluster ?? cluster) === FLEET) return current;
    return current.kind === own.kind || !reconcileKey ? { ...current, kind: own.kind, uid: undefined } : current;
  }

  #add(received: Received, hints: Hint[]): Promise<unknown> {
    const { controller, enabled, requeuer, rollout } = this.#engine;
    const resend = (hint: Hint, seconds = 0) => requeuer.resend(JSON.stringify(envelope(HINT, hint)), seconds);
    const add = (hint: Hint) => {
      const { cluster, kind, keys } = hint;
      if (cluster !== FLEET && !enabled.has(cluster))
        return logger.info("dropped hints for a cluster where this controller does not run", { cluster });
      // A key can turn out to be the fleet's only once it is spelled, and a canary takes none of those.
      if (cluster === FLEET && rollout?.isCanary) return rollout.route(hint).sent;
      // Any of the keys may be what ends the process, so each gets a message of its own.
      if (received.isSuspect && keys.length > 1)
        return Promise.all(keys.map((key) => resend({ ...hint, keys: [key] })));
      const isSweep = kind === SWEEP.kind;
      if (!hint.early && isDue(hint) && (isSweep || controller.heavyKinds?.includes(kind))) {
        this.#heavy ??= cluster;
        if (this.#heavy !== cluster) return resend(hint, crowdedDelay(this.#putBack++, enabled.size, entropy.random()));
      }
      const newLane = (): Lane => ({ cluster, isSweep, hints: [], sources: new Set() });
      const lane = getOrCreate(this.#lanes, `${cluster} ${isSweep} ${kind === EVENT}`, newLane);
      lane.hints.push(received.isSuspect ? { ...hint, isSuspect: true } : hint);
      return lane.sources.add(received);
    };
    return Promise.all(hints.map(add));
  }
}

const keyOfEvent = (event: AwsEvent): QueuedKey => ({ kind: EVENT, name: digest(event), event });
const isDue = ({ notBefore = 0 }: Hint) => notBefore <= clock.now();
