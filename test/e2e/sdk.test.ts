// What the runtime promises to a controller of the operator's own.
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { gate, until } from "../../infra/testing/index.ts";
import { Credentials } from "../../shared/fleet/credentials.ts";
import { KubeClient } from "../../shared/kube/client.ts";
import { Transport } from "../../shared/kube/transport.ts";
import { CONFIG_MAPS, resource } from "../../shared/sdk.ts";
import { pause } from "../../shared/time.ts";
import { useWorld } from "../support/use-world.ts";
import { startPuppeteer, WIDGETS, WIDGETS_FILE } from "../support/widgets.ts";

const world = useWorld(["east", "west"], { shared: true });
let [puppeteer, deployed, east] = [];

function deploy() {
  const widgets = puppeteer.settings;
  const clusters = [
    { name: "east", widgets, podCidrs: { clusterCidrs: "10.0.0.0/16" } },
    { name: "west", widgets, events: "both" },
  ];
  return world.deploy({ controllers: [WIDGETS_FILE], clusters });
}

beforeAll(async () => {
  puppeteer = await startPuppeteer();
  deployed = await deploy();
  east = world.clusters.east;
  await deployed.idle(1500);
});
afterEach(() => {
  puppeteer.orders.clear();
  [east.proxy.fault, deployed.intercept] = [];
  expect(puppeteer.overlaps).toEqual([]);
});
afterAll(() => puppeteer.close());

const ref = (name) => ({ namespace: "default", name });
const create = (name, spec = {}, cluster = east) => cluster.kube.create(WIDGETS, { metadata: ref(name), spec });
const edit = (name, spec) => east.kube.patch(WIDGETS, ref(name), { spec });
const ready = async (name) => (await east.kube.get(WIDGETS, ref(name)))?.status?.conditions?.[0];
const data = async (name) => (await east.kube.get(CONFIG_MAPS, ref(name)))?.data;
const settled = (name, reason = "Reconciled") =>
  until(`${name} is ${reason}`, async () => (await ready(name))?.reason === reason);
/** The delayed messages that the controller has sent itself about a Widget. */
const requeues = (name) =>
  deployed.calls
    .filter(({ caller, operation }) => caller === "widgets" && operation === "SendMessageBatch")
    .flatMap(({ input }) => input.Entries)
    .map(({ MessageBody, DelaySeconds }) => ({ ...JSON.parse(MessageBody).detail, MessageBody, DelaySeconds }))
    .filter(({ keys }) => keys.some((key) => key.name === name && key.retry));

describe("outcomes and status", () => {
  test("a terminal error is not retried, and shows in the status, an Event and doctor until it is over", async () => {
    puppeteer.orders.set("hopeless", () => ({ terminal: "it cannot work" }));
    await create("hopeless");
    await settled("hopeless", "Hopeless");
    await deployed.idle();
    expect([puppeteer.callsFor("hopeless").length, requeues("hopeless")]).toEqual([1, []]);
    expect(await east.events("hopeless")).toMatchObject([
      { type: "Warning", message: "it cannot work. To fix: give up" },
    ]);
    expect(await deployed.findings()).toContain(
      "stuck east widgets: Widget default/hopeless: Hopeless: it cannot work",
    );

    puppeteer.orders.clear();
    await edit("hopeless", { mended: true });
    await expect.poll(() => deployed.stuck("widgets", "east")).not.toContain("hopeless");
  });
});

describe("children", () => {
  test("a child is owned, restored when changed or deleted, and loses the fields that are dropped", async () => {
    const { metadata } = await create("parent", { data: { a: "1", b: "2" } });
    await expect
      .poll(() => east.kube.get(CONFIG_MAPS, ref("parent")))
      .toMatchObject({ metadata: { ownerReferences: [{ kind: "Widget", uid: metadata.uid, controller: true }] } });
    await east.kube.patch(CONFIG_MAPS, ref("parent"), { data: { a: "changed", theirs: "stays" } });
    await expect.poll(() => data("parent")).toEqual({ a: "1", b: "2", theirs: "stays" });
    await edit("parent", { data: { b: null } });
    await expect.poll(() => data("parent")).toEqual({ a: "1", theirs: "stays" });
    await east.kube.delete(CONFIG_MAPS, ref("parent"));
    await expect.poll(() => data("parent")).toEqual({ a: "1" });
  });

  test("a foreign object is never taken over, even one that appears between the read and the write", async () => {
    await east.kube.create(CONFIG_MAPS, { metadata: ref("taken"), data: { owner: "them" } });
    const race = gate();
    east.proxy.fault = async ({ method, path }) =>
      void (method === "PATCH" && path.endsWith("/configmaps/raced-for") && (await race.hold()));
    await Promise.all(["taken", "raced-for"].map((name) => create(name, { data: { owner: "us" } })));
    await race.reached;
    await east.kube.create(CONFIG_MAPS, { metadata: ref("raced-for"), data: { owner: "them" } });
    race.open();
    for (const name of ["taken", "raced-for"]) {
      await settled(name, "ChildNotOurs");
      const { data, metadata } = await east.kube.get(CONFIG_MAPS, ref(name));
      expect([data, metadata.ownerReferences, metadata.labels]).toEqual([{ owner: "them" }, undefined, undefined]);
    }
    for (const name of ["taken", "raced-for"]) await east.kube.delete(CONFIG_MAPS, ref(name));
    await expect.poll(() => Promise.all(["taken", "raced-for"].map(data))).toEqual([{ owner: "us" }, { owner: "us" }]);
  });
});

test("it gets its AWS events, its state, its commands and its part in status and doctor", async () => {
  for (const door of ["back", "front-left"]) deployed.awsEvent("com.example.bell", "Rung", { door });
  puppeteer.orders.set("counts", () => ({ count: puppeteer.callsFor("counts").length === 1 }));
  await create("counts", {}, world.clusters.west);
  await until("it has counted", () => deployed.table.get({ pk: "state#widgets#west", sk: "count" }));
  expect(puppeteer.calls.filter(({ step }) => step === "event")).toMatchObject([{ name: "front-left" }]);
  expect((await deployed.cli("count", "--cluster", "west")).stdout).toBe("counted 1\n");
  expect(JSON.parse((await deployed.cli("status", "--json")).stdout)).toMatchObject({
    widgets: "fine",
    queues: expect.arrayContaining([expect.objectContaining({ controller: "widgets" })]),
  });
  expect(await deployed.findings()).toContain("widgets - west counts");
});

describe("confinement", () => {
  const REVIEWS = resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");

  test("a function that tries another's credential is refused, even with all of Parameter Store granted", async () => {
    for (const victim of ["pod-cidrs", "watcher"]) {
      puppeteer.orders.set(victim, () => ({ steal: `/outboard/outboard/identities/${victim}/east` }));
      await create(victim);
      await expect
        .poll(async () => (await ready(victim))?.message)
        .toContain("not authorized to perform ssm:GetParameters");
    }
    puppeteer.orders.clear();
    for (const victim of ["pod-cidrs", "watcher"]) await settled(victim);
    expect(
      deployed.problems
        .splice(0)
        .filter((line) => !/^widgets: IAM denied .*identities\/(pod-cidrs|watcher)/.test(line)),
    ).toEqual([]);
    const granted = deployed.stack.functions.get("webhook").spec.policy.flatMap(({ Action }) => Action);
    expect(granted.filter((action) => /^(ssm|secretsmanager|sts):/.test(action))).toEqual([]);
  });

  test("each identity has only its own rights in a cluster, and the watcher's can only read", async () => {
    const { credential, proofs } = await new Credentials("outboard", deployed.stack.aws).readAll("east");
    async function may(identity, verb, resource, group = "") {
      const transport = new Transport({ ...credential.endpoint, ...proofs[identity] });
      const spec = {
        resourceAttributes: { verb, resource, group, namespace: resource === "nodes" ? undefined : "default" },
      };
      return (
        await new KubeClient(transport.send).create(REVIEWS, { metadata: {}, spec }).finally(() => transport.close())
      ).status.allowed;
    }
    const whoMay = async (...right) =>
      (await Promise.all(Object.keys(proofs).map(async (id) => ((await may(id, ...right)) ? id : [])))).flat().sort();
    expect(await whoMay("patch", "nodes")).toEqual(["podCidrs"]);
    expect(await whoMay("patch", "widgets", "test.example.com")).toEqual(["widgets"]);
    expect(await whoMay("get", "secrets")).toEqual(["widgets"]);
    expect(await whoMay("watch", "nodes")).toEqual(["watcher"]);
    const roles = await east.kube.list(resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles"), {
      labelSelector: "outboard.dev/identity=watcher",
    });
    expect(new Set(roles.flatMap(({ rules }) => rules.flatMap(({ verbs }) => verbs)))).toEqual(
      new Set(["get", "list", "watch"]),
    );
  });
});

test("a pause writes nothing, and disconnect lifts the finalizers", async () => {
  await deployed.cli("pause", "--controller", "widgets", "--cluster", "east");
  await pause(4100);
  await create("paused", { data: { a: "1" } });
  await until("it waits", () => requeues("paused").length > 0);
  expect(puppeteer.callsFor("paused")).toEqual([]);
  await deployed.cli("resume");
  await settled("paused");

  expect((await deployed.cli("disconnect", "--cluster", "east", "--yes")).stdout).toMatch(
    /remove our finalizer from \d+ Widgets/,
  );
  expect((await east.kube.list(WIDGETS)).flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
});
