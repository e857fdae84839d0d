// 1,000 tainted Nodes join at once, through the whole local stack with moto as EC2.
import pMap from "p-map";
import { follow } from "../../infra/testing/follow.ts";
import { until } from "../../infra/testing/wait.ts";
import { World } from "../../infra/testing/world.ts";
import { taintOf, UNINITIALIZED_TAINT } from "../../shared/kube/nodes.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { startEc2 } from "../support/ec2.ts";
import { nodesOf, UNINITIALIZED } from "../support/ec2-nodes.ts";
import type { Figure } from "./stats.ts";

const COUNT = 1000;

export default async function (): Promise<Figure[]> {
  const [world, ec2] = await Promise.all([new World().start(["east"]), startEc2()]);
  try {
    const cluster = world.clusters.east;
    const instances = [];
    while (instances.length < COUNT) instances.push(...(await ec2.launch({ count: 100 })));
    // Not `direct`: the recording proxy is what counts the writes.
    const deployed = await world.deploy({ clusters: [{ name: "east", cloudNodes: {} }] }, { ec2: ec2.url });
    await deployed.idle();

    const schedulable = new Set();
    const stop = await follow(cluster, NODES, (_, node) => {
      if (!taintOf(node, UNINITIALIZED_TAINT)) schedulable.add(node.metadata.uid);
    });
    const measure = async (work) => {
      const [writes, lookups, started] = [
        cluster.proxy.writes.length,
        ec2.count("DescribeInstances"),
        performance.now(),
      ];
      await work();
      const seconds = (performance.now() - started) / 1000;
      await deployed.idle(2000);
      return {
        seconds,
        writes: cluster.proxy.writes.length - writes,
        lookups: ec2.count("DescribeInstances") - lookups,
      };
    };

    const join = ({ name, providerId }) =>
      nodesOf(cluster).create(name, { providerID: providerId, taints: [UNINITIALIZED], ready: false });
    const burst = await measure(async () => {
      await pMap(instances, join, { concurrency: 16 });
      await until("every Node is initialised", () => schedulable.size === COUNT, { timeoutMs: 300_000 });
    });
    stop();
    const sweep = await measure(() => deployed.sweep());

    return [
      { measure: "Initialise 1,000 Nodes", value: burst.seconds, unit: "s" },
      { measure: "DescribeInstances calls for them", value: burst.lookups, unit: "calls", atMost: 40 },
      { measure: "Kubernetes writes for each, its Event included", value: burst.writes / COUNT, unit: "writes" },
      { measure: "Sweep 1,000 unchanged Nodes", value: sweep.seconds, unit: "s" },
      { measure: "DescribeInstances calls for the sweep", value: sweep.lookups, unit: "calls" },
      { measure: "Kubernetes writes by the sweep", value: sweep.writes, unit: "writes", atMost: 0 },
    ];
  } finally {
    await Promise.all([world.stop(), ec2.close()]);
  }
}
