import { getOrCreate } from "../collections.ts";
import type { Controller } from "../controller/definition.ts";
import { type Change, type Seen, subscriptions, type Watch } from "../controller/watch.ts";
import { messageOf } from "../errors.ts";
import type { Connection } from "../fleet/connection.ts";
import type { Deployment } from "../fleet/deployment.ts";
import type { Lease, WatchState } from "../fleet/lease.ts";
import { SWEEP } from "../runtime/hint.ts";
import { logger } from "../telemetry/log.ts";
import { pause } from "../time.ts";
import { Filter } from "./filter.ts";
import { Outbox } from "./outbox.ts";
import { Stream, streamId } from "./stream.ts";

/** The longest that one slow cluster's first list holds up the others. */
const FILL_MS = 3000;
/** How soon a watch ends once its cluster is disconnected. */
const REFRESH_MS = 5000;
const WORST_FIRST = ["mismatched", "disconnected", "unreachable", "starting", "degraded", "watched"];

export type Progress = Pick<Lease, "checkpoints" | "clusters">;

/** For each cluster, the worst of its states. */
export function worstStates(states: Iterable<readonly [string, WatchState]>): Progress["clusters"] {
  const rank = ([, { state }]: readonly [string, WatchState]) => WORST_FIRST.indexOf(state);
  return Object.fromEntries([...states].sort((a, b) => rank(b) - rank(a)));
}

/** Every stream of every watched cluster, wired through the filters to the bus. */
export class FleetWatch {
  readonly #streams = new Map<string, Stream>();
  readonly #outbox: Outbox<Lease["checkpoints"]>;
  /** For a filter that was consulted while empty, the filters that may have dropped a change because of it. */
  readonly #misled = new Map<Filter, Set<Filter>>();
  readonly #signal: AbortSignal;
  readonly #connections: Connection[] = [];

  constructor(
    deployment: Deployment,
    controllers: readonly Controller[],
    from: Progress["checkpoints"],
    signal: AbortSignal,
  ) {
    const { config } = deployment;
    for (const cluster of config.clusters.filter(({ events }) => events !== "webhook")) {
      const wanted = subscriptions(controllers, cluster, config);
      if (wanted.length > 0) this.#connections.push(deployment.connection(cluster.name));
      for (const { controller, watch } of wanted) {
        const id = streamId(cluster.name, watch);
        const open = () => new Stream(cluster.name, deployment.connection(cluster.name), watch, from[id]);
        const filter = new Filter(controller, cluster.name, watch, (source, change) => this.#route(source, change));
        getOrCreate(this.#streams, id, open).filters.push(filter);
      }
    }
    const positions = () =>
      Object.fromEntries([...this.#streams].flatMap(([id, { position }]) => (position ? [[id, position]] : [])));
    this.#outbox = new Outbox((hints) => deployment.bus().hint(hints), positions, signal);
    this.#signal = signal;
  }

  /** Runs until the signal aborts. */
  async run(stateChanged: () => void): Promise<void> {
    const streams = [...this.#streams.values()];
    const signal = this.#signal;
    const attempts = Promise.all(streams.map(({ firstAttempt }) => firstAttempt.promise));
    const filled = Promise.race([attempts, pause(FILL_MS, signal)]);
    const listed = (stream: Stream, afterGap: boolean) => this.#listed(stream, afterGap);
    const running = streams.map((stream) => stream.run({ signal, filled, listed, stateChanged }));
    await Promise.all([...running, this.#followCredentials()]);
    await this.#outbox.drained();
  }

  get progress(): Progress {
    const clusters = worstStates([...this.#streams.values()].map(({ cluster, status }) => [cluster, status]));
    return { checkpoints: this.#outbox.checkpoint, clusters };
  }

  async #followCredentials(): Promise<void> {
    while (!this.#signal.aborted) {
      await Promise.allSettled([...this.#connections.map((each) => each.refresh()), pause(REFRESH_MS, this.#signal)]);
    }
  }

  #listed(stream: Stream, afterGap: boolean): void {
    for (const filter of stream.filters) {
      for (const { controller, cluster } of [...(afterGap ? [filter] : []), ...(this.#misled.get(filter) ?? [])]) {
        this.#outbox.add(controller, cluster, SWEEP);
      }
      this.#misled.delete(filter);
    }
  }

  #route(source: Filter, change: Change<unknown>): void {
    const { controller } = source;
    const seen = (watch: Watch, namespace: string | undefined, cluster = change.cluster) => {
      const { filters = [] } = this.#streams.get(streamId(cluster, watch)) ?? {};
      const own = filters.filter((each) => each.controller === controller);
      const filter = own.find((each) => each.watch === watch) ?? own[0];
      if (filter && !filter.synced) getOrCreate(this.#misled, filter, () => new Set()).add(source);
      return filter?.viewsIn(namespace) ?? new Map();
    };
    try {
      for (const { cluster = change.cluster, ...key } of source.watch.keys(change, seen as Seen)) {
        this.#outbox.add(controller, cluster, key);
      }
    } catch (error) {
      const fields = { controller, cluster: change.cluster, object: change.name, error: messageOf(error) };
      logger.warn("could not route a change; left to the sweep", fields);
    }
  }
}
