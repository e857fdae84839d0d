import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { podCidrs } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(podCidrs, reconciler);
