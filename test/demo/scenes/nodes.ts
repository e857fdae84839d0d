import assert from "node:assert/strict";
import { until } from "../../../infra/testing/wait.ts";
import { table } from "../../../shared/terminal.ts";
import { ec2Events, startEc2 } from "../../support/ec2.ts";
import { nodesOf, noticesOf, SHUTDOWN, UNINITIALIZED } from "../../support/ec2-nodes.ts";
import type { Scene } from "../scene.ts";

let ec2;
let launching;

export default {
  title: "Nodes on EC2: initialised, cached, announced and retired",
  order: 20,

  async prepare({ config, options, defer }) {
    ec2 = await startEc2();
    defer(() => ec2.close());
    options.ec2 = ec2.url;
    // Nodes that other scenes make have no instance, and should outlast `--keep`.
    Object.assign(config.clusters[0], { cloudNodes: { deleteGracePeriod: "24h" }, nodeCache: {} });
    // moto's first answer takes seconds, which can pass while the stack is deployed.
    launching = ec2.launch({ cluster: "east", zone: "us-east-1b" });
    launching.catch(() => {});
  },

  async play({ world, deployed, say }) {
    const nodes = nodesOf(world.clusters.east);
    const [{ id, name, ip, providerId }] = await launching;
    const announce = (state) => deployed.stack.events.put("default", ec2Events.stateChange(id, state));

    say(`Instance ${id} (in moto) registers as ${name}, tainted as uninitialized.`);
    await nodes.create(name, { taints: [UNINITIALIZED] });
    await until("the Node is initialised", async () => (await nodes.taints(name)).length === 0);
    const { metadata, spec, status } = await nodes.get(name);
    const labels = ["node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"].map(
      (key) => metadata.labels[key],
    );
    const row = [spec.providerID, ...labels, status.addresses[0].address];
    assert.deepEqual(row, [providerId, "m5.large", "us-east-1b", ip]);
    say(table(["PROVIDER ID", "TYPE", "ZONE", "INTERNAL IP"], [row]));
    const cached = () => deployed.table.query(`node-cache#instance#${id}`);
    await until("the Node is cached", async () => (await cached()).length > 0);

    await ec2.stop(id);
    announce("stopped");
    await nodes.setReady(name, false);
    await until("the Node is tainted", async () => (await nodes.taints(name)).includes(SHUTDOWN));
    say(`\nThe instance stops, and its Node is tainted ${SHUTDOWN}.`);

    await ec2.terminate(id);
    announce("terminated");
    await until("the Node is deleted", async () => !(await nodes.get(name)));
    await until("the notice is sent", () => noticesOf(deployed, name).length > 0);
    await deployed.idle();
    const notices = noticesOf(deployed, name);
    assert.deepEqual(
      notices.map(({ instanceId }) => instanceId),
      [id],
    );
    say(`The instance is terminated, and its Node is deleted. The bus got one notice:\n${JSON.stringify(notices[0])}`);
  },
} satisfies Scene;
