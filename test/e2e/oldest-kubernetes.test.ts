// Every built-in controller, once, on the oldest Kubernetes that the docs claim.
import { dirname } from "node:path";
import { CreateTagsCommand, DescribeRouteTablesCommand } from "@aws-sdk/client-ec2";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { installationOf } from "../../infra/cluster/manifests.ts";
import { setWebhook } from "../../infra/cluster/webhook.ts";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { parseAddress, serveFunctionUrl } from "../../infra/local/function-url.ts";
import { until } from "../../infra/testing/wait.ts";
import { oldestApiServer } from "../../infra/toolchain/tools.mjs";
import { NODES, resource } from "../../shared/kube/resources.ts";
import { HEALTH_CONTROLLER, kebab } from "../../shared/names.ts";
import { Shop } from "../support/balancer.ts";
import { ec2Events, startEc2 } from "../support/ec2.ts";
import { nodesOf, noticesOf, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { PODS, podsIn } from "../support/ec2-pods.ts";
import { ExportedService } from "../support/shared-service.ts";
import { useWorld } from "../support/use-world.ts";

beforeAll(() => void vi.stubEnv("KUBEBUILDER_ASSETS", dirname(oldestApiServer())));
const world = useWorld(["east"], { shared: true });

/** Any other controller gets none. */
const SETTINGS = {
  podCidrs: { clusterCidrs: "10.0.0.0/16", pools: true },
  forward: { rules: [{ apiVersion: "v1", kind: "Event", fieldSelector: "type=Warning" }] },
  multiClusterService: { hub: "east", members: ["east"] },
  serviceExports: { members: ["east"] },
};
const CONTROLLERS = controllersOf({}).flatMap(({ controller }) =>
  controller.name === HEALTH_CONTROLLER ? [] : controller,
);
const keysOf = (wanted) =>
  Object.fromEntries(
    CONTROLLERS.filter(({ scope = "cluster" }) => scope === wanted).map(({ name }) => [name, SETTINGS[name] ?? {}]),
  );
let [deployed, east, ec2, url] = [];

beforeAll(async () => {
  vi.unstubAllEnvs();
  ({ east } = world.clusters);
  ec2 = await startEc2();
  const [{ RouteTableId }] = (await ec2.client.send(new DescribeRouteTablesCommand())).RouteTables;
  await ec2.client.send(
    new CreateTagsCommand({ Resources: [RouteTableId], Tags: [{ Key: "KubernetesCluster", Value: "east" }] }),
  );
  deployed = await world.deploy(
    { ...keysOf("fleet"), clusters: [{ name: "east", events: "both", ...keysOf("cluster") }] },
    { ec2: ec2.url },
  );
  url = await serveFunctionUrl(deployed.stack, parseAddress("127.0.0.1"));
  await setWebhook(east.kube, deployed.table, installationOf(deployed.config.clusters[0], deployed.config), url);
});
afterAll(() => {
  url?.[Symbol.dispose]();
  return ec2?.close();
});

test("a Node is initialised, gets its CIDR and its route, and is announced and deleted when its instance ends", async () => {
  expect((await east.kube.request({ method: "GET", path: "/version" })).minor).toBe("31");
  const [nodes, [{ id, providerId }]] = [nodesOf(east), await ec2.launch({ cluster: "east" })];
  await nodes.create("a", { providerID: providerId, taints: [UNINITIALIZED] });
  await expect.poll(() => nodes.taints("a")).toEqual([]);
  await expect
    .poll(async () => (await nodes.get("a")).status.conditions)
    .toContainEqual(expect.objectContaining({ reason: "RouteCreated" }));
  expect((await nodes.get("a")).spec.podCIDR).toBe("10.0.0.0/24");
  await ec2.terminate(id);
  await nodes.setReady("a", false);
  await expect.poll(() => nodes.get("a")).toBeUndefined();
  await expect.poll(() => noticesOf(deployed, "a")).not.toEqual([]);
});

test("a Balancer sizes its targets, and a MultiClusterService gets its conditions", async () => {
  const shop = await Shop.open(east, "shop", "a", "b");
  await shop.balancer({ replicas: 6 });
  await expect.poll(() => shop.sizes("a", "b")).toEqual([3, 3]);
  const shared = resource("networking.karmada.io/v1alpha1", "MultiClusterService", "multiclusterservices");
  await shop.kubectl(["create", "service", "clusterip", "api", "--tcp=80"]);
  await east.kube.create(shared, { metadata: shop.ref("api"), spec: { types: ["CrossCluster"] } });
  await expect
    .poll(async () => (await east.kube.get(shared, shop.ref("api"))).status?.conditions?.length)
    .toBeGreaterThan(0);
});

test("a Service is exported and imported, and a Node is drained", async () => {
  const service = new ExportedService(world, "exported");
  await service.putSlice("east", "a", ["10.1.0.1"]);
  await service.exportFrom("east");
  await expect.poll(() => service.addresses("east")).toEqual(["10.1.0.1"]);

  const [nodes, [{ id, providerId }]] = [nodesOf(east), await ec2.launch({ cluster: "east" })];
  await nodes.create("spot", { providerID: providerId });
  await (await podsIn(east, "spot")).add("web", "spot");
  await expect.poll(async () => (await nodes.get("spot")).spec.podCIDR).toBeDefined();
  await deployed.idle();
  deployed.stack.events.put("default", ec2Events.spotInterruption(id));
  await expect
    .poll(async () => (await east.kube.get(PODS, { namespace: "spot", name: "web" })).metadata.deletionTimestamp)
    .toBeDefined();
});

test("the webhook is called, every controller's sweep ends well under its own RBAC, and the doctor misses only CoreDNS", async () => {
  await until("the API server calls the webhook", async () => {
    await east.kube.request({
      method: "POST",
      path: `/api/v1/${NODES.plural}`,
      query: { dryRun: "All" },
      body: { metadata: { name: "dry" } },
    });
    return deployed.invocations("webhook") > 0;
  });
  const before = CONTROLLERS.map(({ name }) => deployed.invocations(kebab(name)));
  await deployed.sweep();
  expect(
    CONTROLLERS.filter(({ name }, i) => deployed.invocations(kebab(name)) === before[i]).map(({ name }) => name),
  ).toEqual([]);
  const errors = deployed.logs.flatMap(({ controller, error }) => (error ? `${controller}: ${error}` : []));
  expect(deployed.total("SweepFailures"), errors.join("\n")).toBe(0);
  expect(east.proxy.calls.filter(({ status }) => status === 403)).toEqual([]);
  expect((await deployed.cli("status")).stdout).toMatch(/east +watched/);
  expect(await deployed.findings()).toEqual([expect.stringMatching(/^dns east .* no Corefile/)]);
});
