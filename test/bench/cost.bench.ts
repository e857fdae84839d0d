// Counts requests with one and with three clusters of 50 Nodes, extends that line, and applies list prices.
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { parseConfig } from "../../infra/config.ts";
import { Template } from "../../infra/local/template.ts";
import { World } from "../../infra/testing/world.ts";
import { converged } from "../support/ipam.ts";
import { dumpTable } from "../support/table.ts";
import { addLargeNodes, withEc2 } from "./large-nodes.ts";
import { itemSize, meter } from "./meter.ts";
import type { Figure } from "./stats.ts";

/** us-east-1, in dollars, before free tiers. */
const PRICES = {
  writeUnits: 0.625e-6,
  readUnits: 0.125e-6,
  events: 1e-6,
  sqsRequests: 0.4e-6,
  invocations: 0.2e-6,
  gbSeconds: 0.0000133334,
  logBytes: 0.53e-9,
};
const MONTHLY = { metric: 0.3, alarmMetric: 0.1, dashboard: 3, secret: 0.4, polledQueue: 0.26, fargateTask: 7.21 };
const SECRET_READ = 5e-6;
const MINUTES = 730 * 60;
const NODES = 50;

const priceOf = (used) => Object.entries(used).reduce((total, [name, amount]) => total + amount * PRICES[name], 0);
const configOf = (names: string[]) => ({
  clusters: names.map((name) => ({
    name,
    podCidrs: { clusterCidrs: "10.0.0.0/8" },
    cloudNodes: {},
    nodeCache: {},
    balancer: {},
  })),
});

async function measureIdle(world: World, names: string[]) {
  const deployed = await world.deploy(configOf(names), { direct: true, intercept: withEc2 });
  for (const name of names) await converged(deployed.table, `@${name}`, [world.clusters[name]]);
  for (let warm = 0; warm < 4; warm++) await deployed.sweep();
  deployed.samples = [];
  const fiveSweeps = await meter(deployed, async () => {
    for (let i = 0; i < 5; i++) await deployed.sweep();
  });
  const series = new Map(deployed.samples.map(({ name, dimensions }) => [JSON.stringify([name, dimensions]), name]));
  series.delete([...series].find(([, name]) => name === "ClustersWatched")?.[0]);
  const alarms = JSON.stringify(deployed.stack.template.all("AWS::CloudWatch::Alarm"));
  const lease = (await dumpTable(world)).find(({ pk }) => pk.S === "watcher");
  return {
    deployed,
    sweep: priceOf(fiveSweeps) / 5,
    series: series.size + 1,
    alarmedSeries: [...series.values()].filter((name) => alarms.includes(`MAX(\\"${name}\\")`)).length,
    leaseUnits: itemSize(lease) / 1024,
  };
}

function idleMonth(world: World, size: number, extended) {
  const config = parseConfig(configOf(Array.from({ length: size }, (_, i) => `cluster-${i}`)), "outboard.yaml");
  const template = Template.synthesize(config, "us-east-1", mkdtempSync(join(world.dir, "cost-")));
  const functions = template.all("AWS::Lambda::Function");
  const { MemorySize } = functions.find(({ FunctionName }) => FunctionName.endsWith("-watcher"));
  const alarmMetrics = template
    .all("AWS::CloudWatch::Alarm")
    .map(({ Metrics = [] }) => Math.max(1, Metrics.filter((each) => each.MetricStat).length));
  const leaseUnits = Math.ceil(extended("leaseUnits"));
  return {
    // It renews four times a minute, and overlaps its successor for about 15 s in 13 minutes.
    watcher:
      MINUTES *
      priceOf({
        gbSeconds: (61.2 * MemorySize) / 1024,
        invocations: 1,
        writeUnits: 4 * leaseUnits,
        readUnits: 5 * Math.ceil(leaseUnits / 4),
        logBytes: 1400,
      }),
    // The node cache rewrites each entry twice an hour.
    "sweeps and queues":
      (MINUTES / 5) * extended("sweep") +
      (MINUTES / 30) * size * NODES * PRICES.writeUnits +
      (functions.length - 1) * MONTHLY.polledQueue,
    // Each function reads each credential twice an hour, in each of about two environments.
    secrets: size * (MONTHLY.secret + (MINUTES / 15) * functions.length * SECRET_READ),
    "metrics, alarms and dashboard":
      extended("series") * MONTHLY.metric +
      (alarmMetrics.reduce((a, b) => a + b) + extended("alarmedSeries")) * MONTHLY.alarmMetric +
      MONTHLY.dashboard,
  };
}

export default async function (): Promise<Figure[]> {
  const world = await new World().start(["east", "west", "north"]);
  try {
    await Promise.all(Object.values(world.clusters).map((cluster) => addLargeNodes(cluster, 0, NODES)));
    const one = await measureIdle(world, ["east"]);
    const three = await measureIdle(world, ["east", "west", "north"]);
    const joining = await meter(three.deployed, async () => {
      await addLargeNodes(world.clusters.east, NODES, NODES + 1000);
      await three.deployed.idle(3000);
    });
    const figures = [1, 10, 50].flatMap((size) => {
      const parts = idleMonth(world, size, (key) => one[key] + (Math.max(0, three[key] - one[key]) / 2) * (size - 1));
      const total = Object.values(parts).reduce((a, b) => a + b);
      const fargate = size * MONTHLY.fargateTask;
      return [
        ...Object.entries(parts).map(([name, value]) => ({ measure: `${size} idle: ${name}`, value, unit: "$/month" })),
        {
          measure: `${size} idle: in all`,
          value: total,
          unit: "$/month",
          atMost: size === 10 ? fargate / 2 : undefined,
        },
        { measure: `${size} Fargate tasks`, value: fargate, unit: "$/month" },
      ];
    });
    return [...figures, { measure: "1,000 Nodes joined", value: priceOf(joining), unit: "$" }];
  } finally {
    await world.stop();
  }
}
