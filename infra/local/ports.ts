import { createSocket } from "node:dgram";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server } from "node:net";

/** Listens on loopback, and gives the port. */
export async function listen(server: Server, port = 0): Promise<number> {
  await once(server.listen(port, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

/**
 * A TCP port for a program that will bind it later. It lies below the ephemeral range, so no outgoing connection takes
 * it meanwhile. Holding the UDP port of that number until this process ends keeps other callers off it, in any process.
 */
export async function freePort(): Promise<number> {
  for (let tries = 0; ; tries++) {
    const port = 10_000 + Math.floor(Math.random() * 22_000);
    const [reservation, server] = [createSocket("udp4").unref(), createServer()];
    try {
      await once(reservation.bind(port, "127.0.0.1"), "listening");
      return await listen(server, port);
    } catch (error) {
      reservation.close();
      if (tries === 50) throw error;
    } finally {
      await new Promise((resolve) => server.close(resolve));
    }
  }
}
