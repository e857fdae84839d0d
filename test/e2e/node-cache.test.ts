import { createHmac } from "node:crypto";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { entriesOf, entryKey } from "../../functions/node-cache/entry.ts";
import { resource, SECRETS } from "../../shared/kube/resources.ts";
import { ec2Events, startEc2 } from "../support/ec2.ts";
import { nodesOf, noticesOf, SHUTDOWN, startReceiver, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const CRDS = resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
const DYNAKUBES = resource("dynatrace.com/v1beta6", "DynaKube", "dynakubes");
const DYNAKUBE = { namespace: "dynatrace", name: "monitor" };
const MINUTE = 60_000;

let ec2, hook, dynatrace, deployed, cluster, nodes, config;
const hosts = [];
const asDynatrace = ({ method }) => (method === "GET" ? [200, hosts] : [201]);

async function installDynatrace() {
  const { kube } = cluster;
  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  const versions = [{ name: "v1beta6", served: true, storage: true, schema }];
  const spec = {
    group: "dynatrace.com",
    scope: "Namespaced",
    names: { kind: "DynaKube", plural: "dynakubes" },
    versions,
  };
  await kube.create(CRDS, { metadata: { name: "dynakubes.dynatrace.com" }, spec });
  await cluster.kubectl(["create", "namespace", "dynatrace"]);
  await kube.create(SECRETS, { metadata: DYNAKUBE, stringData: { apiToken: "dt0c01.token\n" } });
  await cluster.kubectl(["wait", "--for=condition=Established", "crd/dynakubes.dynatrace.com"]);
  await kube.create(DYNAKUBES, { metadata: DYNAKUBE, spec: { apiUrl: `${dynatrace.url}/api` } });
}

beforeAll(async () => {
  [ec2, hook, dynatrace] = await Promise.all([startEc2(), startReceiver(), startReceiver()]);
  dynatrace.answer = asDynatrace;
  cluster = world.clusters.east;
  nodes = nodesOf(cluster);
  await installDynatrace();
  await cluster.kube.create(SECRETS, {
    metadata: { namespace: "kube-system", name: "hook" },
    stringData: { secret: "s3" },
  });
  const nodeCache = { webhook: { url: `${hook.url}/hook`, signingSecret: { name: "hook" } }, dynatrace: {} };
  config = { name: "east", nodeCache };
  deployed = await world.deploy({ clusters: [config] });
});
afterEach(() => {
  [deployed.intercept, deployed.deliver, cluster.proxy.fault] = [];
  [hook.answer, dynatrace.answer] = [() => undefined, asDynatrace];
});
afterAll(() => Promise.all([ec2?.close(), hook?.close(), dynatrace?.close()]));

const entryOf = async (name) => (await deployed.table.query(entriesOf("east"), `${name}#`))[0];
const rewrite = async (name, change) =>
  deployed.table.update(entryKey("east", await entryOf(name)), (entry) => ({ ...entry, ...change(entry) }));
const posts = (name) => hook.requests.filter(({ body }) => JSON.parse(body).node === name);
const reasons = (name) => noticesOf(deployed, name).map(({ reason }) => reason);
const cordon = (name) => nodes.patch(name, { spec: { unschedulable: true } });
const settled = (name) => expect.poll(() => entryOf(name)).toMatchObject({ marked: expect.any(Number), notices: [] });
const list = (name, host) =>
  cluster.kube.patch(DYNAKUBES, DYNAKUBE, { status: { oneAgent: { instances: { [name]: host } } } });

let serial = 0;
async function cached(name, { monitored = false } = {}) {
  const n = ++serial;
  const node = { id: `i-${String(n).padStart(17, "a")}`, ip: `10.0.0.${n}` };
  await nodes.create(name, { providerID: `aws:///us-east-1a/${node.id}`, ip: node.ip });
  await expect.poll(() => entryOf(name)).toBeDefined();
  if (monitored) {
    hosts.push({ entityId: `HOST-${name}`, ipAddresses: [`10.1.0.${n}`] });
    await list(name, { ipAddress: `10.1.0.${n}` });
    await expect.poll(() => entryOf(name)).toMatchObject({ dynakube: "monitor" });
  }
  return node;
}

describe("the cache", () => {
  test("keeps a Node's last IP and owner, is shown by the CLI, and is not written while nothing changes", async () => {
    const { id, ip } = await cached("steady", { monitored: true });
    await deployed.sweep();
    const calls = deployed.calls.length;
    await nodes.patchStatus("steady", { addresses: null });
    await list("steady", null);
    await deployed.sweep();
    const own = deployed.calls.slice(calls).filter(({ caller }) => caller === "node-cache");
    // Each sweep takes a lease, and gives it back.
    expect(
      own
        .filter(({ body }) => !body.includes("~lease#"))
        .map(({ operation }) => operation)
        .filter((name) => /Put|Delete|Write/.test(name)),
    ).toEqual([]);

    const json = await deployed.cli("nodes", "--cluster", "east", "--json");
    expect(JSON.parse(json.stdout)).toMatchObject([
      { node: "steady", instanceId: id, ip, dynakube: "monitor", marked: null },
    ]);
  });
});

describe("notices", () => {
  test("a cordon reaches the bus and the signed webhook, once an hour", async () => {
    const { id, ip } = await cached("cordoned");
    await cordon("cordoned");
    await settled("cordoned");
    const [{ body, headers, url }] = posts("cordoned");
    const notice = { cluster: "east", node: "cordoned", instanceId: id, ip, reason: "Cordoned" };
    expect(JSON.parse(body)).toEqual({
      ...notice,
      id: expect.stringMatching(/^\w{32}$/),
      time: expect.stringMatching(/Z$/),
    });
    expect(noticesOf(deployed, "cordoned")).toEqual([{ ...JSON.parse(body), format: 1 }]);
    const mac = createHmac("sha256", "s3").update(`${headers["outboard-timestamp"]}.${body}`).digest("hex");
    expect([url, headers["outboard-signature"]]).toEqual(["/hook", `sha256=${mac}`]);

    deployed.stack.events.put("default", ec2Events.stateChange(id, "stopping"));
    await deployed.sweep();
    expect(reasons("cordoned")).toEqual(["Cordoned"]);
    await rewrite("cordoned", ({ marked }) => ({ marked: marked - 61 * MINUTE }));
    await deployed.sweep();
    expect(new Set(noticesOf(deployed, "cordoned").map((each) => each.id)).size).toBe(2);
  });
});

describe("Dynatrace", () => {
  test("a host is marked after a failure, even though its DynaKube dropped it first", async () => {
    await cached("watched", { monitored: true });
    const { seen } = await entryOf("watched");
    await list("watched", null);
    dynatrace.requests.length = 0;
    dynatrace.answer = () => [401, { error: { code: 401, message: "Token dt0c01.token is unknown" } }];
    await nodes.delete("watched");
    await expect
      .poll(() => deployed.logs.map(({ error }) => error).join())
      .toContain("answered 401 Token <token> is unknown");
    expect(reasons("watched")).toEqual(["Deleted"]);
    dynatrace.answer = asDynatrace;
    await settled("watched");

    const headers = { authorization: "Api-Token dt0c01.token", accept: "application/json" };
    const [lookup, mark] = dynatrace.requests.slice(-2);
    const url = "/api/v1/entity/infrastructure/hosts?includeDetails=false&pageSize=4000&relativeTime=30mins";
    expect(lookup).toMatchObject({ method: "GET", url, headers });
    expect(mark).toMatchObject({
      method: "POST",
      url: "/api/v1/events",
      headers: { ...headers, "content-type": "application/json" },
    });
    expect(JSON.parse(mark.body)).toEqual({
      eventType: "MARKED_FOR_TERMINATION",
      start: seen - 10 * MINUTE,
      end: seen - 10 * MINUTE,
      source: "Dynatrace Operator",
      description: "Kubernetes node cordoned. Node might be drained or terminated.",
      attachRules: { entityIds: ["HOST-watched"] },
    });
  });
});

describe("with the other controllers", () => {
  beforeEach(async () => expect(await world.reset()).toEqual({ problems: [], forbidden: [] }));

  test("a Node joins, stops and is terminated: its CIDR is freed and one notice is sent", async () => {
    // Room for one Node only, so that the next can get a block only if this one's is freed.
    const podCidrs = { clusterCidrs: "10.244.0.0/24" };
    deployed = await world.deploy({ clusters: [{ ...config, cloudNodes: {}, podCidrs }] }, { ec2: ec2.url });
    const [{ id, name, ip, providerId }] = await ec2.launch({ cluster: "east" });
    const announce = (state) => deployed.stack.events.put("default", ec2Events.stateChange(id, state));
    await nodes.create(name, { taints: [UNINITIALIZED] });
    await expect
      .poll(() => nodes.get(name))
      .toMatchObject({
        metadata: { labels: { "topology.kubernetes.io/zone": "us-east-1a" } },
        spec: { providerID: providerId, podCIDR: "10.244.0.0/24" },
      });
    expect([await nodes.taints(name), (await nodes.get(name)).status.addresses[0].address]).toEqual([[], ip]);
    await expect.poll(() => entryOf(name)).toMatchObject({ instanceId: id, ip });

    await ec2.stop(id);
    announce("stopped");
    await nodes.setReady(name, false);
    await expect.poll(() => nodes.taints(name)).toEqual([SHUTDOWN]);

    await nodes.create("next");
    await ec2.terminate(id);
    announce("terminated");
    await expect.poll(() => nodes.get(name)).toBeUndefined();
    await expect.poll(() => nodes.get("next")).toMatchObject({ spec: { podCIDR: "10.244.0.0/24" } });
    await deployed.sweep();
    expect(noticesOf(deployed, name)).toMatchObject([{ instanceId: id, ip, reason: "InstanceShutdown" }]);
    expect(posts(name)).toHaveLength(1);
  });
});
