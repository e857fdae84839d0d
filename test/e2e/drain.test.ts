import { writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import cli from "../../functions/drain/cli.ts";
import { partitionOf } from "../../functions/drain/store.ts";
import { LOCAL_CREDENTIALS } from "../../infra/local/call.ts";
import { packagePath } from "../../infra/root.ts";
import { runCli } from "../../infra/testing/deployed.ts";
import { until } from "../../infra/testing/wait.ts";
import { Table } from "../../shared/aws/table.ts";
import { ec2Events, startEc2 } from "../support/ec2.ts";
import { DRAINED, drainsIn, UNTOUCHED } from "../support/ec2-drains.ts";
import { healthEvent, hookEvent, withLifecycles } from "../support/ec2-groups.ts";
import { EXCLUDED, podsIn, runKubelet } from "../support/ec2-pods.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east", "west"], { shared: true });
const WEST = { region: "eu-west-1", roleArn: "arn:aws:iam::222222222222:role/outboard" };
const FROM_WEST = { region: WEST.region, account: "222222222222" };
const MINUTE = 60_000;
const web = { labels: { app: "web" } };

let ec2, aws, deployed, east, west, spare, westEc2;
const stops = [];

beforeAll(async () => {
  ec2 = await startEc2();
  aws = withLifecycles(ec2);
  const common = { lifecycleHooks: ["drain", "join"], loadBalancerDelay: "0s" };
  const clusters = [
    {
      name: "east",
      drain: { ...common, timeout: "20s", maxConcurrent: 100, rebalance: "cordon", nodeSelector: "pool!=system" },
    },
    { name: "west", ...WEST, drain: { ...common, maxConcurrent: "1%", rebalance: "drain", waitForReplacement: "1h" } },
  ];
  for (const cluster of Object.values(world.clusters)) {
    cluster.runControllerManager(["disruption"]);
    stops.push(await runKubelet(cluster));
  }
  [deployed, spare, westEc2] = await Promise.all([
    world.deploy({ clusters }, { ec2: ec2.url }),
    ec2.launch({ count: 8 }),
    ec2.elsewhere(WEST),
  ]);
  [east, west] = [drainsIn(world.clusters.east, deployed), drainsIn(world.clusters.west, deployed)];
  // A voluntary drain never takes the last schedulable Node.
  await east.nodes.create("bystander");
  await deployed.idle();
});
afterAll(() => Promise.all([ec2?.close(), ...stops.map((stop) => stop())]));

const send = (event) => deployed.stack.events.put("default", event);
const forward = (event) => deployed.stack.events.put("outboard", event);
const inMinutes = (minutes) => Math.ceil(Date.now() / 1000) * 1000 + minutes * MINUTE;

async function joined(name, options = {}) {
  const { id } = spare.pop();
  return { id, pods: await east.join(name, id, options) };
}

describe.concurrent("draining", () => {
  test("a Spot warning takes the Node out of load balancers, cordons it, and then evicts what has to go", async ({
    expect,
  }) => {
    const { id, pods } = await joined("spot");
    const daemonSet = { apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "1", controller: true };
    const [quick, slow] = await Promise.all([
      pods.add("quick", "spot", { spec: { volumes: [{ name: "scratch", emptyDir: {} }] } }),
      pods.add("slow", "spot", { spec: { terminationGracePeriodSeconds: 3600 } }),
      pods.add("daemon", "spot", { ownerReferences: [daemonSet] }),
      pods.add("mirror", "spot", { annotations: { "kubernetes.io/config.mirror": "1" } }),
      pods.add("finished", "spot", { phase: "Succeeded" }),
      pods.add("elsewhere", "bystander"),
    ]);
    const warning = ec2Events.spotInterruption(id);
    for (let times = 0; times < 3; times++) send(warning);
    await east.told("spot", "Drained");

    expect(await pods.names()).toEqual(["daemon", "elsewhere", "finished", "mirror"]);
    expect(await east.marks("spot")).toEqual(DRAINED);
    const writes = east.cluster.proxy.writes.filter(({ path, status }) => /\/spot(\/|$)/.test(path) && status < 300);
    expect(writes.map(({ method }) => method).slice(0, 3)).toEqual(["PATCH", "POST", "POST"]);
    const evictionOf = (name) => east.evictions("spot").find(({ pod }) => pod === name);
    expect(evictionOf("quick")).toEqual({ pod: "quick", status: 201, preconditions: { uid: quick.metadata.uid } });
    expect(evictionOf("slow").preconditions.uid).toBe(slow.metadata.uid);
    expect(evictionOf("slow").gracePeriodSeconds).toSatisfy((seconds) => seconds > 30 && seconds <= 115);
    expect((await east.cluster.events("spot")).map(({ reason, count }) => `${reason} ${count}`).sort()).toEqual([
      "DrainStarted 1",
      "Drained 1",
    ]);
    expect(ec2.calls.filter(({ params }) => [...params.values()].includes(id))).toEqual([]);
  });

  test("a budget holds evictions back until a replacement is healthy, and one bad pod stops no other", async ({
    expect,
  }) => {
    const { id, pods } = await joined("budget");
    const twice = { labels: { app: "twice" } };
    await Promise.all([pods.add("a", "budget", web), pods.add("b", "budget", web), pods.add("c", "budget", twice)]);
    await Promise.all([
      pods.budget("web", web.labels, 1, 2),
      ...["one", "two"].map((name) => pods.budget(name, twice.labels, 0, 1)),
    ]);
    send(ec2Events.spotInterruption(id));
    expect(await east.told("budget", "EvictionBlocked")).toMatch(/^Warning .*Cannot evict .*budget\/c/);
    const refusals = (status) => east.evictions("budget").filter((each) => each.status === status).length;
    await until("both are refused again", () => refusals(429) > 1 && refusals(500) > 1);
    await expect.poll(pods.names).toEqual([expect.stringMatching(/^[ab]$/), "c"]);

    await Promise.all([pods.add("replacement", "bystander", web), pods.dropBudget("two")]);
    await east.told("budget", "Drained");
    expect(await pods.names()).toEqual(["replacement"]);
    await expect.poll(() => deployed.total("EvictionsRefused")).toBeGreaterThan(0);
    expect(deployed.total("ApiThrottles")).toBe(0);
  });

  test("our hook gets heartbeats and is completed once the pods are gone; another's is never touched", async ({
    expect,
  }) => {
    const { name: group, ids } = await aws.group(1, { drain: 30, backup: 300 }, westEc2);
    const [id] = ids;
    const pods = await west.join("hooked", id);
    await pods.add("only", "hooked", web);
    await pods.budget("web", web.labels, 1);
    aws.hold(id, "drain", "backup");
    forward(ec2Events.spotInterruption(id, FROM_WEST));
    // Only the other hook's event arrives.
    forward(hookEvent(id, group, "backup", FROM_WEST));
    await expect.poll(() => aws.heartbeats(id)).toContain("drain");
    expect([new Set(aws.heartbeats(id)), aws.completions(id)]).toEqual([new Set(["drain"]), []]);

    await pods.dropBudget("web");
    await west.told("hooked", "LifecycleHookCompleted");
    expect([await pods.names(), aws.completions(id)]).toEqual([[], ["drain CONTINUE"]]);
    const calls = deployed.calls.filter(({ input }) => Object.values(input).includes(id) && input.Action);
    const signers = calls.map(({ accessKey, region }) => `${accessKey !== LOCAL_CREDENTIALS.accessKeyId} ${region}`);
    expect(new Set(signers)).toEqual(new Set(["true eu-west-1"]));
  });

  test("undoing leaves a cordon and a label that were there before, or that someone has set since", async ({
    expect,
  }) => {
    const [before, since] = [await joined("before", { labels: { [EXCLUDED]: "" } }), await joined("since")];
    await east.cluster.kubectl(["cordon", "before"]);
    const [ids, start] = [[before.id, since.id], inMinutes(30)];
    const announced = healthEvent(ids, start);
    send(announced);
    await Promise.all(["before", "since"].map((name) => east.told(name, "Drained")));
    const cordon = JSON.stringify({
      apiVersion: "v1",
      kind: "Node",
      metadata: { name: "since" },
      spec: { unschedulable: true },
    });
    await east.cluster.kubectl(["apply", "--server-side", "-f", "-"], cordon);

    send(healthEvent(ids, start, { statusCode: "closed" }));
    send(announced);
    await Promise.all(["before", "since"].map((name) => east.told(name, "DrainUndone")));
    expect(await east.marks("before")).toEqual({ ...DRAINED, annotated: false });
    expect(await east.marks("since")).toEqual({ ...UNTOUCHED, cordoned: true });
  });

  test("outboard event hands a sample to the deployment, and on AWS asks first", async ({ expect }) => {
    const { id } = await joined("drill");
    const sample = await readFile(packagePath("examples/events/spot-interruption.json"), "utf8");
    const file = join(world.dir, "drill.json");
    writeFileSync(file, sample.replaceAll("i-0123456789abcdef0", id));
    const env = { AWS_ENDPOINT_URL: deployed.stack.aws.endpoint };
    const asIfOnAws = (input) => runCli(["event", file, "--config", deployed.file], { env, input });

    const declined = await asIfOnAws("\n");
    expect(declined).toMatchObject({ code: 1, stderr: expect.stringMatching(/Go on\?.*nothing was sent/s) });
    expect(declined.stdout).toContain(id);
    expect(await east.marks("drill")).toEqual(UNTOUCHED);

    const handed = 'Handed "EC2 Spot Instance Interruption Warning" from "aws.ec2" to drain.\n';
    expect(await deployed.cli("event", file, "--yes")).toEqual({ code: 0, stdout: handed, stderr: "" });
    await east.told("drill", "Drained");

    await east.age(id, 301);
    await deployed.hint("drain", "east", [{ kind: "Instance", name: id }]);
    await expect.poll(() => east.marks("drill")).toEqual(UNTOUCHED);

    expect(await asIfOnAws("y\n")).toMatchObject({ code: 0, stdout: expect.stringContaining(handed) });
    await expect.poll(() => east.marks("drill")).toEqual(DRAINED);
  });
});

describe("the sweep", () => {
  test("finds both kinds of hook, maintenance, its cancellation and a Node whose events and hints were all lost", async ({
    expect,
    onTestFinished,
  }) => {
    deployed.deliver = (event, deliver) => event["detail-type"] === "Tick" && deliver();
    onTestFinished(() => {
      deployed.deliver = undefined;
    });
    const { ids } = await aws.group(3, { drain: 300, join: 30 });
    const pods = await podsIn(east.cluster, "unheard");
    for (const [i, name] of ["unheard-hook", "unheard-maintenance"].entries()) {
      await east.register(name, ids[i]);
      await pods.add(name, name);
    }
    aws.hold(ids[0], "drain");
    aws.schedule(ids[1], inMinutes(30));
    await east.register("unheard-launch", ids[2], { ready: false, labels: { pool: "system" } });
    aws.enter(ids[2], "Pending", "join");
    deployed.tick();
    await expect.poll(() => aws.heartbeats(ids[2])).toContain("join");
    await east.nodes.setReady("unheard-launch", true);
    await expect.poll(() => aws.completions(ids[0])).toEqual(["drain CONTINUE"]);
    await east.told("unheard-maintenance", "Drained");
    expect(await pods.names()).toEqual([]);

    aws.close(ids[1], "Canceled");
    deployed.tick();
    await east.told("unheard-maintenance", "DrainUndone");
    await expect.poll(() => aws.completions(ids[2])).toEqual(["join CONTINUE"]);
    expect([await east.marks("unheard-hook"), await east.marks("unheard-maintenance")]).toEqual([DRAINED, UNTOUCHED]);
    expect([east, west].flatMap(({ cluster }) => cluster.proxy.calls).filter(({ status }) => status === 403)).toEqual(
      [],
    );
  });
});

test("doctor reports marks only where nothing would undo them", async () => {
  const findings = (drain) => cli.doctorCluster(undefined, { name: "east", drain }, east.cluster.kube);
  expect(await findings({ dryRun: false })).toEqual([]);
  for (const drain of [undefined, { dryRun: true }])
    expect(await findings(drain)).toMatchObject([{ problem: expect.stringContaining("marks on budget") }]);
});

test("disconnect undoes our marks, and releasing the cluster forgets its drains", async () => {
  await east.cluster.kubectl([
    "label",
    "node",
    "budget",
    "--overwrite",
    "node.kubernetes.io/exclude-from-external-load-balancers=mine",
  ]);
  const { code, stdout } = await deployed.cli("disconnect", "--cluster", "east", "--yes");
  expect([code, stdout]).toEqual([0, expect.stringMatching(/undo our cordon and load balancer label on \d+ Nodes/)]);
  expect([await east.marks("spot"), await east.marks("budget")]).toEqual([UNTOUCHED, { ...UNTOUCHED, excluded: true }]);

  await deployed.stop();
  const table = new Table("outboard", {
    endpoint: world.dynamoDb.url,
    region: "us-east-1",
    credentials: LOCAL_CREDENTIALS,
  });
  const known = (await east.nodes.get("budget")).spec.providerID.split("/").at(-1);
  expect(await cli.instances({ table }, "east")).toContain(known);
  const [step] = await cli.release({ table }, "east");
  await step.run();
  expect(await table.query(partitionOf("east"))).toEqual([]);
});
