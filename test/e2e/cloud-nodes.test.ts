import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { until } from "../../infra/testing/wait.ts";
import { ec2Error, ec2Events, startEc2, throttled } from "../support/ec2.ts";
import { nodesOf, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const WEST = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
const GRACE_SECONDS = 4;
const taints = [UNINITIALIZED];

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
});

describe("lifecycle", () => {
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

test("EC2's throttling is counted, and only delays a Node", async () => {
  let refusals = 2;
  onTestFinished(
    ec2.inject(({ action }) => (action === "DescribeInstances" && refusals-- > 0 ? throttled() : undefined)),
  );
  await joined("throttled");
  await expect.poll(() => deployed.metric("ApiThrottles", { Api: "EC2" })).not.toEqual([]);
});
