import { Pool } from "undici";
import { messageOf } from "../errors.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { pause } from "../time.ts";
import { KubeError, NoAnswer } from "./errors.ts";

const DEFAULT_TIMEOUT_MS = 10_000;
const MAX_ATTEMPTS = 5;

/** Where an API server is and how to prove who we are. Certificates and keys are PEM. */
export interface Endpoint {
  server: string;
  tlsServerName?: string | undefined;
  ca?: string | undefined;
  insecure?: boolean | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** The whole `Authorization` header. */
  authorization?: string | undefined;
}

export interface KubeRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  contentType?: string;
  timeoutMs?: number;
  signal?: AbortSignal | undefined;
}

export type Send = (request: KubeRequest) => Promise<unknown>;

/** Kept-alive connections to one API server. client-node's own calls would pay a TLS handshake each. */
export class Transport {
  readonly #pool: Pool;
  readonly #basePath: string;
  readonly #headers: Record<string, string>;
  readonly #token: (() => Promise<string>) | undefined;

  /** `token` gives the bearer token for each request, where that is short-lived. */
  constructor(
    { server, tlsServerName, ca, insecure, cert, key, authorization }: Endpoint,
    token?: () => Promise<string>,
  ) {
    this.#token = token;
    const url = new URL(server);
    this.#basePath = url.pathname.replace(/\/+$/, "");
    this.#headers = { accept: "application/json", "user-agent": "outboard", ...(authorization && { authorization }) };
    this.#pool = new Pool(url.origin, {
      connections: 48,
      allowH2: false,
      keepAliveTimeout: 30_000,
      connect: { ca, cert, key, servername: tlsServerName, rejectUnauthorized: !insecure, timeout: 3000 },
    });
  }

  readonly send: Send = async (request) => {
    const timeoutMs = request.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    // `AbortSignal.timeout` would keep its timer after the answer, which shows in the profile of a burst.
    const stop = new AbortController();
    const abort = () => stop.abort();
    const timer = setTimeout(abort, timeoutMs);
    const { signal } = request;
    try {
      signal?.throwIfAborted();
      signal?.addEventListener("abort", abort);
      return await (await this.#open(request, stop.signal)).json();
    } catch (error) {
      if (error instanceof KubeError) throw error;
      signal?.throwIfAborted();
      const cause = stop.signal.aborted ? `no answer in ${timeoutMs / 1000} s` : messageOf(error);
      throw new NoAnswer(`${request.method} ${request.path}: ${cause}`, { cause: error });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  };

  /** The lines of a streamed answer, which fails when the server is silent for `timeoutMs`. */
  async stream(request: KubeRequest): Promise<AsyncIterable<string>> {
    return lines((await this.#open(request, request.signal)).setEncoding("utf8"));
  }

  /** Lets requests in flight finish. */
  close(): Promise<void> {
    return this.#pool.close();
  }

  async #open(request: KubeRequest, signal: AbortSignal | undefined) {
    for (let attempt = 1; ; attempt++) {
      const last = attempt === MAX_ATTEMPTS;
      const answer = await this.#request(request, signal).catch((error: NodeJS.ErrnoException) => {
        // Lambda drops idle sockets. Reads, and writes that name their object, are safe to send again.
        const dropped = /^(UND_ERR_SOCKET|ECONNRESET|EPIPE)$/.test(String(error.code));
        if (!dropped || last || request.method === "POST") throw error;
      });
      if (answer) {
        if (answer.statusCode < 300) return answer.body;
        const error = new KubeError(`${request.method} ${request.path}`, answer.statusCode, await answer.body.text());
        if (answer.statusCode !== 429) throw error;
        count(runtimeMetrics.apiThrottles, 1, { Api: "Kubernetes" });
        if (!last) await pause(1000 * (Number(answer.headers["retry-after"]) || 1) * (1 + Math.random() / 4), signal);
        if (last || signal?.aborted) throw error;
      }
      count(runtimeMetrics.apiRetries, 1, { Api: "Kubernetes" });
    }
  }

  async #request(
    { method, path, query = {}, body, contentType, timeoutMs }: KubeRequest,
    signal: AbortSignal | undefined,
  ) {
    if (this.#token) this.#headers.authorization = `Bearer ${await this.#token()}`;
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, String(value));
    return this.#pool.request({
      method,
      path: `${this.#basePath}${path}${search.size > 0 ? `?${search}` : ""}`,
      headers: body ? { ...this.#headers, "content-type": contentType ?? "application/json" } : { ...this.#headers },
      body: body ? JSON.stringify(body) : null,
      signal,
      // Left to itself, undici closes the connection after a DELETE with a body.
      reset: false,
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
    });
  }
}

async function* lines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let partial = "";
  for await (const chunk of chunks) {
    const complete = (partial + chunk).split("\n");
    partial = complete.pop() ?? "";
    yield* complete.filter(Boolean);
  }
}
