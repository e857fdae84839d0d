import { beforeAll, beforeEach, expect, test } from "vitest";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { envelope } from "../../shared/engine/hint.ts";
import { MAX_ATTEMPTS } from "../../shared/engine/retry.ts";
import { addNode, cidrsOf, join, readLedger } from "../support/ipam.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"], { shared: true });
let [deployed, east, west] = [];

const hint = (cluster, names, fields = {}) =>
  JSON.stringify(
    envelope("Hint", {
      format: 1,
      controller: "podCidrs",
      cluster,
      kind: "Node",
      keys: names.map((name) => ({ name })),
      ...fields,
    }),
  );

/** Invokes the function with one batch, and returns the positions of the messages that SQS should keep. */
async function batch(...bodies) {
  const Records = bodies.map((body, i) => ({ messageId: String(i), body }));
  const { result } = await deployed.invoke("podCidrs", { Records });
  return result.batchItemFailures.map(({ itemIdentifier }) => Number(itemIdentifier));
}

const requeued = () =>
  deployed.calls.flatMap(({ service, input }) =>
    service === "sqs" ? input.Entries.map((each) => JSON.parse(each.MessageBody).detail) : [],
  );

beforeAll(() =>
  world.run(async () => {
    ({ east, west } = world.clusters);
    deployed = await world.deploy({
      clusters: ["east", "west"].map((name) => ({ name, podCidrs: { clusterCidrs: "10.0.0.0/16" } })),
    });
    await Promise.all([join(east, "first"), join(west, "first")]);
    await deployed.idle();
    deployed.deliver = (event, send) => event["detail-type"] === "Tick" && send();
  }),
);

beforeEach(() => {
  [east.fault, west.fault, deployed.intercept] = [];
  deployed.aws.calls = [];
});

test("a malformed message, or one of an unknown format, is dead-lettered alone and whole", async () => {
  await addNode(east, "beside-junk");
  const bad = ["not JSON", "{}", hint("east", ["x"], { format: 2 }), hint("east", [], { keys: "all" })];
  expect(await batch(...bad, hint("east", ["beside-junk"]), hint("unknown", ["x"]))).toEqual([]);
  expect(await cidrsOf(east, "beside-junk")).toHaveLength(1);
  expect(deployed.deadLetters("podCidrs").sort()).toEqual(bad.sort());
  expect(deployed.total("DeadLettered", { Controller: "podCidrs" })).toBe(4);
});

test("a failing key is sent again alone, with its attempt, and in the end dead-lettered", async () => {
  await Promise.all(["bad", "good"].map((name) => addNode(east, name)));
  east.fault = ({ path }) => (path.endsWith("/nodes/bad") ? kubeStatus(500, "InternalError") : undefined);
  expect(await batch(hint("east", ["bad", "good", "../secrets"], { attempt: MAX_ATTEMPTS - 8 }))).toEqual([]);
  expect(await cidrsOf(east, "good")).toHaveLength(1);
  expect(requeued()).toMatchObject([{ attempt: MAX_ATTEMPTS - 7, keys: [{ name: "bad" }, { name: "../secrets" }] }]);
  expect(east.calls.filter(({ path }) => path.includes("secrets"))).toEqual([]);
  await batch(
    hint("east", [], { keys: requeued()[0].keys.slice(0, 1), attempt: MAX_ATTEMPTS - 1 }),
    hint("east", ["x"], { kind: "Unheard" }),
  );
  expect(deployed.deadLetters("podCidrs")).toEqual([hint("east", ["bad"])]);
  expect([deployed.metric("KeysRetried")[0], deployed.total("KeysTerminal")]).toEqual([2, 1]);
  const told = expect.stringMatching(/^GET \/api\/v1\/nodes\/bad: 500 injected InternalError\. To fix: /);
  expect(await east.events("bad")).toMatchObject([{ type: "Warning", reason: "ReconcileFailed", message: told }]);
});

test("a message is kept if its unfinished keys cannot be sent on, and only that message", async () => {
  west.fault = ({ path }) => (path.includes("/nodes/") ? kubeStatus(500, "InternalError") : undefined);
  deployed.intercept = (call, forward) =>
    call.service === "sqs"
      ? { Successful: [], Failed: call.input.Entries.map(({ Id }) => ({ Id, Code: "InternalError" })) }
      : forward(call);
  expect(await batch(hint("east", ["first"]), hint("west", ["first"]))).toEqual([1]);
});

test("an item of an unknown format is refused and kept, and its neighbours are served", async () => {
  const { metadata } = await addNode(east, "from-the-future");
  await addNode(east, "neighbour");
  const { epoch } = (await readLedger(deployed.table, "@east")).network;
  const Item = { pk: "ipam#@east", sk: `${epoch}#claim#east#${metadata.uid}`, format: 2 };
  deployed.aws.table.operations.PutItem({ Item });
  await batch(hint("east", ["from-the-future", "neighbour"], { attempt: 3 }));
  await poll(() => cidrsOf(east, "neighbour")).toHaveLength(1);
  expect(deployed.logs).toContainEqual(expect.objectContaining({ error: expect.stringContaining("has format 2") }));
  expect(world.items()).toContainEqual(Item);
  world.wipe(({ sk }) => sk === Item.sk);
});

test("work stops before the timeout and is sent on", async () => {
  east.fault = ({ path }) => (path.endsWith("/nodes/slow") ? "silence" : undefined);
  const Records = [{ messageId: "0", body: hint("east", ["slow"]) }];
  // The request's own timeout would come later.
  const outcome = await deployed.functions.get("podCidrs").invoke({ Records }, 9000);
  expect(outcome).toEqual({ result: { batchItemFailures: [] } });
  expect(requeued()).toContainEqual(expect.objectContaining({ keys: [{ name: "slow", retry: expect.any(String) }] }));
});

test("a cluster that hangs holds up no other, waits without failing, and is reported by name", async () => {
  await deployed.sweep();
  expect(deployed.metric("ClusterUnreachable")).toEqual([]);
  await addNode(east, "beside-outage");
  west.fault = () => "silence";
  let finished = false;
  const running = batch(hint("west", ["waiting"]), hint("east", ["beside-outage"])).finally(() => {
    finished = true;
  });
  await poll(() => cidrsOf(east, "beside-outage")).toHaveLength(1);
  expect(finished).toBe(false);
  expect(await running).toEqual([]);
  expect(requeued()).toContainEqual(expect.objectContaining({ cluster: "west", attempt: 0, waits: 1 }));
  deployed.tick();
  await poll(() => deployed.metric("ClusterUnreachable", { Cluster: "west" })).toContain(1);
});
