// The load of a fault run. Each kind has a step, and says what must hold once the faults have stopped.

import assert from "node:assert/strict";
import pMap from "p-map";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { kind, Shop } from "../support/balancer.ts";
import { addNode, names } from "../support/ipam.ts";
import { SharedService } from "../support/shared-service.ts";

const PATIENCE_MS = 8000;

/** Nodes come and go under a fixed set of names, so that names and blocks are both reused. */
export function plainNodes({ random, checker, platform, plan }, cluster) {
  const { population } = plan;
  const pool = names("n", population);
  const uids = new Map<string, string>();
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
      const chosen = [...new Set(Array.from({ length: population }, () => random.pick(pool)))]
        .filter((name) => random.chance(0.05) || isServed(name))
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
        for (const deadline = clock.now() + PATIENCE_MS; clock.now() < deadline && (await isBehind()); )
          await pause(200);
      };
      await waitWhile(() => pool.filter((name) => !isServed(name)).length > population / 3);
      // Behind a long queue, most of the allocator's work would be for Nodes that have gone already.
      await waitWhile(async () => (await platform.backlog("podCidrs")) > 0);
      await pause(plan.restMs);
    },
    /** Leaves room for everyone. */
    windDown: () => pMap([...uids.keys()].slice(Math.floor(population / 2)), remove, { concurrency: 8 }),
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
    check: async () => assert.deepEqual(await shop.sizes("a", "b"), [half, half], "the targets of the Balancer web"),
    cleanUp: () => cluster.kube.delete(kind("Balancer"), shop.ref("web")),
  };
}

export async function slices({ random, platform }, cluster, namespace: string) {
  const service = await new SharedService(platform, namespace).share([cluster.name], ["east", "north"]);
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
        assert.deepEqual(await service.addresses(consumer), expected, `the endpoints of api in ${consumer}`);
    },
    cleanUp: () => service.deleteMcs(),
  };
}
