import { beforeAll, describe, expect, test } from "vitest";
import { drainKey, slotsKey } from "../../functions/drain/store.ts";
import { CLAIMS, VOLUMES } from "../../functions/drain/volumes.ts";
import { until } from "../../infra/testing/wait.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, timestamp } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { DRAINED, drainsIn, secondsAgo, UNTOUCHED } from "../support/ec2-drains.ts";
import { healthEvent, hookEvent, launchEvent, rebalanceEvent } from "../support/ec2-groups.ts";
import { UNINITIALIZED } from "../support/ec2-nodes.ts";
import { podsIn, runKubelet, STUBBORN } from "../support/ec2-pods.ts";
import { ec2Of, lifecyclesOf, mentions } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"], { shared: true });
const WEST = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
const FROM_WEST = { region: WEST.region, account: "222222222222" };
const MINUTE = 60_000;
const web = { labels: { app: "web" } };

let ec2, aws, deployed, east, west, spare, westEc2, westAws;

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  aws = lifecyclesOf(world.sim);
  const common = { lifecycleHooks: ["drain", "join"], loadBalancerDelay: "0s" };
  const clusters = [
    {
      name: "east",
      drain: { ...common, timeout: "20s", maxConcurrent: 100, rebalance: "cordon", nodeSelector: "pool!=system" },
    },
    { name: "west", ...WEST, drain: { ...common, maxConcurrent: "1%", rebalance: "drain", waitForReplacement: "1h" } },
  ];
  for (const cluster of Object.values(world.clusters)) await runKubelet(cluster);
  [spare, westEc2, westAws] = [ec2.launch({ count: 34 }), ec2Of(world.sim, WEST), lifecyclesOf(world.sim, WEST)];
  deployed = await world.deploy({ clusters });
  [east, west] = [drainsIn(world.clusters.east, deployed), drainsIn(world.clusters.west, deployed)];
});

const send = (event) => deployed.send(event);
const forward = (event) => deployed.aws.buses.put("outboard", event);
const inMinutes = (minutes) => Math.ceil(clock.now() / 1000) * 1000 + minutes * MINUTE;

async function joined(name, options = {}) {
  const { id } = spare.pop();
  return { id, pods: await east.join(name, id, options) };
}

describe("what is not ours", () => {
  test("events of other instances cost no call to a cluster or to EC2, and log nothing", async () => {
    await joined("bystander");
    await deployed.idle();
    const kubeCalls = () =>
      [east, west].flatMap(({ cluster }) => cluster.calls).filter(({ caller }) => caller === "drain").length;
    expect(kubeCalls()).toBeGreaterThan(0);
    const [before, logs, calls] = [[kubeCalls(), ec2.calls.length], deployed.logs.length, deployed.calls.length];
    const id = "i-0ffffffffffffffff";
    const events = [
      ec2Events.spotInterruption(id),
      ec2Events.stateChange(id, "terminated"),
      rebalanceEvent(id),
      hookEvent(id, "theirs", "drain"),
      launchEvent(id, "theirs", "their-hook"),
      ec2Events.stateChange(id, "running"),
      healthEvent([id, "vol-0123456789abcdef0"], inMinutes(5)),
    ];
    for (const event of events) send(event);
    await deployed.idle();

    const made = deployed.calls.slice(calls).filter(({ caller }) => caller === "drain");
    expect([kubeCalls(), ec2.calls.length]).toEqual(before);
    expect(deployed.logs.slice(logs).filter((line) => line.function === "drain")).toEqual([]);
    expect(new Set(made.map(({ service }) => service))).toEqual(new Set(["dynamodb"]));
    expect(made.length).toBeLessThan(6 * events.length);
  });

  test("Nodes of Karpenter and EKS groups, unmanaged and unselected ones are left alone", async () => {
    const others = {
      karpenter: { labels: { "karpenter.sh/nodepool": "default" } },
      "eks-group": { labels: { "eks.amazonaws.com/nodegroup": "default" } },
      unmanaged: { annotations: { "outboard.dev/unmanaged": "true" } },
      unselected: { labels: { pool: "system" } },
    };
    const { name: group, ids } = aws.group(5, { drain: 300 });
    for (const [i, [name, options]] of Object.entries(others).entries()) await east.register(name, ids[i], options);
    // This one was ours when it joined.
    await east.join("opted-out", ids[4]);
    await east.nodes.patch("opted-out", { metadata: others.unmanaged });
    for (const id of ids) {
      aws.hold(id, "drain");
      send(ec2Events.spotInterruption(id));
      send(hookEvent(id, group, "drain"));
    }
    await deployed.sweep();

    for (const name of [...Object.keys(others), "opted-out"])
      expect([await east.marks(name), await east.events(name)]).toEqual([UNTOUCHED, []]);
    expect(ids.flatMap((id) => [...aws.heartbeats(id), ...aws.completions(id)])).toEqual([]);
  });

  test("late events, and changes that interrupt nothing, start no drain; a malformed one is dead-lettered", async () => {
    const { name: group, ids } = aws.group(1, { drain: 300 });
    const [id] = ids;
    await east.join("late", id);
    send(ec2Events.spotInterruption(id, secondsAgo(130)));
    send(hookEvent(id, group, "drain", secondsAgo(400)));
    send(rebalanceEvent(id, secondsAgo(4000)));
    send(healthEvent([id], inMinutes(10), {}, secondsAgo(400)));
    send(healthEvent([id], inMinutes(10), { eventTypeCode: "AWS_EC2_PLANNED_LIFECYCLE_EVENT" }));
    const malformed = healthEvent([id], 0, { startTime: "soon" });
    send(malformed);
    await deployed.idle();

    expect([await east.marks("late"), await east.events("late")]).toEqual([UNTOUCHED, []]);
    expect(deployed.deadLetters("drain").map((body) => JSON.parse(body).id)).toEqual([malformed.id]);
    expect(await deployed.table.get(drainKey("east", id))).toBeUndefined();
  });
});

describe("draining", () => {
  test("a Spot warning takes the Node out of load balancers, cordons it, and then evicts what has to go", async () => {
    const { id, pods } = await joined("spot");
    const daemonSet = { apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "1", controller: true };
    const [quick, slow] = await Promise.all([
      pods.add("quick", "spot", { spec: { volumes: [{ name: "scratch", emptyDir: {} }] } }),
      pods.add("slow", "spot", { spec: { terminationGracePeriodSeconds: 3600 } }),
      pods.add("daemon", "spot", { ownerReferences: [daemonSet] }),
      pods.add("mirror", "spot", { annotations: { "kubernetes.io/config.mirror": "1" } }),
      pods.add("finished", "spot", { phase: "Succeeded" }),
      pods.add("elsewhere", "bystander"),
    ]);
    const warning = ec2Events.spotInterruption(id);
    for (let times = 0; times < 3; times++) send(warning);
    await east.told("spot", "Drained");

    expect(await pods.names()).toEqual(["daemon", "elsewhere", "finished", "mirror"]);
    expect(await east.marks("spot")).toEqual(DRAINED);
    const writes = east.cluster.writes.filter(({ path, status }) => /\/spot(\/|$)/.test(path) && status < 300);
    expect(writes.map(({ method }) => method).slice(0, 3)).toEqual(["PATCH", "POST", "POST"]);
    const evictionOf = (name) => east.evictions("spot").find(({ pod }) => pod === name);
    expect(evictionOf("quick")).toEqual({ pod: "quick", status: 201, preconditions: { uid: quick.metadata.uid } });
    expect(evictionOf("slow").preconditions.uid).toBe(slow.metadata.uid);
    expect(evictionOf("slow").gracePeriodSeconds).toSatisfy((seconds) => seconds > 30 && seconds <= 115);
    expect((await east.cluster.events("spot")).map(({ reason, count }) => `${reason} ${count}`).sort()).toEqual([
      "DrainStarted 1",
      "Drained 1",
    ]);
    expect(ec2.calls.filter((call) => mentions(call, id))).toEqual([]);
  });

  test("a budget holds evictions back until a replacement is healthy, and one bad pod stops no other", async () => {
    const { id, pods } = await joined("budget");
    const twice = { labels: { app: "twice" } };
    await Promise.all([pods.add("a", "budget", web), pods.add("b", "budget", web), pods.add("c", "budget", twice)]);
    await Promise.all([
      pods.budget("web", web.labels, 1, 2),
      ...["one", "two"].map((name) => pods.budget(name, twice.labels, 0, 1)),
    ]);
    send(ec2Events.spotInterruption(id));
    expect(await east.told("budget", "EvictionBlocked")).toMatch(/^Warning .*Cannot evict .*budget\/c/);
    const refusals = (status) => east.evictions("budget").filter((each) => each.status === status).length;
    await until("both are refused again", () => refusals(429) > 1 && refusals(500) > 1);
    await poll(pods.names).toEqual([expect.stringMatching(/^[ab]$/), "c"]);

    await Promise.all([pods.add("replacement", "bystander", web), pods.dropBudget("two")]);
    await east.told("budget", "Drained");
    expect(await pods.names()).toEqual(["replacement"]);
    await poll(() => deployed.total("EvictionsRefused")).toBeGreaterThan(0);
    expect(deployed.total("ApiThrottles")).toBe(0);
  });

  test("at the deadline a pod that its budget protects is still there, and is reported", async () => {
    const { id, pods } = await joined("deadline");
    await pods.add("only", "deadline", web);
    await pods.budget("web", web.labels, 1);
    send(ec2Events.spotInterruption(id, secondsAgo(85)));

    expect(await east.told("deadline", "NodeLostWithPods")).toMatch(/^Warning .*still has 1 pod: deadline\/only$/);
    expect((await pods.get("only")).metadata.deletionTimestamp).toBeUndefined();
    expect(new Set(east.evictions("deadline").map(({ status }) => status))).toEqual(new Set([429]));
    expect(east.cluster.calls.filter(({ method }) => method === "DELETE")).toEqual([]);
    await poll(() => deployed.total("NodesLostWithPods", { Cluster: "east" })).toBeGreaterThan(0);
  });

  test("a Spot warning shortens the grace period that an earlier drain gave", async () => {
    const { id, pods } = await joined("shorter");
    await pods.add("slow", "shorter", { annotations: STUBBORN, spec: { terminationGracePeriodSeconds: 900 } });
    const grace = async () => (await pods.get("slow")).metadata.deletionGracePeriodSeconds;
    send(healthEvent([id], inMinutes(30)));
    await poll(grace).toBe(900);
    send(ec2Events.spotInterruption(id));
    await poll(grace).toBeLessThan(300);
  });

  test("an instance that goes down unannounced is reported with its pods, but a false report is not", async () => {
    const [fallen, standing] = [await joined("fallen"), await joined("standing")];
    await Promise.all([fallen.pods.add("a", "fallen"), standing.pods.add("a", "standing")]);
    send(ec2Events.stateChange(standing.id, "stopped"));
    await until("EC2 is asked", () => ec2.calls.some((call) => mentions(call, standing.id)));
    ec2.terminate(fallen.id);
    send(ec2Events.stateChange(fallen.id, "terminated"));

    expect(await east.told("fallen", "NodeLostWithPods")).toMatch(/instance is terminated.*fallen\/a/);
    expect([await east.marks("standing"), await east.events("standing")]).toEqual([UNTOUCHED, []]);
  });

  test("our hook gets heartbeats and is completed once the pods are gone; another's is never touched", async () => {
    const { name: group, ids } = westAws.group(1, { drain: 30, backup: 300 });
    const [id] = ids;
    const pods = await west.join("hooked", id);
    await pods.add("only", "hooked", web);
    await pods.budget("web", web.labels, 1);
    westAws.hold(id, "drain", "backup");
    forward(ec2Events.spotInterruption(id, FROM_WEST));
    // Only the other hook's event arrives.
    forward(hookEvent(id, group, "backup", FROM_WEST));
    await poll(() => westAws.heartbeats(id).length).toBeGreaterThan(1);
    expect([new Set(westAws.heartbeats(id)), westAws.completions(id)]).toEqual([new Set(["drain"]), []]);

    await pods.dropBudget("web");
    await west.told("hooked", "LifecycleHookCompleted");
    expect([await pods.names(), westAws.completions(id)]).toEqual([[], ["drain CONTINUE"]]);
    const calls = ec2.calls.filter((call) => mentions(call, id));
    expect(new Set(calls.map(({ roleArn, region }) => `${roleArn} ${region}`))).toEqual(
      new Set([`${WEST.roleArn} eu-west-1`]),
    );
  });

  test("our hook is completed when the drain times out", async () => {
    const { name: group, ids } = aws.group(1, { drain: 300 });
    const pods = await east.join("timeout", ids[0]);
    await pods.add("only", "timeout", web);
    await pods.budget("web", web.labels, 1);
    aws.hold(ids[0], "drain");
    send(hookEvent(ids[0], group, "drain"));

    await east.told("timeout", "LifecycleHookCompleted");
    expect([await pods.names(), aws.completions(ids[0])]).toEqual([["only"], ["drain CONTINUE"]]);
    expect(await east.told("timeout", "NodeLostWithPods")).toContain("timeout/only");
  });

  test("another's hook starts a drain, with grace periods cut to its timeout, and is not completed", async () => {
    const { name: group, ids } = aws.group(1, { backup: 200 });
    const pods = await east.join("foreign-hook", ids[0]);
    await pods.add("slow", "foreign-hook", { spec: { terminationGracePeriodSeconds: 3600 } });
    aws.hold(ids[0], "backup");
    send(hookEvent(ids[0], group, "backup"));

    await east.told("foreign-hook", "Drained");
    expect(east.evictions("foreign-hook")[0].gracePeriodSeconds).toSatisfy((grace) => grace > 100 && grace <= 195);
    expect(ec2.calls.filter(({ input }) => input.LifecycleHookName === "backup")).toEqual([]);
  });

  test("our hook is completed for an instance whose Node was deleted first", async () => {
    const { name: group, ids } = aws.group(1, { drain: 300 });
    await east.join("deleted-first", ids[0]);
    await east.nodes.delete("deleted-first");
    aws.hold(ids[0], "drain");
    send(hookEvent(ids[0], group, "drain"));
    await poll(() => aws.completions(ids[0])).toEqual(["drain CONTINUE"]);
  });

  test("maintenance drains its Nodes when its lead time begins, and is undone when it is over", async () => {
    const [soon, later] = [await joined("soon"), await joined("later")];
    await soon.pods.add("a", "soon");
    const start = inMinutes(60) + 12_000;
    aws.schedule(soon.id, start);
    aws.schedule(later.id, start + 24 * 60 * MINUTE);
    send(healthEvent([soon.id, later.id], start));
    await east.told("later", "DrainScheduled");

    await east.told("soon", "Drained");
    const { metadata } = await east.nodes.get("soon");
    const { since } = JSON.parse(metadata.annotations["outboard.dev/drain"]);
    expect(Date.parse(since)).toBeGreaterThanOrEqual(start - 60 * MINUTE);
    expect([await east.marks("soon"), await east.marks("later")]).toEqual([DRAINED, UNTOUCHED]);

    aws.close(soon.id, "Completed");
    send(healthEvent([soon.id], start, { statusCode: "closed" }));
    await east.told("soon", "DrainUndone");
    expect(await east.marks("soon")).toEqual(UNTOUCHED);
    await poll(() => deployed.table.get(drainKey("east", soon.id))).toBeUndefined();
  });

  test("a lifted cordon is put back and its new pods evicted, until the Node is annotated unmanaged", async () => {
    const { id, pods } = await joined("lifted");
    send(healthEvent([id], inMinutes(30)));
    await east.told("lifted", "Drained");
    await pods.add("newcomer", "lifted");
    await east.nodes.patch("lifted", { spec: { unschedulable: null } });
    await poll(pods.names).toEqual([]);
    expect(await east.marks("lifted")).toEqual(DRAINED);

    await east.nodes.patch("lifted", { metadata: { annotations: { "outboard.dev/unmanaged": "true" } } });
    await poll(() => east.marks("lifted")).toEqual(UNTOUCHED);
  });

  test("a recommendation only cordons where it is set to, until it expires", async () => {
    const { id, pods } = await joined("recommended");
    await pods.add("a", "recommended");
    send(rebalanceEvent(id));
    await east.told("recommended", "Cordoned");
    expect(await east.marks("recommended")).toEqual({ ...DRAINED, excluded: false });

    await east.age(id, 3600);
    deployed.hint("drain", "east", [{ kind: "Instance", name: id }]);
    await east.told("recommended", "DrainUndone");
    expect([await east.marks("recommended"), east.evictions("recommended")]).toEqual([UNTOUCHED, []]);
  });

  test("voluntary drains wait for a replacement and then for their turn, with heartbeats; Spot waits for neither", async () => {
    // Three instances leave, and the fourth is their replacement.
    const { name: group, ids } = westAws.group(4, { drain: 300 });
    const names = ["paced-0", "paced-1", "paced-2"];
    const all = await Promise.all(names.map((name, i) => west.join(name, ids[i])));
    for (const [i, pods] of all.entries()) {
      await pods.add("only", names[i], web);
      await pods.budget("web", web.labels, 1);
    }
    westAws.resize(group, 1);
    for (const id of ids.slice(0, 3)) {
      westAws.hold(id, "drain");
      forward(hookEvent(id, group, "drain", FROM_WEST));
    }
    for (const name of names) expect(await west.told(name, "DrainWaiting")).toContain("a replacement");
    await poll(() => ids.slice(0, 3).every((id) => westAws.heartbeats(id).length > 0)).toBe(true);
    await west.join("replacement", ids[3], { ready: false });

    forward(ec2Events.spotInterruption(ids[2], FROM_WEST));
    await west.told("paced-2", "EvictionBlocked");
    const cordoned = async () => {
      const marks = await Promise.all(names.slice(0, 2).map(west.marks));
      return marks.flatMap(({ cordoned }, i) => (cordoned ? i : []));
    };
    expect(await cordoned()).toEqual([]);

    await all[2].dropBudget("web");
    await west.nodes.setReady("replacement", true);
    const [first] = await until("one drain starts", async () => (await cordoned()).length > 0 && cordoned());
    const refused = west.evictions(names[first]).length;
    deployed.hint("drain", "west", [{ kind: "Instance", name: ids[1 - first] }]);
    await until("it has tried twice more", () => west.evictions(names[first]).length > refused + 2);
    expect(await cordoned()).toEqual([first]);

    await all[first].dropBudget("web");
    await poll(cordoned).toEqual([0, 1]);
    expect([await all[first].names(), westAws.completions(ids[first])]).toEqual([[], ["drain CONTINUE"]]);
  });

  test("critical pods are evicted once the others have gone", async () => {
    const { id, pods } = await joined("waves");
    for (const kind of ["node", "cluster"])
      await pods.add(kind, "waves", {
        spec: { priorityClassName: `system-${kind}-critical`, priority: kind === "node" ? 2000001000 : 2000000000 },
      });
    await pods.add("app", "waves", web);
    await pods.budget("web", web.labels, 1);
    send(healthEvent([id], inMinutes(30)));
    await until("it is refused twice", () => east.evictions("waves").length > 1);
    expect(await pods.names()).toEqual(["app", "cluster", "node"]);

    await pods.dropBudget("web");
    await east.told("waves", "Drained");
    expect([...new Set(east.evictions("waves").map(({ pod }) => pod))]).toEqual(["app", "cluster", "node"]);
  });

  test("an instance is drained on its way into a warm pool, and its old Node is uncordoned when it runs again", async () => {
    const { name: group, ids } = aws.group(1, { drain: 300 });
    const [id] = ids;
    const pods = await east.join("warm", id);
    await pods.add("a", "warm");
    aws.enter(id, "Warmed:Pending", "drain");
    // The event is too old to be believed, so the state alone counts.
    send(hookEvent(id, group, "drain", secondsAgo(400)));
    await east.told("warm", "LifecycleHookCompleted");
    aws.enter(id, "Warmed:Stopped");
    ec2.stop(id);
    send(ec2Events.stateChange(id, "stopped"));
    const state = async () => (await deployed.table.get(drainKey("east", id))).value.facts.ec2.state;
    await poll(state).toBe("stopped");
    expect([await pods.names(), await east.marks("warm")]).toEqual([[], DRAINED]);

    aws.enter(id, "Pending");
    ec2.start(id);
    send(ec2Events.stateChange(id, "running"));
    await poll(() => east.marks("warm")).toEqual(UNTOUCHED);
  });

  test("after a new root volume, the launch hook waits for the old Node to report again", async () => {
    const { name: group, ids } = aws.group(1, { drain: 300, join: 30 });
    const [id] = ids;
    await east.join("refreshed", id);
    aws.enter(id, "ReplacingRootVolume", "drain");
    send(hookEvent(id, group, "drain"));
    await east.told("refreshed", "LifecycleHookCompleted");
    const { metadata } = await east.nodes.get("refreshed");
    await until(
      "the Node is from an earlier second",
      () => clock.now() > Date.parse(metadata.creationTimestamp) + 2000,
    );

    aws.enter(id, "Pending", "join");
    send(launchEvent(id, group, "join"));
    await poll(() => east.marks("refreshed")).toEqual(UNTOUCHED);
    await poll(() => aws.heartbeats(id)).toContain("join");
    expect(aws.completions(id)).toEqual(["drain CONTINUE"]);

    const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime: timestamp() }];
    await east.nodes.patchStatus("refreshed", { conditions });
    await poll(() => aws.completions(id)).toEqual(["drain CONTINUE", "join CONTINUE"]);
  });

  test("a launch hook gets heartbeats until its Node is Ready, even one that is not ours; a warm pool needs none", async () => {
    const { name: group, ids } = aws.group(3, { join: 300 });
    const [id, warm, abandoned] = ids;
    for (const each of [id, abandoned]) aws.enter(each, "Pending", "join", "theirs");
    aws.enter(warm, "Warmed:Pending", "join");
    send(launchEvent(abandoned, group, "join", undefined, secondsAgo(1801)));
    for (const hook of ["join", "theirs"]) send(launchEvent(id, group, hook));
    send(launchEvent(warm, group, "join", "WarmPool"));
    await poll(() => aws.completions(warm)).toEqual(["join CONTINUE"]);
    await east.register("starting", id, { ready: false, labels: { pool: "system" } });
    await poll(() => aws.heartbeats(id)).toContain("join");
    expect(aws.completions(id)).toEqual([]);

    await east.nodes.setReady("starting", true);
    expect(await east.told("starting", "LifecycleHookCompleted")).toContain("launch hook join");
    expect([new Set(aws.heartbeats(id)), aws.completions(id)]).toEqual([new Set(["join"]), ["join CONTINUE"]]);
    expect([aws.heartbeats(abandoned), aws.completions(abandoned)]).toEqual([[], []]);
  });

  test("a warning that comes before its Node has joined is not lost", async () => {
    const { id } = spare.pop();
    send(ec2Events.spotInterruption(id));
    await until("the warning is stored", () => deployed.table.get({ pk: "drain#signals", sk: id }));
    await east.register("early", id);
    await poll(() => east.marks("early")).toEqual(DRAINED);
  });

  test("a Node that registers again is drained again, but another instance under its name is not", async () => {
    const { id, pods } = await joined("reborn");
    send(healthEvent([id], inMinutes(30)));
    await east.told("reborn", "Drained");
    await east.nodes.delete("reborn");
    await pods.add("old", "reborn", web);
    await pods.budget("web", web.labels, 1);
    await east.register("reborn", id);
    await until("its pod is asked to go", () => east.evictions("reborn").length > 0);
    expect(await east.marks("reborn")).toEqual(DRAINED);

    await east.nodes.delete("reborn");
    await east.register("reborn", spare.pop().id);
    await pods.add("new", "reborn");
    await poll(() => deployed.table.get(drainKey("east", id))).toBeUndefined();
    expect(await east.marks("reborn")).toEqual(UNTOUCHED);
    expect(await pods.names()).toEqual(["new", "old"]);
  });
});

describe("turns", () => {
  const holders = async () => (await deployed.table.get(slotsKey("west"))).holders;
  const look = (...ids) =>
    deployed.hint(
      "drain",
      "west",
      ids.map((name) => ({ kind: "Instance", name })),
    );
  async function cordonedIn({ cluster }) {
    const nodes = await cluster.kube.list(NODES);
    return nodes.filter(({ spec }) => spec.unschedulable).map(({ metadata }) => metadata.name);
  }

  /** Leaves west with only these Nodes, in a group that needs no replacements. */
  async function only(...names) {
    for (const { metadata } of await west.cluster.kube.list(NODES)) await west.nodes.delete(metadata.name);
    await until("every turn is free", async () => !(await deployed.table.get(slotsKey("west")))?.holders.length);
    const { name: group, ids } = westAws.group(names.length, { drain: 300 });
    westAws.resize(group, 0);
    const pods = await Promise.all(names.map((name, i) => west.join(name, ids[i])));
    const leave = (i) => {
      westAws.hold(ids[i], "drain");
      forward(hookEvent(ids[i], group, "drain", FROM_WEST));
    };
    return { ids, pods, leave };
  }

  test("maintenance keeps its turn until its Node is back; the last minutes lift the limit, but spare the last Node", async () => {
    const names = ["reboot-0", "reboot-1", "reboot-2", "reboot-3"];
    const { ids } = await only(...names);
    await west.nodes.create("control-plane", { taints: [{ key: "example.com/control", effect: "NoSchedule" }] });
    const announce = (some, start) => {
      for (const id of some) westAws.schedule(id, start);
      forward(healthEvent(some, start, {}, FROM_WEST));
    };
    const start = inMinutes(59);
    announce(ids, start);
    const [first] = await until(
      "one drain starts",
      async () => (await cordonedIn(west)).length > 0 && cordonedIn(west),
    );
    const firstId = ids[names.indexOf(first)];
    await west.told(first, "Drained");
    for (const name of names.filter((each) => each !== first))
      expect(await west.told(name, "DrainWaiting")).toContain(`its turn under maxConcurrent (1%), after ${first}`);
    expect([await cordonedIn(west), await holders()]).toEqual([[first], [firstId]]);

    await west.nodes.setReady(first, false);
    westAws.close(firstId, "Completed");
    forward(healthEvent(ids, start, { statusCode: "closed" }, FROM_WEST));
    const progress = async () => (await deployed.table.get(drainKey("west", firstId)))?.value.progress;
    await poll(progress).toEqual({});
    expect([await cordonedIn(west), await holders()]).toEqual([[], [firstId]]);
    await west.nodes.setReady(first, true);
    await poll(() => cordonedIn(west)).toHaveLength(1);

    announce(ids, inMinutes(4));
    await poll(() => cordonedIn(west)).toHaveLength(3);
    const cordoned = await cordonedIn(west);
    const last = names.find((name) => !cordoned.includes(name));
    await poll(async () => (await west.events(last)).join()).toContain("another schedulable Node");
    expect([await cordonedIn(west), (await holders()).length]).toEqual([cordoned, 3]);
  });

  test("a recommendation keeps its turn after the pods have gone", async () => {
    const { ids } = await only("moved-0", "moved-1", "moved-2");
    forward(rebalanceEvent(ids[0], FROM_WEST));
    await west.told("moved-0", "Drained");
    forward(rebalanceEvent(ids[1], FROM_WEST));
    expect(await west.told("moved-1", "DrainWaiting")).toContain("after moved-0");

    westEc2.terminate(ids[0]);
    forward(ec2Events.stateChange(ids[0], "terminated", FROM_WEST));
    await west.told("moved-1", "Drained");
  });

  test("a budget that refuses for 15 minutes keeps the hook, raises the alarm and passes the turn, even to the last Node", async () => {
    const { ids, pods, leave } = await only("stalled", "next");
    await pods[0].add("only", "stalled", web);
    await pods[0].budget("web", web.labels, 1);
    leave(0);
    await west.told("stalled", "EvictionBlocked");
    leave(1);
    await west.told("next", "DrainWaiting");
    expect(deployed.total("DrainsStalled")).toBe(0);

    await west.ageDrain(ids[0], 901);
    expect(await west.told("stalled", "DrainStalled")).toMatch(/^Warning .*stalled\/only/);
    await poll(() => westAws.completions(ids[1])).toEqual(["drain CONTINUE"]);
    await poll(() => deployed.total("DrainsStalled", { Cluster: "west" })).toBeGreaterThan(0);
    expect([westAws.completions(ids[0]), await pods[0].names()]).toEqual([[], ["only"]]);

    await pods[0].dropBudget("web");
    await look(ids[0]);
    await poll(() => westAws.completions(ids[0])).toEqual(["drain CONTINUE"]);
  });

  test("our hook waits for the evicted pods' volumes, for two minutes at most, and not on an unready Node", async () => {
    const names = ["detached", "attached", "unready"];
    const { ids, pods, leave } = await only(...names);
    const [kept, evicted] = ["vol-0a", "vol-0b"].map((id) => `kubernetes.io/csi/ebs.csi.westAws.com^${id}`);
    const [accessModes, size] = [["ReadWriteOnce"], { storage: "1Gi" }];
    await west.cluster.kube.create(VOLUMES, {
      metadata: { name: "logs" },
      spec: { accessModes, capacity: size, csi: { driver: "ebs.csi.westAws.com", volumeHandle: "vol-0a" } },
    });
    await west.cluster.kube.create(CLAIMS, {
      metadata: { name: "logs", namespace: "detached" },
      spec: { accessModes, resources: { requests: size }, volumeName: "logs" },
    });
    await pods[0].add("agent", "detached", {
      ownerReferences: [{ apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "1", controller: true }],
      spec: { volumes: [{ name: "logs", persistentVolumeClaim: { claimName: "logs" } }] },
    });
    const endings = [
      () => west.nodes.patchStatus("detached", { volumesInUse: [kept] }),
      () => west.ageDrain(ids[1], 120),
      () => west.nodes.setReady("unready", false),
    ];
    for (const [i, name] of names.entries()) {
      await west.nodes.patchStatus(name, { volumesInUse: [kept, evicted] });
      leave(i);
      const isWaiting = async () => {
        const { progress = {} } = (await deployed.table.get(drainKey("west", ids[i])))?.value ?? {};
        return Object.values(progress).some(({ volumesUntil }) => volumesUntil);
      };
      await until("the hook waits", isWaiting);
      expect([westAws.completions(ids[i]), await holders()]).toEqual([[], [ids[i]]]);
      await endings[i]();
      await poll(() => westAws.completions(ids[i])).toEqual(["drain CONTINUE"]);
    }
  });

  test("recommendations that only cordon, and come at once, leave one Node schedulable", async () => {
    const open = (await east.cluster.kube.list(NODES)).filter(({ spec }) => !spec.unschedulable);
    await Promise.all(open.map(({ metadata }) => east.nodes.setReady(metadata.name, false)));
    const names = ["cordon-0", "cordon-1", "cordon-2"];
    const all = await Promise.all(names.map((name) => joined(name)));
    for (const { id } of all) send(rebalanceEvent(id));
    const reasons = async () =>
      (await Promise.all(names.map((name) => east.cluster.events(name))))
        .flat()
        .map(({ reason }) => reason)
        .sort();
    await poll(reasons).toEqual(["Cordoned", "Cordoned", "DrainWaiting"]);
    expect((await cordonedIn(east)).filter((name) => names.includes(name))).toHaveLength(2);
    // The tests below need Nodes that take pods.
    await Promise.all(open.map(({ metadata }) => east.nodes.setReady(metadata.name, true)));
  });
});

describe("the sweep", () => {
  test("warns of a Node that seems to be on EC2 but names no instance", async () => {
    await east.nodes.create("ip-10-0-0-1.ec2.internal");
    await east.nodes.create("ip-10-0-0-2.ec2.internal", { taints: [UNINITIALIZED] });
    await east.nodes.create("on-premises");
    deployed.tick();
    expect(await east.told("ip-10-0-0-1.ec2.internal", "InstanceUnknown")).toContain("--provider-id");
    await poll(() => deployed.stuck("drain", "east")).toEqual(["ip-10-0-0-1.ec2.internal"]);
  });

  test("finds both kinds of hook, maintenance, its cancellation and a Node whose events and hints were all lost", async ({
    onTestFinished,
  }) => {
    deployed.deliver = (event, deliver) => event["detail-type"] === "Tick" && deliver();
    onTestFinished(() => {
      deployed.deliver = undefined;
    });
    const { ids } = aws.group(3, { drain: 300, join: 30 });
    const pods = await podsIn(east.cluster, "unheard");
    for (const [i, name] of ["unheard-hook", "unheard-maintenance"].entries()) {
      await east.register(name, ids[i]);
      await pods.add(name, name);
    }
    aws.hold(ids[0], "drain");
    aws.schedule(ids[1], inMinutes(30));
    await east.register("unheard-launch", ids[2], { ready: false, labels: { pool: "system" } });
    aws.enter(ids[2], "Pending", "join");
    deployed.tick();
    await poll(() => aws.heartbeats(ids[2])).toContain("join");
    await east.nodes.setReady("unheard-launch", true);
    await poll(() => aws.completions(ids[0])).toEqual(["drain CONTINUE"]);
    await east.told("unheard-maintenance", "Drained");
    expect(await pods.names()).toEqual([]);

    aws.close(ids[1], "Canceled");
    deployed.tick();
    await east.told("unheard-maintenance", "DrainUndone");
    await poll(() => aws.completions(ids[2])).toEqual(["join CONTINUE"]);
    expect([await east.marks("unheard-hook"), await east.marks("unheard-maintenance")]).toEqual([DRAINED, UNTOUCHED]);
    expect([east, west].flatMap(({ cluster }) => cluster.calls).filter(({ status }) => status === 403)).toEqual([]);
  });
});
