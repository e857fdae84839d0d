// A large fleet, with every controller on. Each function's environments are processes under Lambda's limits.
// Three API servers are real, and the others are stand-ins. OUTBOARD_BENCH_CLUSTERS sets another size.
import assert from "node:assert/strict";
import { follow, until, World } from "../../infra/testing/index.ts";
import { readLeases, summarize } from "../../shared/fleet/lease.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { names } from "../support/ipam.ts";
import { ExportedService } from "../support/shared-service.ts";
import { LambdaProcess } from "./lambda-process.ts";
import { largeNode, routeTables, withEc2 } from "./large-nodes.ts";
import { StandInApi } from "./stand-in-api.ts";
import type { Figure } from "./stats.ts";

/** Two cores cannot be both ends of many more than these clusters' 1,600 watches. */
const SIZE = Number(process.env.OUTBOARD_BENCH_CLUSTERS ?? 100);
const REAL = ["east", "west", "north"];
/** All are in one account, where EC2 allows four new routes a second. */
const NODES_EACH = 2;
const CONTROLLERS = ["podCidrs", "cloudNodes", "routes", "nodeCache", "balancer", "drain"];
const LONG = { everyMs: 500, timeoutMs: 900_000 };

function configOf(entries) {
  const clusters = entries.map((entry, i) => {
    const table = `rtb-${String(i).padStart(8, "0")}`;
    routeTables.set(table, new Map());
    const podCidrs = { network: `network-${i % 10}`, clusterCidrs: `10.${16 * (i % 10)}.0.0/12` };
    const others = Object.fromEntries(CONTROLLERS.map((name) => [name, {}]));
    return { ...entry, ...others, podCidrs, routes: { routeTableIds: [table] } };
  });
  // With so few environments, each of them comes to know every cluster, which is the worst case for its open files.
  const all = [...CONTROLLERS, "clusters", "multiClusterService", "serviceExports"];
  const concurrency = Object.fromEntries(all.map((name) => [name, 2]));
  const members = clusters.map(({ name }) => name);
  const sharing = { multiClusterService: { hub: "east", members }, serviceExports: { members } };
  // Scheduled sweeps of so many clusters would leave no quiet moment between the measurements.
  return { clusters, concurrency, sweepInterval: "1h", ...sharing };
}

async function seconds(work): Promise<number> {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

export default async function (): Promise<Figure[]> {
  const world = await new World().start(REAL);
  const api = await new StandInApi().start(world.clusters.east, SIZE);
  const light = names("light", SIZE - REAL.length);
  const [routed, imported] = [new Set(), new Set()];
  const see = ({ metadata, status }) =>
    status?.conditions?.some(({ reason }) => reason === "RouteCreated") && routed.add(metadata.name);
  api.onChange = (cluster, plural, object) =>
    plural === "nodes" ? see(object) : plural === "endpointslices" && imported.add(cluster);
  const stops = await Promise.all(REAL.map((name) => follow(world.clusters[name], NODES, (_, node) => see(node))));
  let created = 0;
  const addNode = (name) =>
    REAL.includes(name)
      ? world.clusters[name].kube.create(NODES, largeNode(created++))
      : api.put(name, "nodes", largeNode(created++));
  try {
    const config = configOf([...REAL.map((name) => ({ name })), ...light.map((name) => api.add(name, world.dir))]);
    const deployed = await world.deploy(config, {
      direct: true,
      intercept: withEc2,
      beforeStart({ functions }) {
        for (const [name, { spec }] of functions) functions.set(name, new LambdaProcess(spec));
      },
    });
    const rest = async () => {
      assert.ok(await deployed.stack.idle(3000, LONG.timeoutMs), "the stack comes to rest");
      deployed.calls = [];
    };
    const watched = async () =>
      [...summarize(await readLeases(deployed.table)).clusters.values()].filter(({ state }) => state === "watched");
    await until("every cluster is watched", async () => (await watched()).length === SIZE, LONG);
    await rest();
    // All of the fleet starts at once on these two cores, where some calls time out and are tried again.
    const functions = [...deployed.stack.functions];
    const atStart = functions.flatMap(([, { complaints }]) => complaints.splice(0)).length;

    const joining = await seconds(async () => {
      for (let i = 0; i < NODES_EACH; i++) await Promise.all([...REAL, ...light].map(addNode));
      await until("every Node has its CIDR and its route", () => routed.size === created, LONG);
    });
    await rest();
    const single = await seconds(async () => {
      await addNode("west");
      await until("it has its route", () => routed.size === created, { everyMs: 10 });
    });

    for (const name of light) api.put(name, "namespaces", { metadata: { name: "shop" } });
    const service = new ExportedService(world, "shop");
    await service.createNamespace("east");
    await service.putSlice("east", "api", ["10.0.0.7"]);
    await rest();
    const exporting = await seconds(async () => {
      await service.exportFrom("east");
      await until("every member has the endpoints", () => imported.size === light.length, LONG);
    });
    await rest();
    const sweep = await seconds(async () => {
      assert.equal((await deployed.cli("resync")).code, 0);
      await rest();
    });

    const complaints = functions.flatMap(([name, { complaints }]) => complaints.map((line) => `${name}: ${line}`));
    for (const line of complaints.slice(0, 10)) console.error(line.slice(0, 400));
    return [
      { measure: "Clusters watched at the end", value: (await watched()).length, unit: "", atLeast: SIZE },
      { measure: "Shards of the watcher", value: (await readLeases(deployed.table)).length, unit: "" },
      { measure: `${NODES_EACH} Nodes join each cluster: until all have CIDRs and routes`, value: joining, unit: "s" },
      { measure: "One more Node: until it has its CIDR and route", value: single, unit: "s" },
      { measure: "One export: until every member has its endpoints", value: exporting, unit: "s" },
      { measure: "outboard resync: every controller sweeps every cluster", value: sweep, unit: "s" },
      ...functions.flatMap(([name, { peak, spec }]) => [
        { measure: `${name}: memory`, value: peak.megabytes, unit: "MB", atMost: spec.memorySize },
        { measure: `${name}: open files`, value: peak.files, unit: "", atMost: 1000 },
      ]),
      { measure: "Warnings and errors while starting", value: atStart, unit: "" },
      { measure: "Warnings and errors afterwards", value: complaints.length + deployed.problems.length, unit: "" },
    ];
  } finally {
    for (const stop of stops) stop();
    await world.stop();
    api.stop();
  }
}
