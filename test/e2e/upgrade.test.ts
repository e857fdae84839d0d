// This version, deployed over what each release left in the table, the queues and a cluster.

import { readFileSync } from "node:fs";
import { CreateRouteCommand, DescribeRouteTablesCommand, ModifyInstanceAttributeCommand } from "@aws-sdk/client-ec2";
import { expect, onTestFinished, test } from "vitest";
import { apply } from "../../infra/cluster/install.ts";
import { resourceOf } from "../../infra/cluster/manifests.ts";
import { localOwner } from "../../infra/local/owner.ts";
import { packagePath } from "../../infra/root.ts";
import { State } from "../../shared/aws/state.ts";
import { Table } from "../../shared/aws/table.ts";
import { MARKER, readClusterUid } from "../../shared/fleet/marker.ts";
import { resourceNames } from "../../shared/names.ts";
import { CONFIG_MAPS, NODES, resource, SECRETS } from "../../shared/sdk.ts";
import { Shop } from "../support/balancer.ts";
import { startEc2 } from "../support/ec2.ts";
import { nodesOf, startReceiver } from "../support/ec2-nodes.ts";
import { assertConverged, readLedger } from "../support/ipam.ts";
import { newRouteTable } from "../support/route-table.ts";
import { restoreTable } from "../support/table.ts";
import { useWorld } from "../support/use-world.ts";

const world = useWorld(["east"]);
const SERVICE_ACCOUNTS = resourceOf({ apiVersion: "v1", kind: "ServiceAccount" });

/** Makes the fixture's cluster and instances again. `released()` gives it with the ids that they have now. */
async function rebuild({ kube, ...east }, ec2, receiver) {
  let text = readFileSync(packagePath("test/fixtures/format-1/deployment.json"), "utf8");
  const released = () => JSON.parse(text);
  const rename = (from, to) => {
    text = text.replaceAll(from, JSON.stringify(to).slice(1, -1));
  };
  const { id: RouteTableId } = await newRouteTable(ec2);
  for (const [i, instance] of (await ec2.launch({ cluster: "east", count: 4 })).entries()) {
    const { id: InstanceId } = instance;
    for (const field of ["id", "interfaceId"]) rename(released().instances[i][field], instance[field]);
    const route = released().items.find(({ cidr, instanceId }) => cidr && instanceId?.S === InstanceId);
    if (!route) continue;
    await ec2.client.send(new CreateRouteCommand({ RouteTableId, InstanceId, DestinationCidrBlock: route.cidr.S }));
    await ec2.client.send(new ModifyInstanceAttributeCommand({ InstanceId, SourceDestCheck: { Value: false } }));
  }
  for (const { metadata, ...node } of released().nodes) {
    rename(
      metadata.uid,
      (await kube.create(NODES, { ...node, metadata: { ...metadata, uid: undefined } })).metadata.uid,
    );
  }
  for (const manifest of released().rbac) await apply(kube, manifest);
  await kube.create(CONFIG_MAPS, { metadata: MARKER, data: { ...released().marker, owner: localOwner("outboard") } });
  const now = {
    "<ca>": east.ca,
    "<server>": east.url,
    "<receiver>": receiver.url,
    [released().routeTable]: RouteTableId,
    [released().credential.uid]: await readClusterUid(kube),
  };
  for (const [from, to] of Object.entries(now)) rename(from, to);
  return { released, rename };
}

test("a released deployment is unreachable under an alarm until it is connected again, and loses nothing", async () => {
  const { east } = world.clusters;
  const [ec2, receiver] = await Promise.all([startEc2(), startReceiver()]);
  onTestFinished(() => Promise.all([ec2.close(), receiver.close()]));
  const { released, rename } = await rebuild(east, ec2, receiver);
  await east.kubectl(["apply", "-f", packagePath("functions/balancer/balancer.crd.yaml")]);
  await east.kubectl(["wait", "--for=condition=Established", "crd", "--all"]);
  const shop = await Shop.open(east, "shop", "a", "b");
  await shop.balancer();

  const deployed = await world.deploy(
    { clusters: [{ name: "east", ...released().settings }] },
    {
      ec2: ec2.url,
      connect: false,
      async beforeStart(stack) {
        rename(released().tableId, await new Table("outboard", stack.aws).id(0));
        await restoreTable(world, released().items);
        for (const message of released().messages) {
          await stack.queues.call(resourceNames("outboard").queue(message.detail.controller), "SendMessage", {
            MessageBody: JSON.stringify(message),
          });
        }
      },
    },
  );
  const nodes = nodesOf(east);
  const routes = async () => {
    const { RouteTables } = await ec2.client.send(
      new DescribeRouteTablesCommand({ RouteTableIds: [released().routeTable] }),
    );
    return RouteTables[0].Routes.map((route) => route.DestinationCidrBlock)
      .filter((cidr) => cidr.startsWith("10.0."))
      .sort();
  };
  const notices = () =>
    [
      ...new Set(receiver.requests.map(({ body }) => JSON.parse(body)).map(({ node, reason }) => `${node} ${reason}`)),
    ].sort();

  const before = await readLedger(deployed.table, "prod");
  deployed.tick();
  await expect.poll(() => deployed.metric("ClusterUnreachable", { Cluster: "east" })).toContain(1);
  await deployed.idle();
  expect((await deployed.cli("status")).stdout).toContain("never disconnected, but has no stored credential");
  expect(await routes()).toEqual(["10.0.0.0/24", "10.0.1.0/24", "10.0.2.0/24"]);
  expect(await readLedger(deployed.table, "prod")).toEqual(before);

  expect(await deployed.cli("connect")).toMatchObject({ code: 0 });
  await expect.poll(notices).toEqual(["n1 SpotInterruption", "n2 Deleted"]);
  await expect.poll(async () => (await nodes.get("n3")).spec.podCIDR).toBe("10.0.3.0/24");
  await expect.poll(() => nodes.taints("n3")).toEqual([]);
  await expect.poll(() => shop.sizes("a", "b")).toEqual([1, 1]);
  await expect.poll(routes).toEqual(["10.0.0.0/24", "10.0.2.0/24", "10.0.3.0/24"]);
  await assertConverged(deployed.table, "prod", [east]);
  // The ledger was taken as it was.
  expect((await readLedger(deployed.table, "prod")).network.epoch).toBe(before.network.epoch);
  await nodes.create("after");
  await expect.poll(async () => (await nodes.get("after")).spec.podCIDR).toBe("10.0.4.0/24");
  expect(await east.kube.get(SERVICE_ACCOUNTS, { namespace: "kube-system", name: "outboard" })).toBeUndefined();
  expect((await deployed.findings()).filter((finding) => !finding.includes("after"))).toEqual([]);
  expect(east.proxy.calls.filter(({ status }) => status === 403)).toEqual([]);
  for (const controller of Object.keys(released().settings)) expect(await deployed.deadLetters(controller)).toEqual([]);
});

test("what version 0.2 stored and queued opens whole, with its user's controller unchanged", async () => {
  const { east } = world.clusters;
  let text = readFileSync(packagePath("test/fixtures/format-1/version-0.2.json"), "utf8");
  const released = () => JSON.parse(text);
  const rename = (from, to) => {
    text = text.replaceAll(from, to);
  };
  const WIDGETS = resource("test.example.com/v1", "Widget", "widgets");
  const ref = (name) => ({ namespace: "default", name });
  await east.kubectl(["apply", "-f", packagePath("test/fixtures/controllers/widget.crd.yaml")]);
  await east.kubectl(["wait", "--for=condition=Established", "crd", "--all"]);
  for (const i of released().objects.keys()) {
    const { metadata, ...object } = released().objects[i];
    const kind = [NODES, WIDGETS, CONFIG_MAPS, SECRETS].find(({ kind }) => kind === object.kind);
    const fresh = { ...metadata, uid: undefined, resourceVersion: undefined };
    rename(metadata.uid, (await east.kube.create(kind, { ...object, metadata: fresh })).metadata.uid);
    if (metadata.deletionTimestamp) await east.kube.delete(kind, fresh);
  }
  rename(released().clusterUid, await readClusterUid(east.kube));

  const deployed = await world.deploy(
    {
      controllers: [packagePath("test/fixtures/format-1/counters.ts")],
      clusters: [{ name: "east", ...released().settings }],
    },
    {
      // Only the old messages may do the work, so no new hint or sweep arrives.
      deliver: () => {},
      async beforeStart(stack) {
        rename(released().tableId, await new Table("outboard", stack.aws).id(0));
        await restoreTable(world, released().items);
        for (const message of released().messages) {
          const queue = resourceNames("outboard").queue(message.detail.controller);
          await stack.queues.call(queue, "SendMessage", { MessageBody: JSON.stringify(message) });
        }
      },
    },
  );
  const state = new State(deployed.table, "counters", "east");
  await expect.poll(async () => (await east.kube.get(SECRETS, ref("edited"))).data).toEqual({ new: btoa("1") });
  await expect.poll(() => east.kube.get(WIDGETS, ref("deleted"))).toBeUndefined();
  await expect
    .poll(() => deployed.logs)
    .toContainEqual(expect.objectContaining({ object: "default/failing", error: "it fails" }));
  const values = await Promise.all(["edited", "deleted", "waiting"].map((name) => state.get(name)));
  expect(values).toEqual([["old", "new"], ["finalized"], ["old"]]);
  expect((await east.kube.get(CONFIG_MAPS, ref("edited"))).data).toEqual({ text: "new" });

  deployed.deliver = undefined;
  await deployed.sweep();
  await expect.poll(async () => (await east.kube.get(NODES, { name: "n2" })).spec.podCIDR).toBe("10.0.2.0/24");
  await assertConverged(deployed.table, "prod", [east]);
  expect([await deployed.stuck("counters", "east"), await deployed.deadLetters("counters")]).toEqual([["failing"], []]);
});
