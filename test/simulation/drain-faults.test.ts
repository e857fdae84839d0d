import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { drainKey, slotsKey } from "../../functions/drain/store.ts";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { clock } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { DRAINED, drainsIn, secondsAgo, UNTOUCHED } from "../support/ec2-drains.ts";
import { healthEvent, hookEvent, launchEvent, rebalanceEvent } from "../support/ec2-groups.ts";
import { runKubelet, STUBBORN } from "../support/ec2-pods.ts";
import { ec2Of, lifecyclesOf, mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east"], { shared: true });
const settings = { lifecycleHooks: ["drain", "join"], loadBalancerDelay: "2s" };
const web = { labels: { app: "web" } };

let ec2, aws, deployed, east, group;

async function deploy(drain) {
  deployed = await world.deploy({ clusters: [{ name: "east", drain }] });
  east = drainsIn(world.clusters.east, deployed);
}

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  aws = lifecyclesOf(world.sim);
  await runKubelet(world.clusters.east);
  group = aws.group(14, { drain: 30 });
  await deploy({ ...settings, dryRun: true });
  // A voluntary drain never takes the last schedulable Node.
  await east.nodes.create("spare");
});
afterEach(() => {
  deployed.intercept = undefined;
  east.cluster.fault = undefined;
});

const send = (event) => deployed.send(event);
const inHalfAnHour = () => Math.ceil(clock.now() / 1000) * 1000 + 1800_000;

async function joined(name) {
  const id = group.ids.pop();
  const pods = await east.join(name, id);
  await pods.add("only", name, web);
  return { id, pods };
}

/** The delays, in seconds, with which the function has sent an instance's key on. */
const delaysOf = (id) =>
  deployed.calls
    .flatMap(({ operation, input }) => (operation === "SendMessageBatch" ? input.Entries : []))
    .filter(({ MessageBody }) => MessageBody.includes(id))
    .map(({ DelaySeconds }) => DelaySeconds);

test("a dry run logs each step and takes none, and leaving it picks the hook up", async () => {
  const { id, pods } = await joined("rehearsed");
  aws.hold(id, "drain");
  send(ec2Events.spotInterruption(id));
  send(hookEvent(id, group.name, "drain"));
  const logged = () => new Set(deployed.logs.flatMap(({ action }) => action ?? []));
  await poll(logged).toEqual(
    new Set([
      "PATCH /api/v1/nodes/rehearsed",
      "POST /api/v1/namespaces/rehearsed/pods/only/eviction",
      "complete a lifecycle hook",
    ]),
  );
  await deployed.idle();
  expect([await east.marks("rehearsed"), await pods.names()]).toEqual([UNTOUCHED, ["only"]]);
  expect([east.cluster.writes, aws.heartbeats(id), aws.completions(id)]).toEqual([[], [], []]);
  expect(deployed.total("PodsEvicted")).toBe(0);

  const starting = group.ids.pop();
  aws.enter(starting, "Warmed:Pending", "join");
  send(launchEvent(starting, group.name, "join", "WarmPool"));
  await until("the completion is logged", () => deployed.logs.some(({ hook }) => hook === "join"));
  expect([aws.heartbeats(starting), aws.completions(starting)]).toEqual([[], []]);

  await deploy(settings);
  await poll(() => aws.completions(id)).toEqual(["drain CONTINUE"]);
  expect([await east.marks("rehearsed"), await pods.names()]).toEqual([DRAINED, []]);
});

describe("a function that is killed", () => {
  let unread, halfway;

  // The messages return after the function's timeout. The tests below use that time, and the last one looks.
  test("has one warning unread and one drain half done", async () => {
    [unread, halfway] = [await joined("unread"), await joined("halfway")];
    await deployed.idle();
    const [reading, evicting] = [gate(), gate()];
    deployed.intercept = async (call, forward) =>
      mentions(call, unread.id) && (await reading.hold()) ? Promise.reject(awsError("Gone")) : forward(call);
    east.cluster.fault = async ({ path }) =>
      path.includes("/halfway/pods/") && (await evicting.hold()) ? "drop" : undefined;
    send(ec2Events.spotInterruption(halfway.id));
    await evicting.reached;
    send(ec2Events.spotInterruption(unread.id));
    await reading.reached;
    await deployed.functions.get("drain").kill();
    for (const each of [reading, evicting]) each.open();

    expect([await east.marks("unread"), await east.marks("halfway")]).toEqual([UNTOUCHED, DRAINED]);
    expect(await halfway.pods.names()).toEqual(["only"]);
  });

  test("meanwhile: while the API server is down, hooks get heartbeats and a warning is retried without backing off", async () => {
    const [spot, hooked] = [await joined("outage-spot"), await joined("outage-hook")];
    east.cluster.fault = () => "drop";
    aws.hold(hooked.id, "drain");
    send(ec2Events.spotInterruption(spot.id));
    send(hookEvent(hooked.id, group.name, "drain"));
    await until(
      "both have been tried again",
      () => delaysOf(spot.id).length > 5 && aws.heartbeats(hooked.id).length > 1,
    );
    expect(Math.max(...delaysOf(spot.id))).toBeLessThanOrEqual(2);
    expect(aws.completions(hooked.id)).toEqual([]);

    east.cluster.fault = undefined;
    await east.told("outage-spot", "Drained");
    await poll(() => aws.completions(hooked.id)).toEqual(["drain CONTINUE"]);
    expect([await spot.pods.names(), await hooked.pods.names()]).toEqual([[], []]);
  });

  test("meanwhile: while AWS refuses every call, events are acted on, nothing is undone, and the Node says why", async () => {
    const { id, pods } = await joined("refused");
    const mend = ec2.inject(({ service }) =>
      awsError(service === "ec2" ? "UnauthorizedOperation" : "AccessDenied", "no", 403),
    );
    const start = inHalfAnHour();
    send(healthEvent([id], start));
    await east.told("refused", "Drained");
    send(healthEvent([id], start, { statusCode: "closed" }));
    expect(await east.told("refused", "DrainFailing")).toMatch(/UnauthorizedOperation.*To fix: allow that call/);
    await poll(async () => (await deployed.table.get(drainKey("east", id))).value.progress).toEqual({});
    expect([await east.marks("refused"), await pods.names()]).toEqual([DRAINED, []]);

    mend();
    deployed.tick();
    await poll(() => east.marks("refused")).toEqual(UNTOUCHED);
    await poll(() => deployed.stuck("drain", "east")).toEqual([]);
  });

  test("meanwhile: pods are spared if their Node is replaced between its cordon and their list", async () => {
    const { id, pods } = await joined("swapped");
    const listing = gate();
    east.cluster.fault = async ({ query }) =>
      void (query.get("fieldSelector") === "spec.nodeName=swapped" && (await listing.hold()));
    send(healthEvent([id], inHalfAnHour()));
    await listing.reached;
    await east.nodes.delete("swapped");
    await east.register("swapped", group.ids.pop());
    listing.open();

    await poll(() => deployed.table.get(slotsKey("east"))).toMatchObject({ holders: [] });
    expect([await east.marks("swapped"), await pods.names(), east.evictions("swapped")]).toEqual([
      UNTOUCHED,
      ["only"],
      [],
    ]);
  });

  test("meanwhile: a hook is not held for a pod that a dead kubelet never confirms", async () => {
    const { id, pods } = await joined("dead");
    await pods.add("stuck", "dead", { annotations: STUBBORN });
    aws.hold(id, "drain");
    send(hookEvent(id, group.name, "drain"));
    await poll(pods.names).toEqual(["stuck"]);
    await until("it is terminating", async () => (await pods.get("stuck")).metadata.deletionTimestamp);
    expect(aws.completions(id)).toEqual([]);

    // The API server lets nobody backdate a deletion, so its answer is aged on the way.
    const pod = await pods.get("stuck");
    pod.metadata.deletionTimestamp = secondsAgo(61).time;
    east.cluster.fault = ({ query }) =>
      query.get("fieldSelector") === "spec.nodeName=dead"
        ? { status: 200, body: { metadata: { resourceVersion: "1" }, items: [pod] } }
        : undefined;
    await poll(() => aws.completions(id)).toEqual(["drain CONTINUE"]);
  });

  test("has both drains finished by another, within the warnings' two minutes", async () => {
    for (const name of ["unread", "halfway"]) await east.told(name, "Drained");
    expect([await unread.pods.names(), await halfway.pods.names()]).toEqual([[], []]);
  });
});

test("a wiped table does not lift a Spot warning's cordon, and maintenance is found again", async () => {
  const { id } = await joined("wiped");
  aws.schedule(id, inHalfAnHour());
  world.wipe(({ pk }) => pk.startsWith("drain#"));
  deployed.tick();
  await east.told("wiped", "Drained");
  const spot = (await east.nodes.get("unread")).spec.providerID.split("/").at(-1);
  await until("the Spot instance has been looked at", () => deployed.table.get(drainKey("east", spot)));
  expect(await east.marks("unread")).toEqual(DRAINED);

  // The turn is somebody else's when the table is lost again. The Node stays drained, and counts.
  world.wipe(({ pk }) => pk.startsWith("drain#"));
  await deployed.table.update(slotsKey("east"), () => ({ holders: ["i-0ffffffffffffffff"] }));
  deployed.hint("drain", "east", [{ kind: "Node", name: "wiped" }]);
  await poll(async () => (await deployed.table.get(slotsKey("east"))).holders).toContain(id);
  expect(await east.marks("wiped")).toEqual(DRAINED);
});

test("a drain on a recommendation cuts no grace period, and its timeout loses no Node", async () => {
  await deploy({ rebalance: "drain", timeout: "5s", maxConcurrent: "100%" });
  const { id, pods } = await joined("recommended");
  await pods.add("slow", "recommended", { spec: { terminationGracePeriodSeconds: 3600 } });
  await pods.budget("web", web.labels, 1);
  send(rebalanceEvent(id));

  expect(await east.told("recommended", "DrainIncomplete")).toMatch(/^Warning .*recommended\/only/);
  expect(east.evictions("recommended").find(({ pod }) => pod === "slow")).toEqual({
    pod: "slow",
    status: 201,
    preconditions: expect.anything(),
  });
  await deployed.idle();
  expect(deployed.total("NodesLostWithPods")).toBe(0);
});

test("a Node whose hook was completed stays drained when the table is lost, until its instance is back in service", async () => {
  await deploy({ ...settings, maxConcurrent: "100%" });
  const { ids, name } = aws.group(1, { drain: 30 });
  await east.join("released", ids[0]);
  aws.hold(ids[0], "drain");
  send(hookEvent(ids[0], name, "drain"));
  await poll(() => aws.completions(ids[0])).toEqual(["drain CONTINUE"]);
  await deployed.idle();
  world.wipe(({ pk }) => pk.startsWith("drain#"));
  await deployed.sweep();
  await deployed.run(60_000);
  expect(await east.marks("released")).toEqual(DRAINED);
  aws.enter(ids[0], "InService");
  await poll(() => east.marks("released")).toEqual(UNTOUCHED);
});
