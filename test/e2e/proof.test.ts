// Nothing stored is lost, and nothing is allocated or released without proof. The tests follow one fleet, in order.
import { DeleteItemCommand, PutItemCommand, ScanCommand } from "@aws-sdk/client-dynamodb";
import { CreateTagsCommand } from "@aws-sdk/client-ec2";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { requireNoObjection } from "../../cli/plugins.ts";
import { networkKey, QUIET_MS } from "../../functions/pod-cidrs/ledger/network.ts";
import { proxyTo } from "../../infra/local/gateway.ts";
import { kubeStatus, until } from "../../infra/testing/index.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { startAccount } from "../support/account.ts";
import { ec2Error, startEc2 } from "../support/ec2.ts";
import { PODS } from "../support/ec2-pods.ts";
import { addNode, cidrsOf, converged, join, readLedger } from "../support/ipam.ts";
import { newRouteTable } from "../support/route-table.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/16" };
const TableName = "outboard";
let [deployed, account, ec2, toEc2, east, west, worker] = [];

const outboard = (...args) => account.cli(...args, "--config", deployed.file);
const ledger = () => readLedger(deployed.table, "prod");
const claimsOf = async (name) =>
  (await ledger()).claims
    .filter(({ cluster }) => cluster === name)
    .flatMap(({ cidrs }) => cidrs)
    .sort();
const editNetwork = (edit) =>
  deployed.table.update(networkKey("prod"), (network) => (edit(network) ? network : undefined));
const refusing = (...parts) => ({ code: 1, stderr: expect.stringMatching(new RegExp(parts.join(".*"), "s")) });
const viaEc2 = (call) => (call.service === "ec2" ? toEc2(call) : undefined);

async function addTaggedTable() {
  const { id } = await newRouteTable(ec2);
  await ec2.client.send(
    new CreateTagsCommand({ Resources: [id], Tags: [{ Key: "kubernetes.io/cluster/east", Value: "owned" }] }),
  );
  return id;
}

beforeAll(async () => {
  ({ east, west } = world.clusters);
  ec2 = await startEc2();
  toEc2 = proxyTo(ec2.url);
  await addTaggedTable();
  const clusters = [
    { name: "east", podCidrs, routes: {} },
    { name: "west", eks: "prod", podCidrs },
  ];
  deployed = await world.deploy({ clusters }, { ec2: ec2.url });
  account = await startAccount(deployed);
  account.env.AWS_ENDPOINT_URL_EC2 = account.env.AWS_ENDPOINT_URL;
  account.eks.endpoint = west.url;
  account.fault = viaEc2;
  account.policy = JSON.parse((await outboard("policy")).stdout).Statement;
});
afterAll(() => Promise.all([account?.close(), toEc2?.close(), ec2?.close()]));

test("routes are written in a session that is held to the cluster's tag, and a further table that is full takes no Node out of service", async () => {
  const [{ providerId }] = await ec2.launch();
  const unavailable = async () => (await east.kube.get(NODES, { name: "routed" })).status.conditions?.[0]?.status;
  await join(east, "routed", { spec: { providerID: providerId } });
  await expect.poll(unavailable).toBe("False");
  const creations = [...deployed.stack.verdicts.all.values()].filter(({ need }) => need.action === "ec2:CreateRoute");
  expect(creations.map(({ principal }) => JSON.stringify(principal.policies[1]))).toEqual([
    expect.stringContaining("aws:ResourceTag/kubernetes.io/cluster/east"),
  ]);

  const end = ec2.inject(({ action }) => (action === "CreateRoute" ? ec2Error("RouteLimitExceeded") : undefined));
  const further = await addTaggedTable();
  // The second sweep finds the record that the first has left.
  for (const _ of [1, 2]) await deployed.sweep();
  await expect
    .poll(async () => (await east.events("routed")).at(0)?.message)
    .toContain(`${further}: the table is full`);
  expect([await unavailable(), deployed.metric("RouteTableFull")[0]]).toEqual(["False", 1]);
  end();
});

test("while CIDRs that are not ours keep appearing, that cluster gets none, until it has been quiet", async () => {
  [worker] = await ec2.launch();
  await join(west, "worker", { spec: { providerID: worker.providerId } });
  const addForeign = async (cidr) => {
    await addNode(west, cidr.replace("/", "-"), { cidrs: [cidr] });
    await expect.poll(() => claimsOf("west")).toContain(cidr);
  };
  await addForeign("10.0.100.0/24");
  await join(west, "after-one");
  expect(deployed.metric("SecondAllocator")).toEqual([]);

  await addForeign("10.0.101.0/24");
  await expect.poll(() => deployed.metric("SecondAllocator", { Cluster: "west" })).toContain(1);
  await addNode(west, "held");
  await join(east, "unaffected");
  await deployed.sweep();
  expect(await cidrsOf(west, "held")).toBeUndefined();

  const { epoch } = (await ledger()).network.members.west;
  await editNetwork(({ members }) => Object.assign(members.west.foreign, { at: Date.now() - QUIET_MS }));
  deployed.tick();
  expect(await converged(deployed.table, "prod", [east, west])).toBe(7);
  expect((await ledger()).network.members.west).toMatchObject({
    state: "adopted",
    epoch: expect.not.stringMatching(epoch),
  });
});

test("a ledger that is copied back from a backup is rebuilt before it gives out a block again", async () => {
  const client = world.dynamoDbClient;
  const backUp = async () =>
    (await client.send(new ScanCommand({ TableName }))).Items.filter(({ pk }) => /^(networks|ipam#)/.test(pk.S));
  await deployed.sweep();
  const [backup, { network }] = [await backUp(), await ledger()];
  const since = await join(west, "since-the-backup");
  await editNetwork(({ generation }) => Object.assign(generation, { at: 0 }));
  await deployed.sweep();
  expect((await ledger()).network.epoch).toBe(network.epoch);

  for (const { pk, sk } of await backUp()) await client.send(new DeleteItemCommand({ TableName, Key: { pk, sk } }));
  for (const Item of backup) await client.send(new PutItemCommand({ TableName, Item }));
  expect(await join(east, "after-the-restore")).not.toEqual(since);
  expect(await converged(deployed.table, "prod", [east, west])).toBe(9);
});

test("doctor names an alarm topic that nobody has subscribed to", async () => {
  account.subscriptions = [];
  const { findings } = JSON.parse((await outboard("doctor", "--json")).stdout);
  expect(findings.filter(({ check }) => check === "alarms")).toMatchObject([
    { problem: expect.stringContaining("has no subscriber"), fix: expect.stringContaining("alarms.subscribers") },
  ]);
});

test("connect refuses beside a kube-controller-manager that allocates, but not a renewal or a dry run", async () => {
  const metadata = { namespace: "kube-system", name: "kube-controller-manager-a" };
  const command = ["kube-controller-manager", "--allocate-node-cidrs", "--controllers=*,bootstrapsigner"];
  await west.kube.create(PODS, { metadata, spec: { containers: [{ name: "manager", image: "manager", command }] } });
  expect(await deployed.cli("connect", "--cluster", "west")).toMatchObject({ code: 0, stderr: "" });
  expect(await deployed.cli("disconnect", "--cluster", "west", "--yes")).toMatchObject({ code: 0 });
  expect(await deployed.cli("connect", "--cluster", "west")).toMatchObject(refusing("--allocate-node-cidrs=false"));
  expect(await west.kubectl(["get", "clusterroles", "-l", "outboard.dev/access"])).toBe("");

  const [, cluster] = deployed.config.clusters;
  await requireNoObjection(deployed.config, { ...cluster, podCidrs: { ...cluster.podCidrs, dryRun: true } }, west.kube);
  await west.kube.delete(PODS, metadata);
});

test("reset-ledger rebuilds only the ledger, and keeps the claims of a cluster that cannot be asked", async () => {
  const state = { pk: "state#theirs#east", sk: "count" };
  await deployed.table.update(state, () => ({ value: 1 }));
  const [{ network }, before] = [await ledger(), [await claimsOf("east"), await claimsOf("west")]];
  expect(await outboard("reset-ledger")).toMatchObject(refusing("nothing was changed"));
  expect(await outboard("reset-ledger", "--yes")).toMatchObject({ code: 0 });
  await until("it is rebuilt", async () => {
    const { epoch, members } = (await ledger()).network;
    return epoch !== network.epoch && members.east?.state === "adopted";
  });
  expect([await claimsOf("east"), await claimsOf("west")]).toEqual(before);
  expect([before[1].length, (await deployed.table.get(state)).value]).toEqual([6, 1]);
});

test("a reconnect waits for the deleted parameters' names, and then for EKS to apply new entries", async () => {
  let [reusableAt, writtenAt, refusedAt] = [];
  account.fault = async ({ operation, body }) => {
    if (operation === "PutParameter") writtenAt ??= Date.now();
    if (operation !== "GetItem" || !body.includes("erasures") || reusableAt) return;
    // As if the disconnect had been 28 s ago.
    reusableAt = Date.now() + 2000;
    await deployed.table.update({ pk: "erasures", sk: "west" }, (item) => item && { at: reusableAt - 30_000 });
  };
  west.proxy.fault = ({ headers }) => {
    refusedAt ??= headers.authorization?.includes("k8s-aws-v1") ? Date.now() : undefined;
    if (!(Date.now() > refusedAt + 7000)) return kubeStatus(401, "Unauthorized");
    headers.authorization = west.endpoint.authorization;
  };
  onTestFinished(() => {
    account.fault = viaEc2;
  });
  // An earlier run has just made this one.
  const young = { kubernetesGroups: ["outboard:watcher"], createdAt: Date.now() / 1000 };
  account.accessEntries.set(deployed.stack.functions.get("watcher").spec.role, young);
  expect(await outboard("connect", "--cluster", "west")).toMatchObject({ code: 0, stderr: "" });
  expect(writtenAt).toBeGreaterThanOrEqual(reusableAt - 5);
  expect(account.calls.map(({ action }) => action)).not.toContain("DeleteAccessEntry");
});

test("disconnect --gone releases a silent cluster only once EC2 and EKS agree", async () => {
  await deployed.sweep();
  await west.stop();
  await until("the watcher has lost it", async () => /unreachable/.test((await deployed.cli("status")).stdout));
  const gone = () => outboard("disconnect", "--cluster", "west", "--gone", "--yes");
  account.eks.status = "ACTIVE";
  await ec2.stop(worker.id);
  expect(await gone()).toMatchObject(refusing(`EC2 still has ${worker.id}`, "EKS calls prod ACTIVE"));

  await ec2.terminate(worker.id);
  account.eks.name = "another";
  const end = ec2.inject(() => ec2Error("UnauthorizedOperation", 403));
  expect(await gone()).toMatchObject(refusing("AWS did not confirm", "--skip-aws-checks"));
  expect(await claimsOf("west")).toHaveLength(6);
  end();
  expect(await gone()).toMatchObject({ code: 0, stdout: expect.stringContaining("EKS has no prod") });
  expect(await claimsOf("west")).toEqual([]);
});
