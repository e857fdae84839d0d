// The bytes that an idle cluster of 50 Nodes exchanges with Outboard, on a real API server.
import { World } from "../../infra/testing/world.ts";
import { NODES as NODE_KIND } from "../../shared/kube/resources.ts";
import { isFrom } from "../support/identity.ts";
import { converged } from "../support/ipam.ts";
import { addLargeNodes, withEc2 } from "./large-nodes.ts";
import type { Figure } from "./stats.ts";

const NAT_BYTE = 0.045e-9;
/** For a request's and its answer's headers, with a token, and for TLS. */
const REQUEST_BYTES = 2000;
const MINUTES = 730 * 60;
const NODES = 50;
const CONTROLLERS = { podCidrs: { clusterCidrs: "10.0.0.0/8" }, cloudNodes: {}, nodeCache: {}, balancer: {} };

const bytesOf = (calls) => calls.reduce((sum, { bytes }) => sum + bytes + REQUEST_BYTES, 0);

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["east"]);
  try {
    const { east } = world.clusters;
    const { proxy, kube } = east;
    await addLargeNodes(east, 0, NODES);
    const deployed = await world.deploy({ clusters: [{ name: "east", ...CONTROLLERS }] }, { intercept: withEc2 });
    await converged(deployed.table, "@east", [east]);
    await deployed.sweep();
    const { true: watches, false: lists } = Object.groupBy(
      proxy.calls.filter((call) => isFrom("watcher", call)),
      ({ query }) => query.has("watch"),
    );
    const streams = new Set(watches.map(({ path, query }) => path + query.get("labelSelector"))).size;
    proxy.calls = watches;
    await deployed.sweep();
    const sweepBytes = bytesOf(proxy.calls.filter((call) => !isFrom("watcher", call)));
    const streamed = () => proxy.calls.reduce((sum, { query, bytes }) => sum + (query.has("watch") ? bytes : 0), 0);
    const [before, [node]] = [streamed(), await kube.list(NODE_KIND)];
    const heartbeat = { status: { nodeInfo: { bootID: String(Math.random()) } } };
    await kube.patch(NODE_KIND, node.metadata, heartbeat, { subresource: "status" });
    await deployed.idle();
    // A kubelet reports every five minutes. Each watch is reopened, after a check of the cluster, every 22 s.
    const bytesAMinute =
      (sweepBytes + NODES * (streamed() - before)) / 5 + bytesOf(lists) / 13 + (60 / 22) * 3 * streams * REQUEST_BYTES;
    return [
      { measure: "An idle cluster's traffic", value: (MINUTES * bytesAMinute) / 1e9, unit: "GB a month" },
      { measure: "That traffic through a NAT", value: MINUTES * bytesAMinute * NAT_BYTE, unit: "$/month" },
    ];
  } finally {
    await world.stop();
  }
}
