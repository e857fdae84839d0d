// A fleet of joined clusters in the simulation, under AWS's rate limits and then under faults. Its times are virtual.
// CLUSTERS and SEED change the run.
import assert from "node:assert/strict";
import { SERVICE_EXPORTS } from "../../functions/service-exports/resources.ts";
import { sizeOf } from "../../infra/testing/simulation/aws/table.ts";
import { awsError, kubeStatus, simulate } from "../../infra/testing/simulation/index.ts";
import { addNode, assertConverged, cidrsOf, names } from "../support/ipam.ts";
import { ExportedService } from "../support/shared-service.ts";
import { type Figure, median } from "./stats.ts";

const SIZE = Number(process.env.CLUSTERS ?? 1000);
const NETWORKS = names("net", Math.ceil(SIZE / 50));
const [JOIN_CALMLY, JOIN_UNDER_FAULTS] = [5, 15];
const CONFIG = {
  sweepInterval: "5m",
  groups: NETWORKS.map((name) => ({
    name,
    selector: `network=${name}`,
    podCidrs: { network: name, clusterCidrs: "10.0.0.0/12" },
  })),
  serviceExports: { members: { selector: "network" } },
};

/** DynamoDB gives one partition 3,000 read units and 1,000 write units a second. */
function partitionLimits(sim) {
  const used = new Map();
  const peak = { read: 0, write: 0, throttled: 0, itemBytes: 0 };
  function serve(call, forward) {
    if (call.service !== "dynamodb" || call.operation === "DescribeTable") return forward(call);
    const { input } = call;
    const writes = input.TransactItems?.flatMap(Object.values) ?? (/Put|Delete/.test(call.operation) ? [input] : []);
    const kind = writes.length > 0 ? "write" : "read";
    const keys = Object.values(input.RequestItems ?? {})[0]?.Keys ?? [input.Key];
    const pk = (writes[0]?.Item ?? writes[0]?.Key ?? keys[0])?.pk ?? input.ExpressionAttributeValues[":pk"];
    const second = Math.floor(sim.now / 1000);
    const before = used.get(`${kind} ${pk}`);
    const meter = before?.second === second ? before : { second, units: 0 };
    used.set(`${kind} ${pk}`, meter);
    if (meter.units >= (kind === "read" ? 3000 : 1000)) {
      peak.throttled++;
      throw awsError("ThrottlingException", "Throughput exceeds the current capacity");
    }
    const output = forward(call);
    const sizes = writes.map(({ Item }) => sizeOf(Item));
    const written = sizes.reduce((sum, bytes) => sum + Math.ceil(bytes / 1024), 0) * (input.TransactItems ? 2 : 1);
    meter.units += kind === "write" ? written : Math.ceil(sizeOf(output) / 4096);
    peak[kind] = Math.max(peak[kind], meter.units);
    peak.itemBytes = Math.max(peak.itemBytes, ...sizes);
    return output;
  }
  return { serve, peak };
}

export default async function thousand(): Promise<Figure[]> {
  const all = names("c", SIZE);
  const labelsOf = (name) => ({ network: NETWORKS[all.indexOf(name) % NETWORKS.length] });
  const late = all.slice(-JOIN_CALMLY - JOIN_UNDER_FAULTS);
  const importers = all.filter((name, i) => i % 25 === 0 || late.includes(name));
  /** Each comes with a Node, whose block is among those that its network hands out first. */
  async function arrive(sim, name) {
    const block = Math.floor(all.indexOf(name) / NETWORKS.length) + (late.includes(name) ? 100 : 0);
    await addNode(sim.cluster(name), "old", { cidrs: [`10.0.${block}.0/24`] });
    if (importers.includes(name)) await new ExportedService(sim, "shop").createNamespace(name);
    return sim.join(name, labelsOf(name));
  }
  const sim = await simulate({
    seed: Number(process.env.SEED ?? 1),
    config: CONFIG,
    settle: false,
    async beforeStart(sim) {
      for (const name of all.filter((each) => !late.includes(each))) await arrive(sim, name);
    },
  });
  const { random } = sim.scheduler;
  const limits = partitionLimits(sim);
  sim.intercept = limits.serve;
  let invocations = 0;
  sim.scheduler.every(1000, () => {
    const busy = [...sim.functions.values()].reduce((sum, { busy }) => sum + busy.size, 0);
    invocations = Math.max(invocations, busy);
    for (const records of [sim.calls, sim.published, ...Object.values(sim.clusters).map(({ calls }) => calls)])
      records.length = 0;
    sim.telemetry.logs = sim.logs.filter(({ level }) => level !== "INFO").slice(-50);
    sim.telemetry.samples = [];
  });
  async function secondsUntil(what, holds) {
    const began = sim.now;
    while (!(await holds())) {
      assert.ok(sim.now - began < 20 * 60_000, `${what}: ${JSON.stringify(sim.logs.slice(-5))}`);
      await sim.run(500);
    }
    console.error(`${what}: ${(sim.now - began) / 1000} s`);
    return (sim.now - began) / 1000;
  }
  /** Asks only about the first for which it does not hold yet. */
  function forEvery(items, holds) {
    const left = [...items];
    return async () => {
      while (left.length > 0 && (await holds(left.at(-1)))) left.pop();
      return left.length === 0;
    };
  }

  const isAdopted = async (name) =>
    (await sim.table.get({ pk: "networks", sk: labelsOf(name).network }))?.members[name]?.state === "adopted";
  const start = await secondsUntil(
    "all are watched and adopted",
    forEvery(Object.keys(sim.clusters), async (name) => sim.clusters[name].watches.size > 0 && isAdopted(name)),
  );

  const api = new ExportedService(sim, "shop");
  await api.createService({}, all[0]);
  await api.putSlice(all[0], "own", ["172.16.0.1"]);
  await api.create(all[0], SERVICE_EXPORTS, {});
  const imported = (address) =>
    forEvery(
      importers.filter((name) => sim.clusters[name]),
      async (name) => (await api.addresses(name)).join() === address,
    );
  const spread = await secondsUntil("the Service is imported", imported("172.16.0.1"));

  const joins = [];
  for (const name of late.slice(0, JOIN_CALMLY)) {
    await addNode(sim.cluster(name), "new");
    const cluster = await arrive(sim, name);
    joins.push(await secondsUntil(`${name} is served`, () => cidrsOf(cluster, "new")));
  }
  assert.deepEqual(sim.problems, []);

  let faults = 0;
  const strikes = (chance) => random.chance(chance) && ++faults;
  sim.intercept = (call, forward) => {
    if (call.caller !== "watcher" && strikes(0.002)) call.environment.kill();
    else if (strikes(0.001)) call.environment.freeze(random.below(8000));
    const output = strikes(0.01) ? undefined : limits.serve(call, forward);
    if (!output || strikes(0.01)) throw awsError("InternalServerError", "lost", 500);
    return output;
  };
  sim.deliver = (_, send) => strikes(0.05) || send();
  for (const cluster of Object.values(sim.clusters))
    cluster.fault = () =>
      strikes(0.01) ? (random.chance(0.5) ? "drop" : kubeStatus(500, "InternalError")) : undefined;
  [...sim.functions.get("watcher").busy].at(-1).kill();
  const [mislabelled, added] = [[], []];
  for (const name of late.slice(JOIN_CALMLY)) {
    await arrive(sim, name);
    mislabelled.push(all[1 + random.below(SIZE - late.length - 1)]);
    await sim.join(mislabelled.at(-1), { network: "mistyped" });
    for (const cluster of Object.values(sim.clusters).filter(() => random.chance(20 / SIZE))) {
      await addNode(cluster, `after-${name}`);
      added.push([cluster, `after-${name}`]);
    }
    await sim.run(3000);
  }
  await api.putSlice(all[0], "own", ["172.16.0.2"]);
  await sim.run(10_000);

  [sim.intercept, sim.deliver] = [limits.serve, undefined];
  for (const cluster of Object.values(sim.clusters)) cluster.fault = undefined;
  for (const name of mislabelled) await sim.join(name, labelsOf(name));
  const ends = [forEvery(added, (each) => cidrsOf(...each)), forEvery(all, isAdopted), imported("172.16.0.2")];
  const recovery = await secondsUntil(
    "all is right again",
    forEvery(ends, (holds) => holds()),
  );
  let nodes = 0;
  for (const network of NETWORKS) {
    const members = all.filter((name) => labelsOf(name).network === network).map((name) => sim.clusters[name]);
    nodes += await assertConverged(sim.table, network, members);
  }
  const shards = (await sim.table.query("watcher")).length;
  sim.stop();

  const { read, write, throttled, itemBytes } = limits.peak;
  return [
    { measure: "Clusters", value: SIZE, unit: "" },
    { measure: "Shards of the watcher", value: shards, unit: "" },
    { measure: "From a cold start until all are watched and adopted", value: start, unit: "s" },
    { measure: "One ServiceExport, until the members with its namespace have its endpoints", value: spread, unit: "s" },
    { measure: "From connect to a Node's CIDR, median", value: median(joins), unit: "s" },
    { measure: "From connect to a Node's CIDR, slowest", value: Math.max(...joins), unit: "s", atMost: 60 },
    { measure: "Faults injected", value: faults, unit: "" },
    { measure: "From the last fault until all is right", value: recovery, unit: "s" },
    { measure: "Nodes checked, none overlapping", value: nodes, unit: "" },
    { measure: "Most invocations at once", value: invocations, unit: "", atMost: 1000 },
    { measure: "Largest table item", value: itemBytes / 1024, unit: "KB", atMost: 400 },
    { measure: "Busiest partition, reads", value: read, unit: "units/s" },
    { measure: "Busiest partition, writes", value: write, unit: "units/s" },
    { measure: "Table calls throttled", value: throttled, unit: "" },
    { measure: "Parameter Store calls throttled", value: sim.aws.parameters.throttled, unit: "" },
  ];
}
