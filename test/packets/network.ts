// Each cluster is one node with the real kube-proxy, and two pods behind it. This namespace routes between the nodes.
import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { Child } from "../../infra/local/processes.ts";
import type { Cluster } from "../../infra/testing/cluster.ts";
import { kubeProxy } from "../../infra/toolchain/tools.mjs";
import { NODES } from "../../shared/kube/resources.ts";

const POD = join(import.meta.dirname, "pod.ts");
const FORWARD = "echo 1 > /proc/sys/net/ipv4/ip_forward";

const entering = (namespace: string | undefined) => (namespace ? [`--net=/run/netns/${namespace}`] : []);
const sh = (namespace: string | undefined, ...lines: string[]) =>
  execFileSync("nsenter", [...entering(namespace), "sh", "-ec", lines.join("\n")], { encoding: "utf8" });

/** Refuses to go on in the machine's own network, where kube-proxy's rules and our routes would do harm. */
export function takeOverThisNamespace(): void {
  const isEmpty = execFileSync("ip", ["-o", "address"], { encoding: "utf8" }) === "";
  assert.ok(isEmpty, "this network namespace is in use; run npm run packets, which makes a new one");
  sh(undefined, "ip link set lo up", FORWARD);
}

/** Makes a namespace, joined to `parent` by a /24 in which the parent is .1 and it is .2. Gives its address. */
function attach(name: string, parent: string | undefined, subnet: string): string {
  sh(undefined, `ip netns add ${name}`);
  sh(parent, `ip link add name ${name} type veth peer name eth0 netns ${name}`);
  sh(parent, `ip address add ${subnet}.1/24 dev ${name}`, `ip link set ${name} up`);
  sh(name, "ip link set lo up", `ip address add ${subnet}.2/24 dev eth0`, "ip link set eth0 up");
  sh(name, `ip route add default via ${subnet}.1`, FORWARD);
  return `${subnet}.2`;
}

/** The pods of the nth cluster are in 10.n.0.0/16. Its server answers with the cluster's name. */
export async function startNode(cluster: Cluster, n: number) {
  const [node, server, client] = ["node", "server", "client"].map((role) => `${cluster.name}-${role}`);
  const [gateway, address] = [`172.16.${n}.1`, attach(node, undefined, `172.16.${n}`)];
  sh(undefined, `ip route add 10.${n}.0.0/16 via ${address}`);
  const serverIp = attach(server, node, `10.${n}.1`);
  attach(client, node, `10.${n}.2`);

  // The API server listens on this namespace's loopback, which the node cannot reach.
  const port = Number(new URL(cluster.url).port);
  const relay = createServer((socket) => {
    const upstream = connect(port, "127.0.0.1");
    for (const each of [socket, upstream]) each.on("error", () => [socket, upstream].map((end) => end.destroy()));
    socket.pipe(upstream).pipe(socket);
  });
  await once(relay.listen(port, gateway).unref(), "listening");
  const kubeconfig = JSON.parse(readFileSync(cluster.kubeconfig, "utf8"));
  Object.assign(kubeconfig.clusters[0].cluster, {
    server: `https://${gateway}:${port}`,
    "tls-server-name": "kubernetes.default",
  });
  writeFileSync(`${cluster.kubeconfig}.node`, JSON.stringify(kubeconfig));

  // Both clusters call their zone a, as two AWS accounts would.
  await cluster.kube.create(NODES, {
    metadata: { name: "worker", labels: { "topology.kubernetes.io/zone": "a" } },
    status: { addresses: [{ type: "InternalIP", address }], conditions: [{ type: "Ready", status: "True" }] },
  });
  const flags = {
    kubeconfig: `${cluster.kubeconfig}.node`,
    "hostname-override": "worker",
    "proxy-mode": "nftables",
    // Each of these would otherwise change a setting of the whole machine.
    "conntrack-max-per-core": 0,
    "conntrack-tcp-timeout-established": 0,
    "conntrack-tcp-timeout-close-wait": 0,
    "oom-score-adj": 0,
  };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  const proxy = new Child("kube-proxy", "nsenter", [...entering(node), kubeProxy(), ...args]);
  const web = new Child("the web server", "nsenter", [
    ...entering(server),
    process.execPath,
    POD,
    "serve",
    cluster.name,
  ]);

  /** Who answers that many requests from this cluster's client pod, each over a new connection. */
  async function fetchFrom(host: string, times = 1): Promise<string[]> {
    const command = [...entering(client), process.execPath, POD, "fetch", `http://${host}/`, String(times)];
    return JSON.parse((await promisify(execFile)("nsenter", command)).stdout);
  }

  await proxy.ready(async () => sh(node, "nft list table ip kube-proxy 2>&1"));
  await web.ready(async () => assert.deepEqual(await fetchFrom(`${serverIp}:8080`), [cluster.name]));
  return { serverIp, fetchFrom, stop: () => Promise.all([proxy.stop(), web.stop()]) };
}
