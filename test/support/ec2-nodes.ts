// Nodes as a kubelet and kube-controller-manager would write them, and a receiver for notices.
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import type { Cluster } from "../../infra/testing/cluster.ts";
import type { Deployed } from "../../infra/testing/deployed.ts";
import { UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { timestamp } from "../../shared/time.ts";

export const UNINITIALIZED = { key: UNINITIALIZED_TAINT, value: "true", effect: "NoSchedule" };
export const SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown";

const conditions = (ready: boolean) => [
  { type: "Ready", status: ready ? "True" : "Unknown", lastTransitionTime: timestamp() },
];

export function nodesOf({ kube }: Cluster) {
  const get = (name: string) => kube.get(NODES, { name });
  return {
    get,
    create(name: string, { providerID = undefined, taints = [], ready = true, ip = undefined, ...metadata } = {}) {
      const status = { conditions: conditions(ready), addresses: ip && [{ type: "InternalIP", address: ip }] };
      return kube.create(NODES, { metadata: { name, ...metadata }, spec: { providerID, taints }, status });
    },
    patch: (name: string, patch: object) => kube.patch(NODES, { name }, patch),
    patchStatus: (name: string, status: object) => kube.patch(NODES, { name }, { status }, { subresource: "status" }),
    setReady(name: string, ready: boolean) {
      return this.patchStatus(name, { conditions: conditions(ready) });
    },
    delete: (name: string) => kube.delete(NODES, { name }),
    /** Undefined once the Node is gone. Leaves out the not-ready taint that the API server gives every new Node. */
    async taints(name: string) {
      const node = await get(name);
      return (
        node && (node.spec.taints ?? []).map(({ key }) => key).filter((key) => !key.startsWith("node.kubernetes.io/"))
      );
    },
  };
}

/** What was put on the bus, optionally only about one Node. */
export function noticesOf(deployed: Deployed, node?: string) {
  const notices = deployed.published.filter(({ type }) => type === "Node Marked For Termination");
  return notices.map(({ detail }) => detail).filter((notice) => node === undefined || notice.node === node);
}

/** Records requests, and answers each as `answer` says: `[status, body]`, or 200 if it says nothing. */
export async function startReceiver(create = createServer, scheme = "http") {
  const receiver = {
    url: "",
    requests: [],
    answer: (_request) => undefined,
    close: () => void server.close().closeAllConnections(),
  };
  const server = create(async (incoming, outgoing) => {
    const request = {
      method: incoming.method,
      url: incoming.url,
      headers: incoming.headers,
      body: await text(incoming),
    };
    receiver.requests.push(request);
    const [status, body = {}] = (await receiver.answer(request)) ?? [200];
    request.status = status;
    outgoing.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  receiver.url = `${scheme}://127.0.0.1:${server.address().port}`;
  return receiver;
}

/** Like `startReceiver`, for the functions of a simulation. */
export function simulateReceiver(sim, name: string) {
  const receiver = { url: `https://${name}.simulated.invalid`, requests: [], answer: (_request) => undefined };
  const others = sim.http;
  sim.http = async (call) => {
    if (!call.url.startsWith(receiver.url)) return others(call);
    const request = {
      method: call.method,
      url: call.url.slice(receiver.url.length),
      headers: call.headers,
      body: call.body,
    };
    receiver.requests.push(request);
    const [status, body = {}] = (await receiver.answer(request)) ?? [200];
    request.status = status;
    return { status, body };
  };
  return receiver;
}
