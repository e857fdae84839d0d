import { reconcilerHandler } from "../../shared/runtime/handler.ts";
import { routes } from "./controller.ts";
import { reconciler } from "./reconciler.ts";

export const handler = reconcilerHandler(routes, reconciler);
