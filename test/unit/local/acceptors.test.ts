import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { listenForBursts } from "../../../infra/local/acceptors.ts";

async function start() {
  const server = createServer((_, response) => response.end("hello"));
  onTestFinished(() => server.close().closeAllConnections());
  return { server, port: await listenForBursts(server) };
}

test("a burst of connections does not need a turn of the event loop for each", async () => {
  const { server, port } = await start();
  let [accepted, busyTurns] = [0, 0];
  server.on("connection", () => accepted++);
  const sockets = Array.from({ length: 64 }, () => connect(port, "127.0.0.1"));
  while (accepted < sockets.length) {
    const before = accepted;
    await setImmediate();
    if (accepted > before) busyTurns++;
  }
  for (const socket of sockets) socket.destroy();
  expect(busyTurns).toBeLessThan(sockets.length / 2);
});

test("every connection is served, and after closing none is accepted", async () => {
  const { server, port } = await start();
  const many = (each) => Promise.all(Array.from({ length: 64 }, each));
  const answers = await many(async () => (await fetch(`http://127.0.0.1:${port}`)).text());
  expect(new Set(answers)).toEqual(new Set(["hello"]));

  server.close().closeAllConnections();
  const codes = await many(() => once(connect(port, "127.0.0.1"), "connect").catch(({ code }) => code));
  expect(new Set(codes)).toEqual(new Set(["ECONNREFUSED"]));
});
