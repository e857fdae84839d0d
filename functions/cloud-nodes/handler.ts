import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { cloudNodes } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(cloudNodes, reconciler);
