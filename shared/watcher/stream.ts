import type { V1Status } from "@kubernetes/client-node";
import { ParametersThrottled } from "../aws/parameters.ts";
import { messageOf } from "../errors.ts";
import { ClusterUnavailable, type Connection, type Verified } from "../fleet/connection.ts";
import type { WatchState } from "../fleet/lease.ts";
import { digest, entropy } from "../ids.ts";
import { KubeClient } from "../kube/client.ts";
import { hasCode, KubeError } from "../kube/errors.ts";
import { type KubeObject, pathOf } from "../kube/resources.ts";
import type { Watch } from "../sdk/watch.ts";
import { watcherMetrics } from "../telemetry/catalog.ts";
import { type Log, logWith } from "../telemetry/log.ts";
import { count } from "../telemetry/metrics.ts";
import { backoff, clock, pause } from "../time.ts";
import type { Filter } from "./filter.ts";

/** The server is asked to end each watch before this, so a longer silence is a dead connection. */
const SILENCE_MS = 30_000;
/** All of a shard's clusters are listed at once, so the size of a page decides the watcher's peak memory. */
const PAGE_SIZE = 100;
const watchSeconds = () => 20 + Math.floor(entropy.random() * 6);

type WatchEvent =
  { type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK"; object: KubeObject } | { type: "ERROR"; object: V1Status };

export interface StreamHost {
  signal: AbortSignal;
  /** Resolves when the filters have had their chance to fill, since one may consult another. */
  filled: Promise<unknown>;
  /** `afterGap` says that changes may have been missed. */
  listed(stream: Stream, afterGap: boolean): void;
  stateChanged(): void;
}

export function streamId(
  cluster: string,
  { resource, namespace, labelSelector, fieldSelector, metadataOnly }: Watch,
  variant?: string,
): string {
  return digest(
    [cluster, pathOf(resource, { namespace }), labelSelector, fieldSelector, metadataOnly || null, variant],
    10,
  );
}

/** Lists and then watches one selection of one kind, for all the filters that want it. */
export class Stream {
  readonly cluster: string;
  readonly filters: Filter[] = [];
  readonly firstAttempt = Promise.withResolvers<void>();
  status: WatchState = { state: "starting" };
  /** The cluster, and its version up to which every change has been handed on. */
  position: string | undefined;
  readonly #connection: Connection;
  readonly #watch: Watch;
  readonly #log: Log;

  constructor(cluster: string, connection: Connection, watch: Watch, checkpoint: string | undefined) {
    this.cluster = cluster;
    this.position = checkpoint;
    this.#connection = connection;
    this.#watch = watch;
    this.#log = logWith({ cluster, kind: watch.resource.kind });
  }

  async run(host: StreamHost): Promise<void> {
    let next: "resume" | "list" | "watch" = "resume";
    for (let failures = 0; !host.signal.aborted; ) {
      const started = clock.now();
      try {
        const verified = await this.#connection.verify(failures > 0 ? 500 : undefined);
        if (next !== "watch" || !this.#versionIn(verified)) await this.#list(host, verified, next === "resume");
        next = "watch";
        this.firstAttempt.resolve();
        await host.filled;
        await this.#follow(host, verified);
        failures = 0;
        // A server that ends every watch at once must not be hammered.
        await pause(started + 200 - clock.now(), host.signal);
      } catch (error) {
        if (host.signal.aborted) break;
        // After an outage a list is cheaper than a replay, and its sweep wakes the work that was waiting.
        next = "list";
        if (!isExpired(error) || failures > 0) {
          this.#setStatus(host, await this.#statusAfter(error));
          this.firstAttempt.resolve();
          await pause(backoff(failures, 250, 10_000), host.signal);
        }
        failures = clock.now() - started > SILENCE_MS / 3 && isExpired(error) ? 0 : failures + 1;
      }
    }
    this.firstAttempt.resolve();
  }

  /** Versions mean nothing in another cluster. */
  #versionIn({ uid }: Verified): string | undefined {
    const [cluster, version] = this.position?.split(" ") ?? [];
    return cluster === uid.slice(0, 8) ? version : undefined;
  }

  #advance({ uid }: Verified, version: string): void {
    this.position = `${uid.slice(0, 8)} ${version}`;
  }

  async #list(host: StreamHost, verified: Verified, resume: boolean): Promise<void> {
    const { resource, namespace, labelSelector, fieldSelector, metadataOnly } = this.#watch;
    const kube = new KubeClient((request) => verified.transport.send({ ...request, signal: host.signal }));
    // Listing at the checkpoint rebuilds the predecessor's memory, so that the watch from there reports real changes.
    const at = resume ? this.#versionIn(verified) : undefined;
    const lists = this.filters.map((filter) => filter.beginList());
    const version = await kube.scan(
      resource,
      { namespace, labelSelector, fieldSelector, metadataOnly, at, pageSize: PAGE_SIZE },
      (object) => {
        for (const list of lists) list.add(object);
      },
    );
    for (const list of lists) list.commit();
    host.listed(this, !at);
    this.#advance(verified, version);
    if (!at) count(watcherMetrics.relists, 1);
  }

  /** Returns when the watch can go on from the position, and throws when it cannot. */
  async #follow(host: StreamHost, verified: Verified): Promise<void> {
    const { resource, namespace, labelSelector, fieldSelector } = this.#watch;
    const path = pathOf(resource, { namespace });
    const signal = AbortSignal.any([host.signal, verified.superseded]);
    const lines = await verified.transport.stream({
      method: "GET",
      path,
      query: {
        watch: true,
        allowWatchBookmarks: true,
        resourceVersion: this.#versionIn(verified),
        timeoutSeconds: watchSeconds(),
        labelSelector,
        fieldSelector,
      },
      metadataOnly: this.#watch.metadataOnly ? "object" : undefined,
      timeoutMs: SILENCE_MS,
      signal,
    });
    this.#setStatus(host, { state: "watched" });
    for await (const line of untilBroken(lines, this.#log, signal)) {
      const event = parseEvent(line);
      if (event.type === "ERROR") {
        throw new KubeError(`watch ${path}`, event.object.code ?? 500, JSON.stringify(event.object));
      }
      if (event.type !== "BOOKMARK") {
        for (const filter of this.filters) filter.apply(event.object, event.type === "DELETED");
      }
      this.#advance(verified, event.object.metadata.resourceVersion);
    }
  }

  async #statusAfter(error: unknown): Promise<WatchState> {
    const { resource, optional } = this.#watch;
    if (error instanceof ParametersThrottled) return this.status;
    if (error instanceof ClusterUnavailable) return { state: error.state, reason: error.reason.slice(0, 300) };
    if (await new KubeClient(this.#connection.send).isNotServed(resource, error)) {
      return optional ? { state: "watched" } : { state: "degraded", reason: `${resource.kind} is not installed` };
    }
    return { state: error instanceof KubeError ? "degraded" : "unreachable", reason: messageOf(error).slice(0, 300) };
  }

  #setStatus(host: StreamHost, status: WatchState): void {
    const changed = status.state !== this.status.state;
    this.status = status;
    if (!changed) return;
    // A cluster that is not connected yet is no fault.
    if (status.state === "watched" || status.state === "disconnected") this.#log.debug("watch state", { ...status });
    else this.#log.warn("cannot watch", { ...status });
    host.stateChanged();
  }
}

function parseEvent(line: string): WatchEvent {
  try {
    return JSON.parse(line);
  } catch {
    // The parser's message would quote the object, which may be a Secret.
    throw new Error("the watch sent a line that is not JSON");
  }
}

/** A broken connection loses nothing: the next watch starts after the last whole line. */
async function* untilBroken(lines: AsyncIterable<string>, log: Log, signal: AbortSignal): AsyncGenerator<string> {
  try {
    yield* lines;
  } catch (error) {
    if (!signal.aborted) log.info("a watch broke; resuming", { error: messageOf(error) });
  }
}

/** The version is too old, or, after etcd was restored, too new. */
function isExpired(error: unknown): boolean {
  return hasCode(error, 410) || (hasCode(error, 504) && /resource version/i.test(error.message));
}
