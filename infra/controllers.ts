import { balancer } from "../functions/balancer/controller.ts";
import { cloudNodes } from "../functions/cloud-nodes/controller.ts";
import { clusters } from "../functions/clusters/controller.ts";
import { multiClusterService } from "../functions/multi-cluster-service/controller.ts";
import { nodeCache } from "../functions/node-cache/controller.ts";
import { podCidrs } from "../functions/pod-cidrs/controller.ts";
import { routes } from "../functions/routes/controller.ts";
import type { Config } from "../shared/config/schema.ts";
import { type Controller, clustersOf } from "../shared/runtime/controller.ts";

/** Adding a controller is one folder in `functions` and one line here. */
// biome-ignore format: one line each
export const CONTROLLERS: Controller[] = [
  clusters,
  podCidrs,
  cloudNodes,
  routes,
  nodeCache,
  balancer,
  multiClusterService,
];

/** Those that run in at least one cluster. */
export function deployedControllers(config: Config): Controller[] {
  return CONTROLLERS.filter((controller) => clustersOf(controller, config).length > 0);
}
