import pMap from "p-map";
import { beforeAll, beforeEach, expect, test } from "vitest";
import { CRDS, installationOf } from "../../infra/cluster/manifests.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { LEASE_KEY } from "../../shared/fleet/lease.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { addNode, addNodes, converged, join, names, removeNode } from "../support/ipam.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east"], { shared: true });
let deployed;
let east;
const lease = () => deployed.table.get(LEASE_KEY);
const hinted = () => deployed.hints.flatMap(({ kind, keys }) => keys.map(({ name }) => `${kind} ${name}`));
const isNodeWatch = ({ path, query }) => path === "/api/v1/nodes" && query.has("watch");
const start = () => deployed.startWatcher();

beforeAll(() =>
  world.run(async () => {
    east = world.clusters.east;
    // More than a page, so that every list is paged.
    await addNodes(east, names("n", 260));
    deployed = await world.deploy({
      clusters: [{ name: "east", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/8" }, balancer: {} }],
    });
    await converged(deployed.table, "prod", [east]);
  }),
);

beforeEach(async () => {
  [east.fault, deployed.intercept] = [];
  await poll(async () => (await lease()).clusters.east?.state).toBe("watched");
  await deployed.idle();
  deployed.aws.buses.published = [];
});

test("1,000 heartbeats and our own write publish nothing", async () => {
  const beat = (i) => {
    const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime: new Date(1e12 + i * 1000).toISOString() }];
    return east.kube.patch(NODES, { name: `n-${i % 260}` }, { status: { conditions } }, { subresource: "status" });
  };
  await pMap(Array(1000).keys(), beat, { concurrency: 8 });
  await join(east, "after-heartbeats");
  await removeNode(east, "n-0");
  await poll(hinted).toEqual(["Node after-heartbeats", "Node n-0"]);
  expect(deployed.metric("ClustersWatched").at(-1)).toBe(1);
});

test("entries that PutEvents refuses are sent again", async () => {
  const codes = ["ThrottlingException", "InternalFailure", "AccessDeniedException"];
  deployed.intercept = (call, forward) =>
    call.operation === "PutEvents" && codes.length > 0
      ? { FailedEntryCount: 1, Entries: [{ ErrorCode: codes.shift() }] }
      : forward(call);
  await join(east, "resent");
  expect([codes, hinted()]).toEqual([[], ["Node resent"]]);
});

test.each([
  ["a status", kubeStatus(410, "Expired")],
  ["an event", undefined],
])("after a 410 as %s, a deletion in the gap is found by comparison", async (form, reply) => {
  const name = form === "a status" ? "n-1" : "n-2";
  east.fault = async (call) => {
    if (!isNodeWatch(call)) return undefined;
    east.fault = undefined;
    // The other kinds are watched again by then, and miss nothing.
    await pause(3000);
    await removeNode(east, name);
    east.server.compact();
    east.server.bookmark();
    return reply;
  };
  east.cutWatches();
  await poll(hinted).toEqual([`Node ${name}`, "Sweep all"]);
  await converged(deployed.table, "prod", [east]);
});

test("a start while the lease is held ends at once", async () => {
  const { holder } = await lease();
  // The alarm on a silent watcher fires when there is no sample at all, so such a start must emit none.
  const [began, samples] = [clock.now(), deployed.metric("ClustersWatched").length];
  expect(await deployed.invoke("watcher", {})).toEqual({ result: undefined });
  expect([clock.now() - began < 5000, deployed.metric("ClustersWatched").length]).toEqual([true, samples]);
  expect((await lease()).holder).toBe(holder);
});

test("a successor overlaps its predecessor, and publishes no flood and no sweep", async () => {
  await join(east, "checkpointed");
  const { version } = await lease();
  await poll(async () => (await lease()).version).not.toBe(version);
  deployed.aws.buses.published = [];
  const { holder } = await deployed.table.update(LEASE_KEY, (held) => ({ ...held, retiresAt: clock.now() + 60_000 }));
  start();
  await join(east, "during-handover");
  await poll(lease).toMatchObject({
    holder: expect.not.stringMatching(holder),
    clusters: { east: { state: "watched" } },
  });
  await poll(() => deployed.logs.some(({ message }) => message === "stopped watching")).toBe(true);
  await removeNode(east, "n-3");
  await poll(() => [...new Set(hinted())]).toEqual(["Node during-handover", "Node n-3"]);
});

test("after a crash, the next start replays what the bus had not accepted", async () => {
  deployed.intercept = (call, forward) =>
    call.operation === "PutEvents" ? Promise.reject(awsError("InternalException", "injected", 500)) : forward(call);
  await addNode(east, "unpublished");
  await poll(() =>
    deployed.logs.some(({ message, error }) => /could not publish/.test(message) && !/refused/.test(error)),
  ).toBe(true);
  await deployed.functions.get("watcher").kill();
  deployed.intercept = undefined;
  await removeNode(east, "n-4");
  await deployed.table.update(LEASE_KEY, (held) => ({ ...held, expiresAt: clock.now() }));
  start();
  await poll(hinted).toEqual(expect.arrayContaining(["Node unpublished", "Node n-4"]));
  expect(hinted().length).toBeLessThan(6);
  await converged(deployed.table, "prod", [east]);
});

test("a connection that goes silent is replaced, and a missing CRD holds up no other kind", async () => {
  await east.kube.delete(CRDS, { name: "balancers.balancer.x-k8s.io" });
  await poll(async () => (await lease()).clusters.east).toEqual({
    state: "degraded",
    reason: "Balancer is not installed",
  });
  await join(east, "beside-missing-crd");
  let silenced = false;
  east.fault = (call) => {
    if (!isNodeWatch(call) || silenced) return undefined;
    silenced = true;
    return "silence";
  };
  east.cutWatches();
  await poll(() => silenced).toBe(true);
  for (const crd of installationOf(deployed.config.clusters[0], deployed.config).crds) east.server.install(crd);
  expect(await join(east, "in-silence")).toHaveLength(1);
  await poll(() => deployed.hints).toContainEqual(expect.objectContaining({ controller: "balancer", kind: "Sweep" }));
});

test("a proxy's 404 is not taken for a kind that the cluster lacks", async () => {
  east.fault = ({ path }) => (path.endsWith("/servicecidrs") ? { status: 404, body: "no route" } : undefined);
  east.cutWatches();
  await poll(async () => (await lease()).clusters.east).toEqual({
    state: "degraded",
    reason: expect.stringContaining("404 no route"),
  });
});
