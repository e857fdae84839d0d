import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { clusters } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(clusters, reconciler);
