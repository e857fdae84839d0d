// The tutorial, from its first command to its last, with the real CDK CLI against moto, and a real API server.

import { execFile } from "node:child_process";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json as readJson } from "node:stream/consumers";
import { promisify } from "node:util";
import { DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import {
  EventBridgeClient,
  ListRulesCommand,
  PutEventsCommand,
  RemoveTargetsCommand,
} from "@aws-sdk/client-eventbridge";
import { LambdaClient, ListEventSourceMappingsCommand, ListFunctionsCommand } from "@aws-sdk/client-lambda";
import {
  CreateQueueCommand,
  DeleteQueueCommand,
  ListQueuesCommand,
  ReceiveMessageCommand,
  SQSClient,
} from "@aws-sdk/client-sqs";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { loadConfig } from "../../infra/config.ts";
import { controllersOf } from "../../infra/controllers/registry.ts";
import { Events } from "../../infra/local/events.ts";
import { LocalFunction } from "../../infra/local/function.ts";
import { functionSpecs } from "../../infra/local/functions.ts";
import { localOwner } from "../../infra/local/owner.ts";
import { listen } from "../../infra/local/ports.ts";
import { lastName, Template } from "../../infra/local/template.ts";
import { packageVersion } from "../../infra/root.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { MOTO_ACCOUNT, startMoto } from "../../infra/testing/moto.ts";
import { OFFLINE_ENV } from "../../infra/testing/offline.ts";
import { until } from "../../infra/testing/wait.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { ec2Events } from "../support/ec2.ts";
import { addNode } from "../support/ipam.ts";
import { Tutorial } from "../support/tutorial.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"], { shared: true });
const OWNER = `aws/${MOTO_ACCOUNT}/us-east-1/outboard`;
let [moto, lambda, aws, env, file, template, tutorial] = [];
const functions = new Map();

beforeAll(async () => {
  moto = await startMoto();
  aws = { endpoint: moto.url, region: "us-east-1" };
  // moto cannot run function code, so invocations come here, to the deployed bundle.
  lambda = createServer(async (request, response) => {
    const deployed = functions.get(/([^/]+)\/invocations$/.exec(request.url)?.[1]);
    if (!deployed) return response.writeHead(403, { "x-amzn-errortype": "AccessDeniedException" }).end("{}");
    response.end(JSON.stringify(await deployed.invoke(await readJson(request))));
  });
  env = { AWS_ENDPOINT_URL: moto.url, AWS_ENDPOINT_URL_LAMBDA: `http://127.0.0.1:${await listen(lambda)}` };
  tutorial = new Tutorial(join(world.dir, "clone"));
  file = join(tutorial.dir, "outboard.yaml");
  env.KUBECONFIG = world.clusters.east.kubeconfig;
  // What a person would answer, or never notice.
  const settings = join(tutorial.dir, "cdk.json");
  const unattended = { requireApproval: "never", notices: false };
  writeFileSync(settings, JSON.stringify({ ...JSON.parse(readFileSync(settings, "utf8")), ...unattended }));
});

afterAll(async () => {
  lambda.close();
  await Promise.all([...functions.values().map((each) => each.kill()), moto.stop()]);
});

const outboard = (args, input = "") => runCli([...args, "--config", file], { env, input });

function cdkEnv() {
  const url = `http://localhost:${moto.port}`;
  return {
    ...{ AWS_ENDPOINT_URL: url, AWS_ENDPOINT_URL_S3: url, AWS_ENDPOINT_URL_EC2: url, AWS_S3_FORCE_PATH_STYLE: "true" },
    ...{ CDK_HOME: world.dir, CDK_VALIDATION: "false", CDK_DISABLE_VERSION_CHECK: "1" },
  };
}

test("the command is put on the path, and the demo shows two clusters on one range", async () => {
  await tutorial.output("export PATH");
  expect(await tutorial.output("--version")).toBe(`${packageVersion()}\n`);
  expect(await tutorial.output("npm run demo")).toMatch(/6 of 16 \/24s[\s\S]+Everything shown was checked/);
});

test("init reads the ranges from the cluster, and overwrites nothing", async () => {
  const { east } = world.clusters;
  const data = { ClusterConfiguration: "networking:\n  podSubnet: 10.244.0.0/16,fd00:10::/56\n" };
  await east.kube.create(CONFIG_MAPS, { metadata: { namespace: "kube-system", name: "kubeadm-config" }, data });
  await addNode(east, "existing", { cidrs: ["10.244.0.0/25", "fd00:10::/64"] });
  await tutorial.output("outboard init", env);
  const ranges = { clusterCidrs: ["10.244.0.0/16", "fd00:10::/56"], serviceCidrs: ["10.96.0.0/16"] };
  expect(parse(readFileSync(file, "utf8")).clusters).toEqual([
    {
      name: "east",
      context: "east",
      podCidrs: { ...ranges, nodeMaskSizeIPv4: 25, nodeMaskSizeIPv6: 64, dryRun: true },
    },
  ]);
  expect(await outboard(["init"])).toMatchObject({ code: 2, stderr: expect.stringContaining("exists") });
});

test("outboard local tries it as a dry run", async () => {
  const own = { KUBECONFIG: env.KUBECONFIG };
  const local = tutorial.start("outboard local", own);
  onTestFinished(local.interrupt);
  await until("it is ready", () => local.result.code !== undefined || local.result.stdout.includes("outboard: ready"));
  expect(await tutorial.output("status --local", own)).toMatch(/east +watched/);
  expect(await tutorial.output("cidrs --local", own)).toMatch(/10.244.0.0\/25.* existing/);
  await tutorial.output("doctor --local", own);
  expect((await local.interrupt()).code).toBe(0);
});

test("cdk deploy makes the table, queues, rules and functions", { timeout: 400_000 }, async () => {
  appendFileSync(file, "    cloudNodes:\n    nodeCache:\n    region: us-east-1\n");
  await tutorial.output("cdk -- bootstrap", cdkEnv());
  const umask = process.umask(0o027);
  const deploying = tutorial.output("cdk -- deploy", cdkEnv());
  process.umask(umask);
  await deploying;

  const jobs = ["clusters", "pod-cidrs", "cloud-nodes", "node-cache"].map((job) => `outboard-${job}`);
  expect((await new DynamoDBClient(aws).send(new ListTablesCommand())).TableNames).toEqual(["outboard"]);
  const { QueueUrls } = await new SQSClient(aws).send(new ListQueuesCommand());
  expect(QueueUrls.map(lastName).sort()).toEqual(jobs.flatMap((job) => [job, `${job}-dead`]).sort());
  const { Functions } = await new LambdaClient(aws).send(new ListFunctionsCommand());
  expect(Functions.map(({ FunctionName }) => FunctionName).sort()).toEqual([...jobs, "outboard-watcher"].sort());

  const { EventSourceMappings } = await new LambdaClient(aws).send(new ListEventSourceMappingsCommand());
  expect(EventSourceMappings).toHaveLength(jobs.length);
  // moto would try to run a function in Docker for each message. Only a new queue is rid of its mapping.
  const sqs = new SQSClient({ ...aws, useQueueUrlAsEndpoint: false });
  for (const QueueUrl of QueueUrls) {
    await sqs.send(new DeleteQueueCommand({ QueueUrl }));
    await sqs.send(new CreateQueueCommand({ QueueName: lastName(QueueUrl) }));
  }

  template = Template.synthesize(loadConfig(file), "us-east-1", join(world.dir, "ours"));
  for (const EventBusName of ["default", "outboard"]) {
    const { Rules } = await new EventBridgeClient(aws).send(new ListRulesCommand({ EventBusName }));
    const declared = template
      .all("AWS::Events::Rule")
      .filter((rule) => (rule.EventBusName ?? "default") === EventBusName);
    expect(Rules).toHaveLength(declared.length);
  }
});

test("the uploaded zips can be read by Lambda's user, though the umask was 027", async () => {
  const { Resources } = JSON.parse(readFileSync(join(tutorial.dir, "cdk.out/outboard.template.json"), "utf8"));
  const { S3Key } = Object.values(Resources).find(({ Type }) => Type === "AWS::Lambda::Function").Properties.Code;
  const url = `${moto.url}/cdk-hnb659fds-assets-${MOTO_ACCOUNT}-us-east-1/${S3Key}`;
  const authorization = "AWS4-HMAC-SHA256 Credential=local/20270101/us-east-1/s3/aws4_request";
  const zip = Buffer.from(await (await fetch(url, { headers: { authorization } })).arrayBuffer());
  // Each entry of the central directory has its mode 40 bytes in.
  const entries = [...zip.toString("latin1").matchAll(/PK\cA\cB/g)].filter(
    ({ index }) => index >= zip.readUInt32LE(zip.length - 6),
  );
  expect(new Set(entries.map(({ index }) => zip.readUInt16LE(index + 40) & 0o777))).toEqual(new Set([0o644]));
});

test("cdk diff names the setting that has changed", async () => {
  const changed = join(world.dir, "changed.yaml");
  writeFileSync(changed, readFileSync(file, "utf8").replace("nodeMaskSizeIPv4: 25", "nodeMaskSizeIPv4: 26"));
  const options = ["-c", `config=${changed}`, "--template", "cdk.out/outboard.template.json", "--output", "changed"];
  const command = ["run", "cdk", "--", "diff", "--no-color", ...options];
  const there = { cwd: tutorial.dir, env: { ...process.env, ...OFFLINE_ENV, ...cdkEnv() } };
  const { stdout, stderr } = await promisify(execFile)("npm", command, there);
  expect(stdout + stderr).toMatch(/clusters.east.podCidrs.nodeMaskSizeIPv4:\s+\S+ \[-\] 25\s+\S+ \[\+\] 26/);
});

test("moto's EventBridge routes every kind of event as ours does", async () => {
  const ours = (type, detail) => ({ source: "outboard", "detail-type": type, detail });
  const states = ["pending", "running", "stopping", "stopped", "shutting-down", "terminated"];
  const samples = [
    ...[...controllersOf({}).map(({ controller }) => controller.name), "unknown"].map((controller) =>
      ours("Hint", { controller }),
    ),
    ours("Node Marked For Termination", { controller: "podCidrs" }),
    { ...ours("Hint", { controller: "podCidrs" }), source: "stranger" },
    { source: "aws.cloudformation", "detail-type": "CloudFormation Stack Status Change", detail: {} },
    ...states.map((state) => ec2Events.stateChange("i-12345678", state)),
    ec2Events.spotInterruption("i-12345678"),
    ec2Events.autoScalingTermination("i-12345678"),
    ec2Events.autoScalingTermination("i-12345678", "autoscaling:TEST_NOTIFICATION"),
  ];
  const routeOf = (queue, body) => `${JSON.parse(body).detail.sample} -> ${lastName(queue)}`;
  const [expected, actual] = [[], []];
  const local = new Events(template, (arn, body) => expected.push(routeOf(arn, body)));
  const client = new EventBridgeClient(aws);
  // moto takes a schedule for a pattern that matches everything.
  for (const { Name, ScheduleExpression } of (await client.send(new ListRulesCommand())).Rules) {
    if (ScheduleExpression) await client.send(new RemoveTargetsCommand({ Rule: Name, Ids: ["Target0"] }));
  }
  for (const EventBusName of ["default", "outboard"]) {
    for (const [i, event] of samples.entries()) {
      const detail = { ...event.detail, sample: `${EventBusName} ${i}` };
      local.put(EventBusName, { ...event, detail });
      const entry = {
        EventBusName,
        Source: event.source,
        DetailType: event["detail-type"],
        Detail: JSON.stringify(detail),
      };
      await client.send(new PutEventsCommand({ Entries: [entry] }));
    }
  }
  const sqs = new SQSClient({ ...aws, useQueueUrlAsEndpoint: false });
  for (const QueueUrl of (await sqs.send(new ListQueuesCommand())).QueueUrls) {
    for (let batch = 0; batch < 3; batch++) {
      const { Messages = [] } = await sqs.send(new ReceiveMessageCommand({ QueueUrl, MaxNumberOfMessages: 10 }));
      actual.push(...Messages.map(({ Body }) => routeOf(QueueUrl, Body)));
    }
  }
  expect(actual.sort()).toEqual(expected.sort());
  expect(expected.length).toBeGreaterThan(12);
});

test("connect stores a least-privilege credential, probes from a function, and rotates", async () => {
  const { east } = world.clusters;
  for (const spec of functionSpecs(template, () => moto.url)) {
    const environment = { ...spec.environment, OUTBOARD_OWNER: OWNER };
    functions.set(spec.name, new LocalFunction({ ...spec, environment }, () => {}));
  }
  const credentials = new Credentials("outboard", aws);
  expect((await outboard(["status"])).stdout).toMatch(/east +not connected/);

  // The trial on the operator's machine, which changed nothing, has left its marker.
  expect((await east.kube.get(CONFIG_MAPS, MARKER)).data.owner).toBe(localOwner("outboard"));

  expect(await tutorial.run("outboard connect", env)).toEqual({
    code: 0,
    stdout: expect.stringContaining("east: connected"),
    stderr: "",
  });
  expect((await east.kube.get(CONFIG_MAPS, MARKER)).data).toMatchObject({ owner: OWNER, cluster: "east" });
  const tokenOf = async () =>
    (await credentials.read("east", "podCidrs")).endpoint.authorization.replace("Bearer ", "");
  const first = await tokenOf();
  expect(await east.kubectl(["auth", "whoami", "--token", first])).toContain(
    "system:serviceaccount:kube-system:outboard-pod-cidrs",
  );

  expect((await outboard(["connect", "--cluster", "east"])).code).toBe(0);
  expect(await tokenOf()).not.toBe(first);
  await expect
    .poll(() => east.kubectl(["auth", "whoami", "--token", first]).catch(String), { interval: 1000 })
    .toContain("Unauthorized");
});

test("status shows the cluster, and the doctor finds that no function runs here", async () => {
  expect(await tutorial.output("outboard status", env)).toMatch(/east +\S/);
  const { code, stdout } = await tutorial.run("outboard doctor", env);
  expect([code, stdout]).toEqual([1, expect.stringMatching(/watcher[\s\S]+probe/)]);
});

test("disconnect asks first, and leaves nothing of ours", async () => {
  const { east } = world.clusters;
  const ours = () =>
    east.kubectl([
      "get",
      "clusterroles,clusterrolebindings,roles,rolebindings,sa,secrets",
      "-A",
      "-l",
      "outboard.dev/access",
      "-o",
      "name",
    ]);
  expect(await outboard(["disconnect", "--cluster", "east"], "n\n")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("delete our marker"),
  });
  expect(await ours()).toContain("serviceaccount/outboard");
  expect((await tutorial.run("outboard disconnect", env, "y\n")).code).toBe(0);
  expect([await ours(), await east.kube.get(CONFIG_MAPS, MARKER)]).toEqual(["", undefined]);
  expect(await new Credentials("outboard", aws).read("east")).toMatchObject({ state: "disconnected" });
});

test("the last command wants a person's consent to destroy the stack", async () => {
  const { code, stdout, stderr } = await tutorial.run("cdk -- destroy", cdkEnv());
  expect([code, stdout + stderr, tutorial.left]).toEqual([1, expect.stringMatching(/confirmation/), []]);
});
