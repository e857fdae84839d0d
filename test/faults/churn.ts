// The load of a fault run. Each kind has a step, and says what must hold once the faults have stopped.

import assert from "node:assert/strict";
import pMap from "p-map";
import { NODES } from "../../shared/kube/resources.ts";
import { resourceNames } from "../../shared/names.ts";
import { pause } from "../../shared/time.ts";
import { Shop } from "../support/balancer.ts";
import { addNode, names } from "../support/ipam.ts";
import { SharedService } from "../support/shared-service.ts";

/** Nodes come and go under a fixed set of names, so that names and blocks are both reused. `hasty` hardly waits for CIDRs. */
export function plainNodes(
  { random, checker, deployed },
  cluster,
  { population, perStep = population, hasty = false },
) {
  const pool = names("n", population);
  const uids = new Map<string, string>();
  const patienceMs = hasty ? 1000 : 8000;
  const remove = async (name) => {
    checker.doomed.add(uids.get(name));
    await cluster.kube.delete(NODES, { name });
    uids.delete(name);
  };
  const isServed = (name) => !uids.has(name) || checker.live.get(uids.get(name))?.cidrs.length > 0;
  return {
    cluster,
    neverRests: true,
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
      const waitWhile = async (isBehind) => {
        for (const deadline = Date.now() + patienceMs; Date.now() < deadline && (await isBehind()); ) await pause(200);
      };
      await waitWhile(() => pool.filter((name) => !isServed(name)).length > perStep / 3);
      // Behind a long queue, most of the allocator's work would be for Nodes that have gone already.
      await waitWhile(async () => (await backlogOf(deployed)) > 0);
    },
    /** Leaves room for everyone. */
    windDown: () => pMap([...uids.keys()].slice(Math.floor(population / 2)), remove, { concurrency: 8 }),
  };
}

async function backlogOf({ stack, config }) {
  const input = { AttributeNames: ["ApproximateNumberOfMessages"] };
  const { Attributes } = await stack.queues.call(
    resourceNames(config.name).queue("podCidrs"),
    "GetQueueAttributes",
    input,
  );
  return Number(Attributes.ApproximateNumberOfMessages);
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
