// The built-in controllers. Each is the folder of its name, and one line here.

export { default as balancer } from "./balancer/controller.ts";
export { default as cloudNodes } from "./cloud-nodes/controller.ts";
export { default as drain } from "./drain/controller.ts";
export { default as forward } from "./forward/controller.ts";
export { default as multiClusterService } from "./multi-cluster-service/controller.ts";
export { default as nodeCache } from "./node-cache/controller.ts";
export { default as podCidrs } from "./pod-cidrs/controller.ts";
export { default as routes } from "./routes/controller.ts";
export { default as serviceExports } from "./service-exports/controller.ts";
