// Each test holds one worker at a chosen call while the world moves on.

import { expect, test } from "vitest";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { envelope, HINT, toHints } from "../../shared/engine/hint.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS, NODES } from "../../shared/kube/resources.ts";
import { SWEEP } from "../../shared/sdk/key.ts";
import { clock } from "../../shared/time.ts";
import {
  addNode,
  addNodes,
  assertConverged,
  cidrsOf,
  converged,
  join,
  names,
  readLedger,
  removeNode,
} from "../support/ipam.ts";
import { mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"]);

async function deploy(range, clusters = ["east"]) {
  const deployed = await world.deploy({
    clusters: clusters.map((name) => ({ name, podCidrs: { network: "prod", clusterCidrs: range } })),
  });
  const states = async () => Object.values((await readLedger(deployed.table, "prod")).network?.members ?? {});
  await until(
    "adoption",
    async () => (await states()).filter(({ state }) => state === "adopted").length === clusters.length,
  );
  await deployed.idle();
  return deployed;
}

const isAssigning = ({ method, body }) => method === "PATCH" && body.includes("podCIDR");
const isListingNodes = ({ path, query }) => path === "/api/v1/nodes" && !query.has("watch");

/** Starts a sweep, and holds it with a list of Nodes that has been read but not yet delivered. */
async function sweepHeldAfterList(deployed, east) {
  const stall = gate();
  east.fault = async (call) => {
    if (!isListingNodes(call)) return undefined;
    const body = await east.kube.request({ method: "GET", path: call.path });
    await stall.hold();
    return { status: 200, body };
  };
  deployed.hint("podCidrs", "east", [SWEEP]);
  await stall.reached;
  return stall;
}

test.each([
  ["its read of the ledger", "BatchGetItem"],
  ["its transaction", "TransactWriteItems"],
])("a worker that stalls at %s across a wipe takes no block twice", async (_, operation) => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/16");
  await join(east, "old");
  await deployed.idle();
  const stall = gate();
  deployed.intercept = async (call, forward) => {
    if (call.operation !== operation) return forward(call);
    // A read is answered from before the wipe; a write arrives after it.
    const early = operation === "BatchGetItem" && (await forward(call));
    await stall.hold();
    return early || forward(call);
  };
  await addNode(east, "stalled");
  await stall.reached;
  world.wipe();
  await addNode(east, "manual", { cidrs: ["10.0.1.0/24"] });
  await join(east, "new");
  stall.open();
  await deployed.idle();
  expect(await converged(deployed.table, "prod", [east])).toBe(4);
});

test("adoption voids a patch that is in flight across a wipe", async () => {
  const { east, west } = world.clusters;
  const deployed = await deploy("10.0.0.0/24", ["east", "west"]);
  const stall = gate();
  let held;
  east.fault = async (call) => {
    if (isAssigning(call) && (await stall.hold())) held = call;
  };
  await addNode(east, "stalled");
  await stall.reached;
  world.wipe();
  // East is adopted, but its Node is not served, so the only block goes to west.
  deployed.deliver = (event, send) => event.detail.cluster === "west" && send();
  deployed.intercept = (call, forward) =>
    call.operation === "TransactWriteItems" && mentions(call, "claim#east")
      ? Promise.reject(awsError("ValidationException"))
      : forward(call);
  expect(await join(west, "winner")).toEqual(["10.0.0.0/24"]);
  stall.open();
  await poll(() => held?.status).toBe(409);
  expect(await cidrsOf(east, "stalled")).toBeUndefined();
});

test("a request that fails does not make an adoption start again", async () => {
  const { east } = world.clusters;
  const failed = new Set();
  east.fault = ({ method, path }) => {
    if (method !== "PATCH" || !path.startsWith("/api/v1/nodes/") || failed.has(path)) return undefined;
    failed.add(path);
    return kubeStatus(500, "InternalError");
  };
  await addNodes(east, names("bare", 40));
  const deployed = await deploy("10.0.0.0/16");
  expect(await converged(deployed.table, "prod", [east])).toBe(40);
  expect(failed.size).toBe(40);
  expect(deployed.logs.filter(({ error }) => error?.includes("injected"))).toEqual([]);
});

test.each([
  ["a fresh hint", 0, 1],
  ["a hint that has waited in the queue", 60_000, 0],
])("for a Node that has gone, %s costs only what it must", async (_, ageMs, patches) => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/16");
  const [hint] = toHints("podCidrs", "east", [{ kind: "Node", name: "gone", uid: "of-no-node", version: "1" }]);
  const attributes = { SentTimestamp: String(clock.now() - ageMs) };
  const Records = [{ messageId: "1", body: JSON.stringify(envelope(HINT, hint)), attributes }];
  await deployed.invoke("podCidrs", { Records });
  expect(east.calls.filter(isAssigning)).toHaveLength(patches);
  expect(await converged(deployed.table, "prod", [east])).toBe(0);
});

test("a patch for a deleted Node cannot land on its namesake", async () => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/24");
  const stall = gate();
  let held;
  east.fault = async (call) => {
    if (isAssigning(call) && (await stall.hold())) held = call;
  };
  await addNode(east, "twin");
  await stall.reached;
  await removeNode(east, "twin");
  expect(await join(east, "heir")).toEqual(["10.0.0.0/24"]);
  await addNode(east, "twin");
  stall.open();
  await poll(() => held?.status).toBeGreaterThanOrEqual(409);
  await deployed.idle();
  expect(await cidrsOf(east, "twin")).toBeUndefined();
});

test("a sweep does not release a claim that is newer than its list", async () => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/16");
  const stall = await sweepHeldAfterList(deployed, east);
  await join(east, "newer");
  stall.open();
  await deployed.idle();
  expect(await assertConverged(deployed.table, "prod", [east])).toBe(1);
  expect(deployed.metric("CidrsReleased")).toEqual([]);
});

test("adopting a Node whose block was freed and reused meanwhile leaves the block with its new holder", async () => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/24");
  await join(east, "old");
  await deployed.idle();
  world.wipe();
  const stall = await sweepHeldAfterList(deployed, east);
  await removeNode(east, "old");
  expect(await join(east, "heir")).toEqual(["10.0.0.0/24"]);
  stall.open();
  await poll(() => deployed.logs).toContainEqual(expect.objectContaining({ message: "recorded", object: "old" }));
  await deployed.sweep();
  expect(await assertConverged(deployed.table, "prod", [east])).toBe(1);
  expect(deployed.metric("OverlappingCidrs")).toEqual([]);
});

test.each(["claim", "bits"])(
  "a repair that reads half a transaction, without its %s, changes nothing",
  async (half) => {
    const { east } = world.clusters;
    const deployed = await deploy("10.0.0.0/16");
    await join(east, "a");
    const before = world.items();
    await join(east, "b");
    await deployed.idle();
    const whole = world.items();
    const isHalf = ({ sk }) => sk.includes(`#${half}#`);
    const inLedger = ({ pk }) => pk === "ipam#prod";
    const torn = [...whole.filter((item) => !isHalf(item)), ...before.filter(isHalf)].filter(inLedger);
    let served = 0;
    deployed.intercept = (call, forward) => {
      const isSnapshot = call.input.KeyConditionExpression === "pk = :pk" && mentions(call, "ipam#prod");
      return isSnapshot && ++served ? { Items: torn } : forward(call);
    };
    await deployed.sweep();
    expect(served).toBe(1);
    expect(world.items().filter(inLedger)).toEqual(whole.filter(inLedger));
    expect(deployed.metric("BitmapItemsRepaired")).toEqual([]);
  },
);

test.each([
  ["a claim", (sk) => sk.includes("#claim#")],
  ["a bitmap item", (sk) => sk.endsWith("#bits#10.0.0.0/16")],
  ["a root", (sk) => sk.endsWith("#bits#0.0.0.0/0")],
  ["every claim and leaf", (sk) => sk.includes("#claim#") || sk.endsWith("#bits#10.0.0.0/16")],
])("after %s is deleted by hand, sweeps restore the ledger and no block goes out twice", async (_, chosen) => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/23");
  await join(east, "a");
  await deployed.idle();
  world.wipe(({ sk }) => chosen(sk));
  await addNode(east, "b");
  await deployed.sweep();
  await deployed.sweep();
  expect(await converged(deployed.table, "prod", [east])).toBe(2);
  const epochs = world
    .items()
    .filter(({ pk }) => pk === "ipam#prod")
    .map(({ sk }) => sk.split("#")[0]);
  expect(new Set(epochs).size).toBe(1);
});

test("a table that disagrees with a marker's epoch is not trusted for any cluster", async () => {
  const { east, west } = world.clusters;
  const deployed = await deploy("10.0.0.0/22", ["east", "west"]);
  const backup = world.items();
  world.wipe();
  expect(await join(west, "w")).toEqual(["10.0.0.0/24"]);
  await deployed.idle();
  world.restore(backup);
  expect(await join(east, "e")).toEqual(["10.0.1.0/24"]);
  await converged(deployed.table, "prod", [east, west]);
});

test("a pending block that an adoption finds on another Node is replaced, and freed only once the Node has the new one", async () => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/16");
  east.fault = (call) => (isAssigning(call) ? { status: 500 } : undefined);
  await addNode(east, "pending");
  const claim = async () => (await readLedger(deployed.table, "prod")).claims.find(({ node }) => node === "pending");
  await poll(claim).toMatchObject({ cidrs: ["10.0.0.0/24"] });
  await addNode(east, "foreign", { cidrs: ["10.0.0.0/24"] });
  await poll(claim).toMatchObject({ cidrs: ["10.0.1.0/24"], superseded: ["10.0.0.0/24"] });
  east.fault = undefined;
  await deployed.sweep();
  expect(await converged(deployed.table, "prod", [east])).toBe(2);
});

test("once another deployment takes the cluster over, the very next Node is left to it", async () => {
  const { east } = world.clusters;
  const deployed = await deploy("10.0.0.0/16");
  await join(east, "ours");
  await east.kube.patch(CONFIG_MAPS, MARKER, { data: { owner: "aws/123456789012/eu-west-1/other" } });
  east.calls = [];
  const { metadata } = await addNode(east, "theirs");
  await poll(() => deployed.hints.flatMap(({ keys }) => keys).some(({ uid }) => uid === metadata.uid)).toBe(true);
  await deployed.sweep();
  expect(east.writes).toEqual([]);
  expect((await east.kube.get(NODES, { name: "theirs" })).spec.podCIDR).toBeUndefined();
  expect(deployed.metric("ClusterMismatched", { Cluster: "east" }).at(-1)).toBe(1);
});
