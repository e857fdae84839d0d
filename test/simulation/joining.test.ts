import { expect, test } from "vitest";
import { awsError, kubeStatus, simulate } from "../../infra/testing/simulation/index.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { addNode, assertConverged, cidrsOf, names, readLedger, removeNode } from "../support/ipam.ts";
import { WIDGETS } from "../support/widgets.ts";

const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/16" };
const PROD = { env: "prod" };
const NETWORK = {
  groups: [{ name: "prod", selector: "env=prod", podCidrs }],
  clusters: [{ name: "east", labels: PROD }],
};
const TAG = { "outboard.dev/fleet": "main" };
const discovery = { eks: { tag: "outboard.dev/fleet=main" } };
const served = async (sim, cluster, node) => {
  await addNode(cluster, node);
  return sim.until(() => cidrsOf(cluster, node), 60_000);
};

async function joinBesideWarmAllocator(cuts = []) {
  const sim = await simulate({ config: NETWORK, cuts });
  const { east } = sim.clusters;
  expect(await served(sim, east, "a")).toEqual(["10.0.0.0/24"]);
  await addNode(sim.cluster("west"), "old", { cidrs: ["10.0.1.0/24"] });
  // The newcomer is slow, so only the view of the fleet can hold the allocator back.
  sim.clusters.west.stop();
  await sim.join("west", PROD);
  await addNode(east, "b");
  await sim.run(2000);
  sim.clusters.west.start();
  return { sim, given: await sim.until(() => cidrsOf(east, "b")) };
}

test("a warm allocator does not hand out a block that a newcomer holds", async () => {
  const { sim, given } = await joinBesideWarmAllocator();
  expect(given).toEqual(["10.0.2.0/24"]);
  expect(await served(sim, sim.clusters.west, "c")).toEqual(["10.0.3.0/24"]);
  expect(sim.problems).toEqual([]);
});

test("it would, if it went by the fleet as it last saw it", async () => {
  const cut = ["shared/engine/contexts.ts", "deployment.fleet(0)", "Promise.resolve(config)"];
  const stale = ["shared/engine/engine.ts", "this.#adopt(await this.deployment.refresh(0))", "{}"];
  expect((await joinBesideWarmAllocator([cut, stale])).given).toEqual(["10.0.1.0/24"]);
});

test("a mistyped label freezes a cluster, which keeps its claims and blocks nobody, and the right one brings it back", async () => {
  const sim = await simulate({ config: NETWORK });
  const [{ east }, west] = [sim.clusters, await sim.join("west", PROD)];
  expect(await served(sim, west, "a")).toEqual(["10.0.0.0/24"]);
  await sim.join("west", { env: "prdo" });
  await sim.run(10_000);
  const writes = west.writes.length;
  await addNode(west, "by-hand", { cidrs: ["10.0.2.0/24"] });
  await addNode(west, "b");
  await sim.sweep();
  expect(await sim.member("west")).toMatchObject({ runs: {}, frozen: ["podCidrs"] });
  expect(sim.metric("ClusterFrozen", { Cluster: "west" })).toContain(1);
  expect([west.writes.length, west.watches.size]).toEqual([writes, 0]);
  expect(await served(sim, east, "c")).toEqual(["10.0.1.0/24"]);

  await sim.join("west", PROD);
  await served(sim, east, "d");
  await sim.settle();
  expect(await assertConverged(sim.table, "prod", [east, west])).toBe(5);
  expect([(await sim.member("west")).frozen, sim.problems]).toEqual([undefined, []]);
});

test("members outlive the loss of the table, and so do their blocks", async () => {
  const sim = await simulate({ config: NETWORK });
  const west = await sim.join("west", PROD);
  await served(sim, west, "a");
  await sim.settle();
  sim.aws.table.wipe();
  expect(await served(sim, sim.clusters.east, "b")).toEqual(["10.0.1.0/24"]);
  await sim.sweep();
  expect((await sim.member("west")).runs).toEqual({ podCidrs: "prod" });
  expect(await served(sim, west, "c")).toEqual(["10.0.2.0/24"]);
});

test("a deployment that makes two groups disagree leaves a member what it had", async () => {
  const sim = await simulate({ config: { groups: NETWORK.groups } });
  const west = await sim.join("west", { ...PROD, tier: "gold" });
  const gold = { name: "gold", selector: "tier=gold", podCidrs: { clusterCidrs: "10.9.0.0/16" } };
  await sim.redeploy({ groups: [gold, ...NETWORK.groups] });
  await sim.run(70_000);
  expect((await sim.member("west")).waiting.problem).toMatch(
    /gold and prod select it.*different settings for podCidrs/,
  );
  expect(await served(sim, west, "a")).toEqual(["10.0.0.0/24"]);
  await expect(sim.join("north", { ...PROD, tier: "gold" })).rejects.toThrow("different settings");
});

test("the watcher starts further shards as clusters join", async () => {
  const cuts = [["shared/fleet/shards.ts", "emptiest.room--;", "emptiest.room -= Math.min(25, emptiest.room);"]];
  const sim = await simulate({ config: { groups: NETWORK.groups }, cuts });
  for (const name of names("c", 5)) await sim.join(name, PROD);
  await sim.run(20_000);
  expect(sim.functions.get("watcher").busy.size).toBe(3);
  for (const cluster of Object.values(sim.clusters)) await served(sim, cluster, "a");
});

test.each([1, 2, 3])("clusters join and leave a network under faults, and none overlap (seed %i)", async (seed) => {
  const sim = await simulate({ seed, config: { ...NETWORK, sweepInterval: "2m" } });
  const { random } = sim.scheduler;
  const pick = (items) => items[random.below(items.length)];
  sim.intercept = (call, forward) => {
    if (random.chance(0.01)) call.environment.kill();
    else if (random.chance(0.02)) call.environment.freeze(random.below(8000));
    const output = random.chance(0.02) ? undefined : forward(call);
    if (!output || random.chance(0.02)) throw awsError("InternalServerError", "lost", 500);
    return output;
  };
  sim.deliver = (_, send) => random.chance(0.1) || send();
  const others = names("c", 4);
  const [joined, brought] = [new Set(["east"]), []];
  let freezes = 0;
  for (let step = 0; step < 60; step++) {
    const name = pick(others);
    if (random.chance(0.25)) {
      // What a newcomer holds is free until then, and is among what the allocator would soon hand out.
      const { claims } = await readLedger(sim.table, "prod");
      const taken = new Set([...brought, ...claims.flatMap(({ cidrs }) => cidrs)]);
      const next = names("10.0", 256).map((each) => `${each.replace("-", ".")}.0/24`);
      const block = next.filter((each) => !taken.has(each))[6];
      brought.push(block);
      if (!joined.has(name)) await addNode(sim.cluster(name), "old", { cidrs: [block] });
      const cluster = await sim.join(name, !joined.has(name) || random.chance(0.5) ? PROD : { env: "dev" });
      cluster.fault = () => (random.chance(0.03) ? pick(["drop", kubeStatus(500, "InternalError")]) : undefined);
      joined.add(name);
      if ((await sim.member(name)).frozen) freezes++;
    }
    const cluster = sim.clusters[pick([...joined])];
    await addNode(cluster, `n-${step}`);
    if (random.chance(0.2)) await removeNode(cluster, `n-${random.below(step + 1)}`);
    await sim.run(random.below(3000));
  }
  sim.intercept = sim.deliver = undefined;
  for (const name of joined) sim.clusters[name].fault = undefined;
  for (const name of others.filter((each) => joined.has(each))) await sim.join(name, PROD);
  await sim.run(8 * 60_000);
  expect(await assertConverged(sim.table, "prod", Object.values(sim.clusters))).toBeGreaterThan(40);
  expect([joined.size > 3, freezes > 0]).toEqual([true, true]);
});

test("a tagged cluster waits for its owner's consent, and for approval before it enters a network", async () => {
  const groups = [{ ...NETWORK.groups[0], balancer: {} }];
  const sim = await simulate({ config: { groups, discovery } });
  const west = sim.tag("west", { ...TAG, ...PROD });
  sim.tag("stranger", PROD);
  await sim.sweep();
  expect(await sim.member("west")).toMatchObject({ runs: {}, waiting: { fix: expect.stringMatching(/access entry/) } });
  expect([await sim.member("stranger"), sim.clusters.stranger.calls, west.writes]).toEqual([undefined, [], []]);

  await sim.consent("west", ["prod"]);
  await addNode(west, "a");
  await sim.sweep();
  expect(await sim.member("west")).toMatchObject({ waiting: { fix: "outboard approve --cluster west" } });
  expect([(await sim.member("west")).runs, await cidrsOf(west, "a")]).toEqual([{ balancer: "prod" }, undefined]);
  await sim.approve("west");
  expect(await sim.until(() => cidrsOf(west, "a"), 60_000)).toEqual(["10.0.0.0/24"]);
  expect(sim.problems).toEqual([]);
});

test("a failed listing, a lost tag and a vanished cluster stop nothing, and a new CA is stored", async () => {
  const trusting = { eks: { ...discovery.eks, trustedAccounts: ["self"] } };
  const sim = await simulate({ config: { groups: NETWORK.groups, discovery: trusting } });
  const { eks } = sim.aws.in();
  const west = sim.tag("west", { ...TAG, ...PROD });
  await sim.consent("west", ["prod"]);
  await sim.sweep();
  await served(sim, west, "a");
  const before = await sim.member("west");

  sim.intercept = (call, forward) => {
    if (call.service === "eks") throw awsError("AccessDeniedException", "no", 403);
    return forward(call);
  };
  await sim.sweep();
  expect([await sim.member("west"), sim.total("EksLookupFailures")]).toEqual([before, 2]);
  sim.intercept = undefined;

  for (const lose of [() => sim.tag("west", {}), () => eks.clusters.delete("west")]) {
    lose();
    await sim.sweep();
    expect(await sim.member("west")).toEqual({ ...before, discovered: { approved: before.labels, isMissing: true } });
  }
  await served(sim, west, "b");

  sim.tag("west", { ...TAG, ...PROD });
  eks.clusters.get("west").certificateAuthority.data = Buffer.from("the next CA").toString("base64");
  await sim.sweep();
  expect(await sim.member("west")).toEqual(before);
  expect(sim.aws.parameters.values.get("/outboard/outboard/clusters/west")).toContain("the next CA");
});

test("an owner who changes the tags cannot move an approved cluster into another network", async () => {
  const bank = { name: "bank", selector: "env=bank", podCidrs: { network: "bank", clusterCidrs: "10.9.0.0/16" } };
  const sim = await simulate({ config: { groups: [...NETWORK.groups, bank], discovery } });
  const west = sim.tag("west", { ...TAG, ...PROD });
  await sim.consent("west", ["prod", "bank"]);
  await sim.sweep();
  await sim.approve("west");
  await served(sim, west, "a");
  sim.tag("west", { ...TAG, env: "bank" });
  await sim.sweep();
  await sim.run(10_000);
  await addNode(west, "b");
  await sim.sweep();
  expect(await sim.member("west")).toMatchObject({ runs: {}, frozen: ["podCidrs"] });
  expect(await cidrsOf(west, "b")).toBeUndefined();
});

test("a discovered cluster gets no other cluster's children, and gives none, until it is approved", async () => {
  const sim = await simulate({
    config: { ...NETWORK, groups: [{ name: "prod", selector: "env=prod", fanOut: {} }], discovery },
    controllers: [new URL("../fixtures/controllers/fan-out.ts", import.meta.url)],
  });
  const [{ east }, west] = [sim.clusters, sim.tag("west", { ...TAG, ...PROD })];
  await sim.consent("west", ["prod"]);
  await sim.sweep();
  const add = (cluster, name, spec) => cluster.kube.create(WIDGETS, { metadata: { namespace: "default", name }, spec });
  const made = async ({ kube }) =>
    (await kube.list(CONFIG_MAPS, { namespace: "default" })).map((each) => each.metadata.name);
  await add(east, "east-to-all", {});
  await add(east, "east-to-west", { to: "west" });
  await add(west, "west-to-all", {});
  await add(west, "west-to-east", { to: "east" });
  await sim.run(30_000);
  expect([await made(east), await made(west)]).toEqual([["east-to-all"], ["west-to-all"]]);

  await sim.approve("west");
  await sim.run(10_000);
  await sim.sweep();
  expect(await made(east)).toEqual(["east-to-all", "west-to-all", "west-to-east"]);
  expect(await made(west)).toEqual(["east-to-all", "east-to-west", "west-to-all"]);
});

test("the revisions and tenures that 0.2 kept in one item each move into the roster", async () => {
  const tenure = { began: 5, resumed: 7 };
  const sim = await simulate({
    config: { clusters: [{ name: "east", podCidrs }] },
    async beforeStart({ table }) {
      await table.update({ pk: "roster", sk: "east" }, () => ({}));
      await table.update({ pk: "control", sk: "credentials" }, () => ({ revisions: { east: "r1" } }));
      await table.update({ pk: "control", sk: "tenure#podCidrs" }, () => ({ tenures: [["east", tenure]] }));
    },
  });
  const entry = await sim.table.get({ pk: "roster", sk: "east" });
  expect(entry).toMatchObject({ revision: "r1", tenures: { podCidrs: tenure } });
  expect((await sim.table.query("control")).map(({ sk }) => sk)).toEqual(["roster"]);
  expect(await served(sim, sim.clusters.east, "a")).toEqual(["10.0.0.0/24"]);
});
