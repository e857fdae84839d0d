import { readFileSync } from "node:fs";
import * as sdk from "@aws-sdk/client-ec2";
import { afterAll, beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { ASSIGNED } from "../../functions/pod-cidrs/node.ts";
import { recordsOfCluster } from "../../functions/routes/records.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { until } from "../../infra/testing/wait.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { startEc2 } from "../support/ec2.ts";
import { addNode, cidrsOf, removeNode } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west", "south"], { shared: true });
const ROUTED = "False RouteCreated";
const UNROUTED = "True NoRouteCreated";
let ec2, deployed, east, west, south, clusters, spare;
/** All three are east's. West and south use the first too. */
let tables, shared, untagged;

// biome-ignore lint/performance/noDynamicNamespaceImportAccess: tests are not bundled
const send = (action, input) => ec2.client.send(new sdk[`${action}Command`](input));
const addRoute = (RouteTableId, DestinationCidrBlock, { id }) =>
  send("CreateRoute", { RouteTableId, DestinationCidrBlock, InstanceId: id });

beforeAll(async () => {
  ec2 = await startEc2();
  spare = await ec2.launch({ count: 10 });
  const [{ VpcId }] = (await send("DescribeVpcs", {})).Vpcs;
  const table = async (tags) => {
    const Tags = Object.entries(tags).map(([Key, Value]) => ({ Key, Value }));
    const input = { VpcId, TagSpecifications: [{ ResourceType: "route-table", Tags }] };
    return (await send("CreateRouteTable", input)).RouteTable.RouteTableId;
  };
  shared = await table({ "kubernetes.io/cluster/east": "shared", "kubernetes.io/cluster/legacy": "shared" });
  tables = [shared, await table({ "kubernetes.io/cluster/east": "owned" }), await table({ KubernetesCluster: "east" })];
  untagged = await table({ KubernetesCluster: "another" });

  const example = readFileSync("docs/examples/routes.outboard.yaml", "utf8").replace(/rtb-\w+/, shared);
  clusters = parse(example).clusters.map(({ kubeconfig, ...cluster }) => cluster);
  deployed = await world.deploy({ clusters }, { ec2: ec2.url });
  ({ east, west, south } = world.clusters);
});
afterAll(() => ec2?.close());

/** Every route to an instance or an interface, as "table destination target". */
async function routes(about = "") {
  const { RouteTables } = await send("DescribeRouteTables", {});
  const lines = RouteTables.flatMap(({ RouteTableId, Routes }) =>
    Routes.filter(({ GatewayId }) => !GatewayId).map((route) => {
      const destination = route.DestinationCidrBlock ?? route.DestinationIpv6CidrBlock;
      return `${RouteTableId} ${destination} ${route.InstanceId ?? route.NetworkInterfaceId}`;
    }),
  );
  return lines.filter((line) => line.includes(about)).sort();
}
const expected = ({ id, cidrs }, where = tables) =>
  where.flatMap((table) => cidrs.map((cidr) => `${table} ${cidr} ${id}`)).sort();
const checksSource = async ({ id }) =>
  (await send("DescribeInstances", { InstanceIds: [id] })).Reservations[0].Instances[0].SourceDestCheck;
const warnings = async (cluster, name) => (await cluster.events(name)).map(({ message }) => message).join("\n");
const recordsOf = async (cluster, name) =>
  (await recordsOfCluster(deployed.table, cluster)).routes.filter(({ node }) => node === name);
const mutations = () => ec2.calls.filter(({ action }) => !action.startsWith("Describe"));
const isFor = ({ action, params }, wanted, value) => action === wanted && [...params.values()].includes(value);

async function conditionOf(cluster, name) {
  const { status } = await cluster.kube.get(NODES, { name });
  const condition = status.conditions?.find(({ type }) => type === "NetworkUnavailable");
  return condition && `${condition.status} ${condition.reason}`;
}
const becomes = (cluster, name, condition) =>
  until(`${name} is ${condition}`, async () => (await conditionOf(cluster, name)) === condition, { timeoutMs: 60_000 });

/** The annotation passes a chosen CIDR off as the allocator's own, which would otherwise stop for a second allocator. */
const addOn = (cluster, name, providerID, cidr = undefined) =>
  addNode(cluster, name, { ...(cidr && { cidrs: [cidr], annotations: { [ASSIGNED]: cidr } }), spec: { providerID } });

/** Adds a Node on an instance of its own, and waits for its condition. */
async function join(cluster, name, { cidr = undefined, instance = spare.pop(), condition = ROUTED } = {}) {
  await addOn(cluster, name, instance.providerId, cidr);
  await becomes(cluster, name, condition);
  if (condition === UNROUTED) await until(`${name} is told why`, () => warnings(cluster, name));
  return { ...instance, cidrs: await cidrsOf(cluster, name) };
}

test("routes of both families appear in three tables and follow churn, and other routes are untouched", async () => {
  const [nat, stranger] = spare.splice(0, 2);
  for (const table of tables) await addRoute(table, "0.0.0.0/0", nat);
  // Another cluster's routes in the same range: one that Outboard knows nothing of, and two that it made.
  await addRoute(shared, "10.244.200.0/24", stranger);
  ec2.blackholes.set(stranger.id, stranger.interfaceId);
  const peer = await join(west, "peer");
  const legacy = await join(south, "legacy", { cidr: "10.244.201.0/24" });
  const others = await routes();
  expect(others).toEqual(expect.arrayContaining([...expected(peer, [shared]), ...expected(legacy, [shared])]));
  expect(others).toHaveLength(6);

  const [a, b] = await Promise.all([join(east, "a"), join(east, "b")]);
  expect(a.cidrs).toHaveLength(2);
  expect(await routes()).toEqual([...others, ...expected(a), ...expected(b)].sort());
  expect(await routes(untagged)).toEqual([]);
  expect([await checksSource(a), await checksSource(nat)]).toEqual([false, true]);
  // moto would take an IPv6 destination in either field.
  expect(mutations().filter(({ params }) => params.get("DestinationCidrBlock")?.includes(":"))).toEqual([]);

  await removeNode(east, "a");
  const c = await join(east, "c");
  await expect.poll(() => routes()).toEqual([...others, ...expected(b), ...expected(c)].sort());
  await expect.poll(() => checksSource(a)).toBe(true);
  await expect.poll(() => recordsOf("east", "a")).toEqual([]);

  await deployed.idle();
  const before = [mutations().length, east.proxy.writes.length];
  await deployed.sweep();
  expect([mutations().length, east.proxy.writes.length]).toEqual(before);
  // Two invocations may each make or delete one route, and both then count it.
  expect(deployed.total("RoutesCreated")).toBeGreaterThanOrEqual(20);
  expect(deployed.total("RoutesDeleted")).toBeGreaterThanOrEqual(6);
  expect(deployed.metric("RoutesInTable", { RouteTable: tables[1] }).at(-1)).toBe(4);

  const { stdout } = await deployed.cli("cidrs");
  expect(stdout).toMatch(new RegExp(`${shared} +4 +2 +0`));
  expect(stdout).toMatch(new RegExp(`${b.cidrs[1]} +east +b +${b.id} +${tables.toSorted().join(", ")}`));
  expect(stdout).toMatch(new RegExp(`10.244.201.0/24 +south +legacy +${legacy.id} +${shared}`));
});

test("an instance with several interfaces is routed through its primary one", async () => {
  const instance = spare.pop();
  const { SubnetId } = (await send("DescribeNetworkInterfaces", { NetworkInterfaceIds: [instance.interfaceId] }))
    .NetworkInterfaces[0];
  const { NetworkInterfaceId } = (await send("CreateNetworkInterface", { SubnetId })).NetworkInterface;
  await send("AttachNetworkInterface", { NetworkInterfaceId, InstanceId: instance.id, DeviceIndex: 1 });
  const { cidrs } = await join(west, "two-legged", { instance });
  expect(await routes(cidrs[0])).toEqual(expected({ id: instance.interfaceId, cidrs }, [shared]));
  expect(mutations().some((call) => isFor(call, "ModifyNetworkInterfaceAttribute", instance.interfaceId))).toBe(true);
  await removeNode(west, "two-legged");
  await expect.poll(() => routes(cidrs[0])).toEqual([]);
});

test("a dry run changes nothing, a missing table takes no Node out of service, and a destroyed cluster can be cleared", async () => {
  await deployed.idle();
  const dry = { ...clusters[0], routes: { dryRun: true } };
  const mistyped = { ...clusters[1], routes: { routeTableIds: [shared, "rtb-00000000"] } };
  deployed = await world.deploy({ clusters: [dry, mistyped] }, { ec2: ec2.url });
  await deployed.sweep();
  const before = [mutations().length, await recordsOfCluster(deployed.table, "east")];
  await addNode(east, "rehearsed", { spec: { providerID: spare.pop().providerId } });
  await removeNode(east, "b");
  const rehearsed = () =>
    deployed.logs.filter(({ function: name, message }) => name === "routes" && message === "dry run: would write");
  await expect
    .poll(() => rehearsed().map(({ action, object }) => `${action} ${object}`))
    .toEqual(expect.arrayContaining(["create a route rehearsed", "delete a route b"]));
  await deployed.idle();
  expect([mutations().length, await recordsOfCluster(deployed.table, "east")]).toEqual(before);
  expect(await conditionOf(east, "rehearsed")).toBeUndefined();

  const node = await join(west, "held-back", { condition: UNROUTED });
  expect(await warnings(west, "held-back")).toContain("us-east-1 has no route table rtb-00000000");
  expect(await routes(node.id)).toEqual(expected(node, [shared]));
  expect(await conditionOf(west, "peer")).toBe(ROUTED);

  const all = await routes();
  const args = ["disconnect", "--cluster", "south", "--gone", "--yes", "--local", "--config", deployed.file];
  const gone = () => runCli(args, { env: { AWS_ENDPOINT_URL_EC2: ec2.url } });
  await south.stop();
  const instances = (await recordsOfCluster(deployed.table, "south")).routes.map(({ instanceId }) => instanceId);
  expect(await gone()).toMatchObject({ code: 1, stderr: expect.stringContaining("EC2 still has i-") });
  await ec2.terminate(...instances);
  const { stdout } = await gone();
  expect(stdout).toMatch(/delete 1 route in us-east-1[\s\S]*south: disconnected/);
  expect(await routes()).toEqual(all.filter((line) => !/10\.244\.201\./.test(line)));
  expect(await recordsOfCluster(deployed.table, "south")).toEqual({ routes: [], checks: [] });
});
