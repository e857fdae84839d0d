import { isDeepStrictEqual } from "node:util";
import { until } from "../../../infra/testing/wait.ts";
import { PODS, SharedService } from "../../support/shared-service.ts";
import type { Scene } from "../scene.ts";

const scene: Scene = {
  title: "MultiClusterService: pods in west serve clients in east",
  order: 60,
  prepare({ world, config }) {
    config.multiClusterService = { hub: "east", members: ["east", "west"] };
    world.clusters.west.runControllerManager(["endpointslice-controller"]);
  },
  async play({ world, say }) {
    const api = new SharedService(world, "storefront");
    const show = async (...addresses) => {
      await until(`east has ${addresses}`, async () => isDeepStrictEqual(await api.addresses("east"), addresses));
      say(await world.clusters.east.kubectl(["get", "endpointslices", "-n", "storefront"]));
    };

    say("The hub, east, gets a Service and a MultiClusterService. Outboard creates the namespace and Service in west:");
    await api.share(["west"], ["east"], { spec: { selector: { app: "api" } } });
    say(await world.clusters.west.kubectl(["get", "services", "-n", "storefront"]));

    say("Two pods start in west. Its kube-controller-manager makes a slice, and east gets a copy:");
    await api.runPod("west", "api-1", "10.2.0.1");
    await api.runPod("west", "api-2", "10.2.0.2");
    await show("10.2.0.1", "10.2.0.2");

    say("One pod is deleted:");
    await api.kube("west").delete(PODS, { ...api.ref, name: "api-1" });
    await show("10.2.0.2");
  },
};

export default scene;
