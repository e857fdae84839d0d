// One deployment as an operator meets it on AWS: without --local, without its file, and with only the rights that
// `outboard policy` prints.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { json, refusal } from "../../infra/local/call.ts";
import { packagePath, packageVersion } from "../../infra/root.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { until } from "../../infra/testing/wait.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { MARKER } from "../../shared/fleet/marker.ts";
import { CONFIG_MAPS } from "../../shared/kube/resources.ts";
import { timestamp } from "../../shared/time.ts";
import { startAccount } from "../support/account.ts";
import { ec2Error, startEc2 } from "../support/ec2.ts";
import { nodesOf } from "../support/ec2-nodes.ts";
import { addNode, cidrsOf } from "../support/ipam.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useWorld(["east"], { shared: true });
const DAY = 86_400_000;
let [deployed, account, east, ec2, puppeteer, instance, full, manifests, restricted] = [];

const outboard = (...args) => account.cli(...args, "--deployment", "outboard");
const asAdmin = (...args) => outboard(...args, "--kubeconfig", east.kubeconfig);
const like = (...patterns) => patterns.map((pattern) => expect.stringMatching(pattern));
const stored = () => new Credentials("outboard", deployed.stack.aws).read("east", "podCidrs");

async function doctor(...args) {
  const { code, stdout, stderr } = await outboard("doctor", "--json", ...args);
  const { findings, verified, skipped } = JSON.parse(stdout || stderr);
  expect(code).toBe(findings.length > 0 ? 1 : 0);
  return {
    findings: findings.map(({ check, problem, fix }) => `${check}: ${problem}; ${fix}`).sort(),
    verified,
    skipped,
  };
}

beforeAll(async () => {
  ({ east } = world.clusters);
  [ec2, puppeteer] = await Promise.all([startEc2(), startPuppeteer()]);
  [instance] = await ec2.launch({ cluster: "east" });
  const { CreateTagsCommand, DescribeRouteTablesCommand } = await import("@aws-sdk/client-ec2");
  const [{ RouteTableId }] = (await ec2.client.send(new DescribeRouteTablesCommand())).RouteTables;
  await ec2.client.send(
    new CreateTagsCommand({ Resources: [RouteTableId], Tags: [{ Key: "KubernetesCluster", Value: "east" }] }),
  );
  const cluster = {
    name: "east",
    podCidrs: { clusterCidrs: "10.0.0.0/23" },
    cloudNodes: {},
    routes: {},
    nodeCache: {},
    widgets: puppeteer.settings,
  };
  deployed = await world.deploy(
    { tokenLifetime: "30d", controllers: [WIDGETS_FILE], clusters: [cluster] },
    { ec2: ec2.url, connect: false },
  );
  account = await startAccount(deployed);
  full = JSON.parse(
    (await runCli(["policy", "--config", deployed.file, "--account", "000000000000"])).stdout,
  ).Statement;
  account.policy = full;
});
afterEach(() => Object.assign(account, { policy: full, fault: undefined, concurrency: 1000 }));
afterAll(() => Promise.all([account?.close(), ec2?.close(), puppeteer?.close()]));

describe("with GitOps", () => {
  const connect = () => outboard("connect", "--skip-install", "--kubeconfig", restricted);
  const sync = () => east.kubectl(["apply", "--server-side", "--field-manager=argocd", "-f", "-"], manifests);

  test("manifests are the same from the file and from the deployment, and need no --cluster for one", async () => {
    manifests = (await runCli(["manifests", "--config", deployed.file])).stdout;
    expect(manifests).toContain("widgets.test.example.com");
    expect(await outboard("manifests")).toEqual({ code: 0, stdout: manifests, stderr: "" });
  });

  test("connect --skip-install names what is not synced, and writes nothing until it is", async () => {
    await east.kubectl(
      ["apply", "-f", "-"],
      manifests
        .split("---\n")
        .filter((each) => !/CustomResourceDefinition/.test(each))
        .join("---\n"),
    );
    await east.kubectl([
      "create",
      "rolebinding",
      "-n",
      "kube-system",
      "operator",
      "--role=outboard:connect",
      "--user=operator",
    ]);
    const kubeconfig = JSON.parse(readFileSync(east.kubeconfig, "utf8"));
    kubeconfig.users[0].user.as = "operator";
    restricted = `${east.kubeconfig}.restricted`;
    writeFileSync(restricted, JSON.stringify(kubeconfig));
    expect(await connect()).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/lacks the CRD widgets.test.example.com; apply the output/),
    });
    expect([await east.kube.get(CONFIG_MAPS, MARKER), (await stored()).state]).toEqual([undefined, "disconnected"]);
  });

  test("it then needs only the small role, which can neither make nor read a Secret, and tokens last as long as set", async () => {
    await sync();
    expect(await connect()).toMatchObject({ code: 0, stderr: "" });
    const may = (...what) =>
      east.kubectl(["auth", "can-i", "--as=operator", "-n", "kube-system", ...what]).then(
        () => true,
        () => false,
      );
    const asked = [
      ["create", "secrets"],
      ["get", "secrets/outboard-token-a"],
      ["create", "configmaps"],
      ["create", "serviceaccounts/default", "--subresource=token"],
    ];
    expect(await Promise.all([["delete", "secrets/outboard-token-a"], ...asked].map((each) => may(...each)))).toEqual([
      true,
      false,
      false,
      false,
      false,
    ]);
    const { exp, iat } = JSON.parse(Buffer.from((await stored()).endpoint.authorization.split(".")[1], "base64url"));
    expect(exp - iat).toBe(30 * 86_400);

    await nodesOf(east).create("first", { providerID: instance.providerId });
    await expect.poll(() => cidrsOf(east, "first")).toEqual(["10.0.0.0/24"]);
  });

  test("doctor and an alarm warn of tokens of 0.2, which do not renew themselves, and a rotation ends the alarm and the old token", async () => {
    const credentials = new Credentials("outboard", deployed.stack.aws);
    const { credential, proofs } = await credentials.readAll("east");
    await credentials.write(
      "east",
      {
        ...credential,
        tokenSeconds: undefined,
        issuedAt: timestamp(Date.now() - 21 * DAY),
        expiresAt: timestamp(Date.now() + 9 * DAY),
      },
      proofs,
    );
    expect(deployed.metric("TokenExpiring")).toEqual([]);
    expect((await doctor()).findings).toEqual(
      like(/^tokens: its tokens do not renew themselves.*connect --cluster east --skip-install/),
    );
    await deployed.stack.functions.get("clusters").kill();
    await deployed.sweep();
    expect(deployed.metric("TokenExpiring", { Cluster: "east" })).toContain(1);

    expect(await connect()).toMatchObject({ code: 0, stderr: "" });
    expect(await east.kubectl(["get", "secrets", "-n", "kube-system", "-o", "name"])).toBe("secret/outboard-token-b\n");
    deployed.tick();
    await expect
      .poll(() => deployed.allClears)
      .toContainEqual(expect.objectContaining({ name: "TokenExpiring", value: 0 }));
    expect((await connect()).stderr).toContain("lacks the Secret kube-system/outboard-token-a");
    expect((await stored()).anchor).toBe("outboard-token-b");
  });
});

describe("doctor", () => {
  test("times a probe through every controller, and has CloudWatch run every query", async () => {
    await deployed.idle();
    [account.calls, ec2.calls.length] = [[], 0];
    const { findings, verified, skipped } = await doctor("--kubeconfig", east.kubeconfig);
    expect([findings, skipped]).toEqual([[], like(/what widgets checks itself/)]);
    const timed = verified
      .filter(({ check, ms }) => check === "path" && ms > 0)
      .map(({ detail }) => detail.split(":")[0]);
    expect(timed.sort()).toEqual(["cloudNodes", "clusters", "nodeCache", "podCidrs", "routes", "widgets"]);
    expect([puppeteer.calls, await deployed.table.query("state#widgets#~echo")]).toEqual([[], []]);

    const inputs = (action) => account.calls.filter((call) => call.action === action).map(({ input }) => input);
    const { template } = deployed.stack;
    const { widgets } = JSON.parse(template.all("AWS::CloudWatch::Dashboard")[0].DashboardBody);
    const ofType = (wanted) => widgets.filter(({ type }) => type === wanted);
    expect(inputs("GetMetricData")).toHaveLength(
      template.all("AWS::CloudWatch::Alarm").length + ofType("metric").length,
    );
    const queries = inputs("GetMetricData").flatMap(({ MetricDataQueries }) => MetricDataQueries);
    expect(
      queries.filter(
        ({ Expression, MetricStat }) =>
          !Expression && !(MetricStat.Stat && MetricStat.Period && MetricStat.Metric.MetricName),
      ),
    ).toEqual([]);
    expect(queries.map(({ MetricStat }) => MetricStat)).toContainEqual({
      Metric: {
        Namespace: "AWS/Lambda",
        MetricName: "Duration",
        Dimensions: [{ Name: "FunctionName", Value: "outboard-routes" }],
      },
      Period: 300,
      Stat: "p99",
    });
    expect(
      inputs("StartQuery").map(({ queryString, logGroupNames }) => [queryString.slice(0, 7), logGroupNames.length > 0]),
    ).toEqual(ofType("log").map(() => ["fields ", true]));
    // The third dry run, of another attribute, is refused before it gets that far.
    expect(
      ec2.calls.filter(({ action }) => action.startsWith("Modify")).map(({ params }) => params.get("DryRun")),
    ).toEqual(["true", "true"]);
  });

  test("names a queue out of reach, a low limit, a refused query, a failed notification and a condition that does not hold", async () => {
    deployed.intercept = (call, forward) =>
      call.caller === "routes" && call.service === "sqs" ? refusal(call, "KmsAccessDenied", "no key") : forward(call);
    onTestFinished(() => Object.assign(deployed, { intercept: undefined }));
    onTestFinished(
      ec2.inject(({ action }) =>
        action === "ModifyInstanceAttribute" ? ec2Error("UnauthorizedOperation", 403) : undefined,
      ),
    );
    account.concurrency = 10;
    account.fault = (call) => {
      if (call.action === "GetMetricData" && /MAX\(\\"RouteTableFull|NodesDeleted/.test(call.body))
        return refusal(call, "ValidationError", "syntax error");
      if (call.action === "StartQuery" && call.body.includes("WARN"))
        return refusal(call, "MalformedQueryException", "unexpected symbol");
      if (call.input.AlarmName === "outboard-QueueAge")
        return json({ AlarmHistoryItems: [{ HistorySummary: "Failed to execute action" }] });
    };
    expect((await doctor()).findings).toEqual(
      like(
        /^alarms: the last notification of 1 alarm was not delivered/,
        /^alarms: the query of outboard-RouteTableFull fails: syntax error/,
        /^dashboard: .*"Nodes initialised, shut down and deleted" fails: syntax error/,
        /^dashboard: .*"Warnings and errors" fails: unexpected symbol/,
        /^iam: .* may not switch the source\/destination check of i-\w+ with ModifyInstanceAttribute/,
        /^lambda: the account allows 10 invocations at once, and Outboard may use 26/,
        /^path: routes gets hints, but cannot send to its own queue.*no key/,
      ),
    );
  });

  test("names a probe that is lost, and a webhook that the region cannot have", async () => {
    deployed.deliver = ({ detail }, send) => detail.echo || send();
    onTestFinished(() => Object.assign(deployed, { deliver: undefined }));
    const file = `${deployed.file}.webhook`;
    writeFileSync(file, readFileSync(deployed.file, "utf8").replace("name: east", "name: east\n    events: both"));
    const env = { ...account.env, AWS_REGION: "eu-central-2" };
    const { stdout } = await runCli(["doctor", "--probe-timeout", "1", "--config", file], { env });
    expect(stdout).toMatch(
      /\[path\] a probe sent over the bus to widgets was not answered within 1 s\n {2}fix: its queue is empty/,
    );
    expect(stdout).toContain("[lambda] the webhook needs a Lambda function URL, and eu-central-2");
  });
});

describe("explain", () => {
  test("tells what each controller did to a Node", async () => {
    await until("it is routed", async () => (await nodesOf(east).get("first")).status.conditions.length > 1);
    const { code, stdout } = await asAdmin("explain", "node/first");
    expect([code, stdout]).toEqual([0, expect.stringMatching(/^Node first in cluster east\n/)]);
    expect(stdout).toContain(`cloudNodes:\n  it is initialised\n  EC2 has shown its instance ${instance.id}`);
    expect(stdout).toContain("nodeCache:\n  no termination has been announced");
    expect(stdout).toContain("podCidrs:\n  Outboard gave it 10.0.0.0/24");
    expect(stdout).toMatch(/routes:\n {2}the route for 10.0.0.0\/24 in rtb-\w+ to i-\w+ is created/);
    expect(stdout).toMatch(/NetworkUnavailable +False +RouteCreated/);
    expect(stdout).not.toMatch(/widgets|fix:/);
  });

  test("of a Node without a CIDR names the full range, the missing right and the pause, even without a kubeconfig", async () => {
    const unmanaged = { annotations: { "outboard.dev/unmanaged": "true" } };
    await addNode(east, "second", unmanaged);
    await until("the range is full", () => cidrsOf(east, "second"));
    await addNode(east, "third", unmanaged);
    await expect.poll(() => deployed.stuck("podCidrs", "east")).toEqual(["third"]);
    const role = JSON.parse(await east.kubectl(["get", "clusterrole", "outboard-pod-cidrs", "-o", "json"]));
    for (const rule of role.rules) rule.verbs = rule.verbs.filter((verb) => verb !== "patch");
    await east.kubectl(["replace", "-f", "-"], JSON.stringify(role));
    onTestFinished(() => east.kubectl(["apply", "--server-side", "--force-conflicts", "-f", "-"], manifests));
    expect((await outboard("pause", "--controller", "podCidrs")).code).toBe(0);

    const { stdout } = await asAdmin("explain", "nodes/third");
    expect(stdout).toContain("10.0.0.0/23 is full: 2 of 2 /24s taken");
    expect(stdout).toMatch(/Warning +CIDRNotAvailable/);
    const [blind] = JSON.parse((await outboard("explain", "Node/third", "--json")).stdout).objects;
    expect(blind.unread).toContain("give --context");
    expect(blind.controllers.find(({ controller }) => controller === "podCidrs").obstacles).toEqual([
      { cause: "podCidrs is paused", fix: "outboard resume --controller podCidrs" },
      { cause: expect.stringMatching(/may not .*patch nodes/), fix: expect.stringContaining("outboard connect") },
      { cause: expect.stringContaining("10.0.0.0/23 has no free /24"), fix: expect.stringContaining("widen") },
    ]);
    expect((await outboard("resume")).code).toBe(0);
  });

  test("answers for a controller of the operator's own that has no hook, and keeps a cluster's text off the terminal", async () => {
    puppeteer.orders.set("broken", () => ({ fail: "the vendor said no\u001b[2J" }));
    await east.kube.create(WIDGETS, { metadata: { namespace: "kube-public", name: "broken" }, spec: {} });
    await expect.poll(() => deployed.stuck("widgets", "east")).toEqual(["broken"]);
    const { stdout } = await account.cli(
      "explain",
      "widgets.test.example.com/broken",
      "-n",
      "kube-public",
      "--config",
      deployed.file,
    );
    expect(stdout).toMatch(
      /widgets:\n(.*\n)? {2}another look is due at \S+, after \d+ failures\n {2}! ReconcileFailed, since \S+ the vendor said no\\u001b/,
    );
    expect(stdout).toMatch(/Ready +False +ReconcileFailed[\s\S]+Warning +ReconcileFailed/);
    puppeteer.orders.delete("broken");
  });

  test.each([
    [["widget/broken"], 1, "there is no widget/broken in east, in the namespace default; -n names another"],
    [["pod/a"], 2, "the kinds are node, servicecidr, widget"],
    [["node/../secrets"], 2, "KIND/NAME"],
  ])("%s exits with %i", async (args, code, message) => {
    expect(await asAdmin("explain", ...args)).toMatchObject({ code, stderr: expect.stringContaining(message) });
  });
});

describe("logs", () => {
  test("merges the functions' lines by time, and filters them", async () => {
    const lines = (await outboard("logs", "--json", "--since", "1h")).stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect([...new Set(lines.map((line) => line.function))]).toEqual(
      expect.arrayContaining(["watcher", "podCidrs", "widgets"]),
    );
    expect(lines.map((line) => line.timestamp)).toEqual(lines.map((line) => line.timestamp).sort());

    const { stdout } = await outboard("logs", "--cluster", "east", "--controller", "widgets", "--object", "broken");
    for (const line of stdout.trim().split("\n"))
      expect(line).toMatch(
        /^\S+Z WARN {2}widgets east kube-public\/broken: failed; will retry .*error="the vendor said no\\u001b/,
      );
    expect(await outboard("logs", "--since", "2999-01-01")).toMatchObject({
      stdout: "",
      stderr: expect.stringContaining("no such line"),
    });
  });

  test("--follow prints each new line once", async () => {
    const args = [packagePath("cli/main.ts"), "logs", "-f", "--object", "late", "--local", "--config", deployed.file];
    const child = spawn(process.execPath, args);
    onTestFinished(() => child.kill());
    let output = "";
    child.stdout.on("data", (chunk) => {
      output += chunk;
    });
    puppeteer.orders.set("late", ({ spec }) => ({ terminal: spec.data.say }));
    const metadata = { namespace: "default", name: "late" };
    await east.kube.create(WIDGETS, { metadata, spec: { data: { say: "one" } } });
    await until("the first line is printed", () => output.includes('"one"'));
    await east.kube.patch(WIDGETS, metadata, { spec: { data: { say: "two" } } });
    await until("the second line is printed", () => output.includes('"two"'));
    child.kill("SIGINT");
    await once(child, "exit");
    const lines = output.trim().split("\n");
    expect(new Set(lines).size).toBe(lines.length);
  });
});

describe("an operator", () => {
  test("with the read-only policy can look, and can neither change anything nor read a token", async () => {
    account.policy = JSON.parse((await outboard("policy", "--read-only")).stdout).Statement;
    expect(await outboard("status")).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/east +watched/),
      stderr: "",
    });
    const { findings, verified, skipped } = await doctor();
    expect(findings.filter((finding) => !finding.startsWith("stuck"))).toEqual([]);
    expect(verified.map(({ check }) => check)).toEqual(["lambda", "alarms", "dashboard"]);
    expect(skipped.join("\n")).toMatch(/the path over the bus[\s\S]+east: the functions' access/);
    expect(await outboard("pause")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(
        /dynamodb:PutItem\n.*tried: the deployment outboard in account 000000000000, region us-east-1\n.*fix: .*outboard policy/,
      ),
    });
    const operator = new Credentials("outboard", { ...deployed.stack.aws, endpoint: account.env.AWS_ENDPOINT_URL });
    await expect(operator.read("east", "podCidrs")).rejects.toThrow("not authorized");
    expect(JSON.stringify(await operator.read("east"))).toMatch(/^(?!.*Bearer).*"connected"/);
  });

  test("with the full policy can redrive, but cannot disconnect without the code of a controller that has hooks", async () => {
    await deployed.stack.queues.call("outboard-widgets-dead", "SendMessage", {
      MessageBody: '{"source":"com.example.bell","detail-type":"Rung","detail":{}}',
    });
    expect((await outboard("redrive", "--show")).stdout).toContain("widgets: has 1 dead letter");
    expect((await outboard("redrive")).stdout).toContain("widgets: moving 1 dead letter");
    expect(await asAdmin("disconnect", "--cluster", "east", "--yes")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("widgets may have something to undo"),
    });
  });

  test("is told of another version, can pause a deployment whose functions are down, and learns where nothing was found", async () => {
    expect((await runCli(["--version"])).stdout).toBe(`${packageVersion()}\n`);
    account.fault = async ({ input }, forward) =>
      input.describe && json({ ...JSON.parse((await forward()).body), version: "9.9.9" });
    expect((await outboard("nodes")).stderr).toContain(`this is version ${packageVersion()}, but outboard runs 9.9.9`);
    account.fault = ({ service }) =>
      service === "lambda"
        ? { ...json({ errorMessage: "down" }), headers: { "x-amz-function-error": "Unhandled" } }
        : undefined;
    expect(await outboard("pause")).toMatchObject({ code: 0, stdout: expect.stringContaining("Paused everything") });

    account.policy = undefined;
    account.fault = ({ service }) =>
      service === "lambda"
        ? {
            ...json({ message: "Function not found" }, 404),
            headers: { "x-amzn-errortype": "ResourceNotFoundException" },
          }
        : undefined;
    expect((await account.cli("status", "--deployment", "prod")).stderr).toMatch(
      /tried: the deployment prod in account 000000000000, region us-east-1\n.*fix: deploy prod there/,
    );
  });
});
