// Counts requests in the simulation, for an idle hour and for a few kinds of work, and applies list prices.
import { parseConfig } from "../../infra/config.ts";
import { OutboardStack } from "../../infra/index.ts";
import { simulate } from "../../infra/testing/simulation/index.ts";
import { planOf } from "../../infra/testing/simulation/plan.ts";
import { CONFIG_MAPS, NODES, resource } from "../../shared/kube/resources.ts";
import { propertiesOf, synth } from "../support/synth.ts";
import { largeNode } from "./large-nodes.ts";
import { meterSimulation, PRICES, priceOf, sum } from "./simulated-meter.ts";
import type { Figure } from "./stats.ts";

const MONTHLY = { metric: 0.3, alarmMetric: 0.1, dashboard: 3, polledQueue: 0.26, fargateTask: 7.21 };
const HOURS = 730;
const MINUTE = 60_000;
const NODES_EACH = 50;
const DOLLARS = "$/month";

const configOf = (size: number) => ({
  sweepInterval: "5m",
  clusters: Array.from({ length: size }, (_, i) => ({
    name: `cluster-${i}`,
    ...{ podCidrs: { clusterCidrs: "10.0.0.0/8" }, cloudNodes: {}, nodeCache: {}, balancer: {} },
  })),
});

async function addNodes({ clusters, ec2 }, count = NODES_EACH) {
  for (const { kube } of Object.values(clusters)) {
    for (let i = 0; i < count; i++) {
      const { name, ip, providerId } = ec2.launch();
      const node = largeNode(i, { providerID: providerId });
      node.metadata.name = name;
      node.status.addresses[0].address = ip;
      await kube.create(NODES, node);
    }
  }
}

/** What a month of that fleet uses. */
async function idle(size: number) {
  const sim = await simulate({ config: configOf(size), beforeStart: addNodes });
  await sim.run(16 * MINUTE);
  const { controllers, watcher, requests } = await meterSimulation(sim, () => sim.run(60 * MINUTE));
  const series = new Map(
    sim.telemetry.samples.map(({ name, dimensions }) => [JSON.stringify([name, dimensions]), name]),
  );
  const { true: byWatcher, false: byControllers } = Object.groupBy(requests, ({ caller }) => caller === "watcher");
  const watches = byWatcher.filter(({ query }) => query.has("watch"));
  const kms = ({ decryptions = 0 }) => HOURS * decryptions * PRICES.decryptions;
  return {
    series: [...series.values()],
    watcher: HOURS * priceOf(watcher) - kms(watcher),
    sweeps: HOURS * priceOf(controllers) - kms(controllers),
    kms: kms(watcher) + kms(controllers),
    requests: {
      watches: watches.length,
      "other reads by the watcher": byWatcher.length - watches.length,
      "requests by controllers": byControllers.length,
    },
  };
}

/** What the template decides is exact for each size. What was counted follows the line through one and ten clusters. */
function monthOf(size: number, one, ten) {
  const line = (of) => of(one) + ((of(ten) - of(one)) / 9) * (size - 1);
  const config = parseConfig(configOf(size), "outboard.yaml");
  const { watcher, shards, controllers } = planOf(config);
  const alarms = propertiesOf(
    synth((app) => new OutboardStack(app, { config })).templates.outboard,
    "CloudWatch::Alarm",
  );
  const listed = sum(alarms.map(({ Metrics = [] }) => Math.max(1, Metrics.filter((each) => each.MetricStat).length)));
  const isQueried = (name) => JSON.stringify(alarms).includes(`MAX(\\"${name}\\")`);
  return {
    // A watcher overlaps its successor for about 15 s in 13 minutes.
    "the watcher":
      HOURS * shards * priceOf({ gbSeconds: (1.02 * 3600 * watcher.memorySize) / 1024 }) +
      Math.max(
        shards * one.watcher,
        line((each) => each.watcher),
      ),
    "sweeps and queues": line((each) => each.sweeps) + controllers.length * MONTHLY.polledQueue,
    "metrics, alarms and the dashboard":
      line(({ series }) => series.length) * MONTHLY.metric +
      (listed + line(({ series }) => series.filter(isQueried).length)) * MONTHLY.alarmMetric +
      MONTHLY.dashboard,
    KMS: line((each) => each.kms),
  };
}

async function idleFleets(): Promise<Figure[]> {
  const [one, ten] = [await idle(1), await idle(10)];
  const costs = [1, 10, 50, 300].flatMap((size) => {
    const parts = monthOf(size, one, ten);
    return [
      ...Object.entries(parts).map(([name, value]) => ({ measure: `${size} idle: ${name}`, value, unit: DOLLARS })),
      {
        measure: `${size} idle: in all`,
        value: sum(Object.values(parts)),
        unit: DOLLARS,
        atMost: size === 10 ? 24 : undefined,
      },
      { measure: `${size} Fargate tasks`, value: size * MONTHLY.fargateTask, unit: DOLLARS },
    ];
  });
  const requests = Object.entries(ten.requests).map(([name, count]) => ({
    measure: `An idle cluster: ${name}`,
    value: count / 10,
    unit: "an hour",
  }));
  // A watch is logged when it starts and when it ends.
  const audited = (HOURS * (sum(Object.values(ten.requests)) + ten.requests.watches)) / 10;
  return [
    ...costs,
    ...requests,
    { measure: "An idle cluster: audit events", value: audited / 1e6, unit: "million a month" },
  ];
}

/** One sweep of that many objects with a child each, less one sweep of none. */
async function idleObjects(style: string, file: string, count = 5000): Promise<Figure[]> {
  const sim = await simulate({ config: { clusters: [{ name: "east", greetings: {} }] }, controllers: [file] });
  const { kube } = sim.clusters.east;
  const none = await meterSimulation(sim, () => sim.sweep());
  const greetings = resource("example.com/v1", "Greeting", "greetings");
  for (let i = 0; i < count; i++)
    await kube.create(greetings, { metadata: { namespace: "default", name: `g-${i}` }, spec: { people: ["you"] } });
  await sim.settle(10_000);
  const children = await kube.list(CONFIG_MAPS, { namespace: "default", metadataOnly: true });
  if (children.length !== count) throw new Error(`only ${children.length} children were made`);
  const all = await meterSimulation(sim, () => sim.sweep());
  const requestsOf = ({ requests }) => requests.filter(({ caller }) => caller === "greetings").length;
  const subject = `${count} idle objects, with ${style}`;
  return [
    { measure: subject, value: 12 * HOURS * (priceOf(all.controllers) - priceOf(none.controllers)), unit: DOLLARS },
    { measure: `${subject}: API requests`, value: requestsOf(all) - requestsOf(none), unit: "a sweep" },
  ];
}

async function forwarding(count = 200): Promise<Figure[]> {
  const rules = [{ apiVersion: "v1", kind: "ConfigMap", namespace: "default", fields: ["data"] }];
  const sim = await simulate({ config: { clusters: [{ name: "east", forward: { rules } }] } });
  const figures = [];
  for (const [how, gapMs] of [
    ["one at a time", 1000],
    ["in a storm", 0],
  ]) {
    sim.published.length = 0;
    const { controllers, watcher } = await meterSimulation(sim, async () => {
      for (let i = 0; i < count; i++) {
        const metadata = { namespace: "default", name: `map-${gapMs}-${i}` };
        await sim.clusters.east.kube.create(CONFIG_MAPS, {
          metadata,
          data: { image: "registry.example/shop/web:1.2.3" },
        });
        if (gapMs) await sim.run(gapMs);
      }
      await sim.until(() => sim.published.filter(({ type }) => type !== "Hint").length >= count);
      await sim.settle();
    });
    const value = ((priceOf(controllers) + priceOf(watcher)) / count) * 1e6;
    figures.push({ measure: `A million forwarded events, ${how}`, value, unit: "$" });
  }
  return figures;
}

async function joining(count = 1000): Promise<Figure[]> {
  const sim = await simulate({ config: { ...configOf(1), sweepInterval: "1h" } });
  const { controllers, watcher } = await meterSimulation(sim, () => addNodes(sim, count).then(() => sim.settle()));
  return [{ measure: `${count} Nodes joined`, value: priceOf(controllers) + priceOf(watcher), unit: "$" }];
}

export default async function (): Promise<Figure[]> {
  return [
    ...(await idleFleets()),
    ...(await joining()),
    ...(await forwarding()),
    ...(await idleObjects("children", "examples/greetings/greetings.ts")),
    ...(await idleObjects("reconcile", "test/bench/applying.ts")),
  ];
}
