// The watcher's peak memory at its default size, in a process under Lambda's heap limits, against stand-in API servers.
import { until, World } from "../../infra/testing/index.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { pause } from "../../shared/time.ts";
import { LambdaProcess } from "./lambda-process.ts";
import { largeNode } from "./large-nodes.ts";
import { StandInApi } from "./stand-in-api.ts";
import type { Figure } from "./stats.ts";

const CONTROLLERS = { podCidrs: { clusterCidrs: "10.0.0.0/8" }, cloudNodes: {}, nodeCache: {}, balancer: {} };

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["real"]);
  const api = await new StandInApi().start(world.clusters.real);
  await world.clusters.real.stop();
  try {
    const names = Array.from({ length: 10 }, (_, i) => `cluster-${i}`);
    const clusters = names.map((name) => ({ ...api.add(name, world.dir), ...CONTROLLERS }));
    const deployed = await world.deploy({ clusters }, { deliver() {} });
    const watcher = deployed.stack.functions.get("watcher");
    await watcher.kill();
    watcher.invoke = async () => {};

    const figures = [];
    for (const [first, others] of [
      [5000, 0],
      [1000, 1000],
      [10_000, 1000],
    ]) {
      const heartbeats = async () => {
        for (const [i, name] of names.entries()) {
          for (let n = 0; n < (i === 0 ? first : others); n++) {
            api.put(name, "nodes", largeNode(n, { podCIDRs: [`10.${n >> 8}.${n & 255}.0/24`] }));
            if (n % 50 === 0) await pause(20);
          }
        }
      };
      await heartbeats();
      const revision = `measured-${first}-${others}`;
      const environment = { ...watcher.spec.environment, OUTBOARD_REVISION: revision };
      const lambda = new LambdaProcess({ ...watcher.spec, environment });
      lambda.invoke({}).catch(() => {});
      const isWatching = async () => {
        const lease = await deployed.table.get(LEASE_KEY);
        return lease.revision === revision && names.every((name) => lease.clusters[name]?.state === "watched");
      };
      await until("it watches", isWatching, { everyMs: 500, timeoutMs: 200_000 });
      await heartbeats();
      await lambda.kill();
      const measure = `A cluster of ${first} Nodes, and nine of ${others}`;
      figures.push({ measure, value: lambda.peak.megabytes, unit: "MB", atMost: 0.75 * watcher.spec.memorySize });
    }
    return figures;
  } finally {
    await world.stop().then(() => api.stop());
  }
}
