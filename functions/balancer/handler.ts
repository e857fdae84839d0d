import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { balancer } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(balancer, reconciler);
