import { getOrCreate } from "../collections.ts";
import { causeOf, HINT } from "../engine/hint.ts";
import { messageOf } from "../errors.ts";
import type { Deployment } from "../fleet/deployment.ts";
import type { Lease, WatchState } from "../fleet/lease.ts";
import type { Controller } from "../sdk/definition.ts";
import { SWEEP } from "../sdk/key.ts";
import { type Change, type Seen, subscriptions, type Watch } from "../sdk/watch.ts";
import { logger } from "../telemetry/log.ts";
import { pause } from "../time.ts";
import { Filter } from "./filter.ts";
import { Narrowed } from "./narrowed.ts";
import { Outbox } from "./outbox.ts";
import { Stream, type StreamHost, streamId } from "./stream.ts";

/** The longest that one slow cluster's first list holds up the others. */
const FILL_MS = 3000;
/** How soon a watch ends once its cluster is disconnected. */
const REFRESH_MS = 5000;
const WORST_FIRST = ["mismatched", "disconnected", "unreachable", "starting", "degraded", "watched"];

export type Progress = Pick<Lease, "checkpoints" | "clusters">;

/** What one watcher is to watch, and where its predecessor left off. */
export interface Assignment {
  clusters: string[];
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
  readonly #clusters: Set<string>;
  readonly #checkpoints: Map<string, string>;
  readonly #signal: AbortSignal;
  readonly #outbox: Outbox<Progress["checkpoints"]>;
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
    { clusters, checkpoints }: Assignment,
    signal: AbortSignal,
  ) {
    this.#deployment = deployment;
    this.#clusters = new Set(clusters);
    this.#checkpoints = new Map(Object.entries(checkpoints));
    this.#signal = signal;
    for (const cluster of deployment.config.clusters) {
      const wanted = subscriptions(controllers, cluster, deployment.config);
      const filters = new Map(
        wanted.flatMap(({ controller, watch }) =>
          watch.only ? [] : [[watch, this.#subscribe(controller, cluster.name, watch)]],
        ),
      );
      for (const { watch } of this.#clusters.has(cluster.name) ? wanted : []) {
        const source = watch.only && filters.get(watch.only.source);
        if (source) this.#narrow(watch, source);
      }
    }
    for (const id of this.#borrowable.keys()) if (this.#checkpoints.has(id)) this.#borrow(id);
    const positions = () =>
      Object.fromEntries([...this.#streams].flatMap(([id, { position }]) => (position ? [[id, position]] : [])));
    this.#outbox = new Outbox((hints) => deployment.bus().publish(HINT, hints), positions, signal);
  }

  /** Runs until the signal aborts. */
  async run(stateChanged: () => void): Promise<void> {
    const streams = [...this.#streams.values()];
    const attempts = Promise.all(streams.map(({ firstAttempt }) => firstAttempt.promise));
    const filled = Promise.race([attempts, pause(FILL_MS, this.#signal)]);
    this.#host = { filled, stateChanged, listed: (stream, afterGap) => this.#listed(stream, afterGap) };
    for (const stream of streams) this.#start(stream);
    const connections = [...new Set(streams.map(({ cluster }) => this.#deployment.connection(cluster)))];
    while (!this.#signal.aborted) {
      await Promise.allSettled([...connections.map((each) => each.refresh()), pause(REFRESH_MS, this.#signal)]);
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

  #narrow(watch: Watch, source: Filter): void {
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
    const close = (stream: Stream) => {
      this.#running.get(stream)?.stop.abort();
      this.#running.delete(stream);
      for (const [id, each] of this.#streams) if (each === stream) this.#streams.delete(id);
    };
    if (watch.only) siblings.push(new Narrowed(watch, watch.only, source, { open, close, signal: this.#signal }));
  }

  #listed(stream: Stream, afterGap: boolean): void {
    const wasMissed = afterGap && this.#clusters.has(stream.cluster);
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
