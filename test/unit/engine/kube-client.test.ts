import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { createServer as createTcpServer } from "node:net";
import { generate } from "selfsigned";
import { expect, onTestFinished, test } from "vitest";
import { listen } from "../../../infra/local/ports.ts";
import { KubeClient } from "../../../shared/kube/client.ts";
import { NODES } from "../../../shared/kube/resources.ts";
import { Transport } from "../../../shared/kube/transport.ts";

const page = (more) => ({
  metadata: { resourceVersion: "1", continue: more ? "next" : "" },
  items: Array(250).fill({}),
});

function clientWith(pages: number) {
  let served = 0;
  return new KubeClient(async () => page(++served < pages));
}

test("a cluster beyond the limit is refused by name, and one at it is listed whole", async () => {
  expect(await clientWith(40).list(NODES)).toHaveLength(10_000);
  await expect(clientWith(41).list(NODES)).rejects.toThrow("more than 10000 nodes, which is Outboard's limit");
});

test("a list whose later page fails gives no partial answer", async () => {
  const pages = [page(true), { kind: "Status" }];
  await expect(new KubeClient(async () => pages.shift()).list(NODES)).rejects.toThrow("not a Kubernetes list");
});

test("deletes keep their connection", async () => {
  const headers = [];
  const server = createServer((request, response) => {
    headers.push(request.headers.connection);
    request.resume().on("end", () => response.end("{}"));
  });
  onTestFinished(() => server.close().closeAllConnections());
  await new KubeClient(new Transport({ server: `http://127.0.0.1:${await listen(server)}` }).send).delete(NODES, {
    name: "a",
  });
  expect(headers).toEqual(["keep-alive"]);
});

test("a budget's refusal of an eviction is an answer, whereas a throttle is tried again", async () => {
  const causes = [[], [{ reason: "DisruptionBudget" }], []];
  const server = createServer((request, response) => {
    const status = { kind: "Status", message: `${causes.length} to go`, details: { causes: causes.shift() } };
    request.resume().on("end", () => response.writeHead(429, { "retry-after": "0.01" }).end(JSON.stringify(status)));
  });
  onTestFinished(() => server.close().closeAllConnections());
  const { send } = new Transport({ server: `http://127.0.0.1:${await listen(server)}` });
  await expect(send({ method: "POST", path: "/eviction", body: {} })).rejects.toThrow("429 2 to go");
});

/** A transport to a server that never finishes the handshakes of the connections that `stalls` picks by their number. */
async function stalling(stalls) {
  const { cert, private: key } = await generate(undefined, { keyType: "ec" });
  const seen = { connections: 0, requests: 0 };
  const tls = createTlsServer({ cert, key }, (request, response) => {
    seen.requests++;
    request.resume().on("end", () => response.end("{}"));
  });
  const server = createTcpServer((socket) => {
    socket.on("error", () => {});
    if (stalls(++seen.connections)) socket.resume();
    else tls.emit("connection", socket);
  });
  const transport = new Transport({ server: `https://127.0.0.1:${await listen(server)}`, insecure: true });
  onTestFinished(() => transport.close().finally(() => server.close()));
  return { seen, create: () => transport.send({ method: "POST", path: "/things", body: {}, timeoutMs: 60_000 }) };
}

test("a stalled handshake is tried again while the server answers on other connections", async () => {
  const { seen, create } = await stalling((connection) => connection === 2);
  expect(await Promise.all([create(), create()])).toEqual([{}, {}]);
  expect(seen.requests).toBe(2);
});

test("a server that has answered nothing gets one handshake", async () => {
  const { seen, create } = await stalling(() => true);
  await expect(create()).rejects.toThrow("Connect Timeout");
  expect(seen).toEqual({ connections: 1, requests: 0 });
});

test.each([
  ["before its headers", "Headers Timeout"],
  ["after a line", "Body Timeout"],
])("a watch that goes silent %s fails, and so does a request", async (when, cause) => {
  const server = createServer((_, response) => when === "after a line" && response.write("{}\n"));
  onTestFinished(() => server.close().closeAllConnections());
  const transport = new Transport({ server: `http://127.0.0.1:${await listen(server)}` });
  const request = { method: "GET", path: "/api/v1/nodes", timeoutMs: 300 };
  await expect(transport.stream(request).then((lines) => Array.fromAsync(lines))).rejects.toThrow(cause);
  await expect(transport.send(request)).rejects.toThrow(/no answer in 0.3 s|Timeout/);
});
