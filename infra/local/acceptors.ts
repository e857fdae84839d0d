// Node accepts one connection on a listening socket in each turn of its event loop. On busy cores a turn of the loop
// that plays AWS can take half a second, so new connections would time out unanswered, and their retries would queue
// behind them. Linux can spread one port's connections over several sockets, each of which accepts one in a turn.
import { once } from "node:events";
import { type AddressInfo, createServer, type Server } from "node:net";
import { listen } from "./ports.ts";

const SOCKETS = 32;

/** Listens on loopback, for an HTTP or HTTPS server that many connections reach at once. Gives the port. */
export async function listenForBursts(server: Server): Promise<number> {
  if (process.platform !== "linux") return listen(server);
  const address = { host: "127.0.0.1", reusePort: true };
  await once(server.listen({ ...address, port: 0 }), "listening");
  const { port } = server.address() as AddressInfo;
  const others = Array.from({ length: SOCKETS - 1 }, () =>
    createServer({ allowHalfOpen: true, noDelay: true }, (socket) => server.emit("connection", socket)),
  );
  // The server's own "close" event would wait for its connections to end, and meanwhile these would accept more.
  const close = server.close.bind(server);
  server.close = (callback) => {
    for (const other of others) other.close();
    return close(callback);
  };
  await Promise.all(others.map((other) => once(other.listen({ ...address, port }), "listening")));
  return port;
}
