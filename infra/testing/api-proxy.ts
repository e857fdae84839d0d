import type { IncomingMessage } from "node:http";
import { Agent, createServer, request as httpsRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import { listenForBursts } from "../local/acceptors.ts";

export interface KubeCall {
  method: string;
  path: string;
  query: URLSearchParams;
  /** A fault may change these. */
  headers: Record<string, string>;
  body: string;
  /** The status of the API server's answer, once there is one. */
  status?: number | undefined;
  /** Of the answer so far, without its headers. */
  bytes: number;
}

/**
 * Decides the fate of a request. Return nothing to pass it on, a reply to answer in the server's place, "drop" to
 * cut the connection, or "silence" to leave it open for good. `send` applies the request and discards the answer.
 */
export type KubeFault = (call: KubeCall, send: () => Promise<void>) => FaultAction | Promise<FaultAction>;
type FaultAction =
  undefined | "drop" | "silence" | { status: number; body?: unknown; headers?: Record<string, string> };

/** Stands between the functions and one API server, to record requests and to inject faults. */
export class ApiProxy {
  calls: KubeCall[] = [];
  fault: KubeFault | undefined;
  url = "";
  #server;
  #agent;
  #watches = new Set<{ destroy(): void }>();

  constructor(port: number, cert: string, key: string, ca = cert) {
    this.#agent = new Agent({ keepAlive: true, ca });
    this.#server = createServer({ cert, key, keepAliveTimeout: 0, noDelay: true }, async (request, response) => {
      const { method = "GET", url = "/" } = request;
      const headers = request.headers as Record<string, string>;
      const { pathname: path, searchParams: query } = new URL(url, "https://127.0.0.1");
      const open = () =>
        new Promise<IncomingMessage>((resolve, reject) => {
          const options = { host: "127.0.0.1", port, path: url, method, headers, agent: this.#agent };
          httpsRequest(options, (answer) => {
            call.status = answer.statusCode;
            resolve(answer);
          })
            .on("error", reject)
            .end(call.body || undefined);
        });
      const call: KubeCall = { method, path, query, headers, body: "", bytes: 0 };
      try {
        call.body = String(await buffer(request));
        this.calls.push(call);
        if (query.has("watch")) this.#watches.add(response.on("close", () => this.#watches.delete(response)));
        const verdict = await this.fault?.(call, async () => void (await buffer(await open())));
        if (verdict === "silence") return;
        if (verdict === "drop") return response.destroy();
        if (verdict) {
          const body = typeof verdict.body === "string" ? verdict.body : JSON.stringify(verdict.body ?? {});
          return response.writeHead(verdict.status, verdict.headers).end(body);
        }
        const answer = await open();
        if (response.destroyed) return answer.destroy();
        response.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
        response.on("close", () => answer.complete || answer.destroy());
        answer.on("error", () => response.destroy()).pipe(response);
        answer.on("data", ({ length }: Buffer) => {
          call.bytes += length;
        });
      } catch {
        response.destroy();
      }
    });
  }

  async start() {
    this.url = `https://127.0.0.1:${await listenForBursts(this.#server)}`;
    return this;
  }

  /** Requests that could change something: not reads, and not dry runs. */
  get writes() {
    return this.calls.filter(({ method, query }) => method !== "GET" && !query.has("dryRun"));
  }

  cutWatches() {
    for (const watch of this.#watches) watch.destroy();
  }

  stop() {
    this.#server.close().closeAllConnections();
    this.#agent.destroy();
  }
}

/** A reply as the API server would word it. */
export function kubeStatus(code: number, reason: string, headers = {}) {
  const body = { kind: "Status", apiVersion: "v1", status: "Failure", code, reason, message: `injected ${reason}` };
  return { status: code, body, headers };
}
