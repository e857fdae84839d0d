import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { gate, until } from "../../infra/testing/wait.ts";
import { envelope, toHints } from "../../shared/engine/hint.ts";
import { timestamp } from "../../shared/time.ts";
import { ec2Error, ec2Events, startEc2, throttled } from "../support/ec2.ts";
import { nodesOf, SHUTDOWN, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const WEST = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
const PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip";
const GRACE_SECONDS = 4;
const taints = [UNINITIALIZED];
const unknownId = (n, zone = "us-east-1a") => `aws:///${zone}/i-${String(n).padStart(17, "f")}`;

let ec2, westEc2, deployed, east, west, cluster;

beforeAll(async () => {
  ec2 = await startEc2();
  const clusters = [
    { name: "east", cloudNodes: { clusterId: "prod", deleteGracePeriod: `${GRACE_SECONDS}s` } },
    { name: "west", ...WEST, cloudNodes: { deleteGracePeriod: "1s" } },
  ];
  [deployed, westEc2] = await Promise.all([world.deploy({ clusters }, { ec2: ec2.url }), ec2.elsewhere(WEST)]);
  cluster = world.clusters.east;
  [east, west] = [nodesOf(cluster), nodesOf(world.clusters.west)];
});
afterAll(() => ec2?.close());

const events = async (name, where = cluster) =>
  (await where.events(name)).map(({ type, reason, message }) => `${type} ${reason}: ${message}`);
const writesTo = (name) => cluster.proxy.writes.filter(({ path }) => path.startsWith(`/api/v1/nodes/${name}`));
const lookupsOf = (id) => ec2.calls.filter(({ params }) => [...params.values()].includes(id));
const announce = (id, state) => deployed.stack.events.put("default", ec2Events.stateChange(id, state));

function breakKube(fault) {
  cluster.proxy.fault = fault;
  onTestFinished(() => {
    cluster.proxy.fault = undefined;
  });
}

async function joined(name, options = {}) {
  const [instance] = await ec2.launch();
  const node = await east.create(name, { providerID: instance.providerId, taints, ...options });
  await until(`${name} is synced`, async () =>
    (await events(name)).includes("Normal Synced: Node synced successfully"),
  );
  return { ...instance, uid: node.metadata.uid };
}

describe("initialisation", () => {
  test("a Node gets its labels and addresses before it loses its taint, and keeps what others wrote", async () => {
    const [instance] = await ec2.launch({ zone: "us-east-1b", cluster: "prod" });
    const dedicated = { key: "dedicated", value: "batch", effect: "NoExecute" };
    const labels = { team: "data", "topology.kubernetes.io/zone": "wrong" };
    await east.create(instance.name, { taints: [UNINITIALIZED, dedicated], labels });
    await expect.poll(() => events(instance.name)).toEqual(["Normal Synced: Node synced successfully"]);

    const node = await east.get(instance.name);
    expect(node.spec.providerID).toBe(`aws:///us-east-1b/${instance.id}`);
    expect(await east.taints(instance.name)).toEqual(["dedicated"]);
    expect(node.metadata.labels).toEqual({
      team: "data",
      "node.kubernetes.io/instance-type": "m5.large",
      "beta.kubernetes.io/instance-type": "m5.large",
      "topology.kubernetes.io/zone": "us-east-1b",
      "failure-domain.beta.kubernetes.io/zone": "us-east-1b",
      "topology.kubernetes.io/region": "us-east-1",
      "failure-domain.beta.kubernetes.io/region": "us-east-1",
      "topology.k8s.aws/zone-id": "use1-az1",
    });
    expect(node.status.addresses).toEqual([
      { type: "InternalIP", address: instance.ip },
      { type: "ExternalIP", address: instance.publicIp },
      { type: "InternalDNS", address: instance.name },
      { type: "Hostname", address: instance.name },
      { type: "ExternalDNS", address: instance.publicName },
    ]);
    // A sweep may race the hint. The loser's write is refused for its version.
    const accepted = writesTo(instance.name).filter(({ status }) => status === 200);
    expect(accepted.map(({ path }) => path.split("/").at(-1))).toEqual(["status", instance.name]);
    await expect.poll(() => deployed.total("NodesInitialised")).toBe(1);
    expect(deployed.metric("NodeInitialisationTime")).toHaveLength(1);
  });

  test("a Node is matched by its host name under any domain, or by its address, within the cluster's tag", async () => {
    const launch = async (PrivateIpAddress, cluster = "prod") => (await ec2.launch({ cluster, PrivateIpAddress }))[0];
    await launch("10.1.2.3", "another");
    const nodes = {
      "ip-10-1-2-3": [await launch("10.1.2.3")],
      "ip-10-1-2-4.corp.example": [await launch("10.1.2.4")],
      "worker-7": [await launch("10.1.2.5"), { annotations: { [PROVIDED_IP]: "10.1.2.5" } }],
      "worker-8": [await launch("10.1.2.6"), { ip: "10.1.2.6" }],
    };
    for (const [name, [{ providerId }, options]] of Object.entries(nodes)) {
      await east.create(name, { taints, ready: false, ...options });
      await expect.poll(() => east.taints(name)).toEqual([]);
      expect((await east.get(name)).spec.providerID).toBe(providerId);
    }
  });

  test("a Node named after its instance id is found, and a GPU instance waits for its topology", async () => {
    const [{ id }] = await ec2.launch({ type: "p4d.24xlarge" });
    const name = `${id}.ec2.internal`;
    ec2.topology.set(id, ["nn-1", "nn-2", "nn-3"]);
    const mend = ec2.inject(({ action }) => (action === "DescribeInstanceTopology" ? ec2Error("Blocked") : undefined));
    await east.create(name, { taints });
    await expect
      .poll(() => events(name))
      .toEqual([expect.stringMatching(/^Warning .*DescribeInstanceTopology failed/)]);
    expect(await east.taints(name)).toEqual([UNINITIALIZED.key]);
    mend();
    await expect.poll(() => east.taints(name)).toEqual([]);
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
    const [good, untagged] = await ec2.launch({ count: 2 });
    const since = [{ ...UNINITIALIZED, timeAdded: timestamp(Date.now() - 301_000) }];
    await east.create("wrong-ip", {
      providerID: good.providerId,
      taints: since,
      annotations: { [PROVIDED_IP]: "192.0.2.1" },
    });
    await east.create(untagged.name, { taints });
    const launchTwin = () => ec2.launch({ cluster: "prod", PrivateIpAddress: "10.7.7.7" });
    const [[twin]] = [await launchTwin(), await launchTwin()];
    await east.create(twin.name, { taints });
    await east.create("garbled", { providerID: `aws://${good.id}`, taints });
    for (const [name, why] of [
      ["wrong-ip", `names 192.0.2.1, which instance ${good.id} does not have`],
      [untagged.name, "lacks the tag kubernetes.io/cluster/prod"],
      [twin.name, "several of the cluster's instances are named"],
      ["garbled", "is not of the form aws:///<zone>/<instance id>"],
    ]) {
      await expect.poll(() => events(name)).toEqual([expect.stringMatching(`^Warning InitializationFailed: .*${why}`)]);
      expect(await east.taints(name)).toEqual([UNINITIALIZED.key]);
    }
    await deployed.sweep();
    expect(deployed.metric("NodeInitialisationWait", { Cluster: "east" }).at(-1)).toBeGreaterThan(300);

    await east.patch("wrong-ip", { metadata: { annotations: { [PROVIDED_IP]: good.ip } } });
    await expect.poll(() => east.taints("wrong-ip")).toEqual([]);
    await Promise.all([untagged.name, twin.name, "garbled"].map(east.delete));
    await expect.poll(() => deployed.stuck("cloudNodes", "east")).toEqual([]);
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
      "use1-az6",
    ]);

    const [writes, lookups, samples] = [
      cluster.proxy.writes.length,
      ec2.count("DescribeInstances"),
      deployed.samples.length,
    ];
    await deployed.sweep();
    expect(cluster.proxy.writes.slice(writes)).toEqual([]);
    expect(ec2.count("DescribeInstances")).toBe(lookups + 1);
    expect(deployed.samples.slice(samples).filter(({ name }) => /^(Node|Instances)/.test(name))).toEqual([]);
  });

  test("stale hints, heartbeats and other instances' events cause no EC2 call", async () => {
    const { uid } = await joined("booting", { ready: false });
    const ready = await east.get("drifting");
    await deployed.idle();
    const calls = ec2.calls.length;
    await deployed.hint("cloudNodes", "east", [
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
    await ec2.stop(id);
    announce(id, "stopped");
    await expect.poll(() => east.taints("napping")).toEqual([SHUTDOWN]);
    await expect.poll(() => deployed.total("NodesShutDown")).toBe(1);
    await deployed.idle();
    const lookups = lookupsOf(id).length;
    await east.setReady("napping", true);
    await expect.poll(() => east.taints("napping")).toEqual([]);
    expect(lookupsOf(id)).toHaveLength(lookups);
  });

  test("a terminated instance costs its Node only once that is unready, and a failed delete is reported", async () => {
    const { id, uid } = await joined("ending");
    await ec2.terminate(id);
    announce(id, "terminated");
    await deployed.sweep();
    expect(await east.get("ending")).toBeDefined();
    expect(await deployed.findings()).toEqual([
      `stuck east cloudNodes: Node ending: InstanceTerminated: Node ending: instance ${id} is terminated`,
    ]);

    let failures = 1;
    breakKube(({ method }) => (method === "DELETE" && failures-- > 0 ? kubeStatus(500, "InternalError") : undefined));
    await east.setReady("ending", false);
    await expect.poll(() => east.get("ending")).toBeUndefined();
    expect(JSON.parse(writesTo("ending").at(-1).body).preconditions.uid).toBe(uid);
    await expect
      .poll(async () => (await events("ending")).sort())
      .toEqual([
        "Normal DeletingNode: Deleting node ending because it does not exist in the cloud provider",
        "Normal Synced: Node synced successfully",
        expect.stringMatching(/^Warning DeletingNodeFailed: Failed deleting node ending: .*injected/),
        expect.stringMatching(/^Warning InstanceTerminated: .*To fix: /),
      ]);
    await expect.poll(() => deployed.total("NodesDeleted")).toBe(1);
    await expect.poll(() => deployed.stuck("cloudNodes", "east")).toEqual([]);
  });

  test("a Node that takes over the name while the delete is under way survives", async () => {
    const { id } = await joined("reborn");
    const deleting = gate();
    breakKube(async ({ method }) => void (method === "DELETE" && (await deleting.hold())));
    await ec2.terminate(id);
    await east.setReady("reborn", false);
    await deleting.reached;
    await east.delete("reborn");
    const { uid } = await joined("reborn");
    deleting.open();
    await expect.poll(() => writesTo("reborn").find(({ method }) => method === "DELETE").status).toBe(409);
    await deployed.idle();
    expect((await east.get("reborn")).metadata.uid).toBe(uid);
  });

  test("an event that claims more than EC2 confirms deletes nothing, and the sweep covers a lost one", async () => {
    const { id } = await joined("rumoured", { ready: false });
    const lookups = lookupsOf(id).length;
    announce(id, "terminated");
    await expect.poll(() => lookupsOf(id).length).toBeGreaterThan(lookups);
    await deployed.idle();
    expect(await east.get("rumoured")).toBeDefined();
    await ec2.terminate(id);
    await deployed.sweep();
    expect(await east.get("rumoured")).toBeUndefined();
    await deployed.sweep();
    expect(await deployed.table.query("cloud-nodes#east", `instance#${id}`)).toEqual([]);
  });

  test("if EC2 knows none of a cluster's instances, nothing is deleted until it knows one", async () => {
    const astray = await westEc2.launch({ count: 2 });
    for (const { id, providerId } of astray) await west.create(id, { providerID: providerId });
    await deployed.sweep();
    for (const { id } of astray) ec2.hidden.add(id);
    for (const { id } of astray) await west.setReady(id, false);
    await expect.poll(() => deployed.stuck("cloudNodes", "west")).toEqual(astray.map(({ id }) => id).sort());
    await deployed.sweep();
    expect(deployed.metric("InstancesUnknown", { Cluster: "west" }).at(-1)).toBe(2);
    expect(world.clusters.west.proxy.writes.filter(({ method }) => method === "DELETE")).toEqual([]);

    const [known] = await westEc2.launch();
    await west.create("witness", { providerID: known.providerId, taints });
    await expect.poll(() => west.taints("witness")).toEqual([]);
    expect((await west.get("witness")).metadata.labels["topology.kubernetes.io/region"]).toBe(WEST.region);
    await deployed.sweep();
    for (const { id } of astray) expect(await west.get(id)).toBeUndefined();
  });

  test("an event forwarded from another account and region finds its Node", async () => {
    const [{ id, providerId }] = await westEc2.launch();
    await west.create("abroad", { providerID: providerId, taints, ready: false });
    await expect.poll(() => west.taints("abroad")).toEqual([]);
    await westEc2.terminate(id);
    const origin = { account: "222222222222", region: WEST.region };
    deployed.stack.events.put(deployed.config.name, ec2Events.stateChange(id, "terminated", origin));
    await expect.poll(() => west.get("abroad")).toBeUndefined();
  });
});

test("a zone that is out holds up no Node of another, and costs none of its own", async () => {
  const [[lost], [fresh]] = await Promise.all(["us-east-1c", "us-east-1a"].map((zone) => ec2.launch({ zone })));
  onTestFinished(
    ec2.inject(({ params }) => ([...params.values()].includes(lost.id) ? ec2Error("Unavailable", 503) : undefined)),
  );
  deployed.deliver = () => {};
  onTestFinished(() => {
    deployed.deliver = undefined;
  });
  await east.create("in-outage", { providerID: lost.providerId, ready: false });
  await east.create("beside-outage", { providerID: fresh.providerId, taints });
  const keys = ["in-outage", "beside-outage"].map((name) => ({ kind: "UnreadyNode", name }));
  const body = JSON.stringify(envelope("Hint", toHints("cloudNodes", "east", keys)[0]));
  await deployed.stack.invoke("cloud-nodes", { Records: [{ messageId: "1", body }] });
  expect([await east.taints("beside-outage"), writesTo("in-outage")]).toEqual([[], []]);
  await east.delete("in-outage");
});

describe.concurrent("over time", () => {
  test('a new Node survives "not found" for longer than the grace period', async ({ expect }) => {
    const [{ id, providerId }] = await ec2.launch();
    ec2.hidden.add(id);
    const { metadata } = await east.create("early", { providerID: providerId, taints, ready: false });
    const absences = () => deployed.table.query("cloud-nodes#east", `absent#${metadata.uid}`);
    const kept = `^Warning InitializationFailed: .*knows no instance ${id}.* never seen in this account`;
    await expect.poll(() => events("early")).toEqual([expect.stringMatching(kept)]);
    expect(await absences()).toHaveLength(1);
    ec2.hidden.delete(id);
    await deployed.hint("cloudNodes", "east", [{ kind: "Sweep", name: "all" }]);
    await expect.poll(() => east.taints("early")).toEqual([]);
    // A later "not found" gets a whole grace period again.
    expect(await absences()).toEqual([]);
  });

  test('"not found" deletes after the grace period, and only a Node whose instance was seen here', async ({
    expect,
  }) => {
    const untouched = {
      unmanaged: { providerID: unknownId(1), annotations: { "outboard.dev/unmanaged": "true" }, taints },
      foreign: { providerID: "gce://project/zone/foreign", taints },
      "fargate-ip-10-0-0-1.ec2.internal": { taints },
      "ready-on-premises": { ready: true },
    };
    const [abroad] = await (await ec2.elsewhere({ roleArn: WEST.roleArn })).launch();
    const [lookalike] = await ec2.launch({ cluster: "prod", PrivateIpAddress: "10.8.8.8" });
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
      await expect.poll(() => events(name)).toEqual([expect.stringMatching(/^Warning InstanceNotFound: .*To fix: /)]);
    }

    const vanished = await joined("vanished");
    const [named] = await ec2.launch({ cluster: "prod" });
    await east.create(named.name, { ready: false });
    await expect.poll(async () => (await east.get(named.name)).status.addresses).toBeDefined();
    ec2.hidden.add(vanished.id);
    await ec2.terminate(named.id);
    announce(named.id, "terminated");
    const started = Date.now();
    await east.setReady("vanished", false);
    await expect.poll(() => east.get("vanished")).toBeUndefined();
    expect(Date.now() - started).toBeGreaterThanOrEqual(GRACE_SECONDS * 1000);
    await expect.poll(() => east.get(named.name)).toBeUndefined();

    for (const name of Object.keys({ ...untouched, ...told })) expect([name, writesTo(name)]).toEqual([name, []]);
    for (const name of Object.keys(untouched)) expect([name, await events(name)]).toEqual([name, []]);
    expect(await deployed.stuck("cloudNodes", "east")).toEqual(expect.arrayContaining(Object.keys(told)));
  });

  test("no Node is deleted during throttling and errors, and throttled Nodes wait together", async ({ expect }) => {
    const instances = await westEc2.launch({ count: 10 });
    const ids = instances.map(({ id }) => id);
    for (const { id, providerId } of instances) await west.create(id, { providerID: providerId });
    await westEc2.terminate(...ids);
    let answer = throttled;
    const mend = ec2.inject(({ region }) => (region === WEST.region ? answer() : undefined));
    const calls = () => ec2.calls.filter(({ region }) => region === WEST.region).length;
    const before = calls();
    await Promise.all(ids.map((id) => west.setReady(id, false)));

    const delayed = expect.stringMatching(/^Warning ReconcileDelayed: EC2 is throttling DescribeInstances. To fix: /);
    for (const id of ids) await expect.poll(() => events(id, world.clusters.west)).toEqual([delayed]);
    // Each Node has had five turns by now, and the SDK tries each call twice.
    expect(calls() - before).toBeLessThan(50);
    expect(deployed.metric("ApiThrottles", { Api: "EC2" })).not.toEqual([]);
    const errors = [ec2Error("InternalError", 500), ec2Error("UnauthorizedOperation", 403), { status: 200, body: "" }];
    for (const [i, error] of errors.entries()) {
      answer = () => error;
      const cause = ["InternalError", "UnauthorizedOperation", "holds no list"][i];
      const hasFailed = async () => {
        await deployed.hint("cloudNodes", "west", [{ kind: "Sweep", name: "all" }]);
        return deployed.logs.some(({ cluster, error }) => cluster === "west" && error?.includes(cause));
      };
      await expect.poll(hasFailed, { interval: 1000 }).toBe(true);
    }
    for (const id of ids) expect(await west.get(id)).toBeDefined();

    mend();
    const left = async () => {
      await deployed.sweep();
      return (await Promise.all(ids.map(west.get))).filter(Boolean);
    };
    await expect.poll(left).toEqual([]);
    expect(await deployed.deadLetters("cloudNodes")).toEqual([]);
  });
});

test("an IPv6-only instance gives its Node a DNS name, and any of its addresses as the node IP", async () => {
  deployed = await world.deploy({ clusters: [{ name: "east", cloudNodes: { ipFamilies: "ipv6" } }] }, { ec2: ec2.url });
  const [instance] = await ec2.launch();
  const addresses = ["fd00::1", "fd00::2"].map((ip) => `<item><ipv6Address>${ip}</ipv6Address></item>`).join("");
  // moto gives an instance no IPv6 address.
  const withIpv6 = async ({ action }, send) => {
    if (action !== "DescribeInstances") return undefined;
    const { status, body } = await send();
    const set = `<ipv6AddressesSet>${addresses}</ipv6AddressesSet>`;
    return { status, body: body.replace(/<ipv6AddressesSet ?\/>/g, "").replace(/<\/networkInterfaceId>/g, `$&${set}`) };
  };
  onTestFinished(ec2.inject(withIpv6));
  await east.create("six", { providerID: instance.providerId, taints, annotations: { [PROVIDED_IP]: "fd00::2" } });
  await expect.poll(() => east.taints("six")).toEqual([]);
  expect((await east.get("six")).status.addresses).toEqual([
    { type: "InternalIP", address: "fd00::2" },
    { type: "InternalDNS", address: instance.name },
  ]);
});
