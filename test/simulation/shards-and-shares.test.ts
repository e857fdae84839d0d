import { afterEach, beforeAll, expect, test } from "vitest";
import { PODS } from "../../functions/balancer/api.ts";
import { gate, until } from "../../infra/testing/index.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { leaseKey, readLeases, summarize } from "../../shared/fleet/lease.ts";
import { priority, Shop } from "../support/balancer.ts";
import { addNode, cidrsOf, converged, join, names } from "../support/ipam.ts";
import { mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"], { shared: true });
let [deployed, east, west] = [];

function deploy(shards) {
  const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/8" };
  return world.deploy({
    watcher: { shards },
    clusters: [
      { name: "east", podCidrs, balancer: {} },
      { name: "west", podCidrs },
    ],
  });
}

beforeAll(() =>
  world.run(async () => {
    ({ east, west } = world.clusters);
    deployed = await deploy(2);
    await Promise.all([join(east, "first"), join(west, "first")]);
  }),
);

afterEach(() => {
  [east.fault, west.fault, deployed.intercept] = [];
});

test("a cluster whose patches hang keeps only its share of the invocations, and loses no Node", async () => {
  const { promise: answered, resolve: answer } = Promise.withResolvers();
  const hung = new Set();
  west.fault = async ({ method, path }) => {
    if (method !== "PATCH") return;
    hung.add(path);
    await answered;
  };
  const yields = () => deployed.total("ClustersYielded", { Controller: "podCidrs" });
  // One at a time, so that each has an invocation of its own until the share is used up.
  for (const name of names("hung", 9)) {
    await addNode(west, name);
    await until("it is hinted", () => deployed.hints.some(({ keys }) => keys.some((key) => key.name === name)));
    await until("it hangs or yields", () => hung.has(`/api/v1/nodes/${name}`) || yields() > 0);
  }
  await join(east, "unhindered");
  // Had it waited for an invocation to come free, that one's patch would have timed out first.
  expect(deployed.logs.filter(({ error }) => /no answer/.test(error))).toEqual([]);
  await poll(yields).toBeGreaterThan(0);

  answer();
  expect(await converged(deployed.table, "prod", [east, west])).toBe(12);
  await poll(() => deployed.stuck("podCidrs", "west")).toEqual([]);
});

test("only the pods that some Balancer selects are read, and none without one", async () => {
  const podRequests = () => east.calls.filter(({ path, query }) => path.endsWith("/pods") && query.has("watch"));
  expect(east.calls.filter(({ path }) => /\/(pods|replicasets)$/.test(path))).toEqual([]);
  const asked = () =>
    podRequests()
      .map(({ path, query }) => `${path} ${query.get("labelSelector")}`)
      .at(-1);

  const [shop, other] = await Promise.all(["shop", "other"].map((namespace) => Shop.open(east, namespace, "a", "b")));
  // A pod that comes between the Balancer's reconcile and the list of its pods is found by the sweep that follows.
  const listing = gate();
  east.fault = async ({ path, query }) =>
    void (path.endsWith("/pods") && query.get("labelSelector") === "app in (web)" && (await listing.hold()));
  await shop.balancer({ policy: priority("a", "b") });
  await listing.reached;
  await poll(() => shop.status()).toMatchObject({ replicas: 0 });
  await deployed.idle();
  await shop.pod("early", { app: "web", part: "a" });
  listing.open();
  await poll(() => shop.status()).toMatchObject({ replicas: 1 });
  await poll(asked).toBe("/api/v1/namespaces/shop/pods app in (web)");

  await other.balancer({ selector: { matchLabels: { app: "api" } } });
  await poll(asked).toBe("/api/v1/pods app in (api,web)");
  await deployed.idle();
  await east.kube.delete(PODS, shop.ref("early"));
  await poll(() => shop.status()).toMatchObject({ replicas: 0 });
  expect(east.calls.filter(({ path }) => path.endsWith("/replicasets"))).toEqual([]);
});

test("a shard's crash leaves the other watching, and a change in their number loses nothing", async () => {
  expect((await readLeases(deployed.table)).map(({ clusters }) => Object.keys(clusters))).toEqual([["east"], ["west"]]);
  await poll(() => deployed.metric("ClustersWatched").at(-1)).toBe(2);
  const watcher = deployed.functions.get("watcher");
  // The schedule must not start it again yet.
  deployed.intercept = (call, forward) =>
    call.operation === "PutItem" && mentions(call, "lease#1")
      ? Promise.reject(awsError("ValidationException"))
      : forward(call);
  await watcher.kill();
  for (const shard of [0, 1]) await deployed.table.update(leaseKey(shard), (lease) => ({ ...lease, expiresAt: 0 }));
  deployed.telemetry.samples = [];
  void deployed.functions.get("watcher").invoke({ shard: 0 });
  await addNode(west, "unwatched");
  await join(east, "watched");
  expect([await cidrsOf(west, "unwatched"), deployed.metric("ClustersWatched")]).toEqual([undefined, []]);
  expect(summarize(await readLeases(deployed.table)).silent).toHaveLength(1);
  deployed.intercept = undefined;

  deployed = await deploy(1);
  await poll(() => cidrsOf(west, "unwatched")).toHaveLength(1);
  expect((await readLeases(deployed.table)).map(({ clusters }) => Object.keys(clusters).sort())).toEqual([
    ["east", "west"],
  ]);
});

test("a pause that is lifted while an adopted cluster is down blocks nothing, and that cluster is read again later", async () => {
  await deployed.idle();
  const member = async () => (await deployed.table.get({ pk: "networks", sk: "prod" })).members.west;
  const before = await until("west is adopted", async () => (await member()).state === "adopted" && member());
  west.fault = () => "drop";
  await deployed.pause();
  await deployed.resume();
  const swept = () => deployed.sweep().then(member);
  await poll(swept).toMatchObject({ state: "due", rechecking: true });
  await join(east, "meanwhile");

  west.fault = undefined;
  await poll(member).toMatchObject({ state: "adopted", epoch: expect.not.stringMatching(before.epoch) });
});
