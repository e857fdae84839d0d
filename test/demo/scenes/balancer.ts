import { isDeepStrictEqual } from "node:util";
import { until } from "../../../infra/testing/wait.ts";
import { example, Shop, WORKLOAD_CONTROLLERS } from "../../support/balancer.ts";
import type { Scene } from "../scene.ts";

const TIMEOUT_SECONDS = 4;

export default {
  title: "Balancer: from Spot to on-demand and back",
  order: 40,

  prepare({ world, config }) {
    config.clusters[0].balancer = {};
    world.clusters.east.runControllerManager(WORKLOAD_CONTROLLERS);
  },

  async play({ world, say }) {
    const shop = await Shop.open(world.clusters.east, "storefront");
    /** Waits for those sizes. There is no kubelet, so meanwhile this starts the pods that have capacity. */
    async function show(spot: number, onDemand: number, withCapacity: string) {
      await until(`Spot has ${spot} replicas and on-demand ${onDemand}`, async () => {
        // A pod can go between the list and the write.
        await shop.startAll(withCapacity).catch(() => {});
        const [sizes, status] = [await shop.sizes("web-spot", "web-on-demand"), await shop.status()];
        const waiting = (await shop.pods(withCapacity)).some((pod) => pod.status.phase !== "Running");
        return isDeepStrictEqual(sizes, [spot, onDemand]) && status?.replicas === spot + onDemand && !waiting;
      });
      say(
        await shop.kubectl(["get", "deployments", "-o", "custom-columns=NAME:.metadata.name,REPLICAS:.spec.replicas"]),
      );
    }

    const objects = example("balancer-spot.yaml");
    objects[0].spec.policy.fallback.startupTimeoutSeconds = TIMEOUT_SECONDS;
    await shop.apply(objects);
    say("Six replicas prefer Spot, and keep one on demand:");
    await show(5, 1, "app=web");

    say(
      `\nSpot runs out as we scale to 9. Three pods stay Pending, and after ${TIMEOUT_SECONDS} s on-demand stands in:`,
    );
    await shop.kubectl(["scale", "balancer", "web", "--replicas", "9"]);
    await show(8, 4, "capacity=on-demand");
    say(await shop.kubectl(["get", "balancer", "web"]));

    say("\nSpot is back, its pods start, and the stand-ins go:");
    await show(8, 1, "app=web");
  },
} satisfies Scene;
