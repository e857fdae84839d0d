import { createServer, type IncomingMessage, type Server } from "node:http";
import { text } from "node:stream/consumers";
import { Pool } from "undici";
import { messageOf } from "../../shared/errors.ts";
import { randomId } from "../../shared/ids.ts";
import { listenForBursts } from "./acceptors.ts";
import { type Call, json, LOCAL_CREDENTIALS, type Reply, type Service } from "./call.ts";

/** The one loopback endpoint of every AWS service. Its path holds a secret, and names the caller. */
export class Gateway {
  readonly #token = randomId() + randomId();
  readonly #server: Server;
  #port = 0;

  constructor(serve: Service) {
    this.#server = createServer({ keepAliveTimeout: 0, noDelay: true }, async (request, response) => {
      const reply = await this.#answer(request, serve).catch((error: unknown) =>
        json({ __type: "InternalFailure", message: messageOf(error) }, 500),
      );
      response.writeHead(reply.status, reply.headers).end(reply.body);
    });
  }

  async start(): Promise<void> {
    this.#port = await listenForBursts(this.#server);
  }

  endpoint(caller: string): string {
    return `http://127.0.0.1:${this.#port}/${this.#token}/${caller}`;
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }

  async #answer(request: IncomingMessage, serve: Service): Promise<Reply> {
    const [, token, caller = "", ...rest] = (request.url ?? "").split("/");
    if (token !== this.#token) return { status: 404, body: "" };
    const body = await text(request);
    const { host: _, connection: __, ...headers } = request.headers as Record<string, string>;
    const [, accessKey, service = ""] =
      /Credential=([^/]+)\/\d+\/[^/]+\/([^/]+)/.exec(headers.authorization ?? "") ?? [];
    const isForm = headers["content-type"]?.includes("urlencoded");
    const isJson = headers["content-type"]?.includes("json") || service === "lambda";
    const input: Call["input"] = isForm
      ? Object.fromEntries(new URLSearchParams(body))
      : isJson
        ? JSON.parse(body || "{}")
        : {};
    const operation = headers["x-amz-target"]?.split(".")[1] ?? String(input.Action ?? rest.at(-1));
    const assumed = accessKey !== LOCAL_CREDENTIALS.accessKeyId;
    return serve({
      caller,
      service,
      operation,
      input,
      assumed,
      method: request.method ?? "POST",
      path: `/${rest.join("/")}`,
      headers,
      body,
    });
  }
}

/** A service that another process provides. */
export function proxyTo(url: string): Service & { close(): Promise<void> } {
  const pool = new Pool(new URL(url).origin);
  const forward: Service = async ({ method, path, headers: { expect: _, ...headers }, body }) => {
    const answer = await pool.request({ method, path, headers, body });
    const kept = Object.entries(answer.headers).filter(([name]) =>
      /^(content-type|etag|x-amzn?-(?!crc32).*)$/.test(name),
    );
    const passed = {
      "content-type": "text/xml",
      ...Object.fromEntries(kept.map(([name, value]) => [name, String(value)])),
    };
    return { status: answer.statusCode, headers: passed, body: await answer.body.text() };
  };
  return Object.assign(forward, { close: () => pool.destroy() });
}
