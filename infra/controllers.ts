import { balancer } from "../functions/balancer/controller.ts";
import { cloudNodes } from "../functions/cloud-nodes/controller.ts";
import { clusters } from "../functions/clusters/controller.ts";
import { multiClusterService } from "../functions/multi-cluster-service/controller.ts";
import { nodeCache } from "../functions/node-cache/controller.ts";
import { podCidrs } from "../functions/pod-cidrs/controller.ts";
import { routes } from "../functions/routes/controller.ts";
import type { Controller } from "../shared/runtime/controller.ts";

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
