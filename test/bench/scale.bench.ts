// One large cluster: the watcher's start and each sweep, cold and in a process of its own, so that memory can be read.
import { entriesOf } from "../../functions/node-cache/entry.ts";
import { until, World } from "../../infra/testing/index.ts";
import { envelope, HINT, toHints } from "../../shared/engine/hint.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { Transport } from "../../shared/kube/transport.ts";
import { kebab } from "../../shared/names.ts";
import { SWEEP } from "../../shared/sdk/key.ts";
import { converged } from "../support/ipam.ts";
import { LambdaProcess, MB_PER_VCPU } from "./lambda-process.ts";
import { addLargeNodes, largeNode, routeTables, withEc2 } from "./large-nodes.ts";
import { bothSides } from "./sides.ts";
import { StandInApi } from "./stand-in-api.ts";
import type { Figure } from "./stats.ts";

const SIZES = [500, 5000];
const PODS = 150_000;

/** Time is stretched to the share of a CPU that Lambda gives at the function's memory size. */
async function cold({ spec }, event, { env = {}, finished = undefined } = {}) {
  const lambda = new LambdaProcess({ ...spec, environment: { ...spec.environment, ...env } });
  const started = performance.now();
  const invocation = lambda.invoke(event);
  await Promise.race([invocation, ...(finished ? [finished()] : [])]);
  const seconds = (performance.now() - started) / 1000;
  invocation.catch(() => {});
  await lambda.kill();
  if (lambda.complaints.length > 0) throw new Error(`the work did not finish: ${lambda.complaints[0]}`);
  const { megabytes, cpuSeconds } = lambda.peak;
  return { megabytes, cpuSeconds, seconds: seconds + cpuSeconds * (MB_PER_VCPU / spec.memorySize - 1), ...spec };
}

function coldSweep({ stack }, name: string) {
  const Records = [{ messageId: "1", body: JSON.stringify(envelope(HINT, toHints(name, "east", [SWEEP])[0])) }];
  return cold(stack.functions.get(kebab(name)), { Records });
}

async function coldWatcher(deployed) {
  const watcher = deployed.stack.functions.get("watcher");
  await watcher.kill();
  // Neither the schedule's starts nor the sweeps that this one asks for are to be measured with it.
  [watcher.invoke, deployed.deliver] = [async () => {}, () => {}];
  const isWatching = async () => {
    const { revision, clusters } = await deployed.table.get(LEASE_KEY);
    return revision === "measured" && clusters.east?.state === "watched";
  };
  return cold(
    watcher,
    {},
    {
      env: { OUTBOARD_REVISION: "measured" },
      finished: () => until("it watches", isWatching, { everyMs: 200, timeoutMs: 300_000 }),
    },
  );
}

/** Counts the bytes that the API server sends while `work` runs. */
async function megabytesFrom({ proxy }, work) {
  proxy.calls = [];
  await work();
  return proxy.calls.reduce((sum, { bytes }) => sum + bytes, 0) / 1e6;
}

async function nodes(): Promise<Figure[]> {
  const world = await new World().start(["east"]);
  try {
    const { east } = world.clusters;
    const controllers = { podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/8" }, cloudNodes: {}, nodeCache: {} };
    const results: Record<string, object[]> = {};
    let bytes;
    for (const [i, size] of SIZES.entries()) {
      await world.deployments.at(-1)?.stop();
      [bytes] = await addLargeNodes(east, SIZES[i - 1] ?? 0, size);
      const deployed = await world.deploy(
        { clusters: [{ name: "east", ...controllers }] },
        { direct: true, intercept: withEc2 },
      );
      const isCached = async () => (await deployed.table.query(entriesOf("east"))).length === size;
      await until("every Node is cached", isCached, { everyMs: 5000, timeoutMs: 600_000 });
      await deployed.idle(3000);
      await converged(deployed.table, "prod", [east]);
      const keep = (name, result) => {
        results[name] = [...(results[name] ?? []), result];
      };
      for (const name of Object.keys(controllers)) keep(`${name} sweep`, await coldSweep(deployed, name));
      keep("watcher start", await coldWatcher(deployed));
    }
    const proxied = new KubeClient(new Transport({ ...east.endpoint, server: east.proxy.url }).send);
    const plain = new KubeClient((request) => proxied.request({ ...request, compressed: false }));
    return [
      { measure: "Size of a Node", value: bytes / 1000, unit: "KB" },
      {
        measure: "A list of 5,000 Nodes, uncompressed",
        value: await megabytesFrom(east, () => plain.scan(NODES, {}, () => {})),
        unit: "MB",
      },
      {
        measure: "A list of 5,000 Nodes, as asked for",
        value: await megabytesFrom(east, () => proxied.scan(NODES, {}, () => {})),
        unit: "MB",
      },
      ...Object.entries(results).flatMap(([name, [small, large]]) => [
        { measure: `${name}: time, 500 Nodes`, value: small.seconds, unit: "s" },
        {
          measure: `${name}: time, 5,000 Nodes`,
          value: large.seconds,
          unit: "s",
          atMost: Math.min(large.timeoutSeconds / 2, Math.floor(10 * small.seconds)),
        },
        { measure: `${name}: memory, 500 Nodes`, value: small.megabytes, unit: "MB" },
        { measure: `${name}: memory, 5,000 Nodes`, value: large.megabytes, unit: "MB", atMost: large.memorySize / 2 },
      ]),
    ];
  } finally {
    await world.stop();
  }
}

async function withStandIn(World, measure) {
  const world = await new World().start(["real"]);
  const api = await new StandInApi().start(world.clusters.real);
  await world.clusters.real.stop();
  return measure(world, api, api.add("east", world.dir)).finally(() => world.stop().then(() => api.stop()));
}

function routes(count: number, tables: number): Promise<Figure> {
  return withStandIn(World, async (world, api, east) => {
    const all = Array.from({ length: count }, (_, i) => largeNode(i, { podCIDRs: [`10.${i >> 8}.${i & 255}.0/24`] }));
    const routeTableIds = Array.from({ length: tables }, (_, i) => `rtb-0000000${i}`);
    for (const id of routeTableIds)
      routeTables.set(id, new Map(all.map(({ metadata, spec }) => [spec.podCIDRs[0], metadata.name])));
    const routed = new Set();
    api.onChange = (_, plural, { metadata, status }) =>
      plural === "nodes" &&
      status.conditions.some(({ type, status }) => type === "NetworkUnavailable" && status === "False") &&
      routed.add(metadata.name);
    for (const node of all) api.put("east", "nodes", node);
    const deployed = await world.deploy({ clusters: [{ ...east, routes: { routeTableIds } }] }, { intercept: withEc2 });
    await until("every Node is routed", () => routed.size === count, { timeoutMs: 300_000 });
    await deployed.idle(2000);
    return {
      measure: `routes sweep: time, ${count} Nodes in ${tables} tables`,
      value: (await coldSweep(deployed, "routes")).seconds,
      unit: "s",
    };
  });
}

function pods({ side, World }): Promise<Figure[]> {
  return withStandIn(World, async (world, api, east) => {
    const deployed = await world.deploy({ clusters: [{ ...east, balancer: {} }] });
    await deployed.stack.functions.get("watcher").kill();
    deployed.deliver = () => {};
    const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
    const spec = {
      containers: [
        { name: "main", env: Array.from({ length: 60 }, (_, i) => ({ name: `VARIABLE_${i}`, value: "v".repeat(40) })) },
      ],
    };
    for (let i = 0; i < PODS; i++) {
      const app = `app-${i % 1500}`;
      api.put("east", "pods", {
        metadata: { namespace: app, name: `pod-${i}`, labels: { app, "pod-template-hash": "5d8f7c9b6d" } },
        spec,
        status,
      });
    }
    for (let i = 0; i < 10; i++) {
      const spec = { selector: { matchLabels: { app: `app-${i}` } }, targets: [], policy: {} };
      api.put("east", "balancers", { metadata: { namespace: `app-${i}`, name: "web" }, spec });
    }
    const { megabytes, cpuSeconds } = await coldWatcher(deployed);
    const subject = `Watcher start, ${PODS} pods of which 1,000 are selected (${side})`;
    return [
      { measure: `${subject}: memory`, value: megabytes, unit: "MB" },
      { measure: `${subject}: CPU`, value: cpuSeconds, unit: "s" },
    ];
  });
}

export default async function (): Promise<Figure[]> {
  const figures = [];
  for (const side of await bothSides()) figures.push(...(await pods(side)));
  for (const [count, tables] of [
    [250, 1],
    [1000, 1],
    [1000, 4],
  ])
    figures.push(await routes(count, tables));
  return [...figures, ...(await nodes())];
}
