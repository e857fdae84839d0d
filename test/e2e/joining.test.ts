// Clusters that the file does not list. The proxy plays EKS's token review, and `intercept` plays its API.
import { afterAll, beforeAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { resourceOf } from "../../infra/cluster/manifests.ts";
import { json } from "../../infra/local/call.ts";
import { kubeStatus } from "../../infra/testing/api-proxy.ts";
import { until } from "../../infra/testing/wait.ts";
import { startAccount } from "../support/account.ts";
import { addNode, cidrsOf, join } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const podCidrs = { network: "prod", clusterCidrs: "10.0.0.0/16" };
const CONFIG = {
  clusters: [{ name: "east", labels: { env: "prod" } }],
  groups: [
    { name: "prod", selector: "env=prod", podCidrs },
    { name: "lab", selector: "lab", podCidrs: { clusterCidrs: "10.9.0.0/16" } },
  ],
  discovery: { eks: { tag: "outboard.dev/fleet=main" } },
};
const eks = { clusters: new Map(), isDown: false, accessEntries: new Map() };
let [deployed, account, east, west] = [];

function playEks(call, forward) {
  if (call.service !== "eks") return forward(call);
  if (eks.isDown) return { ...json({ message: "no" }, 403), headers: { "x-amzn-errortype": "AccessDeniedException" } };
  const [, name] = /\/clusters\/([^/?]+)/.exec(call.path) ?? [];
  return json(name ? { cluster: eks.clusters.get(name) } : { clusters: [...eks.clusters.keys()] });
}

const outboard = (...args) => account.cli(...args, "--config", deployed.file);
const accessToWest = () => ["--cluster", "west", "--kubeconfig", west.kubeconfig];
const connect = (...args) => outboard("connect", ...accessToWest(), "--server", west.proxy.url, ...args);
const statusOf = async (name) =>
  JSON.parse((await outboard("status", "--json")).stdout).clusters.find((each) => each.name === name);
const membership = async () => (await deployed.findings()).filter((each) => each.startsWith("membership"));

beforeAll(async () => {
  ({ east, west } = world.clusters);
  // Each function's session token names its role, as STS would when EKS asks who has signed.
  const beforeStart = ({ functions }) => {
    for (const { spec } of functions.values()) spec.environment.AWS_SESSION_TOKEN = spec.role;
  };
  deployed = await world.deploy(CONFIG, { beforeStart, intercept: playEks });
  account = await startAccount(deployed);
  account.policy = JSON.parse((await outboard("policy")).stdout).Statement;
});
afterAll(() => account?.close());

test("labels that no group selects, or that two groups disagree on, are refused before anything is written", async () => {
  const refusals = await Promise.all([
    connect("--label", "env=prdo"),
    connect("--label", "env=prod,lab=1"),
    connect("--label", "env=prod", "--region", "eu-west-1"),
  ]);
  expect(refusals.map(({ code, stderr }) => [code, stderr])).toEqual([
    [1, expect.stringContaining("no deployed group selects the labels env=prdo; the groups are prod (env=prod)")],
    [1, expect.stringContaining("prod and lab select it, and give it different settings for podCidrs")],
    [1, expect.stringContaining("does not have eu-west-1 among its regions")],
  ]);
  expect(await deployed.table.get({ pk: "pins", sk: "west" })).toBeUndefined();
});

test("a cluster joins a network by its label, with no deployment", async () => {
  await addNode(west, "old", { cidrs: ["10.0.0.0/24"] });
  expect(await connect("--label", "env=prod")).toMatchObject({ code: 0, stderr: "" });
  expect([await join(east, "a"), await join(west, "b")]).toEqual([["10.0.1.0/24"], ["10.0.2.0/24"]]);
  expect(await statusOf("west")).toMatchObject({ groups: ["prod"], controllers: [{ name: "podCidrs" }] });
});

test("a mistyped label freezes it under an alarm, and the right one brings it back", async () => {
  expect((await outboard("label", "--cluster", "west", "env=prdo")).stderr).toContain("Nothing was deleted");
  expect(await membership()).toContainEqual(expect.stringMatching(/^membership west it is frozen for podCidrs/));
  await deployed.sweep();
  expect(deployed.metric("ClusterFrozen", { Cluster: "west" })).toContain(1);
  expect(await join(east, "c")).toEqual(["10.0.3.0/24"]);
  await addNode(west, "d");

  expect(await outboard("label", "--cluster", "west", "env=prod")).toMatchObject({ code: 0, stderr: "" });
  expect(await until("d has a CIDR", () => cidrsOf(west, "d"))).toEqual(["10.0.4.0/24"]);
  expect((await outboard("label")).stdout).toMatch(/east +env=prod +file +prod\nwest +env=prod +command +prod/);
  expect(await deployed.cli("disconnect", ...accessToWest(), "--yes")).toMatchObject({ code: 0 });
  expect(await statusOf("west")).toBeUndefined();
});

test("a tagged EKS cluster waits for its owner's access entries and RBAC, and then for approval", async () => {
  await west.reset();
  west.proxy.fault = ({ headers }) => {
    const url = URL.parse(Buffer.from(headers.authorization.replace("Bearer k8s-aws-v1.", ""), "base64url").toString());
    const group = eks.accessEntries.get(url?.searchParams.get("X-Amz-Security-Token"));
    if (!group) return kubeStatus(401, "Unauthorized");
    const as = { "impersonate-user": "role", "impersonate-group": [group, "system:authenticated"] };
    Object.assign(headers, { authorization: west.endpoint.authorization, ...as });
  };
  eks.clusters.set("Shop_EU", {
    status: "ACTIVE",
    endpoint: west.proxy.url,
    certificateAuthority: { data: Buffer.from(west.endpoint.ca).toString("base64") },
    tags: { "outboard.dev/fleet": "main", env: "prod", "Cost Centre": "7 a" },
  });
  const waitsFor = (fix) =>
    until(`it waits for ${fix}`, async () => {
      await deployed.sweep();
      return (await deployed.table.get({ pk: "roster", sk: "shop-eu" }))?.member?.waiting?.fix.includes(fix);
    });
  await waitsFor("access entry");
  expect(await statusOf("shop-eu")).toMatchObject({ state: "found and waiting", labels: { env: "prod" } });

  const { byKubernetesGroup } = JSON.parse((await outboard("roles", "--json")).stdout);
  for (const [group, role] of Object.entries(byKubernetesGroup)) eks.accessEntries.set(role, group);
  await waitsFor("outboard manifests --group prod");
  for (const document of parseAllDocuments((await outboard("manifests", "--group", "prod")).stdout))
    await west.kube.patch(resourceOf(document.toJS()), document.toJS().metadata, document.toJS(), { type: "apply" });
  await waitsFor("outboard approve --cluster shop-eu");

  expect(await outboard("approve", "--cluster", "shop-eu", "--yes")).toMatchObject({ code: 0, stderr: "" });
  // The cluster that was disconnected keeps its blocks.
  expect(await join(west, "e")).toEqual(["10.0.5.0/24"]);

  eks.isDown = true;
  await deployed.sweep();
  expect([deployed.total("EksLookupFailures") > 0, await membership()]).toEqual([true, []]);
});
