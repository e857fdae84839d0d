// Connections to API servers, under one limit for the whole process. Lambda allows 1,024 open files, which a pool for
// each cluster of a fleet would exceed.
import { buildConnector, Client } from "undici";

const PER_SERVER = 48;
/** Watches, and a server that has no connection, may go beyond the first. The other files are for AWS's clients. */
export const SOCKET_LIMIT = { usual: 512, hard: 832 };

/** Connections that no request is using, the longest unused first. */
const idle = new Map<Client, SocketPool>();
const waiting = new Set<() => void>();
const watching = new Set<Client>();
let open = 0;

/** One API server's connections. Each undici `Client` is one socket. */
export class SocketPool {
  readonly #origin: string;
  readonly #connect: buildConnector.connector;
  readonly #idle: Client[] = [];
  #size = 0;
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
      if (client) return client;
      const freed = Promise.withResolvers<void>();
      const wake = () => freed.resolve();
      waiting.add(wake);
      signal?.addEventListener("abort", wake);
      await freed.promise;
      waiting.delete(wake);
      signal?.removeEventListener("abort", wake);
    }
  }

  release(client: Client): void {
    watching.delete(client);
    if (this.#closed) this.#discard(client);
    else {
      this.#idle.push(client);
      idle.set(client, this);
    }
    for (const wake of waiting) wake();
  }

  /** Lets requests in flight finish. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const client of [...this.#idle]) this.#discard(client);
    for (const wake of waiting) wake();
  }

  #take(longLived: boolean): Client | undefined {
    const reused = this.#idle.pop();
    if (reused) {
      idle.delete(reused);
      return reused;
    }
    if (this.#size >= PER_SERVER && !longLived) return undefined;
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
