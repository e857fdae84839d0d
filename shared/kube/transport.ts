import { isIP } from "node:net";
import { pipeline } from "node:stream";
import { type ConnectionOptions, checkServerIdentity, getCACertificates } from "node:tls";
import { createGunzip } from "node:zlib";
import { type Dispatcher, ProxyAgent } from "undici";
import { messageOf } from "../errors.ts";
import { entropy } from "../ids.ts";
import { runtimeMetrics } from "../telemetry/catalog.ts";
import { count } from "../telemetry/metrics.ts";
import { pause } from "../time.ts";
import { isRefusedByBudget, KubeError, NoAnswer, TooLarge } from "./errors.ts";
import { SocketPool } from "./sockets.ts";

const DEFAULT_TIMEOUT_MS = 10_000;
const CONNECT_TIMEOUT_MS = 3000;
const MAX_ATTEMPTS = 5;
/** A server that cannot convert the kind sends it whole. */
const METADATA_ONLY = {
  object: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
  list: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
};

/** Where an API server is and how to prove who we are. Certificates and keys are PEM. */
export interface Endpoint {
  server: string;
  tlsServerName?: string | undefined;
  ca?: string | undefined;
  /** Without a `ca`, trusts this machine's certificate store as well as Node's. */
  systemCa?: boolean | undefined;
  insecure?: boolean | undefined;
  /** An http://, https:// or socks5:// URL, which may hold a password. */
  proxy?: string | undefined;
  cert?: string | undefined;
  key?: string | undefined;
  /** The whole `Authorization` header. */
  authorization?: string | undefined;
  /** The `Impersonate-*` headers. */
  impersonation?: Record<string, string[]> | undefined;
}

export interface KubeRequest {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  contentType?: string;
  /** Asks for only the metadata of an object, or of each in a list. */
  metadataOnly?: "object" | "list" | undefined;
  /** Asks for gzip, which the server uses for answers over 128 KB. It makes a list about a tenth of its size. */
  compressed?: boolean;
  /** An answer that is larger than this, once inflated, fails with `TooLarge` before it is parsed. */
  maxBytes?: number | undefined;
  timeoutMs?: number;
  signal?: AbortSignal | undefined;
}

export type Send = (request: KubeRequest) => Promise<unknown>;

export type KubeTransport = Pick<Transport, "send" | "stream" | "close">;

/** The port for Kubernetes. The simulation replaces it with in-memory API servers. */
export const kubernetes = {
  connect: (endpoint: Endpoint, token?: () => Promise<string>): KubeTransport => new Transport(endpoint, token),
};

/** Kept-alive connections to one API server. client-node's own calls would pay a TLS handshake each. */
export class Transport {
  readonly #pool: SocketPool | ProxyAgent;
  readonly #origin: string;
  readonly #basePath: string;
  readonly #via: string;
  readonly #headers: Record<string, string | string[]>;
  readonly #token: (() => Promise<string>) | undefined;
  #answeredAt = Number.NEGATIVE_INFINITY;

  /** `token` gives the bearer token for each request, where that is short-lived. */
  constructor(endpoint: Endpoint, token?: () => Promise<string>) {
    const { server, proxy, authorization, impersonation } = endpoint;
    this.#token = token;
    const url = new URL(server);
    this.#origin = url.origin;
    this.#basePath = url.pathname.replace(/\/+$/, "");
    this.#via = proxy ? ` (through the proxy ${new URL(proxy).host})` : "";
    this.#headers = {
      accept: "application/json",
      "user-agent": "outboard",
      ...(authorization && { authorization }),
      ...impersonation,
    };
    this.#pool = poolFor(url, endpoint);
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
      const { body, headers } = await this.#open(request, stop.signal);
      return JSON.parse(await textOf(body, headers["content-encoding"] === "gzip", request.maxBytes));
    } catch (error) {
      if (error instanceof KubeError || error instanceof TooLarge) throw error;
      signal?.throwIfAborted();
      // The parser's message would quote the answer, which may hold a token.
      const failure = error instanceof SyntaxError ? new Error("the answer is not JSON") : error;
      const cause = stop.signal.aborted ? `no answer in ${timeoutMs / 1000} s` : messageOf(failure);
      throw new NoAnswer(`${request.method} ${request.path}: ${cause}${this.#via}`, { cause: failure });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  };

  /** The lines of a streamed answer, which fails when the server is silent for `timeoutMs`. */
  async stream(request: KubeRequest): Promise<AsyncIterable<string>> {
    return lines((await this.#open(request, request.signal, true)).body.setEncoding("utf8"));
  }

  /** Lets requests in flight finish. */
  close(): Promise<void> {
    return this.#pool.close();
  }

  async #open(request: KubeRequest, signal: AbortSignal | undefined, longLived = false) {
    for (let attempt = 1; ; attempt++) {
      const last = attempt === MAX_ATTEMPTS;
      const began = performance.now();
      const answer = await this.#request(request, signal, longLived).catch((error: NodeJS.ErrnoException) => {
        // One of a burst's handshakes may stall while the server answers on the others. Nothing was sent.
        const stalled = error.code === "UND_ERR_CONNECT_TIMEOUT" && this.#answeredAt > began - CONNECT_TIMEOUT_MS;
        if (stalled && !last) return;
        // Lambda drops idle sockets. Reads, and writes that name their object, are safe to send again.
        const dropped = /^(UND_ERR_SOCKET|ECONNRESET|EPIPE)$/.test(String(error.code));
        if (!dropped || last || request.method === "POST") throw error;
      });
      if (answer) {
        this.#answeredAt = performance.now();
        if (answer.statusCode < 300) return answer;
        const error = new KubeError(`${request.method} ${request.path}`, answer.statusCode, await answer.body.text());
        if (answer.statusCode !== 429 || isRefusedByBudget(error)) throw error;
        count(runtimeMetrics.apiThrottles, 1, { Api: "Kubernetes" });
        if (!last)
          await pause(1000 * (Number(answer.headers["retry-after"]) || 1) * (1 + entropy.random() / 4), signal);
        if (last || signal?.aborted) throw error;
      }
      count(runtimeMetrics.apiRetries, 1, { Api: "Kubernetes" });
    }
  }

  async #request(
    { method, path, query = {}, body, contentType, metadataOnly, compressed, timeoutMs }: KubeRequest,
    signal: AbortSignal | undefined,
    longLived: boolean,
  ) {
    if (this.#token) this.#headers.authorization = `Bearer ${await this.#token()}`;
    const search = new URLSearchParams();
    for (const [name, value] of Object.entries(query)) if (value !== undefined) search.set(name, String(value));
    const options: Dispatcher.RequestOptions = {
      origin: this.#origin,
      method,
      path: `${this.#basePath}${path}${search.size > 0 ? `?${search}` : ""}`,
      headers: {
        ...this.#headers,
        ...(body ? { "content-type": contentType ?? "application/json" } : {}),
        ...(metadataOnly && { accept: METADATA_ONLY[metadataOnly] }),
        ...(compressed && { "accept-encoding": "gzip" }),
      },
      body: body ? JSON.stringify(body) : null,
      signal,
      // Left to itself, undici closes the connection after a DELETE with a body.
      reset: false,
      headersTimeout: timeoutMs,
      bodyTimeout: timeoutMs,
    };
    const pool = this.#pool;
    if (!(pool instanceof SocketPool)) return pool.request(options);
    const client = await pool.acquire(signal, longLived);
    try {
      const answer = await client.request(options);
      answer.body.once("close", () => pool.release(client));
      return answer;
    } catch (error) {
      pool.release(client);
      throw error;
    }
  }
}

async function textOf(body: Dispatcher.ResponseData["body"], isGzip: boolean, maxBytes = Infinity): Promise<string> {
  if (!isGzip && maxBytes === Infinity) return body.text();
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of isGzip ? pipeline(body, createGunzip({ chunkSize: 256 * 1024 }), () => {}) : body) {
    size += chunk.length;
    if (size > maxBytes) throw new TooLarge(`the answer is larger than ${maxBytes} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function poolFor(server: URL, endpoint: Endpoint): SocketPool | ProxyAgent {
  const options = { connections: 48, allowH2: false, keepAliveTimeout: 30_000 };
  const tls = tlsFor(server, endpoint);
  if (!endpoint.proxy) return new SocketPool(server.origin, tls);
  // Only the operator's machine uses a proxy, and no limit of Lambda's holds there.
  const proxy = new URL(endpoint.proxy);
  // Without a name, undici would send an IP address as one in these two cases, which Node deprecates.
  const named = (given: typeof tls) => ({ ...given, servername: given.servername ?? "kubernetes" });
  const requestTls = proxy.protocol === "socks5:" ? named(tls) : tls;
  // As with kubectl, an https:// proxy is held to the cluster's TLS settings.
  const proxyTls = proxy.protocol === "https:" ? named(tlsFor(proxy, endpoint)) : undefined;
  return new ProxyAgent({ ...options, uri: proxy.href, requestTls, proxyTls, connectTimeout: CONNECT_TIMEOUT_MS });
}

function tlsFor(url: URL, { tlsServerName, ca, systemCa, insecure, cert, key }: Endpoint) {
  const name = tlsServerName ?? hostOf(url);
  return {
    ca: ca ?? (systemCa ? [...getCACertificates("default"), ...getCACertificates("system")] : undefined),
    // Kubernetes clients trust the CA that they are given, even if it is an intermediate one.
    allowPartialTrustChain: true,
    cert,
    key,
    // TLS cannot send an IP address as a name, but a certificate can be for one.
    servername: isIP(name) ? undefined : name,
    checkServerIdentity: (_, certificate) => checkServerIdentity(name, certificate),
    rejectUnauthorized: !insecure,
    timeout: CONNECT_TIMEOUT_MS,
  } satisfies ConnectionOptions;
}

/** Without the brackets of an IPv6 address. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

/** Unlike readline, this drops a last line that a broken connection has cut short. */
async function* lines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let partial = "";
  for await (const chunk of chunks) {
    const complete = (partial + chunk).split("\n");
    partial = complete.pop() ?? "";
    yield* complete.filter(Boolean);
  }
}
