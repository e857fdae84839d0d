// The load of a fault run. Each kind has a step, and says what must hold once the faults have stopped.
import assert from "node:assert/strict";
import pMap from "p-map";
import { entryKey } from "../../functions/node-cache/entry.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { pause } from "../../shared/time.ts";
import { Shop } from "../support/balancer.ts";
import { ec2Events } from "../support/ec2.ts";
import { nodesOf, noticesOf, UNINITIALIZED } from "../support/ec2-nodes.ts";
import { addNode, names } from "../support/ipam.ts";
import { SharedService } from "../support/shared-service.ts";

/** Nodes come and go under a fixed set of names, so that names and blocks are both reused. `hasty` hardly waits for CIDRs. */
export function plainNodes({ random, checker }, cluster, { population, perStep = population, hasty = false }) {
  const pool = names("n", population);
  const uids = new Map<string, string>();
  const patience = hasty ? 20 : 160;
  const remove = async (name) => {
    checker.doomed.add(uids.get(name));
    await cluster.kube.delete(NODES, { name });
    uids.delete(name);
  };
  const isServed = (name) => !uids.has(name) || checker.live.get(uids.get(name))?.cidrs.length > 0;
  return {
    cluster,
    async step() {
      // Churn that outran the allocator would only delete Nodes that never had a CIDR, so most of those are spared.
      const chosen = [...new Set(Array.from({ length: perStep }, () => random.pick(pool)))]
        .filter((name) => random.chance(hasty ? 1 : 0.05) || isServed(name))
        .map((name) => [name, random.chance(0.9)]);
      const leaving = chosen.map(([name]) => name).filter((name) => uids.has(name));
      await pMap(leaving, remove, { concurrency: 32 });
      const add = async ([name]) => uids.set(name, (await addNode(cluster, name)).metadata.uid);
      await pMap(
        chosen.filter(([, returns]) => returns),
        add,
        { concurrency: 32 },
      );
      for (let waited = 0; waited < patience && pool.filter((name) => !isServed(name)).length > perStep / 3; waited++)
        await pause(50);
    },
    /** Leaves room for everyone. */
    windDown: () => pMap([...uids.keys()].slice(Math.floor(population / 2)), remove, { concurrency: 8 }),
  };
}

/** Nodes with instances: launched, made unready, stopped, terminated or deleted. */
export function ec2Nodes({ random, checker, deployed, ec2, faults }, cluster, routeTable) {
  const nodes = nodesOf(cluster);
  const running = [];
  const gone = [];
  const announce = (id, state) => deployed.stack.events.put("default", ec2Events.stateChange(id, state));
  const isAnnounced = ({ name }) => noticesOf(deployed, name).length > 0;

  async function launch() {
    const [{ id, providerId }] = await ec2.launch({ cluster: cluster.name });
    if (random.chance(0.5)) {
      faults.note("EC2 lag");
      ec2.hidden.add(id);
      setTimeout(() => ec2.hidden.delete(id), random.below(4000));
    }
    const { metadata } = await nodes.create(id, {
      providerID: providerId,
      taints: [UNINITIALIZED],
      ready: random.chance(0.5),
    });
    running.push({ id, name: id, uid: metadata.uid });
  }

  async function retire(node) {
    // Hints are being dropped, and without its own a Node that was never cached leaves no trace.
    if (!(await deployed.table.get(entryKey(cluster.name, node)))) return;
    gone.push(...running.splice(running.indexOf(node), 1));
    const terminates = random.chance(0.6);
    if (terminates) await nodes.setReady(node.name, false);
    checker.doomed.add(node.uid);
    // Otherwise the Node goes first, as under an autoscaler.
    if (!terminates) await nodes.delete(node.name);
    await ec2.terminate(node.id);
    announce(node.id, "terminated");
  }

  return {
    cluster,
    async step() {
      const node = running.length >= 4 + random.below(8) && random.pick(running);
      if (!node) await launch();
      else if (random.chance(0.7)) await retire(node);
      else {
        await nodes.setReady(node.name, false);
        await ec2.stop(node.id);
        node.stopped = true;
        // A false or stale event must delete nothing.
        announce(node.id, random.pick(["stopped", "terminated"]));
      }
      await pause(1200);
    },
    /** Their cache entries went with the table. */
    afterWipe() {
      for (const node of gone) node.excused = true;
    },
    async check() {
      const present = (await cluster.kube.list(NODES)).map(({ metadata }) => metadata.name);
      assert.deepEqual(present.sort(), running.map(({ name }) => name).sort(), "Nodes with instances");
      for (const { name } of running)
        assert.ok(!(await nodes.taints(name)).includes(UNINITIALIZED.key), `${name} is initialised`);
      assert.deepEqual(
        gone.filter((node) => !node.excused && !isAnnounced(node)),
        [],
        "lost notices",
      );
      await routeTable?.check(running.map((node) => ({ ...node, cidrs: checker.live.get(node.uid).cidrs })));
    },
  };
}

export async function balancers({ random }, cluster, namespace: string) {
  const shop = await Shop.open(cluster, namespace, "a", "b");
  let half = 1;
  await shop.balancer();
  return {
    cluster,
    async step() {
      if (random.chance(0.3)) await shop.edit({ replicas: random.below(50) }, random.pick(["a", "b"]), "Deployment");
      else {
        half = 1 + random.below(20);
        await shop.edit({ replicas: 2 * half });
      }
      await pause(2500);
    },
    check: async () => assert.deepEqual(await shop.sizes("a", "b"), [half, half], "the Balancer's targets"),
    cleanUp: () => shop.kubectl(["delete", "balancer", "web"]),
  };
}

export async function slices({ random, world }, cluster, namespace: string) {
  const service = await new SharedService(world, namespace).share([cluster.name], ["east", "north"]);
  const sources = new Map();
  return {
    cluster,
    async step() {
      const name = `slice-${random.below(4)}`;
      const addresses = Array.from({ length: random.below(4) }, (_, i) => `10.200.${random.below(256)}.${i + 1}`);
      sources.set(name, addresses);
      await (addresses.length > 0
        ? service.putSlice(cluster.name, name, addresses)
        : service.deleteSlice(cluster.name, name));
      await pause(2500);
    },
    async check() {
      const expected = [...sources.values()].flat().sort();
      for (const consumer of ["east", "north"])
        assert.deepEqual(await service.addresses(consumer), expected, `endpoints in ${consumer}`);
    },
    cleanUp: () => service.deleteMcs(),
  };
}
