// Counts requests with one and with three clusters of 50 Nodes, extends that line, and applies list prices.
import { mkdtempSync } from "node:fs";
import { join } from "node:path";
import { parseConfig } from "../../infra/config.ts";
import { Template } from "../../infra/local/template.ts";
import { planShards } from "../../infra/stack/shards.ts";
import { World } from "../../infra/testing/world.ts";
import { NODES as NODE_KIND } from "../../shared/kube/resources.ts";
import { isFrom } from "../support/identity.ts";
import { converged } from "../support/ipam.ts";
import { dumpTable } from "../support/table.ts";
import { addLargeNodes, withEc2 } from "./large-nodes.ts";
import { itemSize, meter } from "./meter.ts";
import { importReleased } from "./released.ts";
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
const MONTHLY = { metric: 0.3, alarmMetric: 0.1, dashboard: 3, polledQueue: 0.26, fargateTask: 7.21 };
const NAT_BYTE = 0.045e-9;
/** For a request's and its answer's headers, with a token, and for TLS. */
const REQUEST_BYTES = 2000;
const MINUTES = 730 * 60;
const NODES = 50;

const priceOf = (used) => Object.entries(used).reduce((total, [name, amount]) => total + amount * PRICES[name], 0);
const bytesOf = (calls) => calls.reduce((sum, { bytes }) => sum + bytes + REQUEST_BYTES, 0);
const configOf = ({ settings }, names: string[]) => ({
  ...settings,
  clusters: names.map((name) => ({
    name,
    podCidrs: { clusterCidrs: "10.0.0.0/8" },
    cloudNodes: {},
    nodeCache: {},
    balancer: {},
  })),
});

async function measureIdle(side, world: World, names: string[]) {
  const deployed = await world.deploy(configOf(side, names), { intercept: withEc2 });
  for (const name of names) await converged(deployed.table, `@${name}`, [world.clusters[name]]);
  for (let warm = 0; warm < 4; warm++) await deployed.sweep();
  const { proxy, kube } = world.clusters.east;
  const { true: watches, false: lists } = Object.groupBy(
    proxy.calls.filter((call) => isFrom("watcher", call)),
    ({ query }) => query.has("watch"),
  );
  const streams = new Set(watches.map(({ path, query }) => path + query.get("labelSelector"))).size;
  [deployed.samples, proxy.calls] = [[], watches];
  const fiveSweeps = await meter(deployed, async () => {
    for (let i = 0; i < 5; i++) await deployed.sweep();
  });
  const sweepBytes = bytesOf(proxy.calls.filter((call) => !isFrom("watcher", call))) / 5;
  const streamed = () => proxy.calls.reduce((sum, { query, bytes }) => sum + (query.has("watch") ? bytes : 0), 0);
  const [before, [node]] = [streamed(), await kube.list(NODE_KIND)];
  const heartbeat = { status: { nodeInfo: { bootID: String(Math.random()) } } };
  await kube.patch(NODE_KIND, node.metadata, heartbeat, { subresource: "status" });
  await deployed.idle();
  // A kubelet reports every five minutes. Each watch is reopened, after a check of the cluster, every 22 s.
  const bytesAMinute =
    (sweepBytes + NODES * (streamed() - before)) / 5 + bytesOf(lists) / 13 + (60 / 22) * 3 * streams * REQUEST_BYTES;
  proxy.calls = [];
  const series = new Map(deployed.samples.map(({ name, dimensions }) => [JSON.stringify([name, dimensions]), name]));
  series.delete([...series].find(([, name]) => name === "ClustersWatched")?.[0]);
  const alarms = JSON.stringify(deployed.stack.template.all("AWS::CloudWatch::Alarm"));
  const lease = (await dumpTable(world)).find(({ pk }) => pk.S === "watcher");
  return {
    deployed,
    bytesAMinute,
    sweep: priceOf(fiveSweeps) / 5,
    series: series.size + 1,
    alarmedSeries: [...series.values()].filter((name) => alarms.includes(`MAX(\\"${name}\\")`)).length,
    leaseUnits: itemSize(lease) / 1024,
  };
}

function idleMonth(side, world: World, size: number, extended) {
  const config = side.parseConfig(
    configOf(
      side,
      Array.from({ length: size }, (_, i) => `cluster-${i}`),
    ),
    "outboard.yaml",
  );
  const template = side.Template.synthesize(config, "us-east-1", mkdtempSync(join(world.dir, "cost-")));
  const functions = template.all("AWS::Lambda::Function");
  const { MemorySize } = functions.find(({ FunctionName }) => FunctionName.endsWith("-watcher"));
  const alarmMetrics = template
    .all("AWS::CloudWatch::Alarm")
    .map(({ Metrics = [] }) => Math.max(1, Metrics.filter((each) => each.MetricStat).length));
  const shards = side.planShards(config).length;
  const leaseUnits = Math.ceil(extended("leaseUnits") / shards);
  return {
    // It renews four times a minute, and overlaps its successor for about 15 s in 13 minutes.
    watcher:
      MINUTES *
      shards *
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
    "metrics, alarms and dashboard":
      extended("series") * MONTHLY.metric +
      (alarmMetrics.reduce((a, b) => a + b) + extended("alarmedSeries")) * MONTHLY.alarmMetric +
      MONTHLY.dashboard,
  };
}

export default async function (): Promise<Figure[]> {
  const paths = ["infra/config", "infra/local/template", "infra/stack/shards", "infra/testing/world"];
  const old = Object.assign({}, ...(await Promise.all(paths.map((path) => importReleased(`${path}.ts`)))));
  const ours = await measure({ parseConfig, Template, planShards, World });
  const released = await measure({ ...old, settings: { sharedCredentials: false } });
  const [now, before] = [ours, released].map((all) => all.find(({ measure }) => measure === "10 idle: in all").value);
  return [...ours, { measure: "10 idle: cost against 0.2", value: now / before, unit: "x", atMost: 1 }];
}

async function measure(side): Promise<Figure[]> {
  const world = await new side.World().start(["east", "west", "north"]);
  try {
    await Promise.all(Object.values(world.clusters).map((cluster) => addLargeNodes(cluster, 0, NODES)));
    const one = await measureIdle(side, world, ["east"]);
    const three = await measureIdle(side, world, ["east", "west", "north"]);
    const joining = await meter(three.deployed, async () => {
      await addLargeNodes(world.clusters.east, NODES, NODES + 1000);
      await three.deployed.idle(3000);
    });
    const figures = [1, 10, 50, 300].flatMap((size) => {
      const parts = idleMonth(
        side,
        world,
        size,
        (key) => one[key] + (Math.max(0, three[key] - one[key]) / 2) * (size - 1),
      );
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
        { measure: `${size} idle: traffic to clusters`, value: (size * MINUTES * one.bytesAMinute) / 1e9, unit: "GB" },
        {
          measure: `${size} idle: that traffic through a NAT`,
          value: size * MINUTES * one.bytesAMinute * NAT_BYTE,
          unit: "$/month",
        },
        { measure: `${size} Fargate tasks`, value: fargate, unit: "$/month" },
      ];
    });
    return [...figures, { measure: "1,000 Nodes joined", value: priceOf(joining), unit: "$" }];
  } finally {
    await world.stop();
  }
}
