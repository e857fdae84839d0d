import { execFile } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import pMap from "p-map";
import { request } from "undici";
import { MARKER } from "../../shared/fleet/marker.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { CONFIG_MAPS, EVENTS, NODES } from "../../shared/kube/resources.ts";
import { type Endpoint, Transport } from "../../shared/kube/transport.ts";
import { freePort } from "../local/ports.ts";
import { Child } from "../local/processes.ts";
import { kubernetesTool } from "../toolchain/tools.mjs";
import { ApiProxy } from "./api-proxy.ts";

const flags = (values: object) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);

export async function startEtcd(dir: string) {
  const [url, peer] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
  const args = flags({
    "data-dir": join(dir, "etcd"),
    "listen-client-urls": url,
    "advertise-client-urls": url,
    "listen-peer-urls": peer,
    "unsafe-no-fsync": true,
  });
  const child = new Child("etcd", kubernetesTool("etcd"), args);
  await child.ready(async () => (await request(`${url}/health`)).body.dump());
  return { url, stop: () => child.stop() };
}

/** A real API server. `kube` and `kubectl` are an administrator's, and do not pass through `proxy`. */
export class Cluster {
  readonly name: string;
  readonly kubeconfig: string;
  readonly caFile: string;
  readonly keyFile: string;
  // These are set by `start`.
  url!: string;
  ca!: string;
  endpoint!: Endpoint;
  transport!: Transport;
  kube!: KubeClient;
  proxy!: ApiProxy;
  #dir: string;
  #etcdUrl: string;
  #flags: object;
  #token = randomUUID();
  #port: number | undefined;
  #server: Child | undefined;
  #managers: Child[] = [];

  /** `serverFlags` are added to the API server's, or replace them. */
  constructor(name: string, dir: string, etcdUrl: string, serverFlags: object = {}) {
    this.#flags = serverFlags;
    this.name = name;
    this.#dir = join(dir, name);
    this.#etcdUrl = etcdUrl;
    this.kubeconfig = join(dir, `${name}.kubeconfig`);
    this.caFile = join(this.#dir, "apiserver.crt");
    this.keyFile = join(this.#dir, "apiserver.key");
    mkdirSync(this.#dir);
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    writeFileSync(join(this.#dir, "sa.key"), privateKey.export({ type: "sec1", format: "pem" }));
    writeFileSync(join(this.#dir, "tokens.csv"), `${this.#token},admin,admin,system:masters\n`);
  }

  /** Also brings a stopped server back, on the same port and with the same objects. */
  async start() {
    if (this.#server) return this;
    this.#port ??= await freePort();
    this.url = `https://127.0.0.1:${this.#port}`;
    const file = (name: string) => join(this.#dir, name);
    const args = flags({
      "etcd-servers": this.#etcdUrl,
      "etcd-prefix": `/${this.name}`,
      "cert-dir": this.#dir,
      "secure-port": this.#port,
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "service-account-issuer": "https://kubernetes.default.svc",
      "service-account-key-file": file("sa.key"),
      "service-account-signing-key-file": file("sa.key"),
      "token-auth-file": file("tokens.csv"),
      "authorization-mode": "RBAC",
      "service-cluster-ip-range": "10.96.0.0/16",
      // No controller makes default ServiceAccounts here.
      "disable-admission-plugins": "ServiceAccount",
      ...this.#flags,
    });
    this.#server = new Child(`the API server of ${this.name}`, kubernetesTool("kube-apiserver"), args);
    await this.#server.ready(async () => {
      this.ca = readFileSync(this.caFile, "utf8");
      this.endpoint = { server: this.url, ca: this.ca, authorization: `Bearer ${this.#token}` };
      const transport = new Transport(this.endpoint);
      try {
        for await (const _ of await transport.stream({ method: "GET", path: "/readyz", timeoutMs: 5000 }));
        await transport.send({ method: "GET", path: "/api/v1/namespaces/default" });
      } catch (error) {
        await transport.close();
        throw error;
      }
      this.transport = transport;
    });
    this.kube = new KubeClient((call) => this.transport.send({ timeoutMs: 60_000, ...call }));
    this.proxy ??= await new ApiProxy(this.#port, this.ca, readFileSync(this.keyFile, "utf8")).start();
    const cluster = { server: this.url, "certificate-authority": this.caFile };
    const kubeconfig = {
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: this.name, cluster }],
      users: [{ name: "admin", user: { token: this.#token } }],
      contexts: [{ name: this.name, context: { cluster: this.name, user: "admin" } }],
      "current-context": this.name,
    };
    writeFileSync(this.kubeconfig, JSON.stringify(kubeconfig));
    return this;
  }

  async stop() {
    await this.#server?.stop();
    this.#server = undefined;
  }

  /** The real kube-controller-manager with only these controllers. It runs until stopped or until the world ends. */
  runControllerManager(controllers: string[], extra: object = {}) {
    const settings = { kubeconfig: this.kubeconfig, controllers, "leader-elect": false, "secure-port": 0, ...extra };
    const child = new Child("kube-controller-manager", kubernetesTool("kube-controller-manager"), flags(settings));
    this.#managers.push(child);
    return child;
  }

  async kubectl(args: string[], input = "") {
    const own = flags({ kubeconfig: this.kubeconfig, "cache-dir": join(this.#dir, "cache") });
    const run = promisify(execFile)(kubernetesTool("kubectl"), [...own, ...args]);
    run.child.stdin?.on("error", () => {}).end(input);
    return (await run).stdout;
  }

  /** The Events about objects of this name. */
  async events(name: string) {
    return this.kube.list(EVENTS, { fieldSelector: `involvedObject.name=${name}` });
  }

  /** Removes Nodes, their Events, the marker and any fault. Tests keep other objects apart by namespace. */
  async reset() {
    await this.start();
    this.proxy.fault = undefined;
    this.proxy.calls = [];
    const held = (await this.kube.list(NODES)).filter(({ metadata }) => metadata.finalizers);
    await pMap(held, ({ metadata }) => this.kube.patch(NODES, metadata, { metadata: { finalizers: null } }));
    for (const path of ["/api/v1/nodes", "/api/v1/namespaces/default/events"]) {
      await this.kube.request({ method: "DELETE", path });
    }
    await this.kube.delete(CONFIG_MAPS, MARKER);
  }

  async close() {
    this.proxy?.stop();
    await Promise.all([this.stop(), ...this.#managers.map((child) => child.stop())]);
  }
}
