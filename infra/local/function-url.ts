// The webhook's function URL. An API server calls only https://, so it gets a certificate that lasts for this run.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import { type AddressInfo, isIP } from "node:net";
import type { APIGatewayProxyStructuredResultV2 } from "aws-lambda";
import { messageOf, UsageError } from "../../shared/errors.ts";
import type { WebhookAddress } from "../cluster/webhook.ts";
import { importLocalPackage } from "../toolchain/tools.mjs";
import type { LocalStack } from "./stack.ts";

/** Lambda's own limit. */
const MAX_REQUEST_BYTES = 6 * 1024 * 1024;

/** Where API servers reach this machine, as `host` or `host:port`. */
export function parseAddress(address: string): URL {
  const url = /^[\w.:[\]-]+$/.test(address) ? URL.parse(`http://${address}`) : null;
  if (url) return url;
  throw new UsageError(`--webhook-address must be a host, or a host and a port, not ${JSON.stringify(address)}`);
}

/** It listens on the address if that is an IP. A name, such as Docker's for its host, has to lead to loopback. */
export async function serveFunctionUrl(stack: LocalStack, address: URL): Promise<WebhookAddress & Disposable> {
  const host = address.hostname.replace(/^\[|\]$/g, "");
  const { generate }: typeof import("selfsigned") = await importLocalPackage("selfsigned");
  const { cert, private: key } = await generate([{ name: "commonName", value: "outboard local" }], {
    keyType: "ec",
    algorithm: "sha256",
    // The API server's clock may be behind.
    notBeforeDate: new Date(Date.now() - 86_400_000),
    extensions: [{ name: "subjectAltName", altNames: [isIP(host) ? { type: 7, ip: host } : { type: 2, value: host }] }],
  });
  const server = createServer({ cert, key, noDelay: true }, async (request, response) => {
    const { statusCode = 502, headers, body } = (await invoke(stack, request).catch(() => undefined)) ?? {};
    response.writeHead(statusCode, headers as Record<string, string>).end(body);
  });
  await once(server.listen(Number(address.port), isIP(host) ? host : "127.0.0.1"), "listening").catch((error) => {
    throw new Error(`the webhook cannot listen on ${address.host}: ${messageOf(error)}`);
  });
  const url = `https://${address.hostname}:${(server.address() as AddressInfo).port}`;
  return { url, ca: cert, [Symbol.dispose]: () => server.close().closeAllConnections() };
}

async function invoke(stack: LocalStack, request: IncomingMessage) {
  const parts: Buffer[] = [];
  let size = 0;
  for await (const part of request) {
    size += part.length;
    if (size > MAX_REQUEST_BYTES) return { statusCode: 413 };
    parts.push(part);
  }
  const [rawPath] = (request.url ?? "").split("?");
  const event = { rawPath, body: String(Buffer.concat(parts)), requestContext: { http: { method: request.method } } };
  return (await stack.invoke("webhook", event))?.result as APIGatewayProxyStructuredResultV2 | undefined;
}
