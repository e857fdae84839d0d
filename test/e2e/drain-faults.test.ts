import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import cli from "../../functions/drain/cli.ts";
import { drainKey, partitionOf, slotsKey } from "../../functions/drain/store.ts";
import { LOCAL_CREDENTIALS, refusal } from "../../infra/local/call.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { Table } from "../../shared/aws/table.ts";
import { ec2Error, ec2Events, startEc2 } from "../support/ec2.ts";
import { DRAINED, drainsIn, secondsAgo, UNTOUCHED } from "../support/ec2-drains.ts";
import {
  healthEvent,
  hookEvent,
  launchEvent,
  rebalanceEvent,
  scalingError,
  withLifecycles,
} from "../support/ec2-groups.ts";
import { runKubelet, STUBBORN } from "../support/ec2-pods.ts";
import { wipeTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const settings = { lifecycleHooks: ["drain", "join"], loadBalancerDelay: "2s" };
const web = { labels: { app: "web" } };

let ec2, aws, deployed, east, group, stopKubelet;

async function deploy(drain) {
  deployed = await world.deploy({ clusters: [{ name: "east", drain }] }, { ec2: ec2.url });
  east = drainsIn(world.clusters.east, deployed);
}

beforeAll(async () => {
  ec2 = await startEc2();
  aws = withLifecycles(ec2);
  world.clusters.east.runControllerManager(["disruption"]);
  stopKubelet = await runKubelet(world.clusters.east);
  [group] = await Promise.all([aws.group(14, { drain: 30 }), deploy({ ...settings, dryRun: true })]);
  // A voluntary drain never takes the last schedulable Node.
  await east.nodes.create("spare");
});
afterEach(() => {
  deployed.intercept = undefined;
  east.cluster.proxy.fault = undefined;
  aws.faults.clear();
});
afterAll(() => Promise.all([ec2?.close(), stopKubelet?.()]));

const send = (event) => deployed.stack.events.put("default", event);
const inHalfAnHour = () => Math.ceil(Date.now() / 1000) * 1000 + 1800_000;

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
  await expect
    .poll(logged)
    .toEqual(
      new Set([
        "PATCH /api/v1/nodes/rehearsed",
        "POST /api/v1/namespaces/rehearsed/pods/only/eviction",
        "complete a lifecycle hook",
      ]),
    );
  await deployed.idle();
  expect([await east.marks("rehearsed"), await pods.names()]).toEqual([UNTOUCHED, ["only"]]);
  expect([east.cluster.proxy.writes, aws.heartbeats(id), aws.completions(id)]).toEqual([[], [], []]);
  expect(deployed.total("PodsEvicted")).toBe(0);

  const starting = group.ids.pop();
  aws.enter(starting, "Warmed:Pending", "join");
  send(launchEvent(starting, group.name, "join", "WarmPool"));
  await until("the completion is logged", () => deployed.logs.some(({ hook }) => hook === "join"));
  expect([aws.heartbeats(starting), aws.completions(starting)]).toEqual([[], []]);

  await deploy(settings);
  await expect.poll(() => aws.completions(id)).toEqual(["drain CONTINUE"]);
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
      call.body.includes(unread.id) && (await reading.hold()) ? refusal(call, "Gone", "") : forward(call);
    east.cluster.proxy.fault = async ({ path }) =>
      path.includes("/halfway/pods/") && (await evicting.hold()) ? "drop" : undefined;
    send(ec2Events.spotInterruption(halfway.id));
    await evicting.reached;
    send(ec2Events.spotInterruption(unread.id));
    await reading.reached;
    await deployed.stack.functions.get("drain").kill();
    for (const each of [reading, evicting]) each.open();

    expect([await east.marks("unread"), await east.marks("halfway")]).toEqual([UNTOUCHED, DRAINED]);
    expect(await halfway.pods.names()).toEqual(["only"]);
  });

  test("meanwhile: while the API server is down, hooks get heartbeats and a warning is retried without backing off", async () => {
    const [spot, hooked] = [await joined("outage-spot"), await joined("outage-hook")];
    east.cluster.proxy.fault = () => "drop";
    aws.hold(hooked.id, "drain");
    send(ec2Events.spotInterruption(spot.id));
    send(hookEvent(hooked.id, group.name, "drain"));
    await until(
      "both have been tried again",
      () => delaysOf(spot.id).length > 5 && aws.heartbeats(hooked.id).length > 1,
    );
    expect(Math.max(...delaysOf(spot.id))).toBeLessThanOrEqual(2);
    expect(aws.completions(hooked.id)).toEqual([]);

    east.cluster.proxy.fault = undefined;
    await east.told("outage-spot", "Drained");
    await expect.poll(() => aws.completions(hooked.id)).toEqual(["drain CONTINUE"]);
    expect([await spot.pods.names(), await hooked.pods.names()]).toEqual([[], []]);
  });

  test("meanwhile: while AWS refuses every call, events are acted on, nothing is undone, and the Node says why", async () => {
    const { id, pods } = await joined("refused");
    aws.faults.add(({ action }) =>
      action === "DescribeInstanceStatus"
        ? ec2Error("UnauthorizedOperation", 403)
        : scalingError("AccessDenied", "no", 403),
    );
    const start = inHalfAnHour();
    send(healthEvent([id], start));
    await east.told("refused", "Drained");
    send(healthEvent([id], start, { statusCode: "closed" }));
    expect(await east.told("refused", "DrainFailing")).toMatch(/UnauthorizedOperation.*To fix: allow that call/);
    await expect.poll(async () => (await deployed.table.get(drainKey("east", id))).value.progress).toEqual({});
    expect([await east.marks("refused"), await pods.names()]).toEqual([DRAINED, []]);

    aws.faults.clear();
    deployed.tick();
    await expect.poll(() => east.marks("refused")).toEqual(UNTOUCHED);
    await expect.poll(() => deployed.stuck("drain", "east")).toEqual([]);
  });

  test("meanwhile: pods are spared if their Node is replaced between its cordon and their list", async () => {
    const { id, pods } = await joined("swapped");
    const listing = gate();
    east.cluster.proxy.fault = async ({ query }) =>
      void (query.get("fieldSelector") === "spec.nodeName=swapped" && (await listing.hold()));
    send(healthEvent([id], inHalfAnHour()));
    await listing.reached;
    await east.nodes.delete("swapped");
    await east.register("swapped", group.ids.pop());
    listing.open();

    await expect.poll(() => deployed.table.get(slotsKey("east"))).toMatchObject({ holders: [] });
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
    await expect.poll(pods.names).toEqual(["stuck"]);
    await until("it is terminating", async () => (await pods.get("stuck")).metadata.deletionTimestamp);
    expect(aws.completions(id)).toEqual([]);

    // The API server lets nobody backdate a deletion, so its answer is aged on the way.
    const pod = await pods.get("stuck");
    pod.metadata.deletionTimestamp = secondsAgo(61).time;
    east.cluster.proxy.fault = ({ query }) =>
      query.get("fieldSelector") === "spec.nodeName=dead"
        ? { status: 200, body: { metadata: { resourceVersion: "1" }, items: [pod] } }
        : undefined;
    await expect.poll(() => aws.completions(id)).toEqual(["drain CONTINUE"]);
  });

  test("has both drains finished by another, within the warnings' two minutes", async () => {
    for (const name of ["unread", "halfway"]) await east.told(name, "Drained");
    expect([await unread.pods.names(), await halfway.pods.names()]).toEqual([[], []]);
  });
});

test("a wiped table does not lift a Spot warning's cordon, and maintenance is found again", async () => {
  const { id } = await joined("wiped");
  aws.schedule(id, inHalfAnHour());
  await wipeTable(world, ({ pk }) => pk.S.startsWith("drain#"));
  deployed.tick();
  await east.told("wiped", "Drained");
  const spot = (await east.nodes.get("unread")).spec.providerID.split("/").at(-1);
  await until("the Spot instance has been looked at", () => deployed.table.get(drainKey("east", spot)));
  expect(await east.marks("unread")).toEqual(DRAINED);

  // The turn is somebody else's when the table is lost again. The Node stays drained, and counts.
  await wipeTable(world, ({ pk }) => pk.S.startsWith("drain#"));
  await deployed.table.update(slotsKey("east"), () => ({ holders: ["i-0ffffffffffffffff"] }));
  await deployed.hint("drain", "east", [{ kind: "Node", name: "wiped" }]);
  await expect.poll(async () => (await deployed.table.get(slotsKey("east"))).holders).toContain(id);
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

test("doctor reports marks only where nothing would undo them", async () => {
  const findings = (drain) => cli.doctorCluster(undefined, { name: "east", drain }, east.cluster.kube);
  expect(await findings({ dryRun: false })).toEqual([]);
  for (const drain of [undefined, { dryRun: true }])
    expect(await findings(drain)).toMatchObject([{ problem: expect.stringContaining("marks on halfway") }]);
});

test("disconnect undoes our marks, and releasing the cluster forgets its drains", async () => {
  await east.cluster.kubectl([
    "label",
    "node",
    "wiped",
    "--overwrite",
    "node.kubernetes.io/exclude-from-external-load-balancers=mine",
  ]);
  const { code, stdout } = await deployed.cli("disconnect", "--cluster", "east", "--yes");
  expect([code, stdout]).toEqual([0, expect.stringMatching(/undo our cordon and load balancer label on \d+ Nodes/)]);
  expect([await east.marks("unread"), await east.marks("wiped")]).toEqual([
    UNTOUCHED,
    { ...UNTOUCHED, excluded: true },
  ]);

  await deployed.stop();
  const table = new Table("outboard", {
    endpoint: world.dynamoDb.url,
    region: "us-east-1",
    credentials: LOCAL_CREDENTIALS,
  });
  const wiped = (await east.nodes.get("wiped")).spec.providerID.split("/").at(-1);
  expect(await cli.instances({ table }, "east")).toContain(wiped);
  const [step] = await cli.release({ table }, "east");
  await step.run();
  expect(await table.query(partitionOf("east"))).toEqual([]);
});
