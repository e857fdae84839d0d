import { readFileSync } from "node:fs";
import pMap from "p-map";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { CLUSTER_CIDRS, POOL_FINALIZER } from "../../functions/pod-cidrs/pools.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { remove } from "../../shared/aws/item.ts";
import { NODES } from "../../shared/kube/resources.ts";
import {
  addNode,
  cidrsOf,
  converged,
  interval,
  join,
  overlapping,
  readLedger,
  reasonsOf,
  removeNode,
} from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { ec2Of, mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"], { shared: true });
const example = parse(readFileSync("docs/examples/pools.outboard.yaml", "utf8"));
const clusters = example.clusters.map(({ kubeconfig, ...cluster }) => cluster);
let ec2, deployed, east, west;

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  deployed = await world.deploy({ clusters });
  ({ east, west } = world.clusters);
});

const poolNames = async () => (await east.kube.list(CLUSTER_CIDRS)).map(({ metadata }) => metadata.name);
const deletePool = (name) => east.kube.delete(CLUSTER_CIDRS, { name });
const claims = async () => (await readLedger(deployed.table, "@east")).claims;

/** With `group`, the pool takes the Nodes whose label of that name has one of these values. */
async function addPool(name, { group = undefined, ...spec }) {
  const matchExpressions = [{ key: "group", operator: "In", values: [group].flat() }];
  const nodeSelector = group && { nodeSelectorTerms: [{ matchExpressions }] };
  await east.kube.create(CLUSTER_CIDRS, { metadata: { name }, spec: { perNodeHostBits: 8, nodeSelector, ...spec } });
}
const inGroup = (group, more = {}) => ({ labels: { group }, ...more });
const protectedPool = (name) =>
  until(`${name} has the finalizer`, async () =>
    (await east.kube.get(CLUSTER_CIDRS, { name })).metadata.finalizers?.includes(POOL_FINALIZER),
  );

describe("pools", () => {
  // Every test thereby shows that its pools go with their last Node, and that nothing stays taken.
  afterEach(async () => {
    east.fault = undefined;
    await pMap(await poolNames(), deletePool);
    await east.kube.request({ method: "DELETE", path: "/api/v1/nodes" });
    await until("the pools are gone", async () => (await poolNames()).length === 0, { timeoutMs: 60_000 });
    await converged(deployed.table, "@east", [east]);
  });

  test("the preferred pool fills first, then the next, and no family is taken alone", async () => {
    await addPool("any", { ipv4: "10.3.0.0/24" });
    await addPool("wide", { group: "a", ipv4: "10.2.0.0/23" });
    await addPool("narrow", { group: "a", ipv4: "10.1.0.0/16", ipv6: "fd00:1::/120" });
    const given = [];
    for (let i = 0; i < 5; i++) given.push((await join(east, `order-${i}`, inGroup("a"))).join());
    expect(given.slice(0, 4)).toEqual(["10.1.0.0/24,fd00:1::/120", "10.2.0.0/24", "10.2.1.0/24", "10.3.0.0/24"]);
    expect(given[4]).toMatch(/^10\.244\./);
    expect(await converged(deployed.table, "@east", [east])).toBe(5);
  });

  test("a pool being deleted allocates nothing, and waits for its last Node, relabelled or terminating", async () => {
    await addPool("chosen", { group: "b", ipv4: "10.4.0.0/16" });
    await addPool("any", { ipv4: "10.5.0.0/16" });
    await join(east, "relabelled", inGroup("b"));
    await join(east, "lingering", { finalizers: ["example.com/hold"] });
    await east.kube.patch(NODES, { name: "relabelled" }, { metadata: { labels: { group: "other" } } });
    await removeNode(east, "lingering");
    await Promise.all(["chosen", "any"].map(deletePool));

    expect((await join(east, "late", inGroup("b")))[0]).toMatch(/^10\.244\./);
    await deployed.sweep();
    expect(await poolNames()).toEqual(["any", "chosen"]);
    expect(await east.events("chosen")).toMatchObject([
      { reason: "ClusterCIDRInUse", message: expect.stringContaining("relabelled") },
    ]);
    expect((await claims()).map(({ node }) => node).sort()).toEqual(["late", "lingering", "relabelled"]);

    await removeNode(east, "relabelled");
    await poll(poolNames).toEqual(["any"]);
    await east.kube.patch(NODES, { name: "lingering" }, { metadata: { finalizers: null } });
    await poll(poolNames).toEqual([]);
  });

  test("a pool that goes between the allocator's look and its claim gives no block", async () => {
    await addPool("fleeting", { ipv4: "10.6.0.0/16" });
    await protectedPool("fleeting");
    await deployed.idle();
    const claiming = gate();
    deployed.intercept = async (call, forward) => {
      if (call.operation === "TransactWriteItems" && mentions(call, "10.6.0.0/24")) await claiming.hold();
      return forward(call);
    };
    await addNode(east, "racer");
    await claiming.reached;
    // The worker that lets the pool go must not see this Node, or it would serve it and end the race.
    east.fault = ({ path }) =>
      path === "/api/v1/nodes" ? { status: 200, body: { metadata: { resourceVersion: "1" }, items: [] } } : undefined;
    await deletePool("fleeting");
    await poll(poolNames).toEqual([]);
    east.fault = undefined;
    claiming.open();
    await poll(() => cidrsOf(east, "racer")).toEqual([expect.stringMatching(/^10\.244\./)]);
    deployed.intercept = undefined;
  });

  test("a block stays its Node's through timed-out patches, and comes free if the Node goes before getting it", async () => {
    await addPool("single", { group: "c", ipv4: "10.7.0.0/24" });
    east.fault = ({ method, path }) =>
      method === "PATCH" && path.endsWith("/nodes/unlucky") ? kubeStatus(500, "ServerTimeout") : undefined;
    await addNode(east, "unlucky", inGroup("c"));
    await poll(() => reasonsOf(east, "unlucky")).toContain("CIDRAssignmentFailed");
    expect((await join(east, "rival", inGroup("c")))[0]).toMatch(/^10\.244\./);

    await removeNode(east, "unlucky");
    await converged(deployed.table, "@east", [east]);
    expect(await join(east, "heir", inGroup("c"))).toEqual(["10.7.0.0/24"]);
  });

  test("a pool whose finalizer write meets a change is looked at again at once", async () => {
    let conflicts = 1;
    east.fault = ({ method, path }) =>
      method === "PATCH" && path.endsWith("/busy") && conflicts-- > 0 ? kubeStatus(409, "Conflict") : undefined;
    await deployed.idle();
    await addPool("busy", { ipv4: "10.8.0.0/16" });
    await protectedPool("busy");
    expect(conflicts).toBeLessThan(0);
  });

  test("Nodes churn over overlapping pools of different sizes with no overlap and no leak", async () => {
    const pools = {
      small: { group: ["s", "sm"], ipv4: "10.244.0.0/22", perNodeHostBits: 4 },
      medium: { group: ["m", "sm"], ipv4: "10.244.0.0/20", ipv6: "fd00:2::/112", perNodeHostBits: 7 },
      large: { group: "l", ipv4: "10.244.0.0/18", perNodeHostBits: 9 },
      any: { ipv4: "10.244.0.0/17", ipv6: "fd00:2::/104", perNodeHostBits: 8 },
    };
    await pMap(Object.entries(pools), ([name, spec]) => addPool(name, spec));
    const [live, clashes] = [new Map(), []];
    const stop = await east.follow(NODES, (type, { metadata, spec }) => {
      live.set(metadata.uid, type === "DELETED" ? [] : (spec.podCIDRs ?? []));
      clashes.push(...overlapping([...live.values()].flat()));
    });
    const churn = async (worker) => {
      const [random, own] = [seeded(`pools ${worker}`), []];
      for (let step = 0; step < 24; step++) {
        if (own.length > 2 && random.chance(0.4)) await removeNode(east, own.splice(random.below(own.length), 1)[0]);
        else {
          own.push(`churn-${worker}-${step}`);
          // Some are deleted again before they have a block.
          const add = random.chance(0.4) ? join : addNode;
          await add(east, own.at(-1), inGroup(random.pick(["s", "sm", "m", "l", "none"])));
        }
      }
      return own.length;
    };
    const left = (await Promise.all([0, 1, 2, 3].map(churn))).reduce((sum, each) => sum + each);
    expect(await converged(deployed.table, "@east", [east])).toBe(left);
    stop();
    expect(clashes).toEqual([]);

    const held = await claims();
    expect(new Set(held.map(({ pool }) => pool))).toEqual(new Set(Object.keys(pools)));
    for (const { pool, cidrs } of held) {
      const { ipv4, ipv6, perNodeHostBits } = pools[pool];
      const ranges = [ipv4, ipv6].filter(Boolean).map(interval);
      const fit = ([start, end], i) => start >= ranges[i][0] && end <= ranges[i][1] && Number(end - start);
      expect(cidrs.map(interval).map(fit)).toEqual(ranges.map(() => 2 ** perNodeHostBits));
    }
  });

  test("with pools alone and a lost ledger, a pool being deleted regains its Nodes, inherited ones too", async () => {
    await addPool("old", { group: "d", ipv4: "10.10.0.0/16" });
    await join(east, "ours", inGroup("d"));
    await addNode(east, "inherited", inGroup("other", { cidrs: ["10.10.7.0/24"] }));
    await deletePool("old");
    await deployed.idle();
    await deployed.table.write(remove(await deployed.table.get({ pk: "networks", sk: "@east" })));
    deployed = await world.deploy({ clusters: [{ name: "east", podCidrs: { pools: true } }, clusters[1]] });

    await addNode(east, "stranded", inGroup("d"));
    await poll(() => reasonsOf(east, "stranded")).toContain("CIDRNotAvailable");
    expect((await claims()).find(({ node }) => node === "ours").pool).toBe("old");
    await removeNode(east, "ours");
    await deployed.sweep();
    expect(await poolNames()).toEqual(["old"]);
    await removeNode(east, "inherited");
    await poll(poolNames).toEqual([]);
  });
});

describe("sizes from the cloud", () => {
  const tag = ({ tags }, sizes) => {
    for (const [family, size] of Object.entries(sizes)) tags[`kubernetesNodeCIDRMask${family}`] = size;
  };
  const on = ({ providerId }) => ({ spec: { providerID: providerId } });

  test("a Node waits for its provider id and for EC2, and a size beyond the range is an Event", async () => {
    const [late, greedy] = ec2.launch({ count: 2 });
    tag(late, { IPV4: "25" });
    tag(greedy, { IPV4: "15" });
    await Promise.all([addNode(west, "late"), addNode(west, "greedy", on(greedy))]);
    await poll(async () => (await west.events("greedy")).map(({ message }) => message)).toEqual([
      expect.stringContaining(`the tags of ${greedy.id} ask for a /15, which does not fit in 10.128.0.0/16`),
    ]);

    ec2.instances.get(late.id).hidden = true;
    await west.kube.patch(NODES, { name: "late" }, on(late));
    await until("EC2 is asked", () => ec2.calls.some(({ input }) => input.Filters?.[0].Values[0] === late.id));
    await deployed.idle();
    expect([await cidrsOf(west, "late"), await cidrsOf(west, "greedy")]).toEqual([undefined, undefined]);

    late.hidden = false;
    await poll(async () => (await cidrsOf(west, "late"))?.[0]).toBe("10.128.0.0/25");
    tag(greedy, { IPV4: "22" });
    deployed.tick();
    await poll(async () => (await cidrsOf(west, "greedy"))?.[0]).toBe("10.128.4.0/22");
  });

  test("neither a bad size tag nor a zone that is out blocks a Node that can be served", async () => {
    const [[greedy], [fine], [lost]] = await Promise.all([
      ec2.launch(),
      ec2.launch(),
      ec2.launch({ zone: "us-east-1c" }),
    ]);
    tag(greedy, { IPV4: "15" });
    const end = ec2.inject((call) => (mentions(call, lost.id) ? awsError("Unavailable") : undefined));
    const podCidrs = { clusterCidrs: "10.244.0.0/16", pools: true, allocator: "cloud" };
    await addPool("rescue", { group: "pooled", ipv4: "10.11.0.0/16" });
    world.stop();
    for (const [name, each] of Object.entries({ pooled: greedy, fine, lost })) {
      await addNode(east, name, { ...on(each), labels: { group: name } });
    }
    deployed = await world.deploy({ clusters: [{ name: "east", podCidrs }] });
    await poll(() => cidrsOf(east, "pooled")).toEqual([expect.stringMatching(/^10\.11\./)]);
    await poll(() => cidrsOf(east, "fine")).toEqual([expect.stringMatching(/^10\.244\./)]);
    expect(deployed.logs.filter(({ object, level }) => object === "fine" && level === "WARN")).toEqual([]);
    end();
  });
});
