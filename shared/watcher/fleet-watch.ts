import { isDeepStrictEqual } from "node:util";
import { getOrCreate } from "../collections.ts";
import { readDeployedFile } from "../config/deployed.ts";
import type { ClusterConfig, Config } from "../config/schema.ts";
import { causeOf, HINT, type Hint } from "../engine/hint.ts";
import { messageOf } from "../errors.ts";
import type { Deployment } from "../fleet/deployment.ts";
import type { Lease, WatchState } from "../fleet/lease.ts";
import { SHARDS_FILE, type ShardPlan, shardsOf } from "../fleet/shards.ts";
import type { Controller } from "../sdk/definition.ts";
import { SWEEP } from "../sdk/key.ts";
import { type Change, type Seen, subscriptions, type Watch } from "../sdk/watch.ts";
import { logger } from "../telemetry/log.ts";
import { pause } from "../time.ts";
import { Filter } from "./filter.ts";
import { FirstSweeps } from "./first-sweeps.ts";
import { Narrowed } from "./narrowed.ts";
import { Outbox } from "./outbox.ts";
import { Stream, type StreamHost, streamId } from "./stream.ts";

/** The longest that one slow cluster's first list holds up the others. */
const FILL_MS = 3000;
/** How soon a watch begins once its cluster has joined, and ends once it is disconnected. */
const REFRESH_MS = 5000;
const WORST_FIRST = ["mismatched", "disconnected", "unreachable", "starting", "degraded", "watched"];

export type Progress = Pick<Lease, "checkpoints" | "clusters">;

/** What one watcher is to watch, and where its predecessor left off. */
export interface Assignment {
  shard: number;
  checkpoints: Progress["checkpoints"];
}

/** For each cluster, the worst of its states. */
export function worstStates(states: Iterable<readonly [string, WatchState]>): Progress["clusters"] {
  const rank = ([, { state }]: readonly [string, WatchState]) => WORST_FIRST.indexOf(state);
  return Object.fromEntries([...states].sort((a, b) => rank(b) - rank(a)));
}

/** Every stream of a shard's clusters, wired through the filters to the bus. */
export class FleetWatch {
  readonly #deployment: Deployment;
  readonly #controllers: readonly Controller[];
  readonly #shard: number;
  readonly #plan = readDeployedFile<ShardPlan>(SHARDS_FILE);
  #config: Config | undefined;
  /** Every cluster that has streams here, as it was when they were made. */
  readonly #subscribed = new Map<string, { cluster: ClusterConfig; isOwn: boolean; ended: AbortController }>();
  #clusters = new Set<string>();
  readonly #checkpoints: Map<string, string>;
  readonly #signal: AbortSignal;
  readonly #outbox: Outbox<Progress["checkpoints"]>;
  readonly #firstSweeps: FirstSweeps;
  readonly #streams = new Map<string, Stream>();
  readonly #running = new Map<Stream, { stop: AbortController; ended: Promise<void> }>();
  /** Streams of other shards' clusters. One is started only once a watch looks into it, and publishes nothing. */
  readonly #borrowable = new Map<string, Stream>();
  readonly #narrowed = new Map<Filter, Narrowed[]>();
  /** For a filter that was consulted while empty, the filters that may have dropped a change because of it. */
  readonly #misled = new Map<Filter, Set<Filter>>();
  #host: Omit<StreamHost, "signal"> | undefined;

  constructor(
    deployment: Deployment,
    controllers: readonly Controller[],
    { shard, checkpoints }: Assignment,
    signal: AbortSignal,
  ) {
    this.#deployment = deployment;
    this.#controllers = controllers;
    this.#shard = shard;
    this.#checkpoints = new Map(Object.entries(checkpoints));
    this.#signal = signal;
    this.#firstSweeps = new FirstSweeps(deployment.config);
    this.#follow(deployment.config);
    for (const id of this.#borrowable.keys()) if (this.#checkpoints.has(id)) this.#borrow(id);
    const positions = () =>
      Object.fromEntries([...this.#streams].flatMap(([id, { position }]) => (position ? [[id, position]] : [])));
    const publish = (hints: Hint[]) => deployment.bus().publish(HINT, hints.map(this.#firstSweeps.paced));
    this.#outbox = new Outbox(publish, positions, signal);
  }

  /** Runs until the signal aborts. */
  async run(stateChanged: () => void): Promise<void> {
    const streams = [...this.#streams.values()];
    const attempts = Promise.all(streams.map(({ firstAttempt }) => firstAttempt.promise));
    const filled = Promise.race([attempts, pause(FILL_MS, this.#signal)]);
    this.#host = { filled, stateChanged, listed: (stream, afterGap) => this.#listed(stream, afterGap) };
    for (const stream of streams) this.#start(stream);
    while (!this.#signal.aborted) {
      const watched = new Set([...this.#streams.values()].map(({ cluster }) => cluster));
      await Promise.allSettled([
        ...[...watched].map(async (cluster) => this.#deployment.connection(cluster).refresh()),
        pause(REFRESH_MS, this.#signal),
      ]);
      if (this.#signal.aborted) break;
      const config = await this.#deployment.refresh().catch((error: unknown) => {
        logger.warn("could not look for changes to the fleet", { error: messageOf(error) });
      });
      if (!config || config === this.#config) continue;
      this.#follow(config);
      for (const stream of this.#streams.values()) this.#start(stream);
      stateChanged();
    }
    await Promise.all([...this.#running.values()].map(({ ended }) => ended));
    await this.#outbox.drained();
  }

  get progress(): Progress {
    const own = [...this.#streams.values()].filter(({ cluster }) => this.#clusters.has(cluster));
    return {
      checkpoints: this.#outbox.checkpoint,
      clusters: worstStates(own.map(({ cluster, status }) => [cluster, status])),
    };
  }

  /** Makes the streams of the clusters that are new here or have changed, and leaves the others' running. */
  #follow(config: Config): void {
    this.#config = config;
    this.#clusters = new Set(shardsOf(this.#plan, config)[this.#shard]);
    const current = new Map(config.clusters.map((cluster) => [cluster.name, cluster]));
    for (const [name, { cluster, isOwn }] of this.#subscribed) {
      if (isOwn !== this.#clusters.has(name) || !isDeepStrictEqual(cluster, current.get(name))) this.#drop(name);
    }
    for (const cluster of config.clusters.filter(({ name }) => !this.#subscribed.has(name))) {
      const [isOwn, ended] = [this.#clusters.has(cluster.name), new AbortController()];
      this.#subscribed.set(cluster.name, { cluster, isOwn, ended });
      const wanted = subscriptions(this.#controllers, cluster, config);
      const filters = new Map(
        wanted.flatMap(({ controller, watch }) =>
          watch.only ? [] : [[watch, this.#subscribe(controller, cluster.name, watch)]],
        ),
      );
      for (const { watch } of isOwn ? wanted : []) {
        const source = watch.only && filters.get(watch.only.source);
        if (source) this.#narrow(watch, source, AbortSignal.any([this.#signal, ended.signal]));
      }
    }
  }

  /** Without a checkpoint, a stream that takes the place of one of these lists, and asks for a sweep. */
  #drop(cluster: string): void {
    this.#subscribed.get(cluster)?.ended.abort();
    this.#subscribed.delete(cluster);
    for (const [id, stream] of [...this.#streams, ...this.#borrowable]) {
      if (stream.cluster !== cluster) continue;
      this.#close(stream);
      this.#borrowable.delete(id);
      this.#checkpoints.delete(id);
      for (const filter of stream.filters) for (const each of [this.#narrowed, this.#misled]) each.delete(filter);
    }
  }

  #close(stream: Stream): void {
    this.#running.get(stream)?.stop.abort();
    this.#running.delete(stream);
    for (const [id, each] of this.#streams) if (each === stream) this.#streams.delete(id);
  }

  #subscribe(controller: string, cluster: string, watch: Watch, id = streamId(cluster, watch)): Filter {
    const isOwn = this.#clusters.has(cluster);
    const filter = new Filter(controller, cluster, watch, (source, change) => isOwn && this.#route(source, change));
    const open = () => new Stream(cluster, this.#deployment.connection(cluster), watch, this.#checkpoints.get(id));
    getOrCreate(isOwn ? this.#streams : this.#borrowable, id, open).filters.push(filter);
    return filter;
  }

  #start(stream: Stream): void {
    if (!this.#host || this.#running.has(stream)) return;
    const stop = new AbortController();
    this.#running.set(stream, {
      stop,
      ended: stream.run({ ...this.#host, signal: AbortSignal.any([this.#signal, stop.signal]) }),
    });
  }

  #borrow(id: string): Stream | undefined {
    const stream = this.#borrowable.get(id);
    if (!stream) return undefined;
    this.#streams.set(id, stream);
    this.#start(stream);
    return stream;
  }

  #narrow(watch: Watch, source: Filter, signal: AbortSignal): void {
    const { controller, cluster } = source;
    const siblings = getOrCreate(this.#narrowed, source, () => []);
    const position = siblings.length;
    const open = (narrow: Watch, variant: string) => {
      const id = streamId(cluster, narrow, [controller, source.watch.resource.plural, position, variant].join());
      if (!this.#streams.has(id)) this.#subscribe(controller, cluster, narrow, id);
      const stream = this.#streams.get(id) as Stream;
      this.#start(stream);
      return stream;
    };
    const close = (stream: Stream) => this.#close(stream);
    if (watch.only) siblings.push(new Narrowed(watch, watch.only, source, { open, close, signal }));
  }

  #listed(stream: Stream, afterGap: boolean): void {
    const wasMissed = afterGap && this.#clusters.has(stream.cluster);
    if (wasMissed) this.#firstSweeps.noteGap(stream.cluster);
    for (const filter of stream.filters) {
      for (const { controller, cluster } of [...(wasMissed ? [filter] : []), ...(this.#misled.get(filter) ?? [])]) {
        this.#outbox.add(controller, cluster, SWEEP);
      }
      this.#misled.delete(filter);
      for (const narrowed of this.#narrowed.get(filter) ?? []) narrowed.update();
    }
  }

  #route(source: Filter, change: Change<unknown>): void {
    const { controller } = source;
    // A list reports its changes one by one, and only all of them together say what is selected.
    for (const narrowed of this.#narrowed.get(source) ?? []) queueMicrotask(() => narrowed.update());
    const seen = (watch: Watch, namespace: string | undefined, cluster = change.cluster, { ifAtHand = false } = {}) => {
      const id = streamId(cluster, watch);
      const { filters = [] } = this.#streams.get(id) ?? (ifAtHand ? undefined : this.#borrow(id)) ?? {};
      const own = filters.filter((each) => each.controller === controller);
      const filter = own.find((each) => each.watch === watch) ?? own[0];
      if (filter && !filter.synced && !ifAtHand) getOrCreate(this.#misled, filter, () => new Set()).add(source);
      return filter?.viewsIn(namespace) ?? new Map();
    };
    try {
      for (const { cluster = change.cluster, ...key } of source.watch.keys(change, seen as Seen)) {
        this.#outbox.add(controller, cluster, { ...key, causes: [causeOf({ uid: change.uid, made: change.version })] });
      }
    } catch (error) {
      const fields = { controller, cluster: change.cluster, object: change.name, error: messageOf(error) };
      logger.warn("could not route a change; left to the sweep", fields);
    }
  }
}
