import { expect, test } from "vitest";
import { AUDIT } from "../../functions/pod-cidrs/context.ts";
import { json, refusal } from "../../infra/local/call.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { NODES, SERVICE_CIDRS } from "../../shared/kube/resources.ts";
import {
  addNode,
  addNodes,
  cidrsOf,
  converged,
  join,
  names,
  readLedger,
  reasonsOf,
  removeNode,
} from "../support/ipam.ts";
import { seeded } from "../support/random.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"]);
const alone = (podCidrs) => ({ clusters: [{ name: "east", podCidrs: { network: "prod", ...podCidrs } }] });
const together = (podCidrs) => ({
  clusters: ["east", "west"].map((name) => ({ name, podCidrs: { network: "prod", ...podCidrs } })),
});

test("two clusters churn over one range, with six allocators and every hint doubled and shuffled", async () => {
  const { east, west } = world.clusters;
  const random = seeded(1);
  const deliver = (_, send) => [0, 1].map(() => setTimeout(send, random.below(400)));
  const config = { ...together({ clusterCidrs: ["10.0.0.0/15", "fd00:10::/48"] }), concurrency: { podCidrs: 6 } };
  const deployed = await world.deploy(config, { deliver });
  // Without warm environments, the local stack would add allocators only slowly.
  await Promise.all(Array.from({ length: 6 }, () => deployed.stack.invoke("pod-cidrs", { Records: [] })));
  let mostAtOnce = 0;
  deployed.intercept = (call, forward) => {
    mostAtOnce = Math.max(mostAtOnce, deployed.stack.functions.get("pod-cidrs").busy.size);
    return forward(call);
  };
  await Promise.all(
    [east, west].map(async (cluster) => {
      await addNodes(cluster, names("a", 100));
      await Promise.all(names("a", 50).map((name) => removeNode(cluster, name)));
      await addNodes(cluster, [...names("a", 25), ...names("b", 75)]);
    }),
  );
  expect(await converged(deployed.table, "prod", [east, west])).toBe(300);
  expect(mostAtOnce).toBeGreaterThanOrEqual(4);
  expect(await cidrsOf(east, "b-0")).toEqual([
    expect.stringMatching(/^10\..*\/24$/),
    expect.stringMatching(/^fd00:10:.*\/64$/),
  ]);

  await deployed.idle(1000);
  east.proxy.calls = [];
  await deployed.sweep();
  expect(east.proxy.writes).toEqual([]);
  expect(deployed.metric("RangeUsage", { Range: "prod 10.0.0.0/15" }).at(-1)).toBe(58.59);
  // A patch whose answer was not waited for, because its cluster had to yield, is in neither.
  expect(deployed.metric("TimeToCidr")).toHaveLength(deployed.total("CidrsAllocated"));
  expect(deployed.total("CidrsAllocated")).toBeGreaterThan(0);
  const { stdout } = await deployed.cli("cidrs");
  expect(stdout).toMatch(/prod +10\.0\.0\.0\/15 .* 300 of 512 \/24s +█{12}░{8} +58\.6%/);
  expect(stdout).toMatch(new RegExp(`${await cidrsOf(west, "b-3")} +west +b-3`));
});

test("service ranges are left out: configured, a peer's, and a ServiceCIDR whose hint was lost", async () => {
  const { east, west } = world.clusters;
  await west.kube.create(SERVICE_CIDRS, { metadata: { name: "peer" }, spec: { cidrs: ["10.1.2.0/24"] } });
  const deployed = await world.deploy(together({ clusterCidrs: "10.1.0.0/16", serviceCidrs: "10.1.0.0/23" }));
  expect(await join(east, "a")).toEqual(["10.1.3.0/24"]);
  await deployed.idle();
  deployed.deliver = ({ detail }, send) => detail.kind === "Node" && send();
  await east.kube.create(SERVICE_CIDRS, { metadata: { name: "late" }, spec: { cidrs: ["10.1.4.128/28"] } });
  expect(await join(east, "b")).toEqual(["10.1.5.0/24"]);
});

test("a full range gives CIDRNotAvailable, takes no family alone, and serves a waiting peer when a block comes free", async () => {
  const { east, west } = world.clusters;
  const deployed = await world.deploy(together({ clusterCidrs: ["fd00::/56", "10.0.0.0/23"] }));
  expect(await join(east, "a")).toEqual(["fd00::/64", "10.0.0.0/24"]);
  await join(east, "b");
  await addNode(west, "waiting");
  await expect
    .poll(() => west.events("waiting"))
    .toMatchObject([
      {
        type: "Warning",
        reason: "CIDRNotAvailable",
        source: { component: "cidrAllocator" },
        message: expect.stringContaining(
          "Node waiting status is now: CIDRNotAvailable: 10.0.0.0/23 has no free /24. To fix",
        ),
      },
    ]);
  await deployed.sweep();
  expect((await readLedger(deployed.table, "prod")).claims).toHaveLength(2);
  expect([(await west.events("waiting")).length, await deployed.stuck("podCidrs", "west")]).toEqual([1, ["waiting"]]);
  expect(deployed.metric("RangeUsage", { Range: "prod 10.0.0.0/23" }).at(-1)).toBe(100);

  await removeNode(east, "a");
  await expect.poll(async () => (await cidrsOf(west, "waiting"))?.[1]).toBe("10.0.0.0/24");
  await converged(deployed.table, "prod", [east, west]);
  await expect.poll(() => deployed.stuck("podCidrs", "west")).toEqual([]);
  expect(deployed.total("CidrsReleased")).toBe(1);

  await Promise.all([removeNode(east, "b"), removeNode(west, "waiting")]);
  await addNode(east, "oversized", { cidrs: ["10.0.0.0/8"] });
  await converged(deployed.table, "prod", [east, west]);
  await addNode(west, "crowded-out");
  await expect
    .poll(async () => (await west.events("crowded-out"))[0]?.message)
    .toMatch(/10\.0\.0\.0\/8 of Node oversized in cluster east fills it\. To fix: .*delete Node oversized/);
});

test("a freed block is not the next one out, even where the search would start", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  for (const name of names("n", 4)) await join(east, name);
  for (const name of ["n-2", "n-0"]) {
    await removeNode(east, name);
    await converged(deployed.table, "prod", [east]);
  }
  expect(await join(east, "next")).toEqual(["10.0.2.0/24"]);
  expect(await join(east, "last")).toEqual(["10.0.0.0/24"]);
});

test("a running cluster is adopted whole, and inherited overlaps are reported and released with care", async () => {
  const { east } = world.clusters;
  const inherited = { wide: "10.0.0.0/23", narrow: "10.0.1.64/26", outside: "192.168.7.0/24", service: "10.96.3.0/24" };
  for (const [name, cidr] of Object.entries(inherited)) await addNode(east, name, { cidrs: [cidr] });
  await addNode(east, "bare");
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  await converged(deployed.table, "prod", [east], { overlaps: [["10.0.0.0/23", "10.0.1.64/26"]] });
  expect(await cidrsOf(east, "bare")).toEqual(["10.0.2.0/24"]);
  await deployed.sweep();
  expect(deployed.metric("OverlappingCidrs", { Network: "prod" }).at(-1)).toBe(2);
  expect(await east.events("narrow")).toMatchObject([
    {
      type: "Warning",
      reason: "CIDROverlap",
      message: expect.stringContaining(
        "10.0.0.0/23 of Node wide in cluster east overlaps 10.0.1.64/26 of Node narrow in cluster east. To fix",
      ),
    },
  ]);
  expect(await reasonsOf(east, "service")).toEqual(["CIDROverlap"]);

  await removeNode(east, "wide");
  await converged(deployed.table, "prod", [east]);
  expect([await join(east, "c"), await join(east, "d")]).toEqual([["10.0.3.0/24"], ["10.0.0.0/24"]]);
  await addNode(east, "e");
  await expect.poll(() => reasonsOf(east, "e")).toEqual(["CIDRNotAvailable"]);

  await addNode(east, "foreign", { cidrs: ["10.0.3.0/24"] });
  await expect.poll(() => reasonsOf(east, "c")).toEqual(["CIDROverlap"]);
});

test("a request that fails raises no alarm over the claim of a Node that has gone, but a cluster that is down does", async () => {
  const { east, west } = world.clusters;
  await addNode(east, "stays", { cidrs: ["10.0.0.0/24"] });
  await addNode(west, "goes", { cidrs: ["10.0.0.0/24"] });
  const deployed = await world.deploy(together({ clusterCidrs: "10.0.0.0/16" }));
  await converged(deployed.table, "prod", [east, west], { overlaps: [["10.0.0.0/24", "10.0.0.0/24"]] });
  await deployed.idle(2000);
  deployed.deliver = (event, send) => event.detail.kind === AUDIT.kind && send();
  await removeNode(west, "goes");
  const reports = () => deployed.logs.filter(({ message }) => message === "CIDRs overlap").map(({ error }) => error);

  deployed.logs = [];
  west.proxy.fault = ({ path }) => (path.endsWith("/nodes/goes") ? kubeStatus(500, "InternalError") : undefined);
  await deployed.hint("podCidrs", "east", [AUDIT]);
  await expect.poll(() => deployed.logs).toContainEqual(expect.objectContaining({ message: "failed; will retry" }));
  expect(reports()).toEqual([]);

  west.proxy.fault = () => kubeStatus(503, "ServiceUnavailable");
  await expect
    .poll(reports)
    .toContainEqual(expect.stringContaining("goes in cluster west (which cannot be asked now)"));
});

test("the range and the mask change on a live cluster", async () => {
  const { east } = world.clusters;
  await world.deploy(alone({ clusterCidrs: "10.0.1.0/24", nodeMaskSizeIPv4: 26 }));
  expect(await join(east, "small")).toEqual(["10.0.1.0/26"]);
  await world.deploy(alone({ clusterCidrs: "10.0.0.0/21", nodeMaskSizeIPv4: 23 }));
  expect(await join(east, "large")).toEqual(["10.0.2.0/23"]);
  const deployed = await world.deploy(alone({ clusterCidrs: ["10.0.0.0/22", "fd00::/100"], nodeMaskSizeIPv6: 121 }));
  expect(await join(east, "dual")).toEqual(["10.0.0.0/24", "fd00::/121"]);
  expect(await converged(deployed.table, "prod", [east])).toBe(3);
});

test("a claim outlives a terminating Node, failed patches, a proxy's 404 and an outage", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/16" }));
  const claimed = async () => (await readLedger(deployed.table, "prod")).claims.map(({ node }) => node).sort();
  await join(east, "leaving", { finalizers: ["example.com/hold"] });
  await removeNode(east, "leaving");
  east.proxy.fault = ({ method, path }) =>
    method === "PATCH" && path.endsWith("/refused") ? kubeStatus(500, "InternalError") : undefined;
  await addNode(east, "refused");
  await expect.poll(() => reasonsOf(east, "refused")).toEqual(["CIDRAssignmentFailed"]);
  await deployed.sweep();
  expect(await claimed()).toEqual(["leaving", "refused"]);

  const { uid } = (await east.kube.get(NODES, { name: "leaving" })).metadata;
  for (const reply of [{ status: 404, body: "not found" }, { status: 200, body: {} }, "drop"]) {
    east.proxy.fault = ({ path }) => (path.includes("/nodes") ? reply : undefined);
    await deployed.hint("podCidrs", "east", [{ kind: "Node", name: "leaving", uid }]);
    await deployed.sweep();
    expect(await claimed()).toEqual(["leaving", "refused"]);
  }
  expect(deployed.metric("SweepFailures", { Controller: "podCidrs" }).length).toBeGreaterThan(0);

  east.proxy.fault = undefined;
  await east.kube.patch(NODES, { name: "leaving" }, { metadata: { finalizers: null } });
  await deployed.sweep();
  await converged(deployed.table, "prod", [east]);
  expect(await cidrsOf(east, "refused")).toEqual(["10.0.1.0/24"]);
});

test("lost replies, transaction conflicts and throttling cost no block", async () => {
  const { east } = world.clusters;
  const deployed = await world.deploy(alone({ clusterCidrs: "10.0.0.0/16" }));
  await join(east, "first");
  await deployed.idle();
  const cancelled = (Code) =>
    json({ __type: "TransactionCanceledException", CancellationReasons: [{ Code: "None" }, { Code }] }, 400);
  const faults = [
    () => cancelled("TransactionConflict"),
    () => cancelled("ThrottlingError"),
    (call) => refusal(call, "ThrottlingException", "slow down"),
    // Without its token, the SDK's retry fails its own condition, as a redelivery would.
    async (call, forward) => {
      const body = JSON.stringify({ ...call.input, ClientRequestToken: "lost" });
      await forward({ ...call, body, headers: { ...call.headers, "content-length": String(body.length) } });
      return refusal(call, "InternalServerError", "lost", 500);
    },
  ];
  deployed.intercept = (call, forward) =>
    ((call.operation === "TransactWriteItems" && faults.shift()) || ((same) => forward(same)))(call, forward);
  const kubeFaults = [
    () => kubeStatus(429, "TooManyRequests", { "retry-after": "1" }),
    (send) => send().then(() => "drop"),
  ];
  east.proxy.fault = ({ method }, send) => (method === "PATCH" ? kubeFaults.shift()?.(send) : undefined);

  expect(await join(east, "second")).toEqual(["10.0.1.0/24"]);
  await converged(deployed.table, "prod", [east]);
  await deployed.idle();
  expect([faults, kubeFaults]).toEqual([[], []]);
  expect(deployed.total("ApiThrottles", { Api: "DynamoDB" })).toBe(2);
  expect(deployed.metric("ApiThrottles", { Api: "Kubernetes" })).toEqual([1]);
  expect(deployed.metric("ApiRetries", { Api: "DynamoDB" }).length).toBeGreaterThan(0);
});

test("a cluster blocks its network until it is adopted, and after that not even when it is down", async () => {
  const { east, west } = world.clusters;
  await addNode(west, "old", { cidrs: ["10.0.0.0/24"] });
  west.proxy.fault = () => "drop";
  const deployed = await world.deploy(together({ clusterCidrs: "10.0.0.0/16" }));
  await addNode(east, "a");
  await expect
    .poll(async () => (await readLedger(deployed.table, "prod")).network?.members.east?.state)
    .toBe("adopted");
  await deployed.sweep();
  expect(await cidrsOf(east, "a")).toBeUndefined();
  expect(deployed.metric("BlockingItsNetwork", { Cluster: "west" })).toContain(1);
  await expect.poll(async () => (await east.events("a"))[0]?.message).toContain("waits for the adoption of west");

  // Time is not ours to move, so the Node is shown as older than it is.
  const aged = await east.kube.request({ method: "GET", path: "/api/v1/nodes" });
  aged.items[0].metadata.creationTimestamp = new Date(Date.now() - 400_000).toISOString();
  east.proxy.fault = ({ path, query }) =>
    path === "/api/v1/nodes" && !query.has("watch") ? { status: 200, body: aged } : undefined;
  await deployed.sweep();
  expect(deployed.metric("LongestWaitForCidr", { Cluster: "east" }).at(-1)).toBeGreaterThan(300);
  east.proxy.fault = undefined;

  west.proxy.fault = undefined;
  await expect.poll(() => cidrsOf(east, "a")).toEqual(["10.0.1.0/24"]);
  west.proxy.fault = () => "drop";
  west.proxy.cutWatches();
  expect(await join(east, "b")).toEqual(["10.0.2.0/24"]);

  const without = await world.deploy(alone({ clusterCidrs: "10.0.0.0/22" }));
  expect(await join(east, "c")).toEqual(["10.0.3.0/24"]);
  await without.sweep();
  expect(without.metric("OrphanedClaims", { Cluster: "west" }).at(-1)).toBe(1);
  expect((await without.cli("cidrs")).stdout).toContain("cluster west has left, and keeps 1 claim");
});
