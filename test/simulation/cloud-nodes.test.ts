import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { awsError } from "../../infra/testing/simulation/index.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { envelope, toHints } from "../../shared/engine/hint.ts";
import { clock, timestamp } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { nodesOf, SHUTDOWN, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { ec2Of, mentions, throttled } from "../support/simulated-ec2.ts";
import { poll, useSimulation } from "../support/use-simulation.ts";

const world = useSimulation(["east", "west"], { shared: true });
const WEST = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
const PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip";
const GRACE_SECONDS = 4;
const taints = [UNINITIALIZED];
const unknownId = (n, zone = "us-east-1a") => `aws:///${zone}/i-${String(n).padStart(17, "f")}`;

let ec2, westEc2, deployed, east, west, cluster;

beforeAll(async () => {
  ec2 = ec2Of(world.sim);
  const clusters = [
    { name: "east", cloudNodes: { clusterId: "prod", deleteGracePeriod: `${GRACE_SECONDS}s` } },
    { name: "west", ...WEST, cloudNodes: { deleteGracePeriod: "1s" } },
  ];
  westEc2 = ec2Of(world.sim, WEST);
  deployed = await world.deploy({ clusters });
  cluster = world.clusters.east;
  [east, west] = [nodesOf(cluster), nodesOf(world.clusters.west)];
});

const events = async (name, where = cluster) =>
  (await where.events(name)).map(({ type, reason, message }) => `${type} ${reason}: ${message}`);
const writesTo = (name) => cluster.writes.filter(({ path }) => path.startsWith(`/api/v1/nodes/${name}`));
const lookupsOf = (id) => ec2.calls.filter((call) => mentions(call, id));
const announce = (id, state) => deployed.send(ec2Events.stateChange(id, state));

function breakKube(fault) {
  cluster.fault = fault;
  onTestFinished(() => {
    cluster.fault = undefined;
  });
}

async function joined(name, options = {}) {
  const [instance] = ec2.launch();
  const node = await east.create(name, { providerID: instance.providerId, taints, ...options });
  await until(`${name} is synced`, async () =>
    (await events(name)).includes("Normal Synced: Node synced successfully"),
  );
  return { ...instance, uid: node.metadata.uid };
}

describe("initialisation", () => {
  test("a Node is matched by its host name under any domain, or by its address, within the cluster's tag", async () => {
    const launch = (ip, cluster = "prod") => ec2.launch({ cluster, ip })[0];
    launch("10.1.2.3", "another");
    const nodes = {
      "ip-10-1-2-3": [launch("10.1.2.3")],
      "ip-10-1-2-4.corp.example": [launch("10.1.2.4")],
      "worker-7": [launch("10.1.2.5"), { annotations: { [PROVIDED_IP]: "10.1.2.5" } }],
      "worker-8": [launch("10.1.2.6"), { ip: "10.1.2.6" }],
    };
    for (const [name, [{ providerId }, options]] of Object.entries(nodes)) {
      await east.create(name, { taints, ready: false, ...options });
      await poll(() => east.taints(name)).toEqual([]);
      expect((await east.get(name)).spec.providerID).toBe(providerId);
    }
  });

  test("a Node named after its instance id is found, and a GPU instance waits for its topology", async () => {
    const [{ id }] = ec2.launch({ type: "p4d.24xlarge", topology: ["nn-1", "nn-2", "nn-3"] });
    const name = `${id}.ec2.internal`;
    const mend = ec2.inject(({ operation }) =>
      operation === "DescribeInstanceTopology" ? awsError("Blocked") : undefined,
    );
    await east.create(name, { taints });
    await poll(() => events(name)).toEqual([expect.stringMatching(/^Warning .*DescribeInstanceTopology failed/)]);
    expect(await east.taints(name)).toEqual([UNINITIALIZED.key]);
    mend();
    await poll(() => east.taints(name)).toEqual([]);
    expect((await east.get(name)).metadata.labels).toMatchObject({
      "topology.k8s.aws/network-node-layer-1": "nn-1",
      "topology.k8s.aws/network-node-layer-3": "nn-3",
    });
  });

  test("a taint that someone adds in mid-write survives", async () => {
    const writing = gate();
    breakKube(
      async ({ method, path }) => void (method === "PATCH" && path.endsWith("/raced") && (await writing.hold())),
    );
    const joining = joined("raced");
    await writing.reached;
    await east.patch("raced", { spec: { taints: [UNINITIALIZED, { key: "late", effect: "NoSchedule" }] } });
    writing.open();
    await joining;
    expect(await east.taints("raced")).toEqual(["late"]);
  });

  test("a Node that cannot be initialised says why, raises the alarm, and goes on once mended", async () => {
    const [good, untagged] = ec2.launch({ count: 2 });
    const since = [{ ...UNINITIALIZED, timeAdded: timestamp(clock.now() - 301_000) }];
    await east.create("wrong-ip", {
      providerID: good.providerId,
      taints: since,
      annotations: { [PROVIDED_IP]: "192.0.2.1" },
    });
    await east.create(untagged.name, { taints });
    const launchTwin = () => ec2.launch({ cluster: "prod", ip: "10.7.7.7" });
    const [[twin]] = [launchTwin(), launchTwin()];
    await east.create(twin.name, { taints });
    await east.create("garbled", { providerID: `aws://${good.id}`, taints });
    for (const [name, why] of [
      ["wrong-ip", `names 192.0.2.1, which instance ${good.id} does not have`],
      [untagged.name, "lacks the tag kubernetes.io/cluster/prod"],
      [twin.name, "several of the cluster's instances are named"],
      ["garbled", "is not of the form aws:///<zone>/<instance id>"],
    ]) {
      await poll(() => events(name)).toEqual([expect.stringMatching(`^Warning InitializationFailed: .*${why}`)]);
      expect(await east.taints(name)).toEqual([UNINITIALIZED.key]);
    }
    await deployed.sweep();
    expect(deployed.metric("NodeInitialisationWait", { Cluster: "east" }).at(-1)).toBeGreaterThan(300);

    await east.patch("wrong-ip", { metadata: { annotations: { [PROVIDED_IP]: good.ip } } });
    await poll(() => east.taints("wrong-ip")).toEqual([]);
    await Promise.all([untagged.name, twin.name, "garbled"].map(east.delete));
    await poll(() => deployed.stuck("cloudNodes", "east")).toEqual([]);
  });
});

describe("staying true", () => {
  test("a sweep repairs what has drifted, and otherwise writes nothing, in one lookup", async () => {
    const { ip } = await joined("drifting");
    await east.patchStatus("drifting", { addresses: [{ type: "InternalIP", address: "192.0.2.7" }] });
    await east.patch("drifting", { metadata: { labels: { "topology.k8s.aws/zone-id": null } } });
    await deployed.sweep();
    const node = await east.get("drifting");
    expect([node.status.addresses[0].address, node.metadata.labels["topology.k8s.aws/zone-id"]]).toEqual([
      ip,
      "sim1-az1",
    ]);

    const [writes, lookups, samples] = [cluster.writes.length, ec2.count("DescribeInstances"), deployed.samples.length];
    await deployed.sweep();
    expect(cluster.writes.slice(writes)).toEqual([]);
    expect(ec2.count("DescribeInstances")).toBe(lookups + 1);
    expect(deployed.samples.slice(samples).filter(({ name }) => /^(Node|Instances)/.test(name))).toEqual([]);
  });

  test("stale hints, heartbeats and other instances' events cause no EC2 call", async () => {
    const { uid } = await joined("booting", { ready: false });
    const ready = await east.get("drifting");
    await deployed.idle();
    const calls = ec2.calls.length;
    deployed.hint("cloudNodes", "east", [
      { kind: "Node", name: "booting", uid },
      { kind: "UnreadyNode", name: "booting", uid: "an-earlier-one" },
      { kind: "UnreadyNode", name: "drifting", uid: ready.metadata.uid },
      { kind: "Node", name: "long-gone", uid },
    ]);
    await east.setReady("booting", true);
    announce("i-0000000000000dead", "terminated");
    await deployed.idle();
    expect(ec2.calls.slice(calls)).toEqual([]);
  });
});

describe("lifecycle", () => {
  test("a stopped instance taints its Node until the Node is ready again", async () => {
    const { id } = await joined("napping", { ready: false });
    ec2.stop(id);
    announce(id, "stopped");
    await poll(() => east.taints("napping")).toEqual([SHUTDOWN]);
    await poll(() => deployed.total("NodesShutDown")).toBe(1);
    await deployed.idle();
    const lookups = lookupsOf(id).length;
    await east.setReady("napping", true);
    await poll(() => east.taints("napping")).toEqual([]);
    expect(lookupsOf(id)).toHaveLength(lookups);
  });

  test("a Node that takes over the name while the delete is under way survives", async () => {
    const { id } = await joined("reborn");
    const deleting = gate();
    breakKube(async ({ method }) => void (method === "DELETE" && (await deleting.hold())));
    ec2.terminate(id);
    await east.setReady("reborn", false);
    await deleting.reached;
    await east.delete("reborn");
    const { uid } = await joined("reborn");
    deleting.open();
    await poll(() => writesTo("reborn").find(({ method }) => method === "DELETE").status).toBe(409);
    await deployed.idle();
    expect((await east.get("reborn")).metadata.uid).toBe(uid);
  });

  test("an event that claims more than EC2 confirms deletes nothing, and the sweep covers a lost one", async () => {
    const { id } = await joined("rumoured", { ready: false });
    const lookups = lookupsOf(id).length;
    announce(id, "terminated");
    await poll(() => lookupsOf(id).length).toBeGreaterThan(lookups);
    await deployed.idle();
    expect(await east.get("rumoured")).toBeDefined();
    ec2.terminate(id);
    await deployed.sweep();
    expect(await east.get("rumoured")).toBeUndefined();
    await deployed.sweep();
    expect(await deployed.table.query("cloud-nodes#east", `instance#${id}`)).toEqual([]);
  });

  test("if EC2 knows none of a cluster's instances, nothing is deleted until it knows one", async () => {
    const astray = westEc2.launch({ count: 2 });
    for (const { id, providerId } of astray) await west.create(id, { providerID: providerId });
    await deployed.sweep();
    for (const { id } of astray) westEc2.instances.get(id).hidden = true;
    for (const { id } of astray) await west.setReady(id, false);
    await poll(() => deployed.stuck("cloudNodes", "west")).toEqual(astray.map(({ id }) => id).sort());
    await deployed.sweep();
    expect(deployed.metric("InstancesUnknown", { Cluster: "west" }).at(-1)).toBe(2);
    expect(world.clusters.west.writes.filter(({ method }) => method === "DELETE")).toEqual([]);

    const [known] = westEc2.launch();
    await west.create("witness", { providerID: known.providerId, taints });
    await poll(() => west.taints("witness")).toEqual([]);
    expect((await west.get("witness")).metadata.labels["topology.kubernetes.io/region"]).toBe(WEST.region);
    await deployed.sweep();
    for (const { id } of astray) expect(await west.get(id)).toBeUndefined();
  });
});

test("a zone that is out holds up no Node of another, and costs none of its own", async () => {
  const [[lost], [fresh]] = await Promise.all(["us-east-1c", "us-east-1a"].map((zone) => ec2.launch({ zone })));
  onTestFinished(
    ec2.inject((call) => (mentions(call, lost.id) ? awsError("Unavailable", "injected", 503) : undefined)),
  );
  deployed.deliver = () => {};
  onTestFinished(() => {
    deployed.deliver = undefined;
  });
  await east.create("in-outage", { providerID: lost.providerId, ready: false });
  await east.create("beside-outage", { providerID: fresh.providerId, taints });
  const keys = ["in-outage", "beside-outage"].map((name) => ({ kind: "UnreadyNode", name }));
  const body = JSON.stringify(envelope("Hint", toHints("cloudNodes", "east", keys)[0]));
  await deployed.invoke("cloudNodes", { Records: [{ messageId: "1", body }] });
  expect([await east.taints("beside-outage"), writesTo("in-outage")]).toEqual([[], []]);
  await east.delete("in-outage");
});

describe("over time", () => {
  test('a new Node survives "not found" for longer than the grace period', async () => {
    const [{ id, providerId }] = ec2.launch();
    ec2.instances.get(id).hidden = true;
    const { metadata } = await east.create("early", { providerID: providerId, taints, ready: false });
    const absences = () => deployed.table.query("cloud-nodes#east", `absent#${metadata.uid}`);
    const kept = `^Warning InitializationFailed: .*knows no instance ${id}.* never seen in this account`;
    await poll(() => events("early")).toEqual([expect.stringMatching(kept)]);
    expect(await absences()).toHaveLength(1);
    ec2.instances.get(id).hidden = false;
    deployed.hint("cloudNodes", "east", [{ kind: "Sweep", name: "all" }]);
    await poll(() => east.taints("early")).toEqual([]);
    // A later "not found" gets a whole grace period again.
    expect(await absences()).toEqual([]);
  });

  test('"not found" deletes after the grace period, and only a Node whose instance was seen here', async () => {
    const untouched = {
      unmanaged: { providerID: unknownId(1), annotations: { "outboard.dev/unmanaged": "true" }, taints },
      foreign: { providerID: "gce://project/zone/foreign", taints },
      "fargate-ip-10-0-0-1.ec2.internal": { taints },
      "ready-on-premises": { ready: true },
    };
    const [abroad] = ec2Of(deployed, { roleArn: WEST.roleArn }).launch();
    const [lookalike] = ec2.launch({ cluster: "prod", ip: "10.8.8.8" });
    const told = {
      "other-region": { providerID: unknownId(2, "us-west-2a") },
      "two-slashes": { providerID: unknownId(2, "eu-north-1b").replace("///", "//") },
      "other-account": { providerID: abroad.providerId },
      "on-premises": { ip: lookalike.ip },
      "ip-10-9-9-9.ec2.internal": {},
      invalid: { providerID: "aws:///us-east-1a/i-*" },
    };
    for (const [name, options] of Object.entries({ ...untouched, ...told })) {
      await east.create(name, { ready: false, ...options });
    }
    for (const name of Object.keys(told)) {
      await poll(() => events(name)).toEqual([expect.stringMatching(/^Warning InstanceNotFound: .*To fix: /)]);
    }

    const vanished = await joined("vanished");
    const [named] = ec2.launch({ cluster: "prod" });
    await east.create(named.name, { ready: false });
    await poll(async () => (await east.get(named.name)).status.addresses).toBeDefined();
    ec2.instances.get(vanished.id).hidden = true;
    ec2.terminate(named.id);
    announce(named.id, "terminated");
    const started = clock.now();
    await east.setReady("vanished", false);
    await poll(() => east.get("vanished")).toBeUndefined();
    expect(clock.now() - started).toBeGreaterThanOrEqual(GRACE_SECONDS * 1000);
    await poll(() => east.get(named.name)).toBeUndefined();

    for (const name of Object.keys({ ...untouched, ...told })) expect([name, writesTo(name)]).toEqual([name, []]);
    for (const name of Object.keys(untouched)) expect([name, await events(name)]).toEqual([name, []]);
    expect(await deployed.stuck("cloudNodes", "east")).toEqual(expect.arrayContaining(Object.keys(told)));
  });

  test("no Node is deleted during throttling and errors, and throttled Nodes wait together", async () => {
    const instances = westEc2.launch({ count: 10 });
    const ids = instances.map(({ id }) => id);
    for (const { id, providerId } of instances) await west.create(id, { providerID: providerId });
    westEc2.terminate(...ids);
    let answer = throttled;
    const mend = ec2.inject(({ region }) => (region === WEST.region ? answer() : undefined));
    const calls = () => ec2.calls.filter(({ region }) => region === WEST.region).length;
    const before = calls();
    await Promise.all(ids.map((id) => west.setReady(id, false)));

    const delayed = expect.stringMatching(/^Warning ReconcileDelayed: EC2 is throttling DescribeInstances. To fix: /);
    for (const id of ids) await poll(() => events(id, world.clusters.west)).toEqual([delayed]);
    // Each Node has had five turns by now, and the SDK tries each call twice.
    expect(calls() - before).toBeLessThan(50);
    const errors = [awsError("InternalError", "injected", 500), awsError("UnauthorizedOperation", "injected", 403), {}];
    for (const [i, error] of errors.entries()) {
      answer = () => error;
      const cause = ["InternalError", "UnauthorizedOperation", "holds no list"][i];
      const hasFailed = async () => {
        deployed.hint("cloudNodes", "west", [{ kind: "Sweep", name: "all" }]);
        return deployed.logs.some(({ cluster, error }) => cluster === "west" && error?.includes(cause));
      };
      await poll(hasFailed).toBe(true);
    }
    for (const id of ids) expect(await west.get(id)).toBeDefined();

    mend();
    const left = async () => {
      await deployed.sweep();
      return (await Promise.all(ids.map(west.get))).filter(Boolean);
    };
    await poll(left).toEqual([]);
    expect(deployed.deadLetters("cloudNodes")).toEqual([]);
  });
});

test("an IPv6-only instance gives its Node a DNS name, and any of its addresses as the node IP", async () => {
  deployed = await world.deploy({ clusters: [{ name: "east", cloudNodes: { ipFamilies: "ipv6" } }] });
  const [instance] = ec2.launch({ ipv6: ["fd00::1", "fd00::2"] });
  await east.create("six", { providerID: instance.providerId, taints, annotations: { [PROVIDED_IP]: "fd00::2" } });
  await poll(() => east.taints("six")).toEqual([]);
  expect((await east.get("six")).status.addresses).toEqual([
    { type: "InternalIP", address: "fd00::2" },
    { type: "InternalDNS", address: instance.name },
  ]);
});
