import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { multiClusterService } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(multiClusterService, reconciler);
