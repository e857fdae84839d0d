// A careless controller leaks no Secret, and neither a dry run nor a trial lets it touch what is real.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { inspect } from "node:util";
import { ScanCommand } from "@aws-sdk/client-dynamodb";
import { Agent, request } from "undici";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { installationOf } from "../../infra/cluster/manifests.ts";
import { setWebhook } from "../../infra/cluster/webhook.ts";
import { parseAddress, serveFunctionUrl } from "../../infra/local/function-url.ts";
import { runCli, until } from "../../infra/testing/index.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { Transport } from "../../shared/kube/transport.ts";
import { CONFIG_MAPS, resource, SECRETS } from "../../shared/sdk.ts";
import { startLocal } from "../support/outboard-local.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useWorld(["east", "west"], { shared: true });
const CARELESS = new URL("../fixtures/controllers/careless.js", import.meta.url);
const ERRANDS = resource("test.example.com/v1", "Errand", "errands");
const at = (name, namespace = "default") => ({ namespace, name });
let [deployed, east, west, puppeteer, aws] = [];

/** Stands in for an AWS account, and records each call as "action by access key". */
async function startAws() {
  const calls = [];
  const server = createServer(async (incoming, outgoing) => {
    const action = new URLSearchParams(await text(incoming)).get("Action") ?? incoming.headers["x-amz-target"];
    calls.push(`${action} by ${/Credential=([^/]+)/.exec(incoming.headers.authorization)?.[1]}`);
    const result = "<Account>123456789012</Account><Arn>arn:aws:iam::123456789012:user/operator</Arn>";
    outgoing.end(`<${action}Response><${action}Result>${result}</${action}Result></${action}Response>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { calls, url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

beforeAll(async () => {
  ({ east, west } = world.clusters);
  [puppeteer, aws] = await Promise.all([startPuppeteer(), startAws()]);
  const clusters = [
    { name: "east", careless: {} },
    { name: "west", events: "webhook", careless: { dryRun: true }, widgets: puppeteer.settings },
  ];
  deployed = await world.deploy({ controllers: [CARELESS, WIDGETS_FILE], clusters }, { ec2: aws.url });
  for (const { kube } of [east, west])
    await kube.create(SECRETS, { metadata: at("database"), stringData: { password: "never-read-value" } });
});
afterAll(() => {
  puppeteer?.close();
  aws?.close();
});

async function send({ kube }, errand) {
  await kube.create(ERRANDS, { metadata: at(errand), spec: { errand, endpoint: aws.url } });
}
const readyOf = async ({ kube }, name) =>
  (await kube.get(ERRANDS, at(name))).status?.conditions?.find(({ type }) => type === "Ready");
const clear = () =>
  Promise.all(
    [east, west].map(({ kube }) =>
      kube.request({ method: "DELETE", path: "/apis/test.example.com/v1/namespaces/default/errands" }),
    ),
  );
const logged = (part) => deployed.logs.some((line) => JSON.stringify(line).includes(part));
const skipped = () => deployed.logs.flatMap(({ message, action }) => (message.startsWith("dry run") ? action : []));

test("a refused patch of a Secret puts its data in no condition, Event, log or item, and nor does a dry run", async () => {
  await Promise.all([send(east, "misspell"), send(west, "misspell"), send(west, "rotate")]);
  // No webhook is set up yet, so west hears of its errands from a sweep.
  deployed.tick();
  const ready = await until("it has failed", () => readyOf(east, "misspell"));
  const [event] = await until(
    "it has an Event",
    async () => (await east.events("misspell")).at(0) && east.events("misspell"),
  );
  await expect.poll(() => deployed.stuck("careless", "east")).toEqual(["misspell"]);
  const rehearsals = () =>
    west.proxy.calls.filter(({ method, path }) => method === "PATCH" && path.endsWith("/database"));
  await expect.poll(() => [...new Set(rehearsals().map(({ status }) => status))].sort()).toEqual([200, 422]);
  await until("the dry run has logged it", () =>
    deployed.logs.some((line) => line.cluster === "west" && /422/.test(JSON.stringify(line))),
  );
  expect([ready.message, event.message]).toEqual([expect.stringContaining("422"), expect.stringContaining("422")]);

  const { Items } = await world.dynamoDbClient.send(new ScanCommand({ TableName: "outboard" }));
  const everything = JSON.stringify([ready, event, deployed.logs, Items, deployed.calls.map(({ body }) => body)]);
  for (const value of ["never-read-value", "rotated-value"].flatMap((each) => [each, btoa(each)]))
    expect(everything).not.toContain(value);
  await clear();
});

test("an answer that is not JSON is not quoted, even by the error's cause", async () => {
  const transport = new Transport({ ...east.endpoint, server: east.proxy.url });
  east.proxy.fault = ({ path }) => (path.endsWith("/garbled") ? { status: 200, body: '{"data": hunter2}' } : undefined);
  const error = await transport.send({ method: "GET", path: "/garbled" }).catch(inspect);
  east.proxy.fault = undefined;
  await transport.close();
  expect(error).toContain("not JSON");
  expect(error).not.toContain("hunter2");
});

test("in a dry run a controller's own AWS client only reads, while it still writes for another cluster", async () => {
  await Promise.all(["declared", "elsewhere", "json"].map((errand) => send(west, errand)));
  deployed.tick();
  const wanted = ["autoscaling DeletePolicy", "autoscaling DeleteAutoScalingGroup", "sqs DeleteMessage"];
  await expect.poll(skipped).toEqual(expect.arrayContaining(wanted));
  expect(new Set(aws.calls)).toEqual(new Set(["DescribeAutoScalingGroups by local"]));
  expect(await deployed.stuck("careless", "west")).not.toContain("declared");

  await send(east, "declared");
  await expect.poll(() => aws.calls).toContain("DeletePolicy by local");
  await clear();
});

test("the API server sends the webhook only what a watch selects, and the watcher serves Secrets", async () => {
  const reviewed = [];
  const invoke = (name, event) => {
    const { resource, name: object } = JSON.parse(event.body).request;
    reviewed.push(`${resource.resource}/${object}`);
    return deployed.stack.invoke(name, event);
  };
  using address = await serveFunctionUrl({ invoke }, parseAddress("127.0.0.1"));
  await setWebhook(west.kube, deployed.table, installationOf(deployed.config.clusters[1], deployed.config), address);
  const create = (kind, name, labels, namespace) =>
    west.kube.create(kind, { metadata: { ...at(name, namespace), labels } });
  const blue = { team: "blue" };
  let tries = 0;
  await until(
    "the webhook is called",
    async () => (await create(CONFIG_MAPS, `try-${tries++}`, blue)) && reviewed.length,
  );

  reviewed.length = 0;
  await create(CONFIG_MAPS, "unlabelled", {});
  await create(CONFIG_MAPS, "red", { team: "red" });
  await create(CONFIG_MAPS, "testing", { ...blue, tier: "test" });
  await create(CONFIG_MAPS, "outside", blue, "kube-public");
  await create(SECRETS, "blue", blue);
  await create(CONFIG_MAPS, "selected", blue);
  await west.kube.create(WIDGETS, { metadata: at("keeper"), spec: { secret: "kept" } });
  await until("the child exists", () => west.kube.get(SECRETS, at("keeper")));
  await deployed.idle();
  await west.kube.delete(SECRETS, at("keeper"));
  await until("the child is back, with no sweep", () => west.kube.get(SECRETS, at("keeper")));
  expect(reviewed).toEqual(["configmaps/selected"]);
  await until("the selected one is reconciled", () => logged('"object":"selected"'));
  const watched = west.proxy.calls
    .filter(({ query }) => query.has("watch"))
    .map(({ query }) => query.get("labelSelector"));
  expect(watched.join()).not.toContain("team");
});

test("our ServiceAccounts do not queue with kube-controller-manager", async () => {
  const dispatcher = new Agent({ connect: { ca: east.ca } });
  onTestFinished(() => dispatcher.close());
  async function levelOf(account) {
    const as = { "impersonate-user": `system:serviceaccount:kube-system:${account}` };
    const headers = { authorization: east.endpoint.authorization, ...as };
    const answer = await request(`${east.url}/api/v1/namespaces/kube-system`, { dispatcher, headers });
    await answer.body.dump();
    const levels = await east.kube.list(resource("flowcontrol.apiserver.k8s.io/v1", "", "prioritylevelconfigurations"));
    return levels.find(({ metadata }) => metadata.uid === answer.headers["x-kubernetes-pf-prioritylevel-uid"]).metadata
      .name;
  }
  const accounts = ["outboard-careless", "outboard-watcher", "node-controller"];
  expect(await Promise.all(accounts.map(levelOf))).toEqual(["workload-low", "workload-low", "workload-high"]);
});

test("event --local asks first", async () => {
  const file = `${world.dir}/event.json`;
  writeFileSync(file, JSON.stringify({ source: "com.example.bell", "detail-type": "Rung", detail: {} }));
  const answering = (input) => runCli(["event", file, "--config", deployed.file, "--local"], { input });
  expect(await answering("n\n")).toMatchObject({ code: 1, stderr: expect.stringContaining("nothing was sent") });
  expect(await answering("y\n")).toMatchObject({ code: 0 });
  await until("it arrives", () => logged('"rung"'));
  await deployed.idle();
  expect(deployed.logs.filter(({ message }) => message === "rung")).toHaveLength(1);
});

test("outboard local --aws names the account, and sends it only what the controller declares", async () => {
  await deployed.stop();
  aws.calls.length = 0;
  const file = world.configure({ controllers: [CARELESS], clusters: [{ name: "east", careless: {} }] });
  const env = { AWS_ACCESS_KEY_ID: "operator", AWS_ENDPOINT_URL: aws.url, AWS_ENDPOINT_URL_EC2: aws.url };
  await using local = await startLocal(file, ["--install", "--aws"], undefined, env);
  expect(local.output).toContain("the real account 123456789012, in us-east-1");

  await Promise.all(["declared", "undeclared", "elsewhere"].map((errand) => send(east, errand)));
  const refusal = { status: "False", message: expect.stringContaining("autoscaling:DeleteAutoScalingGroup") };
  await expect
    .poll(() => Promise.all(["declared", "undeclared", "elsewhere"].map((name) => readyOf(east, name))))
    .toMatchObject([{ status: "True" }, refusal, refusal]);
  // DynamoDB Local's telemetry would show here too.
  const sent = ["GetCallerIdentity", "DescribeAutoScalingGroups", "DeletePolicy"];
  expect(new Set(aws.calls)).toEqual(new Set(sent.map((action) => `${action} by operator`)));
});

test("disconnect --local undoes a trial that has stopped, but another machine's only when told to", async () => {
  const ours = () =>
    east.kubectl([
      "get",
      "clusterrolebindings,clusterroles,serviceaccounts,secrets,flowschemas",
      "-A",
      "-l",
      "outboard.dev/access",
      "-o",
      "name",
    ]);
  const undo = (env, ...more) =>
    runCli(["disconnect", "--cluster", "east", "--local", "--yes", "--config", deployed.file, ...more], { env });
  expect(await undo({ OUTBOARD_CACHE_DIR: `${world.dir}/another-machine` })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/belongs to local\/.*--take-over/),
  });
  expect(await ours()).toContain("clusterrolebinding");
  expect(await undo({})).toMatchObject({ code: 0, stderr: "" });
  expect([await ours(), await east.kube.get(CONFIG_MAPS, MARKER)]).toEqual(["", undefined]);
});
