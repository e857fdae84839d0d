import { readFileSync } from "node:fs";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { ASSIGNED } from "../../functions/pod-cidrs/node.ts";
import { recordsOfCluster, routeKey } from "../../functions/routes/records.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { put } from "../../shared/aws/item.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, timestamp } from "../../shared/time.ts";
import { addNode, cidrsOf, readLedger, removeNode } from "../support/ipam.ts";
import { ec2Of, mentions, throttled } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west", "south"], { shared: true });
const ROUTED = "False RouteCreated";
const UNROUTED = "True NoRouteCreated";
let ec2, deployed, east, west, south, spare;
/** All three are east's. West and south use the first too. */
let tables, shared;

const routesIn = (table) => ec2.tables.get(table).routes;
const addRoute = (table, cidr, { id }) => routesIn(table).set(cidr, { id });

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  spare = ec2.launch({ count: 40 });
  const table = (tags) => {
    const id = `rtb-${String(ec2.tables.size).padStart(17, "0")}`;
    ec2.tables.set(id, { tags, routes: new Map() });
    return id;
  };
  shared = table({ "kubernetes.io/cluster/east": "shared", "kubernetes.io/cluster/legacy": "shared" });
  tables = [shared, table({ "kubernetes.io/cluster/east": "owned" }), table({ KubernetesCluster: "east" })];
  const nat = spare.shift();
  for (const each of tables) addRoute(each, "0.0.0.0/0", nat);
  // A blackhole may name only the interface that it led to.
  ec2.inject(async ({ operation }, send) => {
    if (operation !== "DescribeRouteTables") return undefined;
    const answer = await send();
    for (const route of answer.RouteTables.flatMap(({ Routes }) => Routes))
      if (route.State === "blackhole") route.InstanceId = undefined;
    return answer;
  });

  const example = readFileSync("docs/examples/routes.outboard.yaml", "utf8").replace(/rtb-\w+/, shared);
  deployed = await world.deploy({ clusters: parse(example).clusters.map(({ kubeconfig, ...cluster }) => cluster) });
  ({ east, west, south } = world.clusters);
  await world.run(() => Promise.all([join(west, "peer"), join(south, "legacy", { cidr: "10.244.201.0/24" })]));
});

/** Every route to an instance, as "table destination target". */
function routes(about = "") {
  const lines = [...ec2.tables].flatMap(([table, { routes }]) =>
    [...routes].map(([cidr, { id }]) => `${table} ${cidr} ${id}`),
  );
  return lines.filter((line) => line.includes(about)).sort();
}
const expected = ({ id, cidrs }, where = tables) =>
  where.flatMap((table) => cidrs.map((cidr) => `${table} ${cidr} ${id}`)).sort();
const checksSource = ({ id }) => ec2.instances.get(id).check;
const warnings = async (cluster, name) => (await cluster.events(name)).map(({ message }) => message).join("\n");
const recordsOf = async (cluster, name) =>
  (await recordsOfCluster(deployed.table, cluster)).routes.filter(({ node }) => node === name);
const mutations = () => ec2.calls.filter(({ operation }) => !operation.startsWith("Describe"));
const inject = (fault) => {
  const end = ec2.inject(fault);
  onTestFinished(end);
  return end;
};
const isFor = (call, wanted, value) => call.operation === wanted && mentions(call, `"${value}"`);
const setStatus = (cluster, name, condition) =>
  cluster.kube.patch(
    NODES,
    { name },
    { status: { conditions: [condition] } },
    { type: "strategic", subresource: "status" },
  );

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

/** Deletes a Node so that only the allocator hears of it. */
async function removeUnheard(cluster, name) {
  await deployed.idle();
  const lost = Promise.withResolvers();
  deployed.deliver = (event, deliver) => (event.detail?.controller === "routes" ? lost.resolve() : deliver());
  await removeNode(cluster, name);
  await lost.promise;
  deployed.deliver = undefined;
  await until("its claim is released", async () =>
    (await readLedger(deployed.table, "prod")).claims.every(({ node }) => node !== name),
  );
}

test("an existing route is adopted, and the sweep repairs what hints missed", async () => {
  const instance = spare.pop();
  addRoute(shared, "10.244.210.0/24", instance);
  ec2.instances.get(instance.id).check = false;
  const before = mutations().length;
  await join(west, "adopted", { cidr: "10.244.210.0/24", instance });
  expect(mutations()).toHaveLength(before);

  const robbed = await join(west, "robbed");
  await removeUnheard(west, "adopted");
  routesIn(shared).delete(robbed.cidrs[0]);
  ec2.instances.get(robbed.id).check = true;
  deployed.tick();
  await poll(() => routes(instance.id)).toEqual([]);
  await poll(() => routes(robbed.id)).toEqual(expected(robbed, [shared]));
  await deployed.idle();
  // The adopted instance's check was not ours to restore.
  expect([checksSource(robbed), checksSource(instance)]).toEqual([false, false]);
});

test("a destination that another network routes is left alone, whether its Node comes or goes", async () => {
  const first = await join(south, "first", { cidr: "10.244.211.0/24" });
  const second = await join(east, "second", { cidr: "10.244.211.0/24", condition: UNROUTED });
  expect(await warnings(east, "second")).toContain(
    `in ${shared}: it has a route to ${first.id.replace("i-", "eni-")}, ${first.id}`,
  );
  expect((await east.events("second"))[0]).toMatchObject({
    type: "Warning",
    reason: "FailedToCreateRoute",
    source: { component: "route_controller" },
  });
  expect(routes(second.id)).toEqual(expected(second, tables.slice(1)));

  // Someone takes one of ours over by hand, which makes it theirs.
  await deployed.idle();
  addRoute(tables[1], "10.244.211.0/24", first);
  await removeNode(east, "second");
  await poll(() => routes("10.244.211.0/24")).toEqual(expected(first, tables.slice(0, 2)));
  await deployed.idle();
  expect(routes("10.244.211.0/24")).toEqual(expected(first, tables.slice(0, 2)));

  // The instance still forwards for that route, so its check stays off.
  await removeNode(south, "first");
  await poll(async () => (await recordsOfCluster(deployed.table, "south")).checks.map(({ node }) => node)).toEqual([
    "legacy",
  ]);
  expect(checksSource(first)).toBe(false);
});

test("a block's new holder replaces its network's route, but not on the word of a ledger that lacks the peer", async () => {
  const cidr = "10.244.212.0/24";
  const former = await join(west, "former", { cidr });
  await removeUnheard(west, "former");
  const setWest = (state) =>
    deployed.table.update({ pk: "networks", sk: "prod" }, (network) => ({
      ...network,
      members: { ...network.members, west: { ...network.members.west, state } },
    }));
  await deployed.idle();
  await setWest("due");
  const heir = await join(east, "heir", { cidr, condition: UNROUTED });
  expect(await warnings(east, "heir")).toContain("Node former of cluster west may still hold it");
  expect(routes(former.id)).toEqual(expected(former, [shared]));

  await setWest("adopted");
  await becomes(east, "heir", ROUTED);
  expect(ec2.calls.some((call) => isFor(call, "DeleteRoute", cidr))).toBe(false);
  await deployed.sweep();
  expect(routes(cidr)).toEqual(expected(heir));

  // Two live Nodes with one CIDR do not fight over its route.
  await join(west, "twin", { cidr, condition: UNROUTED });
  await join(east, "sibling", { cidr, condition: UNROUTED });
  expect(routes(cidr)).toEqual(expected(heir));
  await Promise.all([removeNode(west, "twin"), removeNode(east, "sibling")]);
});

test.each([
  ["with a ledger", () => west, "10.244.213.0/24"],
  ["without one", () => south, "10.244.214.0/24"],
])("a delete that lands on the next holder's route wakes that holder, %s", async (_, clusterOf, cidr) => {
  const cluster = clusterOf();
  await join(cluster, "leaving", { cidr });
  const deleting = gate();
  inject(async (call) => void (isFor(call, "DeleteRoute", cidr) && (await deleting.hold())));
  await removeNode(cluster, "leaving");
  await deleting.reached;
  const next = await join(cluster, "next", { cidr });
  expect(routes(cidr)).toEqual(expected(next, [shared]));

  const created = ec2.count("CreateRoute");
  deleting.open();
  await poll(() => ec2.count("CreateRoute")).toBeGreaterThan(created);
  await poll(() => routes(cidr)).toEqual(expected(next, [shared]));
});

test("a route is recorded before it is created, and one that lands after its Node has gone is removed", async () => {
  const [cidr, creating, instance] = ["10.244.215.0/24", gate(), spare.pop()];
  inject(async (call) => void (isFor(call, "CreateRoute", cidr) && (await creating.hold())));
  await addNode(south, "brief", { cidrs: [cidr], spec: { providerID: instance.providerId } });
  await creating.reached;
  expect(await recordsOf("south", "brief")).toMatchObject([{ cidr, tableId: shared, state: "pending" }]);
  await removeNode(south, "brief");
  await until("its check is restored", () => checksSource(instance));
  creating.open();
  await poll(() => ec2.calls.some((call) => isFor(call, "DeleteRoute", cidr))).toBe(true);
  await poll(() => recordsOf("south", "brief")).toEqual([]);
  expect(routes(cidr)).toEqual([]);
});

test("a blackhole of ours is removed, and the route returns with the instance", async () => {
  const node = await join(west, "sleeper");
  ec2.stop(node.id);
  await setStatus(west, "sleeper", { type: "Ready", status: "Unknown" });
  await becomes(west, "sleeper", UNROUTED);
  expect(routes(node.id)).toEqual([]);

  ec2.start(node.id);
  await setStatus(west, "sleeper", { type: "Ready", status: "True" });
  await becomes(west, "sleeper", ROUTED);
  expect(routes(node.id)).toEqual(expected(node, [shared]));
});

test("a full table gives a Warning and both alarms, and a deletion serves the Node that waits", async () => {
  const leaving = await join(east, "making-room");
  const end = inject((call) =>
    isFor(call, "CreateRoute", tables[1]) && call.input.DestinationCidrBlock
      ? awsError("RouteLimitExceeded")
      : undefined,
  );
  const node = await join(east, "crowded", { condition: UNROUTED });
  expect(await warnings(east, "crowded")).toContain(`${node.cidrs[0]} in ${tables[1]}: the table is full`);
  expect(routes(node.id)).toHaveLength(5);
  await poll(() => deployed.metric("RouteTableFull", { RouteTable: tables[1] })).toContain(1);

  await setStatus(east, "crowded", {
    type: "NetworkUnavailable",
    lastTransitionTime: timestamp(clock.now() - 301_000),
  });
  deployed.tick();
  await poll(() => deployed.metric("LongestWaitForRoute", { Cluster: "east" }).at(-1)).toBeGreaterThan(300);
  await deployed.idle();

  end();
  await removeNode(east, "making-room");
  await becomes(east, "crowded", ROUTED);
  expect([routes(node.id), routes(leaving.id)]).toEqual([expected(node), []]);
});

test("throttling, a lost reply and an instance that EC2 does not know yet only delay a Node", async () => {
  const instance = spare.pop();
  const faults = [throttled, throttled, (send) => send().then(() => awsError("InternalError", "injected", 500))];
  inject((call, send) => (isFor(call, "CreateRoute", instance.id) ? faults.shift()?.(send) : undefined));
  ec2.instances.get(instance.id).hidden = true;
  await addNode(west, "delayed", { spec: { providerID: instance.providerId } });
  await until("EC2 is asked", () => ec2.calls.some((call) => isFor(call, "DescribeInstances", instance.id)));
  instance.hidden = false;
  await becomes(west, "delayed", ROUTED);
  expect(faults).toEqual([]);
  expect(routes(instance.id)).toEqual(expected({ ...instance, cidrs: await cidrsOf(west, "delayed") }, [shared]));
  expect(await warnings(west, "delayed")).not.toContain("Could not create the route");
  await poll(() => deployed.stuck("routes", "west")).not.toContain("delayed");
});

test("changes wait for their turn in a bucket that all invocations share", async () => {
  const key = { pk: "routes#@", sk: "own#us-east-1#CreateRoute" };
  await deployed.idle();
  // As if others had used the whole burst, and the next two seconds.
  const [start, instance] = [clock.now(), spare.pop()];
  await deployed.table.write(put(key, { fullAt: start + 12_000 }, await deployed.table.get(key)));
  const times = [];
  inject((call) => void (isFor(call, "CreateRoute", instance.id) && times.push(clock.now())));
  await join(west, "patient", { instance });
  expect(times[0] - start).toBeGreaterThan(2000);
  await deployed.table.update(key, () => ({ fullAt: 0 }));
});

test.each([
  ["with a range", () => west],
  ["without one", () => south],
])(
  "a Node that claims the default route and the NAT instance is refused, and takes neither with it, %s",
  async (_, clusterOf) => {
    const cluster = clusterOf();
    const [route] = routes(`${shared} 0.0.0.0/0`);
    const nat = route.split(" ")[2];
    await deployed.idle();
    const before = mutations().length;
    const { metadata } = await addOn(cluster, "usurper", `aws:///${nat}`, "0.0.0.0/0");
    await poll(() => warnings(cluster, "usurper")).toMatch(/0\.0\.0\.0\/0 would be a default route\. To fix: /);
    expect(await recordsOf(cluster.name, "usurper")).toEqual([]);

    // The first release would have adopted it.
    const place = { tableId: shared, cidr: "0.0.0.0/0" };
    const holder = { cluster: cluster.name, node: "usurper", uid: metadata.uid };
    const record = { ...holder, ...place, instanceId: nat, targets: [nat], state: "created", at: 0 };
    await deployed.table.write(put(routeKey(cluster === west ? "prod" : "@south", place), record, undefined));
    await removeNode(cluster, "usurper");
    await poll(() => warnings(cluster, "usurper")).toContain("outlives its Node");
    await poll(() => recordsOf(cluster.name, "usurper")).toEqual([]);
    expect([routes(`${shared} 0.0.0.0/0`), mutations().length]).toEqual([[route], before]);
  },
);

test("nothing is routed outside the pod ranges, below the floor, into the VPC or to another cluster's instance", async () => {
  const [theirs] = ec2.launch({ cluster: "another" });
  const refusals = [
    [west, "outside", { cidr: "192.168.7.0/24" }, "is outside the cluster's pod ranges (10.244.0.0/16)"],
    [west, "stolen", { instance: theirs }, "is tagged for the cluster another, not for west"],
    [south, "huge", { cidr: "10.64.0.0/10" }, "is larger than a /20"],
    [south, "subnet", { cidr: "172.31.0.0/20" }, "overlaps the VPC's own range 172.31.0.0/16"],
  ];
  const working = spare.pop();
  addRoute(shared, "192.168.8.0/24", working);
  await deployed.idle();
  const [before, all] = [mutations().length, routes()];
  for (const [cluster, name, options, why] of refusals) {
    await join(cluster, name, { ...options, condition: UNROUTED });
    expect(await warnings(cluster, name)).toContain(why);
  }
  await addOn(west, "inherited", working.providerId, "192.168.8.0/24");
  await poll(() => warnings(west, "inherited")).toContain("Left a working route as it is");
  await addNode(west, "abroad", { spec: { providerID: "aws://eu-north-1b/i-0123456789abcdef0" } });
  await poll(() => warnings(west, "abroad")).toContain("knows no instance");
  expect([await conditionOf(west, "inherited"), await conditionOf(west, "abroad")]).toEqual([undefined, undefined]);

  await deployed.sweep();
  const found = (await deployed.findings()).join("\n");
  const names = [...refusals, [west, "inherited"], [west, "abroad"]];
  for (const [, name] of names) expect(found).toContain(`Node ${name}`);
  for (const [cluster, name] of names) await removeNode(cluster, name);
  await poll(() => deployed.stuck("routes", "west")).toEqual([]);
  await deployed.idle();
  expect([routes(), mutations().length]).toEqual([all, before]);
});

test("an unrecorded route in the pod range goes or is replaced once its instance has ended, and no sooner", async () => {
  const [ended, stopped, beyond, blocking] = spare.splice(0, 4);
  const vanished = { id: "i-0000000000000dead" };
  const leftovers = { 220: ended, 221: vanished, 222: stopped, 223: blocking };
  for (const [block, instance] of Object.entries(leftovers)) addRoute(shared, `10.244.${block}.0/24`, instance);
  addRoute(shared, "10.99.0.0/24", beyond);
  ec2.terminate(ended.id, beyond.id, blocking.id);
  ec2.stop(stopped.id);

  const heir = await join(west, "next-in-line", { cidr: "10.244.223.0/24" });
  expect(routes("10.244.223.0/24")).toEqual(expected(heir, [shared]));
  deployed.tick();
  await poll(async () => [...routes(ended.id), ...routes(vanished.id)]).toEqual([]);
  await deployed.idle();
  expect([routes(stopped.id), routes(beyond.id)].flat()).toHaveLength(2);
});

test("a zone that is out keeps no other zone's Node from its route, even in a sweep", async () => {
  const [lost] = ec2.launch({ zone: "us-east-1c" });
  await join(west, "in-outage", { instance: lost });
  const robbed = await join(west, "beside-outage");
  await deployed.idle();
  inject((call) => (isFor(call, "DescribeInstances", lost.id) ? awsError("Unavailable") : undefined));
  routesIn(shared).delete(robbed.cidrs[0]);
  deployed.tick();
  await poll(() => routes(robbed.id)).toEqual(expected(robbed, [shared]));
  expect(await conditionOf(west, "in-outage")).toBe(ROUTED);
});
