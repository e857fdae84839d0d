// Connections to API servers, under one limit for the whole process. Lambda allows 1,024 open files, which a pool for
// each cluster of a fleet would exceed.
import { buildConnector, Client } from "undici";

/** Servers that are all being asked at once divide `shared`, since a handshake costs more than waiting for a turn. */
const PER_SERVER = { most: 48, least: 2, shared: 256 };
/** Watches, and a server that has no connection, may go beyond the first. The other files are for AWS's clients. */
export const SOCKET_LIMIT = { usual: 512, hard: 832 };

/** Connections that no request is using, the longest unused first. */
const idle = new Map<Client, SocketPool>();
const waiting = new Set<() => void>();
const watching = new Set<Client>();
/** The pools that have a request in flight, watches aside. */
const active = new Set<SocketPool>();
let open = 0;

/** One API server's connections. Each undici `Client` is one socket. */
export class SocketPool {
  readonly #origin: string;
  readonly #connect: buildConnector.connector;
  readonly #idle: Client[] = [];
  /** Requests that wait for one of this server's own connections. */
  readonly #queued = new Set<() => void>();
  #size = 0;
  #inFlight = 0;
  #closed = false;

  constructor(origin: string, tls: buildConnector.BuildOptions) {
    this.#origin = origin;
    // One connector shares its TLS sessions, which makes further handshakes cheap.
    this.#connect = buildConnector({ ...tls, allowH2: false });
  }

  /** `longLived` is for a watch, which must not wait for other watches to end. */
  async acquire(signal: AbortSignal | undefined, longLived = false): Promise<Client> {
    for (;;) {
      signal?.throwIfAborted();
      const client = this.#take(longLived);
      if (client && longLived) watching.add(client);
      else if (client) this.#count(1);
      if (client) return client;
      const freed = Promise.withResolvers<void>();
      const wake = () => freed.resolve();
      const queue = !longLived && this.#hasItsShare ? this.#queued : waiting;
      queue.add(wake);
      signal?.addEventListener("abort", wake);
      await freed.promise;
      queue.delete(wake);
      signal?.removeEventListener("abort", wake);
    }
  }

  release(client: Client): void {
    if (!watching.delete(client)) this.#count(-1);
    if (this.#closed) this.#discard(client);
    else {
      this.#idle.push(client);
      idle.set(client, this);
    }
    for (const wake of [...this.#queued, ...waiting]) wake();
  }

  /** Lets requests in flight finish. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const client of [...this.#idle]) this.#discard(client);
    for (const wake of [...this.#queued, ...waiting]) wake();
  }

  get #hasItsShare(): boolean {
    const { most, least, shared } = PER_SERVER;
    return this.#inFlight >= Math.min(most, Math.max(least, Math.floor(shared / active.size)));
  }

  #count(change: number): void {
    this.#inFlight += change;
    if (this.#inFlight > 0) active.add(this);
    else active.delete(this);
  }

  #take(longLived: boolean): Client | undefined {
    const reused = this.#idle.pop();
    if (reused) {
      idle.delete(reused);
      return reused;
    }
    if (this.#hasItsShare && !longLived) return undefined;
    const usual = Math.min(SOCKET_LIMIT.hard, SOCKET_LIMIT.usual + watching.size);
    const [oldest] = open >= usual ? idle : [];
    if (oldest) oldest[1].#discard(oldest[0]);
    else if (open >= (this.#size === 0 || longLived ? SOCKET_LIMIT.hard : usual)) return undefined;
    this.#size++;
    open++;
    return new Client(this.#origin, { connect: this.#connect, allowH2: false, keepAliveTimeout: 30_000 });
  }

  #discard(client: Client): void {
    if (idle.delete(client)) this.#idle.splice(this.#idle.indexOf(client), 1);
    this.#size--;
    open--;
    void client.destroy();
  }
}
