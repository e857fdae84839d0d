// A real API server calls the webhook function, through a stand-in for its function URL.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WEBHOOK, WEBHOOKS } from "../../infra/cluster/webhook.ts";
import { refusal } from "../../infra/local/call.ts";
import { listen } from "../../infra/local/ports.ts";
import { until } from "../../infra/testing/wait.ts";
import { CONFIG_MAPS, NODES } from "../../shared/kube/resources.ts";
import { Shop } from "../support/balancer.ts";
import { addNode, cidrsOf, converged, join, removeNode } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
let [deployed, east, server, path] = [];
const reviews = [];
const sweeps = () => deployed.calls.filter(({ service, body }) => service === "sqs" && body.includes("Sweep")).length;

async function call(rawPath, body, method = "POST") {
  const { result } = await deployed.stack.invoke("webhook", { rawPath, body, requestContext: { http: { method } } });
  return result;
}

beforeAll(async () => {
  ({ east } = world.clusters);
  const clusters = [
    { name: "east", events: "webhook", podCidrs: { network: "prod", clusterCidrs: "10.0.0.0/16" }, followers: {} },
  ];
  deployed = await world.deploy({
    controllers: ["test/fixtures/controllers/followers.js"],
    clusters: [...clusters, { name: "west", events: "webhook" }],
  });
  server = createServer({ cert: east.ca, key: readFileSync(east.keyFile) }, async (request, response) => {
    const body = await text(request);
    reviews.push(JSON.parse(body));
    const { statusCode, headers, ...answer } = await call(request.url.split("?")[0], body);
    response.writeHead(statusCode, headers).end(answer.body);
  });
  const url = `https://127.0.0.1:${await listen(server)}`;
  const { stderr } = await deployed.cli("connect", "--webhook-url", url, "--webhook-ca", east.caFile);
  if (stderr) throw new Error(stderr);
  path = new URL((await east.kube.get(WEBHOOKS, WEBHOOK)).webhooks[0].clientConfig.url).pathname;
  await until("the API server calls the webhook", async () => {
    await east.kube.request({
      method: "POST",
      path: "/api/v1/nodes",
      query: { dryRun: "All" },
      body: { metadata: { name: "dry" } },
    });
    return reviews.length > 0;
  });
  await deployed.idle();
});

afterAll(() => server.close().closeAllConnections());

test("dry runs publish nothing, and no watcher is deployed", () => {
  expect([reviews[0].request.dryRun, deployed.hints, deployed.stack.functions.has("watcher")]).toEqual([
    true,
    [],
    false,
  ]);
});

test("Nodes get and give back their CIDRs with no watcher and no sweep", async () => {
  const before = sweeps();
  await join(east, "a");
  await join(east, "held", { finalizers: ["example.com/hold"] });
  await Promise.all(["a", "held"].map((name) => removeNode(east, name)));
  await expect.poll(() => deployed.metric("CidrsReleased")).toEqual([1]);
  await deployed.idle(1500);
  await east.kube.patch(NODES, { name: "held" }, { metadata: { finalizers: null } });
  expect(await converged(deployed.table, "prod", [east])).toBe(0);
  expect(sweeps()).toBe(before);
});

test("heartbeats never leave the API server, and a change of readiness does", async () => {
  await join(east, "beating");
  const beat = (status, at) =>
    east.kube.patch(
      NODES,
      { name: "beating" },
      { status: { conditions: [{ type: "Ready", status, lastHeartbeatTime: new Date(at).toISOString() }] } },
      { subresource: "status" },
    );
  const statusReviews = () => reviews.filter(({ request }) => request.subResource === "status").length;
  for (const [i, status] of ["True", "True", "True", "False", "False"].entries()) await beat(status, 1e12 + i * 1000);
  expect(statusReviews()).toBe(2);
});

test("filters that consult other kinds work too, also for a change through the scale subresource", async () => {
  const shop = await Shop.open(east, "shop", "a", "b");
  await deployed.idle(1500);
  for (const follows of ["a", "b"])
    await east.kube.create(CONFIG_MAPS, { metadata: shop.ref(`of-${follows}`), data: { follows } });
  await shop.kubectl(["scale", "deployment", "a", "--replicas=9"]);
  const woken = () => new Set(deployed.logs.filter(({ message }) => message === "woken").map(({ object }) => object));
  await expect.poll(woken).toEqual(new Set(["of-a"]));
});

test("strangers and junk get a 4xx and publish nothing, and one cluster cannot speak for another", async () => {
  const valid = JSON.stringify(reviews.find(({ request }) => request.operation === "CREATE" && !request.dryRun));
  await deployed.idle(1500);
  deployed.published = [];
  const requests = [
    ["/east/wrong", valid],
    ["/", valid],
    [path.replace("/east/", "/west/"), valid],
    [path.replace("/east/", "/constructor/"), valid],
    [path, valid, "GET"],
    [path, "not JSON"],
    [path, '{"kind":"AdmissionReview"}'],
    [path, " ".repeat(5 << 20)],
  ];
  const codes = [];
  for (const request of requests) codes.push((await call(...request)).statusCode);
  expect([codes, deployed.hints]).toEqual([[401, 401, 401, 401, 405, 400, 400, 413], []]);
  expect(JSON.stringify(deployed.logs)).not.toContain(path.split("/")[2]);

  deployed.intercept = (aws, forward) =>
    aws.operation === "PutEvents" ? refusal(aws, "AccessDeniedException", "no") : forward(aws);
  expect(JSON.parse((await call(path, valid)).body).response).toEqual({
    uid: JSON.parse(valid).request.uid,
    allowed: true,
  });
  deployed.intercept = undefined;
});

test("with the webhook down, Nodes still register and the sweep serves them", async () => {
  server.close().closeAllConnections();
  await addNode(east, "unheard");
  await deployed.idle(1500);
  expect(await cidrsOf(east, "unheard")).toBeUndefined();
  await deployed.sweep();
  expect(await cidrsOf(east, "unheard")).toHaveLength(1);
});

test("the doctor names a missing webhook configuration", async () => {
  await east.kube.delete(WEBHOOKS, WEBHOOK);
  const { code, stdout } = await deployed.cli("doctor", "--cluster", "east");
  expect([code, stdout]).toEqual([1, expect.stringContaining("[webhook] east: its webhook configuration is missing")]);
});

test("the balancer, whose watches no webhook can narrow, gets the watcher: a target that is scaled by hand is restored", async () => {
  await world.deploy({ clusters: [{ name: "east", events: "webhook", balancer: {} }] });
  const shop = await Shop.open(east, "balanced", "a", "b");
  await shop.balancer({ replicas: 6 });
  await expect.poll(() => shop.sizes("a", "b")).toEqual([3, 3]);
  await shop.kubectl(["scale", "deployment", "a", "--replicas=9"]);
  await expect.poll(() => shop.sizes("a", "b")).toEqual([3, 3]);
});
