// What a seed's number decides about its run, and the configuration that follows from that.
import { fileURLToPath } from "node:url";
import { ROUTE_TABLE } from "../../infra/testing/simulation/aws/ec2.ts";
import { WIDGETS_FILE } from "../support/widgets.ts";
import { DRAIN_SETTINGS } from "./drain-load.ts";
import { GRACE_SECONDS, REGION } from "./instances.ts";

export const CLUSTERS = ["east", "west", "north"];

export type Plan = ReturnType<typeof planOf>;

export function planOf(seed: number, allocations: number) {
  // A stall holds up the Nodes in flight, so only a large population keeps the cores busy. The range grows with it,
  // so that a long run reuses blocks as often as a short one.
  const prefix = allocations < 5000 ? 16 : 15;
  return {
    seed,
    allocations,
    prefix,
    /** With the other loads' Nodes, these are a few more than that prefix has room for. */
    population: Math.min(2 ** (24 - prefix) - 66, Math.ceil(allocations / 4)),
    /** Between two steps of the plain Nodes. */
    restMs: 0,
    routed: seed % 2 === 1,
    /** The others lose no hint, and have to converge without any sweep. */
    sweeps: seed % 3 !== 0,
    wipes: true,
    pool: seed % 4 === 0,
    /** The clusters can outgrow this range. */
    tight: seed % 5 === 0,
    /** On real servers it starts on the released version. The simulation deploys another number of shards. */
    upgrades: seed % 6 === 2,
    shards: 1 + ((seed % 7) % 3),
    /** The names of the loads that run, if not all do. */
    loads: undefined,
    /** By fault: the share of calls that it strikes, in place of the usual one. */
    shares: {},
    /** The simulation adds the faults that would cost minutes on real servers, or that they cannot have. */
    isSimulated: false,
  };
}

/** All that the released version can run. North uses another mask in the range. */
export function releasedConfigOf({ routed, pool, tight, prefix, shards }: Plan) {
  const clusterCidrs = [`10.0.0.0/${tight ? prefix : prefix - 1}`, "fd00::/48"];
  const podCidrs = (nodeMaskSizeIPv4) => ({ network: "prod", clusterCidrs, nodeMaskSizeIPv4 });
  const onEc2 = {
    region: REGION,
    cloudNodes: { deleteGracePeriod: `${GRACE_SECONDS}s` },
    ...(routed && { routes: { routeTableIds: [ROUTE_TABLE] } }),
  };
  return {
    clusters: [
      { name: "east", podCidrs: podCidrs(24), ...onEc2, nodeCache: {}, balancer: {} },
      { name: "west", podCidrs: podCidrs(24) },
      { name: "north", podCidrs: { ...podCidrs(26), pools: pool } },
    ],
    multiClusterService: { hub: "east", members: CLUSTERS, healthWindow: "1s" },
    watcher: { shards },
  };
}

export function configOf(plan: Plan, widgets: object) {
  const config = releasedConfigOf(plan);
  Object.assign(config.clusters[1], { drain: DRAIN_SETTINGS });
  Object.assign(config.clusters[2], { widgets });
  const serviceExports = { members: CLUSTERS, healthWindow: "1s" };
  return { ...config, serviceExports, controllers: [fileURLToPath(WIDGETS_FILE)] };
}
