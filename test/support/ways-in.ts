// What can stand between an operator and an API server: forward proxies, and fronts that end TLS.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer, request } from "node:https";
import { connect, createServer as createTcpServer } from "node:net";
import { join } from "node:path";
import { listen } from "../../infra/local/ports.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import { motoServer } from "../../infra/toolchain/tools.mjs";

/** Each of these servers listens on loopback and leads only to the one cluster, whatever a client asks for. */
export class WaysIn {
  /** The `host:port` of each tunnel that a proxy was asked for. */
  tunnels: string[] = [];
  #cluster: Cluster;
  #port: number;
  #servers = [];
  #sockets = new Set();

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#port = Number(new URL(cluster.url).port);
  }

  /** Returns the server's `host:port`. */
  async serve(server) {
    this.#servers.push(server.on("connection", (socket) => this.#sockets.add(socket.on("error", () => {}))));
    return `127.0.0.1:${await listen(server)}`;
  }

  httpProxy({ tls = undefined, login = undefined } = {}) {
    const server = tls ? createHttpsServer(tls) : createHttpServer();
    server.on("connect", ({ url, headers }, socket) => {
      if (login && headers["proxy-authorization"] !== `Basic ${btoa(login)}`) {
        return socket.end("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
      }
      this.#tunnel(url, socket, "HTTP/1.1 200 OK\r\n\r\n");
    });
    return this.serve(server);
  }

  socksProxy() {
    return this.serve(
      createTcpServer(async (socket) => {
        await once(socket, "data");
        socket.write(Buffer.from([5, 0]));
        const [asked] = await once(socket, "data");
        const host = asked[3] === 1 ? asked.subarray(4, 8).join(".") : asked.subarray(5, -2);
        const granted = Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        this.#tunnel(`${host}:${asked.readUInt16BE(asked.length - 2)}`, socket, granted);
      }),
    );
  }

  /** Serves the API under `/prefix` as well. The holder of a client certificate gets its common name as user name. */
  front(tls = undefined, { authorization = undefined } = {}) {
    const { ca, endpoint } = this.#cluster;
    const handle = (incoming, response) => {
      const headers = { ...(authorization && { authorization }), ...incoming.headers };
      if (incoming.socket.authorized) {
        headers.authorization = endpoint.authorization;
        headers["impersonate-user"] = incoming.socket.getPeerCertificate().subject.CN;
      }
      const path = incoming.url.replace(/^\/prefix(?=\/api)/, "");
      const options = { host: "127.0.0.1", port: this.#port, method: incoming.method, path, headers, ca };
      const onward = request(options, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
      incoming.pipe(onward.on("error", () => response.destroy()));
    };
    const asking = { requestCert: true, rejectUnauthorized: false };
    return this.serve(tls ? createHttpsServer({ ...tls, ...asking }, handle) : createHttpServer(handle));
  }

  stop() {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #tunnel(target: string, socket, granted) {
    this.tunnels.push(target);
    const recorder = new URL(this.#cluster.proxy.url);
    const onward = connect(target === recorder.host ? Number(recorder.port) : this.#port, "127.0.0.1").on("error", () =>
      socket.destroy(),
    );
    this.#sockets.add(onward);
    socket.write(granted);
    socket.pipe(onward).pipe(socket);
  }
}

/** A certificate for 127.0.0.1 that can also sign others. Without an issuer it signs itself. */
export function certificate(dir: string, name: string, issuer?: string) {
  const openssl = motoServer().replace(/moto_server$/, "openssl");
  const args = [
    ...["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", `/CN=${name}`],
    ...["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:TRUE"],
    ...["-keyout", `${name}.key`, "-out", `${name}.crt`],
    ...(issuer ? ["-CA", `${issuer}.crt`, "-CAkey", `${issuer}.key`] : []),
  ];
  execFileSync(openssl, args, { cwd: dir, stdio: "pipe" });
  const [cert, key] = ["crt", "key"].map((type) => readFileSync(join(dir, `${name}.${type}`), "utf8"));
  return { cert, key };
}
