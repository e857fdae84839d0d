import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { listen } from "../../../infra/local/ports.ts";
import { until } from "../../../infra/testing/index.ts";
import { SOCKET_LIMIT } from "../../../shared/kube/sockets.ts";
import { Transport } from "../../../shared/kube/transport.ts";

test("busy clusters share a bounded number of sockets, and leave one for a cluster that has none", async () => {
  const held = [];
  let [holding, most] = [true, 0];
  const sockets = new Set();
  const server = createServer(({ url }, response) =>
    holding && url === "/slow" ? held.push(response) : response.end("{}"),
  );
  server.on("connection", (socket) => {
    most = Math.max(most, sockets.add(socket.on("close", () => sockets.delete(socket))).size);
  });
  const url = `http://127.0.0.1:${await listen(server)}`;
  const transports = Array.from({ length: 31 }, () => new Transport({ server: url }));
  onTestFinished(() => Promise.all([...transports.map((each) => each.close()), server.close().closeAllConnections()]));
  const [late, ...busy] = transports;

  const get = (transport, path) => transport.send({ method: "GET", path, timeoutMs: 60_000 });
  const answers = busy.flatMap((transport) => Array.from({ length: 48 }, () => get(transport, "/slow")));
  await until("the limit is reached", () => held.length >= SOCKET_LIMIT.usual);
  expect(await get(late, "/quick")).toEqual({});
  expect(most).toBeLessThanOrEqual(SOCKET_LIMIT.usual + transports.length);

  holding = false;
  for (const response of held) response.end("{}");
  expect(await Promise.all(answers)).toHaveLength(30 * 48);
});
