import assert from "node:assert/strict";
import { until } from "../../../infra/testing/wait.ts";
import { table } from "../../../shared/terminal.ts";
import { ec2Events } from "../../support/ec2.ts";
import { DRAINED, drainsIn } from "../../support/ec2-drains.ts";
import { runKubelet } from "../../support/ec2-pods.ts";
import type { Scene } from "../scene.ts";

const [NODE, INSTANCE] = ["spot-1", "i-0123456789abcdef0"];
const web = { labels: { app: "web" } };
const agent = { apiVersion: "apps/v1", kind: "DaemonSet", name: "agent", uid: "agent", controller: true };

export default {
  title: "Draining: a Spot warning, within a disruption budget",
  order: 30,

  prepare({ world, config }) {
    config.clusters[1].drain = { loadBalancerDelay: "1s" };
    world.clusters.west.runControllerManager(["disruption"]);
  },

  async play({ world, deployed, say }) {
    const cluster = world.clusters.west;
    const west = drainsIn(cluster, deployed);
    const stopKubelet = await runKubelet(cluster);
    const pods = await west.join(NODE, INSTANCE);
    const show = async () =>
      say(
        await cluster.kubectl([
          "get",
          "pods",
          "-n",
          NODE,
          "-o",
          "custom-columns=POD:.metadata.name,NODE:.spec.nodeName",
        ]),
      );
    await Promise.all([
      ...["web-1", "web-2"].map((name) => pods.add(name, NODE, web)),
      pods.add("report", NODE),
      pods.add("agent", NODE, { ownerReferences: [agent] }),
    ]);
    await pods.budget("web", web.labels, 1, 2);
    say(`Node ${NODE} runs a DaemonSet's pod, a report, and two web pods of which a budget keeps one available:`);
    await show();

    deployed.stack.events.put("default", ec2Events.spotInterruption(INSTANCE));
    await west.told(NODE, "EvictionBlocked");
    await until("two pods have gone", async () => (await pods.names()).length === 2);
    assert.deepEqual(await west.marks(NODE), DRAINED);
    assert.match((await pods.names()).join(), /^agent,web-[12]$/);
    say(
      "\nEC2 gives its two minutes' warning. The Node leaves load balancers and is cordoned. The budget holds one pod:",
    );
    await show();

    await pods.add("web-3", "on-demand-1", web);
    await west.told(NODE, "Drained");
    assert.deepEqual(await pods.names(), ["agent", "web-3"]);
    say("\nA replacement becomes Ready elsewhere, and the last web pod goes:");
    await show();
    const events = (await cluster.events(NODE)).toSorted(
      (a, b) => a.metadata.resourceVersion - b.metadata.resourceVersion,
    );
    say(
      `\n${table(
        ["EVENT", "MESSAGE"],
        events.map(({ reason, message }) => [reason, message]),
      )}`,
    );
    stopKubelet();
    await west.nodes.delete(NODE);
  },
} satisfies Scene;
