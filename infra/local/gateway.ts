import { isUtf8 } from "node:buffer";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { buffer } from "node:stream/consumers";
import { Pool } from "undici";
import { messageOf } from "../../shared/errors.ts";
import { randomId } from "../../shared/ids.ts";
import { listenForBursts } from "./acceptors.ts";
import { type Call, json, type Reply, type Service } from "./call.ts";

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
      response.writeHead(reply.status, reply.headers).end(reply.bytes ?? reply.body);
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
    const content = contentOf(await buffer(request));
    const { body } = content;
    const {
      host: _,
      connection: __,
      "x-outboard-origin": origin,
      ...headers
    } = request.headers as Record<string, string>;
    const [, accessKey = "", region = "", service = ""] =
      /Credential=([^/]+)\/\d+\/([^/]+)\/([^/]+)/.exec(headers.authorization ?? "") ?? [];
    const isForm = headers["content-type"]?.includes("urlencoded");
    const isJson = /x-amz-json/.test(headers["content-type"] ?? "") || /^(lambda|eks)$/.test(service);
    const input: Call["input"] = isForm
      ? Object.fromEntries(new URLSearchParams(body))
      : isJson
        ? JSON.parse(body || "{}")
        : {};
    const path = `/${rest.join("/")}`;
    const named = /\/operation\/(\w+)$|[?&]x-id=(\w+)/.exec(path) ?? /\bop\/(\w+)/.exec(headers["user-agent"] ?? "");
    const operation =
      headers["x-amz-target"]?.split(".").at(-1) ?? String(input.Action ?? named?.[1] ?? named?.[2] ?? "");
    const method = request.method ?? "POST";
    return serve({ caller, service, operation, input, accessKey, region, origin, method, path, headers, ...content });
  }
}

const contentOf = (bytes: Buffer) => ({ body: bytes.toString(), bytes: isUtf8(bytes) ? undefined : bytes });

/** A service that another process provides. */
export function proxyTo(url: string): Service & { close(): Promise<void> } {
  const pool = new Pool(new URL(url).origin);
  const forward: Service = async ({
    method,
    path,
    headers: { expect: _, "transfer-encoding": __, ...headers },
    body,
    bytes,
  }) => {
    const answer = await pool.request({ method, path, headers, body: bytes ?? body });
    const kept = Object.entries(answer.headers).filter(
      ([name]) => !/^(connection|keep-alive|transfer-encoding|content-length|x-amz-crc32)$/.test(name),
    );
    const passed = {
      "content-type": "text/xml",
      ...Object.fromEntries(kept.map(([name, value]) => [name, String(value)])),
    };
    return { status: answer.statusCode, headers: passed, ...contentOf(Buffer.from(await answer.body.arrayBuffer())) };
  };
  return Object.assign(forward, { close: () => pool.destroy() });
}
